/* The unshare pass. A dequantisation can become a dot's prologue only if nothing else reads its
 * values. So where several dots read the same dequantised operand, as a product and its gradient
 * do, each dot gets a copy of the instructions that compute the operand. */
#include "ir/passes/passes.h"

enum {
    MAX_STEPS = 24 /* of one dequantisation, which also bounds a recursion */
};

/* The instructions that compute an operand element by element, each after its own operands. */
struct dequantisation {
    const dotrt_program *program;
    const struct instruction *dot;
    int steps[MAX_STEPS], count;
    int64_t bytes_read;
    bool is_quantised; /* it reads a narrow type, or unpacks integers */
};

static bool is_step(const dotrt_program *program, const struct instruction *own) {
    bool quantises = own->operand_count > 0 && type_bits(own->shape.type) <= 8 &&
                     !type_is_exact(program_shape(program, own->operands[0])->type);

    return !quantises && (own->op == OP_RESHAPE || own->op == OP_TRANSPOSE ||
                          (op_is_elementwise(own->op) && !op_table[own->op].costly));
}

static bool is_quantised(const struct instruction *own, const struct instruction *dot) {
    dotrt_type type = own->shape.type;
    if (type_is_fp8(type))
        return dot->attributes.allows_fp8;
    return type != DOTRT_PRED && own->op != OP_BROADCAST &&
           (type_bits(type) <= 8 || own->op == OP_AND);
}

/* Returns the value's place among the steps, or -1. */
static int find_step(const struct dequantisation *found, int value) {
    int place = found->count - 1;
    while (place >= 0 && found->steps[place] != value)
        place--;
    return place;
}

static int64_t source_bytes(const dotrt_program *program, const struct instruction *own) {
    while (own->op == OP_BROADCAST)
        own = program_at(program, own->operands[0]);

    bool is_splat = own->op == OP_CONSTANT && own->attributes.splat;
    return is_splat ? 0 : type_array_bytes(own->shape.type, shape_elements(&own->shape));
}

/* Returns false if there are too many steps. */
static bool add_steps(struct dequantisation *found, int value, int depth) {
    const struct instruction *own = program_at(found->program, value);
    found->is_quantised |= is_quantised(own, found->dot);

    if (find_step(found, value) >= 0)
        return true;
    if (!is_step(found->program, own)) {
        found->bytes_read += source_bytes(found->program, own);
        return true;
    }

    for (int i = 0; i < own->operand_count; i++) {
        if (depth == MAX_STEPS || !add_steps(found, own->operands[i], depth + 1))
            return false;
    }
    if (found->count == MAX_STEPS)
        return false;

    found->steps[found->count++] = value;
    return true;
}

/* True if the operand is dequantised from fewer bytes, by steps that something else reads too. */
static bool find_shared(const struct rewrite *rewrite, const int *uses, int value, int side,
                        struct dequantisation *found) {
    const struct instruction *dot = program_at(rewrite->from, value);
    if (dot->op != OP_DOT && dot->op != OP_RAGGED_DOT)
        return false;

    const dotrt_shape *shape = program_shape(rewrite->from, dot->operands[side]);
    bool is_shared = false;

    *found = (struct dequantisation){rewrite->from, dot};
    if (!(dot->attributes.allows_fp8 || shape->type == DOTRT_BF16 || shape->type == DOTRT_F16) ||
        !add_steps(found, dot->operands[side], 0))
        return false;

    for (int i = 0; i < found->count; i++)
        is_shared |= uses[found->steps[i]] > 1;
    return is_shared && found->is_quantised &&
           found->bytes_read < type_array_bytes(shape->type, shape_elements(shape));
}

/* Returns the copy of the last step, which is the operand. */
static int emit_steps(struct rewrite *rewrite, const struct dequantisation *found) {
    int copies[MAX_STEPS] = {0}, last = -1;

    for (int i = 0; i < found->count; i++) {
        const struct instruction *step = program_at(rewrite->from, found->steps[i]);
        int *operands = NEW_ARRAY(rewrite->scratch, int, step->operand_count);

        for (int j = 0; j < step->operand_count; j++) {
            int place = find_step(found, step->operands[j]);
            operands[j] = place >= 0 ? copies[place] : rewrite->values[step->operands[j]];
        }
        last = copies[i] = emit(&rewrite->to, request_like(step, operands));
    }
    return last;
}

static int emit_with_own_operands(struct rewrite *rewrite, const int *uses, int value) {
    struct request request = rewrite_request(rewrite, value);
    int *operands =
        arena_copy(rewrite->scratch, request.operands, request.operand_count, sizeof(int));
    struct dequantisation found;

    for (int side = 0; side < 2; side++) {
        if (find_shared(rewrite, uses, value, side, &found))
            operands[side] = emit_steps(rewrite, &found);
    }

    request.operands = operands;
    return emit(&rewrite->to, request);
}

dotrt_error *unshare_dequantisations(struct rewrite *rewrite) {
    if (!rewrite->tensor_cores)
        return NULL;

    const int *uses = rewrite_count_uses(rewrite);
    int count = rewrite->from->instructions.count;
    int *copied = &rewrite->statistics->counts[STAT_UNSHARED];
    struct dequantisation found;

    for (int value = 0; value < count; value++) {
        for (int side = 0; side < 2; side++)
            *copied += find_shared(rewrite, uses, value, side, &found);
    }
    if (*copied == 0)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count && !rewrite->to.error; value++)
        rewrite_replace(rewrite, value, emit_with_own_operands(rewrite, uses, value));
    return rewrite_finish(rewrite);
}
