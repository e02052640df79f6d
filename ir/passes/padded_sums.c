/* The pass `padded-sums`. The gradient of an array that was cut into slices, as a joint projection
 * is cut into Q, K and V, is a sum of pads. That sum is a concatenation, whose operands' kernels
 * can write their parts in place. A part's -0 then stays -0, where adding the padding gives +0. */
#include "ir/passes/passes.h"

enum {
    MAX_PARTS = 8
};

struct parts {
    int64_t dimension; /* -1 until a pad has named it */
    int count;
    struct part {
        int value;
        int64_t start, end;
    } items[MAX_PARTS];
};

static bool is_zero(const struct instruction *scalar) {
    if (scalar->op != OP_CONSTANT || type_kind(scalar->shape.type) != KIND_FLOAT)
        return false;
    return element_load(scalar->shape.type, scalar->attributes.literal, 0).real == 0;
}

/* Takes a pad that only puts zeros before and after one fixed dimension. */
static bool add_part(const dotrt_program *program, const struct instruction *pad,
                     struct parts *parts) {
    if (pad->op != OP_PAD || parts->count == MAX_PARTS || request_like(pad, NULL).entries ||
        !is_zero(program_at(program, pad->operands[1])))
        return false;

    for (int d = 0; d < pad->shape.rank; d++) {
        struct padding own = padding_at(pad->attributes.padding, d);
        if (own.low == 0 && own.high == 0 && own.interior == 0)
            continue;
        if (own.low < 0 || own.high < 0 || own.interior > 0 ||
            !sym_is_fixed(instruction_dim(pad, d)) ||
            (parts->dimension >= 0 && parts->dimension != d))
            return false;
        parts->dimension = d;
    }
    if (parts->dimension < 0)
        return false;

    struct padding own = padding_at(pad->attributes.padding, parts->dimension);
    parts->items[parts->count++] =
        (struct part){pad->operands[0], own.low, pad->shape.dims[parts->dimension] - own.high};
    return true;
}

static bool collect(const dotrt_program *program, int value, int depth, struct parts *parts) {
    const struct instruction *own = program_at(program, value);
    if (own->op != OP_ADD)
        return add_part(program, own, parts);

    return depth < MAX_PARTS && collect(program, own->operands[0], depth + 1, parts) &&
           collect(program, own->operands[1], depth + 1, parts);
}

/* True if the value sums pads whose parts cover its dimension once. `operands` gets their order. */
static bool match_sum(const dotrt_program *program, int value, struct parts *parts, int *operands) {
    int64_t end = 0;

    *parts = (struct parts){.dimension = -1};
    if (program_at(program, value)->op != OP_ADD || !collect(program, value, 0, parts))
        return false;

    for (int place = 0; place < parts->count; place++) {
        const struct part *next = parts->items;
        while (next < parts->items + parts->count && (next->start != end || next->end == end))
            next++;
        if (next == parts->items + parts->count)
            return false;

        operands[place] = next->value;
        end = next->end;
    }
    return end == program_shape(program, value)->dims[parts->dimension];
}

dotrt_error *concatenate_padded_sums(struct rewrite *rewrite) {
    int count = rewrite->from->instructions.count, operands[MAX_PARTS];
    struct parts parts;

    for (int value = 0; value < count; value++)
        rewrite->statistics->counts[STAT_PADDED_SUM] +=
            match_sum(rewrite->from, value, &parts, operands);
    if (rewrite->statistics->counts[STAT_PADDED_SUM] == 0)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count; value++) {
        if (!match_sum(rewrite->from, value, &parts, operands)) {
            rewrite_keep(rewrite, value);
            continue;
        }

        for (int i = 0; i < parts.count; i++)
            operands[i] = rewrite->values[operands[i]];
        rewrite_replace(
            rewrite, value,
            emit(&rewrite->to,
                 (struct request){OP_CONCATENATE, program_at(rewrite->from, value)->name, operands,
                                  parts.count, .attributes.dimensions = {&parts.dimension, 1}}));
    }
    return rewrite_finish(rewrite);
}
