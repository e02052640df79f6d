/* Host memory for a program's parameters or results. */
#pragma once

#include "ir/program.h"

struct dotrt_arrays {
    dotrt_program *program;
    dotrt_side side;
    int count;
    void *data[]; /* each laid out by its port's strides, and never NULL */
};

static inline const dotrt_port *arrays_port(const dotrt_arrays *arrays, int index) {
    return &arrays->program->ports[arrays->side].items[index].declared;
}

/* For messages: "parameter" or "result". */
static inline const char *arrays_noun(const dotrt_arrays *arrays) {
    return arrays->side == DOTRT_PARAMETERS ? "parameter" : "result";
}

/* Copies the values of arrays of the same ports, and frees each source as it goes, so that the two
 * sets are never both in memory. The source can then only be released. */
void arrays_move(dotrt_arrays *to, dotrt_arrays *from);

/* Returns `cause` with "parameter 2 ('w'): " before its message, or NULL if it is NULL. */
dotrt_error *arrays_blame(const dotrt_arrays *arrays, int index, dotrt_error *cause);
