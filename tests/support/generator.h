/* What the parts of the program generator share. */
#pragma once

#include "base/numbers.h"
#include "ir/expand/expand.h"

enum {
    MAX_TRACKED_VALUES = 4096
};

struct generator {
    struct emitter to;
    uint64_t state;
    int64_t max_elements;
    dotrt_type usual_type; /* most values have this type, so that they can be combined */

    int depth;                          /* of control flow */
    bool is_hidden[MAX_TRACKED_VALUES]; /* the value belongs to a loop that has ended */
};

static inline bool is_visible(const struct generator *generator, int value) {
    return value < MAX_TRACKED_VALUES && !generator->is_hidden[value];
}

static inline int64_t below(struct generator *generator, int64_t limit) {
    return (int64_t)(random_bits(&generator->state) % (uint64_t)limit);
}

static inline bool one_in(struct generator *generator, int64_t odds) {
    return below(generator, odds) == 0;
}

static inline dotrt_shape shape_of(const struct generator *generator, int value) {
    return shape_row_major(program_shape(generator->to.program, value));
}

void random_order(struct generator *generator, int64_t *order, int count);
dotrt_type random_type(struct generator *generator);

/* A size of at most `limit`: small, odd, square and aligned ones are all likely. */
int64_t random_size(struct generator *generator, int64_t limit);

dotrt_shape random_shape(struct generator *generator, dotrt_type type);

/* Gives the shape a random layout, which may have gaps and, if allowed, repeats. */
void random_strides(struct generator *generator, dotrt_shape *shape, bool may_repeat);

/* A value with this type and these dimensions: an earlier one, a new one, or a view of a new one.
 */
int random_value(struct generator *generator, dotrt_shape shape);

/* Each of these functions appends an operation on `value`, and returns the new value. */
int random_dot(struct generator *generator, int value);
int random_linear_update(struct generator *generator, int value);
int random_solve(struct generator *generator, int value);
int random_elementwise(struct generator *generator, int value);
int random_view(struct generator *generator, int value);
int random_move(struct generator *generator, int value);
int random_indexing(struct generator *generator, int value);
int random_control(struct generator *generator, int value);
int random_reduction(struct generator *generator, int value);
int random_layer(struct generator *generator, int value);
int random_siblings(struct generator *generator, int value);

/* These functions start from new parameters. */
int random_fp8_layer(struct generator *generator);
int random_odd_layer(struct generator *generator);
int random_web(struct generator *generator);
int random_heads(struct generator *generator);
int random_chain(struct generator *generator);

/* These functions also start from new parameters, and build programs for the generated kernels. */
int random_skinny(struct generator *generator);
int random_small_batch(struct generator *generator);
int random_contraction(struct generator *generator);
int random_experts(struct generator *generator);
int random_network(struct generator *generator);
int random_recurrence(struct generator *generator);
int random_attention(struct generator *generator);
int random_gradients(struct generator *generator);
int random_large_layer(struct generator *generator);
