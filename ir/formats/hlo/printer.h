/* What the two files of the HLO writer share. */
#pragma once

#include "ir/control/regions.h"
#include "ir/formats/hlo/writer.h"

struct hlo_writer {
    struct text *text;
    const dotrt_program *program;
    const char **names; /* by instruction */
    struct table taken; /* the names in use, as table_claim keeps them */
    int root;           /* the instruction of the only result; -1 if the results form a tuple */
    int parameter_count;
};

const char *hlo_claim_name(struct hlo_writer *writer, const char *stem);
void hlo_write_instruction(struct hlo_writer *writer, int value);

/* Writes the computations of a program's loops and conditionals, and returns the instructions of
 * the entry as text. The program must have static shapes. */
const char *hlo_write_control_flow(struct hlo_writer *writer);
