/* Random programs for each generated solver, in any type, layout and alignment that the solver
 * takes. */
#include "tests/support/generator.h"

#include <math.h>

static const int64_t first_dimensions[] = {0, 1, 2};

/* Half of the extents are odd, and a quarter are multiples of 16. */
static int64_t extent_up_to(struct generator *generator, int64_t limit) {
    int64_t extent = (int64_t)exp2(log2((double)limit) * (double)below(generator, 1001) / 1000);

    if (one_in(generator, 2))
        return round_up(extent, one_in(generator, 2) ? 16 : 2);
    return extent | 1;
}

static dotrt_type product_type(struct generator *generator) {
    static const dotrt_type types[] = {DOTRT_BF16, DOTRT_BF16, DOTRT_F16, DOTRT_F32, DOTRT_F64};
    return types[below(generator, COUNT_OF(types))];
}

static dotrt_type integer_complex_or_real(struct generator *generator) {
    if (one_in(generator, 8))
        return DOTRT_S8;
    if (one_in(generator, 5))
        return one_in(generator, 2) ? DOTRT_C64 : DOTRT_C128;
    return product_type(generator);
}

static int new_parameter(struct generator *generator, dotrt_shape shape) {
    shape = shape_row_major(&shape);
    if (type_bits(shape.type) > 4 && one_in(generator, 3))
        random_strides(generator, &shape, false);
    return emit(&generator->to, (struct request){OP_PARAMETER, "p", .shape = &shape});
}

/* A new parameter that is broadcast to the shape. The bits of `kept` are the dimensions that the
 * parameter has. */
static int spread_over(struct generator *generator, dotrt_shape shape, unsigned kept) {
    dotrt_shape own = {shape.type};
    int64_t places[MAX_RANK];

    for (int d = 0; d < shape.rank; d++) {
        if (kept >> d & 1) {
            places[own.rank] = d;
            own.dims[own.rank++] = shape.dims[d];
        }
    }

    int source = new_parameter(generator, own);
    shape = shape_row_major(&shape);
    return emit(&generator->to, (struct request){OP_BROADCAST, "spread", &source, 1, &shape,
                                                 .attributes.dimensions = {places, own.rank}});
}

static int with_spread(struct generator *generator, enum op op, int value) {
    dotrt_shape shape = shape_of(generator, value);
    unsigned kept = (unsigned)below(generator, 1 << shape.rank);
    return emit_binary(&generator->to, op, value, spread_over(generator, shape, kept));
}

/* The weights are sometimes quantized, with a scale. */
static int weights(struct generator *generator, dotrt_shape shape) {
    static const dotrt_type narrow_types[] = {DOTRT_S4, DOTRT_U4, DOTRT_S8, DOTRT_F8E4M3FN,
                                              DOTRT_F4E2M1FN};
    dotrt_type type = shape.type;
    if (type_kind(type) != KIND_FLOAT || !one_in(generator, 4))
        return new_parameter(generator, shape);

    shape.type = narrow_types[below(generator, COUNT_OF(narrow_types))];
    int wide = emit_convert(&generator->to, new_parameter(generator, shape), type);
    return one_in(generator, 3) ? wide : with_spread(generator, OP_MULTIPLY, wide);
}

/* Contracts the last `depth` dimensions of `x` with new weights, which have these free dimensions
 * in a random order. */
static int contract(struct generator *generator, int x, int batch, int depth, const int64_t *free,
                    int free_count) {
    dotrt_shape left = shape_of(generator, x), right = {left.type, batch + depth + free_count};
    int64_t order[MAX_RANK], summed[MAX_RANK];
    random_order(generator, order, right.rank);

    for (int i = 0; i < right.rank; i++) {
        int own = i < batch ? i : left.rank - depth + i - batch;
        right.dims[order[i]] = i < batch + depth ? left.dims[own] : free[i - batch - depth];
        summed[i] = own;
    }

    int operands[] = {x, weights(generator, right)};
    return emit(&generator->to,
                (struct request){OP_DOT, "product", operands, 2,
                                 .attributes = {.lhs_batch_dims = {first_dimensions, batch},
                                                .rhs_batch_dims = {order, batch},
                                                .lhs_contracting_dims = {summed + batch, depth},
                                                .rhs_contracting_dims = {order + batch, depth}}});
}

