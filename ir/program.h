/* The IR. A program is a flat list of verified instructions in SSA form, each after its operands,
 * and a value is an instruction's index. Calls and tuples exist only in the text formats, whose
 * readers inline and flatten them. Loops are flat too; see control/regions.h. */
#pragma once

#include "base/records.h"
#include "base/references.h"
#include "base/symint.h"
#include "ir/dynamic/formulas.h"
#include "ir/ops.h"

struct instruction {
    const char *name; /* unique in the program */
    enum op op;
    dotrt_shape shape; /* the strides matter only for a parameter, a result or a bitcast */
    const int *operands;
    int operand_count;
    struct attributes attributes;

    /* Read these through instruction_dim and instruction_entry. Each is NULL if all are fixed. */
    const symint *dims, *entries;

    bool ends_collective; /* the last instruction of a collective that a pass expanded */

    /* These fields let a program with dynamic shapes be specialized for other sizes. */
    const struct dynamic_dims *dynamic; /* NULL if the declared shape is static */
    const struct instruction *origin;   /* the request, on the last instruction of an expansion */
    bool is_part;                       /* an earlier instruction of an expansion */
    unsigned varies;                    /* a bit for each dynamic dimension; for the formats */
};

/* A port is a parameter or a result of the program. `value` is the port's instruction. */
struct port {
    dotrt_port declared;
    int value;
    bool overwritten;   /* a parameter that some result aliases */
    bool keeps_strides; /* the strides are the same at every size; otherwise the port is dense */
    bool is_labelled;   /* a result whose name is its own, and not its instruction's */
};

/* The copies of a program share these with the original, which they keep alive. */
struct annotations {
    LIST(const char *) metadata; /* each is one line of JSON */
    struct table names;          /* maps an instruction's name to its metadata */

    /* The real path of the program's folder, with a final slash, or NULL if it has no file. The
     * `file` of each tied port starts with this path. */
    const char *folder;
};

struct dotrt_program {
    struct references references;
    struct arena arena;
    const char *name;
    struct grid grid;
    LIST(struct instruction *) instructions;
    LIST(struct port) ports[2]; /* by dotrt_side */
    struct table names;         /* the instructions' names, as table_claim keeps them */
    struct annotations annotations;

    /* A program with dynamic shapes lists its named dimensions, each with its upper bound. A
     * specialization has no such list, but refers to the `general` program from which it was
     * made. */
    LIST(dotrt_size) dimensions;
    struct table dimension_numbers;     /* read through program_find_dimension */
    const struct size_rule *size_rules; /* for each dimension, once the program is finished */
    bool has_chosen_bounds;             /* the text left some bound to dotrt */
    dotrt_program *general;
    const int64_t *sizes; /* the value of each of the general program's dimensions */

    /* Only a program for a bucket has these; see dynamic/buckets.h. */
    struct symbols *symbols;
    const struct size_range *bucket;

    LIST(dotrt_program *) bodies; /* that the pass `control-flow` made; released with the program */
    struct symbols *own_symbols;  /* released with the program; a rewritten program has none */

    dotrt_program *literal_owner; /* optional; owns this program's literals and saved records */
    struct records saved;         /* the other records of the saved plan that held this program */

    /* The cuBLAS custom calls of an imported XLA module. `parts` maps the name of each instruction
     * that such a call became to the call's index. */
    struct {
        LIST(const char *) calls;
        struct table parts;
    } xla;
    bool is_as_written; /* run the program as XLA would, with no rewriting */
};

/* Returns the index of the cuBLAS custom call from which the named instruction came, or -1. */
static inline int program_xla_call(const dotrt_program *program, const char *name) {
    return table_find(&program->xla.parts, name);
}

/* An instruction for program_add to append. Everything is copied except a constant's literal, which
 * must live as long as the program. */
struct request {
    enum op op;
    const char *name; /* optional; a name that is taken gets a suffix */
    const int *operands;
    int operand_count;
    const dotrt_shape *shape; /* optional if the shape can be inferred */
    struct attributes attributes;

    /* For a bucket's program: the symbolic forms of the shape's dimensions, and of the list that
     * instruction_entry reads. NULL stands for fixed numbers, or for dimensions that are inferred.
     */
    const symint *dims, *entries;
};

/* The dimensions of a shape, as symints. */
struct sym_dims {
    int rank;
    symint at[MAX_RANK];
};

/* Returns a request for a copy of the instruction, on other operands. */
static inline struct request request_like(const struct instruction *like, const int *operands) {
    return (struct request){like->op,     like->name,       operands,   like->operand_count,
                            &like->shape, like->attributes, like->dims, like->entries};
}

/* Creates an empty program. The functions that extend a program need an allocation guard. */
dotrt_error *program_create(const char *name, dotrt_program **program);

/* Verifies and appends an instruction, or the instructions of its expansion. A parameter also
 * becomes the next port. An error does not name the instruction, so the caller adds the name. */
dotrt_error *program_add(dotrt_program *program, const struct request *request, int *value);

/* Appends a result. A NULL `shape` keeps the value's own layout, and an `alias` of -1 means no
 * alias. */
dotrt_error *program_add_result(dotrt_program *program, int value, const dotrt_shape *shape,
                                int alias);

dotrt_error *program_verify_value(const dotrt_program *program, int value);

/* Checks the operands and the declared shape, so that a shape rule can safely read them. */
dotrt_error *program_verify_request(const dotrt_program *program, const struct request *request);

/* Runs the request's shape rule. The operation must have a rule. */
dotrt_error *program_infer(dotrt_program *program, const struct request *request,
                           dotrt_shape *shape, struct sym_dims *dims);

/* Returns the number of a named dimension, or -1. */
int program_find_dimension(const dotrt_program *program, const char *name);

/* Returns the mask of the dynamic dimensions that a verified instruction inherits from its
 * operands. */
unsigned instruction_varies(const dotrt_program *program, const struct instruction *instruction);

/* Returns the first result of a custom call. The results are `*count` consecutive instructions. */
int program_custom_results(const dotrt_program *program, int call, int *count);

bool program_has_collectives(const dotrt_program *program);
bool program_has_control_flow(const dotrt_program *program);

dotrt_program *program_retain(dotrt_program *program);

/* Gives the metadata, which is not copied, to each instruction from `first` on that has none. */
void program_annotate(dotrt_program *program, int first, const char *metadata);

/* Returns NULL if the named instruction has no metadata. */
const char *program_metadata(const dotrt_program *program, const char *name);

/* Both put "instruction 'name' metadata: " before an error, and return NULL for NULL. */
dotrt_error *instruction_blame(const char *name, const char *metadata, dotrt_error *cause);
dotrt_error *program_blame(const dotrt_program *program, const char *name, dotrt_error *cause);

/* Gives the ports of a finished copy what the original says of its ports, apart from shapes. */
void program_inherit_ports(dotrt_program *program, const dotrt_program *from);

static inline const struct instruction *program_at(const dotrt_program *program, int value) {
    return program->instructions.items[value];
}

/* In a program for a bucket, a dimension is symbolic: at least 2 at every size, and largest at the
 * top. */
static inline symint instruction_dim(const struct instruction *instruction, int dimension) {
    return instruction->dims ? instruction->dims[dimension]
                             : sym(instruction->shape.dims[dimension]);
}

/* An entry of one of the instruction's lists `slice`, `padding` and `slice_sizes`. */
static inline symint instruction_entry(const struct instruction *instruction, struct int_list list,
                                       int index) {
    return instruction->entries ? instruction->entries[index] : sym(list.items[index]);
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
