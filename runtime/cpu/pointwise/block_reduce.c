/* Reduces the rows that a block holds. */
#include "runtime/cpu/pointwise/block.h"

#include "runtime/cpu/pointwise/halves.h"

enum {
    SUM_LANES = 16,
    NAN_PATTERNS = 0x7fffff, /* of each sign */
};

static const uint32_t sign_bit = UINT32_C(1) << 31;

dotrt_type partials_type(const struct node *node) {
    return node->op == OP_ADD && holder_of(node->type) == HOLDS_FLOATS ? DOTRT_F64 : node->type;
}

bool reduces_in_vectors(const struct node *node) {
    return holder_of(node->type) == HOLDS_FLOATS &&
           (node->op == OP_ADD || node->op == OP_MAXIMUM || node->op == OP_MINIMUM);
}

/* The number of lanes is fixed, so that the order of the additions is the same for every width of
 * vector. */
static inline double sum_of(const float *terms, int count) {
    double lanes[SUM_LANES] = {0}, rest = 0;
    int done = 0;

    for (; done + SUM_LANES <= count; done += SUM_LANES) {
#pragma GCC unroll 1
        for (int i = 0; i < SUM_LANES; i++)
            lanes[i] += terms[done + i];
    }
    for (; done < count; done++)
        rest += terms[done];

    for (int half = SUM_LANES / 2; half > 0; half /= 2) {
        for (int i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    }
    return lanes[0] + rest;
}

/* Makes the bits of floats sort as signed integers do. The function is its own inverse. */
static inline uint32_t flip_negatives(uint32_t bits) {
    return bits ^ (uint32_t)((int32_t)bits >> 31) >> 1;
}

/* The subtraction wraps the negative NaNs round to the top, so every NaN beats every number. */
static inline int32_t rank_of(float value, uint32_t sign) {
    return (int32_t)(flip_negatives(bits_of_float(value) ^ sign) - NAN_PATTERNS);
}

/* A compiler may reorder a maximum of integers, and so vectorises it. With `sign` set, this finds
 * the minimum. */
static inline float extreme_of(float start, const float *values, int count, uint32_t sign) {
    int32_t best = rank_of(start, sign);

    for (int i = 0; i < count; i++)
        best = rank_of(values[i], sign) > best ? rank_of(values[i], sign) : best;
    return float_from_bits(flip_negatives((uint32_t)best + NAN_PATTERNS) ^ sign);
}

VECTORISED static void reduce_floats(struct block *partials, enum op op, const float *values,
                                     int rows, int columns) {
    struct block *result = partials;
    struct block_operands in = {.count = rows};

    switch (op) {
    case OP_MAXIMUM:
        EACH(floats, extreme_of(partials->floats[i], values + (ptrdiff_t)i * columns, columns, 0));
    case OP_MINIMUM:
        EACH(floats,
             extreme_of(partials->floats[i], values + (ptrdiff_t)i * columns, columns, sign_bit));
    default:
        EACH(doubles, partials->doubles[i] + sum_of(values + (ptrdiff_t)i * columns, columns));
    }
}

VECTORISED static void add_column(struct block *partials, const struct block *column, int rows) {
    for (int i = 0; i < rows; i++)
        partials->doubles[i] += column->floats[i];
}

static void combine(struct block *block, const struct node *node, const struct block *other,
                    int count) {
    block_apply(block, node, (struct block_operands){block, other, other, node->type, count});
}

/* Halves each row until one value is left. */
static void reduce_as_trees(struct block *partials, const struct node *node,
                            const struct block *values, int rows, int columns) {
    struct block lanes, upper, column;
    size_t size = holder_bytes(holder_of(node->type));

    for (int row = 0; row < rows; row++) {
        block_move_down(&lanes, values, node->type, row * columns, columns);

        for (int width = columns; width > 1; width -= width / 2) {
            block_move_down(&upper, &lanes, node->type, width - width / 2, width / 2);
            combine(&lanes, node, &upper, width / 2);
        }
        memcpy((char *)&column + row * size, &lanes, size);
    }
    combine(partials, node, &column, rows);
}

void block_reduce(struct block *partials, const struct node *node, const struct block *values,
                  int rows, int columns) {
    if (columns == 1 && partials_type(node) != node->type)
        add_column(partials, values, rows);
    else if (columns == 1)
        combine(partials, node, values, rows);
    else if (reduces_in_vectors(node))
        reduce_floats(partials, node->op, values->floats, rows, columns);
    else
        reduce_as_trees(partials, node, values, rows, columns);
}