static int decorate(struct generator *generator, int value) {
    bool is_real = type_kind(shape_of(generator, value).type) == KIND_FLOAT;

    if (one_in(generator, 2))
        value = with_spread(generator, OP_ADD, value);
    if (is_real && one_in(generator, 3))
        value = emit_unary(&generator->to, one_in(generator, 2) ? OP_TANH : OP_LOGISTIC, value);
    return one_in(generator, 6) ? with_spread(generator, OP_MULTIPLY, value) : value;
}

/* A linear layer, which is sometimes a gated pair as in SwiGLU. */
static int layer(struct generator *generator, int x, int batch, int64_t width) {
    int value = decorate(generator, contract(generator, x, batch, 1, &width, 1));
    if (!one_in(generator, 4))
        return value;
    return emit_binary(&generator->to, OP_MULTIPLY, value,
                       contract(generator, x, batch, 1, &width, 1));
}

static void keep(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    if (!generator->to.error)
        generator->to.error = program_add_result(generator->to.program, value, &shape, -1);
}

static int new_matrix(struct generator *generator, dotrt_type type, int64_t rows, int64_t columns) {
    return new_parameter(generator, (dotrt_shape){type, 2, .dims = {rows, columns}});
}

int random_skinny(struct generator *generator) {
    dotrt_type type = integer_complex_or_real(generator);
    int x = new_matrix(generator, type, extent_up_to(generator, 20), extent_up_to(generator, 3000));

    for (int64_t siblings = below(generator, 4) - 1; siblings > 0; siblings--)
        keep(generator, layer(generator, x, 0, extent_up_to(generator, 100)));
    return layer(generator, x, 0, extent_up_to(generator, 200));
}

int random_small_batch(struct generator *generator) {
    static const dotrt_type rare_types[] = {DOTRT_C64, DOTRT_C128, DOTRT_S32, DOTRT_S64, DOTRT_U8};
    dotrt_type type = one_in(generator, 3) ? rare_types[below(generator, COUNT_OF(rare_types))]
                                           : product_type(generator);
    dotrt_shape shape = {type, 3, .dims = {extent_up_to(generator, 60)}};
    int batch = !one_in(generator, 4);

    shape.dims[1] = extent_up_to(generator, 32);
    shape.dims[2] = extent_up_to(generator, 32);
    int x = new_parameter(generator, shape);

    if (one_in(generator, 4))
        keep(generator, layer(generator, emit_transpose(&generator->to, x, (int64_t[]){0, 2, 1}),
                              batch, extent_up_to(generator, 32)));
    return layer(generator, x, batch, extent_up_to(generator, 32));
}

int random_contraction(struct generator *generator) {
    dotrt_type type = integer_complex_or_real(generator);
    int batch = one_in(generator, 4), down = 1 + one_in(generator, 2);
    int depth = 1 + one_in(generator, 2), across = 1 + one_in(generator, 2);
    dotrt_shape shape = {type, batch + down + depth};
    int64_t free[2];

    for (int d = 0; d < shape.rank; d++) {
        int among = d < batch + down ? down : depth;
        shape.dims[d] = extent_up_to(generator, d < batch ? 3 : among > 1 ? 16 : 200);
    }
    for (int d = 0; d < across; d++)
        free[d] = extent_up_to(generator, across > 1 ? 16 : 200);

    /* A sum over a batch of small matrices. */
    if (one_in(generator, 6)) {
        shape = (dotrt_shape){type, 3, .dims = {1 + below(generator, 20), 100, 23}};
        free[0] = extent_up_to(generator, 20);
        return contract(generator, new_parameter(generator, shape), 0, 2, free, 1);
    }

    int x = weights(generator, shape);
    return decorate(generator, contract(generator, x, batch, depth, free, across));
}

