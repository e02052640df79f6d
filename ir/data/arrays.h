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
