/* Writes a dot with several contracting dimensions as a dot with one, and a sum. */
#pragma once

#include "ir/expand/expand.h"

/* The dot must accumulate in f32. It keeps its longest contracting dimension, and the others become
 * part of its batch. The dot stays as it is if the partial sums would far outnumber the elements of
 * its smaller operand. */
int emit_single_contraction(struct emitter *emitter, struct request dot);