/* The sizes may be empty or negative, and may add up to less or more than there is. */
static int group_sizes(struct generator *generator, int64_t groups, int64_t extent) {
    dotrt_shape shape = {DOTRT_S32, 1, {groups}, {1}};
    int32_t *sizes = NEW_ARRAY(&generator->to.program->arena, int32_t, groups);

    for (int64_t i = 0; i < groups; i++)
        sizes[i] = (int32_t)below(generator, 2 * extent / groups + 3) - 1;
    return emit(&generator->to, (struct request){OP_CONSTANT, "sizes", .shape = &shape,
                                                 .attributes.literal = sizes});
}

static int ragged_layer(struct generator *generator, int x, int sizes, int64_t width) {
    dotrt_shape left = shape_of(generator, x), right = {left.type, 3};
    int64_t order[3];
    random_order(generator, order, 3);

    right.dims[order[0]] = shape_of(generator, sizes).dims[0];
    right.dims[order[1]] = left.dims[1];
    right.dims[order[2]] = width;

    int operands[] = {x, weights(generator, right), sizes};
    return emit(&generator->to,
                (struct request){OP_RAGGED_DOT, "routed", operands, 3,
                                 .attributes = {.lhs_contracting_dims = {first_dimensions + 1, 1},
                                                .rhs_contracting_dims = {order + 1, 1},
                                                .lhs_ragged_dims = {first_dimensions, 1},
                                                .rhs_group_dims = {order, 1}}});
}

/* An MoE layer over ragged rows, or its weights' gradient over a ragged K. */
static int random_routing(struct generator *generator) {
    dotrt_type type = product_type(generator);
    int64_t rows = extent_up_to(generator, 300), width = extent_up_to(generator, 60);
    int sizes = group_sizes(generator, extent_up_to(generator, 70), rows);
    int x = new_matrix(generator, type, rows, extent_up_to(generator, 60));

    if (one_in(generator, 3)) {
        int operands[] = {x, new_matrix(generator, type, rows, width), sizes};
        struct int_list first = {first_dimensions, 1};

        return decorate(
            generator,
            emit(&generator->to, (struct request){OP_RAGGED_DOT, "gradient", operands, 3,
                                                  .attributes = {.lhs_contracting_dims = first,
                                                                 .rhs_contracting_dims = first,
                                                                 .lhs_ragged_dims = first}}));
    }

    int value = decorate(generator, ragged_layer(generator, x, sizes, width));
    if (one_in(generator, 2))
        return value;
    return emit_binary(&generator->to, OP_MULTIPLY, value,
                       ragged_layer(generator, x, sizes, width));
}

int random_experts(struct generator *generator) {
    if (one_in(generator, 2))
        return random_routing(generator);

    dotrt_type type = product_type(generator);
    int64_t width = extent_up_to(generator, 100), hidden = extent_up_to(generator, 100);
    uint64_t same_choices = generator->state;
    int value = -1;

    for (int64_t left = 2 + below(generator, 4); left > 0; left--) {
        int64_t rows = extent_up_to(generator, 80);
        uint64_t own = generator->state;
        if (value >= 0)
            keep(generator, value);

        generator->state = same_choices;
        value =
            layer(generator, layer(generator, new_matrix(generator, type, rows, width), 0, hidden),
                  0, width);
        generator->state = own;
    }
    return value;
}

/* A GEMM of several tiles and pipeline stages. The operands are mostly aligned for TMA, and the
 * result often is not. An odd k or a prologue makes a helper step pack the operand. */
int random_large_layer(struct generator *generator) {
    static const dotrt_type types[] = {DOTRT_BF16, DOTRT_F16, DOTRT_S8, DOTRT_F32, DOTRT_C64};
    dotrt_type type = types[below(generator, COUNT_OF(types))];
    int batch = one_in(generator, 4);
    dotrt_shape shape = {type, 2 + batch, .dims = {2}};
    int64_t width = 8 * (1 + below(generator, 45)) + one_in(generator, 3);

    shape.dims[batch] =
        8 * below(generator, one_in(generator, 3) ? 4 : 26) + (one_in(generator, 3) ? 1 : 8);
    shape.dims[batch + 1] = 16 / type_bytes(type) * (1 + below(generator, 45));
    shape.dims[batch + 1] += one_in(generator, 4);

    int x = new_parameter(generator, shape);
    return layer(generator, one_in(generator, 4) ? with_spread(generator, OP_MULTIPLY, x) : x,
                 batch, width);
}

