/* Programs with named dimensions. Such a program is built at the bounds like any other, but keeps
 * what each instruction was asked to be. For other sizes those requests are made again, so the
 * shape rules and the expansions only ever see numbers. */
#pragma once

#include "ir/program.h"

/* program_add for a request from outside, whose shape may have a sizing. */
dotrt_error *program_declare(dotrt_program *program, const struct request *request,
                             const struct dynamic_dims *dynamic, int *value);

/* The same with these values for the names, and nothing kept. */
dotrt_error *program_add_at_sizes(dotrt_program *program, const struct request *request,
                                  const struct dynamic_dims *dynamic, const dotrt_size *sizes,
                                  int count, int *value);

/* A builder goes on after a failure, so no part of a failed request may stay. */
struct program_mark {
    int instructions, dimensions;
};

static inline struct program_mark program_mark(const dotrt_program *program) {
    return (struct program_mark){program->instructions.count, program->dimensions.count};
}

/* Passes the error on. */
dotrt_error *program_undo_if_failed(dotrt_program *program, struct program_mark mark,
                                    dotrt_error *error);

/* Refuses a complete program that holds only at its bounds. */
dotrt_error *program_verify_sizes(dotrt_program *program);

/* Reads a value for each of the program's dimensions, in their order. Other names are ignored. */
dotrt_error *program_read_sizes(const dotrt_program *program, const dotrt_size *given, size_t count,
                                int64_t *sizes);

dotrt_error *program_specialize(dotrt_program *general, const int64_t *sizes,
                                dotrt_program **specialized);

/* Says why the program does not hold at these sizes, if it does not. */
dotrt_error *program_try_sizes(dotrt_program *general, const int64_t *sizes);

/* For messages: "batch=2, tokens=17". */
struct shape_text sizes_text(const dotrt_program *general, const int64_t *sizes);

/* The instruction as it was asked for, or NULL if it is only a part of a later one. */
static inline const struct instruction *program_declared(const dotrt_program *program, int value) {
    const struct instruction *instruction = program_at(program, value);
    return instruction->is_part ? NULL : instruction->origin ? instruction->origin : instruction;
}
