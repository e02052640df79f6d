/* A program is a flat list of verified instructions, each after its operands. Calls and tuples
 * exist only in the text formats, whose readers resolve them. */
#pragma once

#include "base/records.h"
#include "base/references.h"
#include "ir/dynamic/formulas.h"
#include "ir/ops.h"

struct instruction {
    const char *name; /* unique in the program */
    enum op op;
    dotrt_shape shape; /* its strides bind only a parameter, a result, or a bitcast */
    const int *operands;
    int operand_count;
    struct attributes attributes;
    bool ends_collective; /* it is the last of what a pass has made of one */

    /* What a program with named dimensions needs, to be built again for other sizes. */
    const struct dynamic_dims *dynamic; /* NULL if the shape was given in numbers */
    const struct instruction *origin;   /* what was asked for, if this ends an expansion */
    bool is_part;                       /* of an expansion that a later instruction ends */
    unsigned varies; /* a bit for each dimension that may change with the sizes */
};

/* A parameter or a result, and the instruction that is its value. */
struct port {
    dotrt_port declared;
    int value;
    bool overwritten;   /* a parameter that some result aliases */
    bool keeps_strides; /* at every size; otherwise it stays dense */
};

struct dotrt_program {
    struct references references;
    struct arena arena;
    const char *name;
    struct grid grid;
    LIST(struct instruction *) instructions;
    LIST(struct port) ports[2]; /* by dotrt_side */
    struct table names;         /* of the instructions; each holds the last suffix that it gave */

    /* A program has named dimensions, at their bounds, or was made from one that has them. */
    LIST(dotrt_size) dimensions;
    dotrt_program *general;
    const int64_t *sizes; /* for each of the general program's dimensions */

    dotrt_program *literal_owner; /* optional; it owns this one's literals and saved records */
    struct records saved;         /* what came with it, if it was read from a saved plan */

    /* The calls of cuBLAS in a module of XLA's, and by its name, the call of each of their parts.
     */
    struct {
        LIST(const char *) calls;
        struct table parts;
    } xla;
    bool is_as_written; /* it is to run as XLA would, with nothing rewritten */
};

/* The call that an instruction of this name is a part of, or -1. */
static inline int program_xla_call(const dotrt_program *program, const char *name) {
    return table_find(&program->xla.parts, name);
}

/* What program_add is asked to append. Everything is copied but a constant's literal, which must
 * live as long as the program. */
struct request {
    enum op op;
    const char *name; /* optional; gets a suffix if it is taken */
    const int *operands;
    int operand_count;
    const dotrt_shape *shape; /* optional where it can be inferred */
    struct attributes attributes;
};

/* Returns a request for a copy of the instruction, on other operands. */
static inline struct request request_like(const struct instruction *like, const int *operands) {
    return (struct request){like->op,     like->name,      operands, like->operand_count,
                            &like->shape, like->attributes};
}

/* An empty program. The functions that extend it need a guard on its arena. */
dotrt_error *program_create(const char *name, dotrt_program **program);

/* Verifies and appends an instruction, or the several that it expands to. A parameter also becomes
 * the next port. The caller says in the error which instruction this was. */
dotrt_error *program_add(dotrt_program *program, const struct request *request, int *value);

/* Appends a result: with the value's own layout if `shape` is NULL, and no alias if that is -1. */
dotrt_error *program_add_result(dotrt_program *program, int value, const dotrt_shape *shape,
                                int alias);

dotrt_error *program_verify_value(const dotrt_program *program, int value);

/* Checks the operands, and any shape, before they are looked at. */
dotrt_error *program_verify_request(const dotrt_program *program, const struct request *request);

/* What the request's shape rule gives, for an operation that has one. */
dotrt_error *program_infer(dotrt_program *program, const struct request *request,
                           dotrt_shape *shape);

/* The dimensions of a verified instruction that vary because those of its operands do. */
unsigned instruction_varies(const dotrt_program *program, const struct instruction *instruction);

/* The results of a custom call are `*count` instructions from the returned one on. */
int program_custom_results(const dotrt_program *program, int call, int *count);

bool program_has_collectives(const dotrt_program *program);

dotrt_program *program_retain(dotrt_program *program);

static inline const struct instruction *program_at(const dotrt_program *program, int value) {
    return program->instructions.items[value];
}

static inline const struct records *program_saved(const dotrt_program *program) {
    return program->general ? &program->general->saved : &program->saved;
}

static inline struct port *program_last_port(const dotrt_program *program, dotrt_side side) {
    return &program->ports[side].items[program->ports[side].count - 1];
}

static inline const dotrt_shape *program_shape(const dotrt_program *program, int value) {
    return &program_at(program, value)->shape;
}