/* ---- Rows ------------------------------------------------------------------------------------ */

/* Reduces the last dimension and broadcasts the result back. The reduced value may also be a result
 * of the program. */
static int reduce_and_spread(struct generator *generator, int value, enum reducer reducer,
                             bool keeps) {
    dotrt_shape shape = shape_of(generator, value), scalar = {shape.type};
    int64_t last = shape.rank - 1;
    int operands[] = {value,
                      emit_splat(&generator->to, &scalar, reducer == REDUCER_ADD ? 0 : -INFINITY)};

    int reduced =
        emit(&generator->to,
             (struct request){OP_REDUCE, "reduced", operands, 2,
                              .attributes = {.dimensions = {&last, 1}, .reducer = reducer}});
    if (keeps && !one_in(generator, 4))
        keep(generator, reduced);

    return emit(&generator->to,
                (struct request){OP_BROADCAST, "spread", &reduced, 1, &shape,
                                 .attributes.dimensions = {first_dimensions, (int)last}});
}

/* JAX takes only the sum in f32, and PyTorch computes the whole softmax in f32. */
static int softmax(struct generator *generator, int x) {
    struct emitter *to = &generator->to;
    dotrt_type type = shape_of(generator, x).type;
    dotrt_type inner = one_in(generator, 2) ? type_widened(type) : type;
    bool keeps_totals = inner != type && one_in(generator, 2);

    x = emit_convert(to, x, inner);
    int powers =
        emit_unary(to, OP_EXP,
                   emit_binary(to, OP_SUBTRACT, x,
                               reduce_and_spread(generator, x, REDUCER_MAXIMUM, keeps_totals)));
    int sums = reduce_and_spread(generator, emit_convert(to, powers, type_widened(type)),
                                 REDUCER_ADD, keeps_totals);

    return emit_convert(to, emit_binary(to, OP_DIVIDE, powers, emit_convert(to, sums, inner)),
                        type);
}

int random_network(struct generator *generator) {
    int64_t width = extent_up_to(generator, 150);
    int x = new_matrix(generator, product_type(generator), extent_up_to(generator, 50), width);

    for (int64_t left = 1 + below(generator, 2); left > 0; left--) {
        int hidden = layer(generator, x, 0, extent_up_to(generator, 300));
        if (one_in(generator, 4))
            hidden = softmax(generator, hidden);
        if (one_in(generator, 8))
            keep(generator, hidden);

        int value = contract(generator, hidden, 0, 1, &width, 1);
        x = one_in(generator, 2) ? emit_binary(&generator->to, OP_ADD, x, value) : value;
    }
    return x;
}

int random_recurrence(struct generator *generator) {
    dotrt_type type = product_type(generator);
    int64_t rows = extent_up_to(generator, 30), width = extent_up_to(generator, 130);
    int state = new_matrix(generator, type, rows, width);
    int matrix = new_matrix(generator, type, width, width);
    bool has_inputs = one_in(generator, 2);

    for (int step = 0; step < 5; step++) {
        state =
            emit(&generator->to,
                 (struct request){OP_DOT, "step", (int[]){state, matrix}, 2,
                                  .attributes = {.lhs_contracting_dims = {first_dimensions + 1, 1},
                                                 .rhs_contracting_dims = {first_dimensions, 1}}});
        if (has_inputs)
            state = emit_binary(&generator->to, OP_ADD, state,
                                spread_over(generator, shape_of(generator, state), 3));
        state = emit_unary(&generator->to, OP_TANH, state);
    }
    return state;
}

