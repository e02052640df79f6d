/* Dynamic shapes, which the user docs call named dimensions. A program with dynamic shapes is built
 * like any other, with every dimension at its upper bound, but also records each instruction as it
 * was requested. Specialization replays those requests with other sizes, which are numbers or
 * a bucket's symints. */
#pragma once

#include "ir/program.h"

/* Like program_add, for a request from a reader or the builder. The request is recorded for
 * specialization. `dynamic` is NULL for a static shape. */
dotrt_error *program_declare(dotrt_program *program, const struct request *request,
                             const struct dynamic_dims *dynamic, int *value);

/* Adds a request with these values for the named dimensions, and records nothing. While the general
 * program is built, `sizes` and `bounded` are NULL. In a replay, `bounded` is the request's first
 * operand in the general program. */
dotrt_error *program_add_at_sizes(dotrt_program *program, const struct request *request,
                                  const struct dynamic_dims *dynamic, const symint *sizes,
                                  const struct instruction *bounded, int *value);

/* Consumes an error, and returns it with names for the bounds in the shapes of the request and its
 * operands. `dynamic` is optional, and its formulas must belong to the program. */
dotrt_error *error_with_names(dotrt_error *error, dotrt_program *program,
                              const struct request *request, const struct dynamic_dims *dynamic);

/* A point to roll back to. A builder stays usable after a failure, so no part of a failed request
 * may remain. */
struct program_mark {
    int instructions, dimensions;
};

static inline struct program_mark program_mark(const dotrt_program *program) {
    return (struct program_mark){program->instructions.count, program->dimensions.count};
}

/* Rolls the program back to the mark if `error` is set. Returns `error`. */
dotrt_error *program_undo_if_failed(dotrt_program *program, struct program_mark mark,
                                    dotrt_error *error);

/* Finishes a program: verifies how its loops nest, finds its size rules, and refuses it if it is
 * valid only at its bounds. */
dotrt_error *program_verify_sizes(dotrt_program *program);

/* Reads a value for each of the program's named dimensions, in the program's order. Other names are
 * ignored. */
dotrt_error *program_read_sizes(const dotrt_program *program, const dotrt_size *given, size_t count,
                                int64_t *sizes);

/* Creates an empty program, for program_replay to fill. */
dotrt_error *program_begin_replay(dotrt_program *general, dotrt_program **program);

/* Adds the general program's requests and results at these sizes. If a size is not fixed, the
 * program must have its symbols. Needs an allocation guard. */
dotrt_error *program_replay(dotrt_program *program, const symint *sizes);

/* The first part of program_replay. `values` maps each request to its value in the new program. */
dotrt_error *program_replay_requests(dotrt_program *program, const symint *sizes, int *values);

dotrt_error *program_specialize(dotrt_program *general, const int64_t *sizes,
                                dotrt_program **specialized);

/* Returns the reason why the program is invalid at these sizes, or NULL if the program is valid. */
dotrt_error *program_try_sizes(dotrt_program *general, const int64_t *sizes);

/* For messages: "batch=2, tokens=17". */
struct shape_text sizes_text(const dotrt_program *general, const int64_t *sizes);

/* Returns the instruction as it was requested, or NULL for an inner instruction of an expansion. */
static inline const struct instruction *program_declared(const dotrt_program *program, int value) {
    const struct instruction *instruction = program_at(program, value);
    return instruction->is_part ? NULL : instruction->origin ? instruction->origin : instruction;
}
