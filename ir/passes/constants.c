/* The constants pass: constant folding. A scale such as 1 / sqrt(64) has to be a literal before it
 * can become a GEMM's alpha. */
#include "ir/passes/passes.h"

#include <math.h>

struct literal {
    const void *elements; /* row-major; NULL if the value is not known */
    bool splat;
    bool is_folded;
};

static bool folds_integers(enum op op) {
    return op == OP_ADD || op == OP_SUBTRACT || op == OP_MULTIPLY || op == OP_NEGATE;
}

static uint64_t apply_to_integers(enum op op, uint64_t a, uint64_t b) {
    if (op == OP_NEGATE)
        return -a;
    return op == OP_ADD ? a + b : op == OP_SUBTRACT ? a - b : a * b;
}

static bool folds_floats(enum op op) {
    return folds_integers(op) || op == OP_DIVIDE || op == OP_ABS || op == OP_SQUARE ||
           op == OP_SQRT || op == OP_RSQRT || op == OP_POWER || op == OP_EXP || op == OP_LOG;
}

static double apply_to_floats(enum op op, double a, double b) {
    switch (op) {
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return a * b;
    case OP_DIVIDE:
        return a / b;
    case OP_NEGATE:
        return -a;
    case OP_ABS:
        return fabs(a);
    case OP_SQUARE:
        return a * a;
    case OP_SQRT:
        return sqrt(a);
    case OP_RSQRT:
        return 1 / sqrt(a);
    case OP_POWER:
        return pow(a, b);
    case OP_EXP:
        return exp(a);
    default:
        return log(a);
    }
}

static bool can_fold(enum op op, dotrt_type operand) {
    if (op == OP_CONVERT)
        return true;
    if (type_kind(operand) == KIND_FLOAT)
        return folds_floats(op);
    return type_is_exact(operand) && operand != DOTRT_PRED && folds_integers(op);
}

static struct scalar apply(enum op op, dotrt_type from, dotrt_type to, struct scalar a,
                           struct scalar b) {
    if (op == OP_CONVERT)
        return scalar_convert(a, from, to);
    if (type_is_exact(to))
        return (struct scalar){.integer = apply_to_integers(op, a.integer, b.integer)};
    return (struct scalar){.real = apply_to_floats(op, (double)a.real, (double)b.real)};
}

static struct literal fold(const struct rewrite *rewrite, const struct instruction *instruction,
                           struct literal a, struct literal b) {
    dotrt_type from = program_shape(rewrite->from, instruction->operands[0])->type;
    dotrt_type to = instruction->shape.type;
    int64_t count = a.splat && b.splat ? 1 : shape_elements(&instruction->shape);
    if (!can_fold(instruction->op, from) || type_array_bytes(to, count) > MAX_FOLDED_BYTES)
        return (struct literal){0};

    void *elements = arena_allocate(rewrite->scratch, (size_t)count + 1, type_bytes(to));
    for (int64_t i = 0; i < count; i++)
        element_store(to, elements, i,
                      apply(instruction->op, from, to,
                            element_load(from, a.elements, a.splat ? 0 : i),
                            element_load(from, b.elements, b.splat ? 0 : i)));

    return (struct literal){elements, a.splat && b.splat, .is_folded = true};
}

static struct literal find_literal(const struct rewrite *rewrite, const struct literal *literals,
                                   int value) {
    const struct instruction *instruction = program_at(rewrite->from, value);
    const struct attributes *attributes = &instruction->attributes;
    int64_t elements = shape_elements(&instruction->shape);
    int count = instruction->operand_count;

    if (instruction->op == OP_CONSTANT && elements > 0)
        return (struct literal){attributes->literal, attributes->splat || elements == 1};
    if (count < 1 || count > 2 || elements == 0)
        return (struct literal){0};

    struct literal a = literals[instruction->operands[0]];
    struct literal b = literals[instruction->operands[count - 1]];
    bool keeps_order = instruction->op == OP_RESHAPE || instruction->op == OP_COPY;

    if (keeps_order || (op_is_view(instruction->op) && a.splat))
        return (struct literal){a.elements, a.splat};
    if (a.elements && b.elements && op_is_elementwise(instruction->op))
        return fold(rewrite, instruction, a, b);
    return (struct literal){0};
}

/* Returns the operand that an instruction leaves as it is, or -1. JAX takes the maximum of a
 * softmax's row maxima and minus infinity, which an attention kernel would repeat for every score.
 * `transformers` adds an offset of 0 to the iota of a mask. */
static int find_unchanged_operand(const dotrt_program *program, const struct literal *literals,
                                  int value) {
    const struct instruction *own = program_at(program, value);
    dotrt_type type = own->shape.type;
    bool is_maximum = own->op == OP_MAXIMUM && type_kind(type) == KIND_FLOAT;
    bool is_sum = own->op == OP_ADD && type_is_exact(type);

    for (int side = 0; (is_maximum || is_sum) && side < 2; side++) {
        struct literal other = literals[own->operands[side]];
        if (!other.splat)
            continue;

        struct scalar number = element_load(type, other.elements, 0);
        if (is_sum ? number.integer == 0 : number.real == -INFINITY)
            return own->operands[!side];
    }
    return -1;
}

/* The new program outlives the scratch arena, so the elements are copied into the program. */
static void replace_by_literal(struct rewrite *rewrite, int value, struct literal literal) {
    const struct instruction *instruction = program_at(rewrite->from, value);
    int64_t count = literal.splat ? 1 : shape_elements(&instruction->shape);
    const void *elements = arena_copy(&rewrite->to.program->arena, literal.elements,
                                      (size_t)type_array_bytes(instruction->shape.type, count), 1);

    struct request constant = {OP_CONSTANT, instruction->name, .shape = &instruction->shape,
                               .attributes = {.literal = elements, .splat = literal.splat},
                               .dims = instruction->dims};
    rewrite_replace(rewrite, value, emit(&rewrite->to, constant));
}

dotrt_error *fold_constants(struct rewrite *rewrite) {
    int count = rewrite->from->instructions.count;
    struct literal *literals = NEW_ARRAY(rewrite->scratch, struct literal, count);
    int *unchanged = NEW_ARRAY(rewrite->scratch, int, count);

    for (int value = 0; value < count; value++) {
        literals[value] = find_literal(rewrite, literals, value);
        unchanged[value] = find_unchanged_operand(rewrite->from, literals, value);
        rewrite->statistics->counts[STAT_FOLDED] +=
            literals[value].is_folded || unchanged[value] >= 0;
    }
    if (rewrite->statistics->counts[STAT_FOLDED] == 0)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count; value++) {
        if (literals[value].is_folded)
            replace_by_literal(rewrite, value, literals[value]);
        else if (unchanged[value] >= 0)
            rewrite_replace(rewrite, value, rewrite->values[unchanged[value]]);
        else
            rewrite_keep(rewrite, value);
    }
    return rewrite_finish(rewrite);
}