/* A causal mask, or its mirror image. */
static int mask_causally(struct generator *generator, int scores) {
    dotrt_shape shape = shape_of(generator, scores), places = shape;
    int indices[2];
    places.type = DOTRT_S32;

    for (int i = 0; i < 2; i++)
        indices[i] = emit(&generator->to, (struct request){OP_IOTA, "place", .shape = &places,
                                                           .attributes.iota_dimension = 1 + i});

    enum direction direction = one_in(generator, 2) ? DIRECTION_GE : DIRECTION_LE;
    double lowest = one_in(generator, 2) ? -INFINITY : -type_largest(shape.type);
    int operands[] = {emit(&generator->to, (struct request){OP_COMPARE, "seen", indices, 2,
                                                            .attributes.direction = direction}),
                      scores, emit_splat(&generator->to, &shape, lowest)};
    return emit(&generator->to,
                (struct request){OP_SELECT, "masked", operands, .operand_count = 3});
}

int random_attention(struct generator *generator) {
    dotrt_shape shape = {one_in(generator, 2) ? DOTRT_BF16 : DOTRT_F16, 3,
                         .dims = {1 + below(generator, 2)}};
    int64_t keys = 1 + extent_up_to(generator, 200), width = extent_up_to(generator, 100);

    shape.dims[1] = extent_up_to(generator, 140);
    shape.dims[2] = 1 + extent_up_to(generator, 100);
    int scores = contract(generator, new_parameter(generator, shape), 1, 1, &keys, 1);

    if (one_in(generator, 3))
        scores = with_spread(generator, OP_ADD, scores);
    if (one_in(generator, 3))
        scores = mask_causally(generator, scores);
    return decorate(generator, contract(generator, softmax(generator, scores), 1, 1, &width, 1));
}

/* The f32 scores of new queries and keys. */
static int wide_scores(struct generator *generator, dotrt_shape queries, int64_t keys) {
    queries.dims[2] = 1 + extent_up_to(generator, min64(min64(queries.dims[1], keys), 80));
    int scores = contract(generator, new_parameter(generator, queries), 1, 1, &keys, 1);
    return emit_convert(&generator->to, scores, DOTRT_F32);
}

/* Sums over the keys, or over the queries. */
static int mix(struct generator *generator, int scores, dotrt_type type, int64_t width,
               bool over_queries) {
    static const int64_t turned[] = {0, 2, 1};

    scores = emit_convert(&generator->to, scores, type);
    if (over_queries)
        scores = emit(&generator->to, (struct request){OP_TRANSPOSE, "turned", &scores, 1,
                                                       .attributes.dimensions = {turned, 3}});
    return decorate(generator, contract(generator, scores, 1, 1, &width, 1));
}

/* Part of an attention's backward pass. Sometimes the scores are also a result, which prevents
 * recomputing them. */
int random_gradients(struct generator *generator) {
    struct emitter *to = &generator->to;
    dotrt_shape queries = {one_in(generator, 2) ? DOTRT_BF16 : DOTRT_F16, 3,
                           .dims = {1 + below(generator, 3), 8 + extent_up_to(generator, 150)}};
    int64_t keys = 8 + extent_up_to(generator, 150), width = extent_up_to(generator, 100);

    int scores = with_spread(generator, OP_SUBTRACT, wide_scores(generator, queries, keys));
    if (one_in(generator, 3))
        scores = mask_causally(generator, scores);
    scores = emit_unary(to, one_in(generator, 2) ? OP_EXP : OP_LOGISTIC, scores);

    if (!one_in(generator, 4))
        keep(generator, mix(generator, scores, queries.type, width, true));
    if (one_in(generator, 10))
        keep(generator, scores);

    for (int factors = one_in(generator, 8) ? 2 : !one_in(generator, 4); factors > 0; factors--)
        scores = emit_binary(to, OP_MULTIPLY, scores,
                             with_spread(generator, OP_ADD, wide_scores(generator, queries, keys)));

    if (!one_in(generator, 4))
        keep(generator, mix(generator, scores, queries.type, width, true));
    return mix(generator, scores, queries.type, extent_up_to(generator, 100), false);
}
