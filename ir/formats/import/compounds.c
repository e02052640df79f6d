/* Decomposes the compound operations of HLO and MLIR, such as batch norm and CHLO's broadcasting
 * operations. The emitted instructions have inferred shapes, so that they are valid at every size
 * of a dynamic dimension. */
#include "ir/formats/import/elaborator.h"

#include <inttypes.h>
#include <math.h>

#include "ir/dynamic/constant_ints.h"
#include "ir/dynamic/declare.h"
#include "ir/expand/expand.h"
#include "ir/rules/shape_rules.h"

enum {
    MAX_COMPOUND_RESULTS = 3,
    MAX_NORM_OPERANDS = 5,
};

/* The dimensions to which operands are broadcast. */
struct extent {
    int rank;
    int64_t dims[MAX_RANK];

    /* Each dynamic dimension takes its size from a dimension of some instruction. */
    unsigned varies;
    struct {
        int value;
        int64_t dimension;
    } sources[MAX_RANK];
};

struct compound_expansion {
    struct emitter to;
    const struct statement *statement;
    const int *operands;
    int results[MAX_COMPOUND_RESULTS];
};

static const int64_t ascending[MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/* ---- Parts ----------------------------------------------------------------------------------- */

static int unary(struct emitter *to, enum op op, int operand) {
    return declare_part(to, (struct request){op, NULL, &operand, .operand_count = 1}, 0);
}

static int binary(struct emitter *to, enum op op, int lhs, int rhs) {
    return declare_part(to, (struct request){op, NULL, (int[]){lhs, rhs}, .operand_count = 2}, 0);
}

static int scalar(struct emitter *to, dotrt_type type, double value) {
    return emit_splat(to, &(dotrt_shape){.type = type}, value);
}

static int size_of(struct emitter *to, int value, int64_t dimension) {
    struct request request = {OP_GET_DIMENSION_SIZE, NULL, &value, 1,
                              .attributes.dimensions = {&dimension, 1}};
    return declare_part(to, request, 0);
}

/* Concatenates scalars into a vector, and overwrites `scalars`. */
static int vector_of(struct emitter *to, int *scalars, int count) {
    for (int i = 0; i < count; i++)
        scalars[i] = emit_reshape(to, scalars[i], 1, (int64_t[]){1});
    return emit(to, (struct request){OP_CONCATENATE, NULL, scalars, count,
                                     .attributes.dimensions = {ascending, 1}});
}

/* A size of 1 broadcasts to any other size, as in NumPy. `places` must have been verified. */
static void extent_join(struct extent *extent, const dotrt_program *program, int value,
                        const int64_t *places) {
    const struct instruction *operand = program_at(program, value);

    for (int d = 0; d < operand->shape.rank; d++) {
        int64_t place = places[d];
        if (extent->dims[place] == 1)
            extent->dims[place] = operand->shape.dims[d];

        if (operand->varies >> d & 1) {
            extent->varies |= 1u << place;
            extent->sources[place].value = value;
            extent->sources[place].dimension = d;
        }
    }
}

static struct extent extent_of(const dotrt_program *program, int value) {
    struct extent extent = {program_shape(program, value)->rank};
    for (int d = 0; d < extent.rank; d++)
        extent.dims[d] = 1;

    extent_join(&extent, program, value, ascending);
    return extent;
}

static int broadcast_to(struct emitter *to, int value, const int64_t *places,
                        const struct extent *extent) {
    const dotrt_shape *from = program_shape(to->program, value);
    dotrt_shape shape;
    int operands[] = {value, 0}, sizes[MAX_RANK];

    if (!to->error)
        to->error = shape_make(from->type, extent->rank, extent->dims, &shape);
    if (to->error)
        return 0;

    struct request request = {
        OP_BROADCAST, NULL, operands, 1, &shape, .attributes.dimensions = {places, from->rank}};
    if (!extent->varies)
        return declare_part(to, request, 0);

    for (int d = 0; d < extent->rank; d++)
        sizes[d] = extent->varies >> d & 1
                       ? size_of(to, extent->sources[d].value, extent->sources[d].dimension)
                       : scalar(to, DOTRT_S32, (double)extent->dims[d]);

    request.op = OP_DYNAMIC_BROADCAST;
    operands[request.operand_count++] = vector_of(to, sizes, extent->rank);
    return declare_part(to, request, extent->varies);
}

static int broadcast_like(struct emitter *to, int value, const int64_t *places, int like) {
    struct extent extent = extent_of(to->program, like);
    return broadcast_to(to, value, places, &extent);
}

/* ---- Batch norm, as StableHLO defines it, but computed in at least f32 ----------------------- */

struct norm {
    struct emitter *to;
    int64_t feature;
    dotrt_type type;
    int operands[MAX_NORM_OPERANDS]; /* converted to `type`; the first is the input array */
    int64_t others[MAX_RANK];        /* the dimensions other than the feature dimension */
    int other_count;
};

static int per_element(const struct norm *norm, int per_feature) {
    return broadcast_like(norm->to, per_feature, &norm->feature, norm->operands[0]);
}

static int sum_by_feature(const struct norm *norm, int value) {
    struct request reduce = {
        OP_REDUCE, NULL, (int[]){value, scalar(norm->to, norm->type, 0)}, 2,
        .attributes = {.dimensions = {norm->others, norm->other_count}, .reducer = REDUCER_ADD}};
    return declare_part(norm->to, reduce, 0);
}

static int mean_of_sum(const struct norm *norm, int sum) {
    struct emitter *to = norm->to;
    struct extent extent = extent_of(to->program, norm->operands[0]);
    double fixed = 1;

    for (int d = 0; d < extent.rank; d++)
        fixed *= d == norm->feature || extent.varies >> d & 1 ? 1 : (double)extent.dims[d];

    int count = scalar(to, norm->type, fixed);
    for (int d = 0; d < extent.rank; d++) {
        if (d != norm->feature && extent.varies >> d & 1)
            count = binary(to, OP_MULTIPLY, count,
                           declare_convert(to, size_of(to, norm->operands[0], d), norm->type));
    }
    return binary(to, OP_DIVIDE, sum, broadcast_like(to, count, NULL, sum));
}

static int centred(const struct norm *norm, int mean) {
    return binary(norm->to, OP_SUBTRACT, norm->operands[0], per_element(norm, mean));
}

static int inverse_deviation(const struct norm *norm, int variance, double epsilon) {
    struct emitter *to = norm->to;
    int floor = broadcast_like(to, scalar(to, norm->type, epsilon), NULL, variance);
    return unary(to, OP_RSQRT, binary(to, OP_ADD, variance, floor));
}

static int scaled(const struct norm *norm, int value, int factor) {
    return binary(norm->to, OP_MULTIPLY, value, per_element(norm, factor));
}

/* The operands are the array, the scale and the offset. */
static int normalised(const struct norm *norm, int deviations, int variance, double epsilon) {
    int factor = binary(norm->to, OP_MULTIPLY, norm->operands[1],
                        inverse_deviation(norm, variance, epsilon));
    return binary(norm->to, OP_ADD, scaled(norm, deviations, factor),
                  per_element(norm, norm->operands[2]));
}

static void expand_training(const struct norm *norm, double epsilon, int *results) {
    int mean = results[1] = mean_of_sum(norm, sum_by_feature(norm, norm->operands[0]));
    int deviations = centred(norm, mean);

    results[2] = mean_of_sum(
        norm, sum_by_feature(norm, binary(norm->to, OP_MULTIPLY, deviations, deviations)));
    results[0] = normalised(norm, deviations, results[2], epsilon);
}

/* The operands are the array, the scale, the mean, the variance and the output's gradient. */
static void expand_gradient(const struct norm *norm, double epsilon, int *results) {
    struct emitter *to = norm->to;
    int gradient = norm->operands[4];
    int inverse = inverse_deviation(norm, norm->operands[3], epsilon);
    int standard = scaled(norm, centred(norm, norm->operands[2]), inverse);

    results[1] = sum_by_feature(norm, binary(to, OP_MULTIPLY, gradient, standard));
    results[2] = sum_by_feature(norm, gradient);

    int rest = binary(to, OP_SUBTRACT, gradient, per_element(norm, mean_of_sum(norm, results[2])));
    rest = binary(to, OP_SUBTRACT, rest, scaled(norm, standard, mean_of_sum(norm, results[1])));
    results[0] = scaled(norm, rest, binary(to, OP_MULTIPLY, norm->operands[1], inverse));
}

static dotrt_error *verify_norm(const struct compound_expansion *expansion) {
    const struct statement *statement = expansion->statement;
    const dotrt_shape *array = program_shape(expansion->to.program, expansion->operands[0]);

    if (!statement->epsilon || statement->index == -1)
        return INVALID("%s needs the attributes epsilon and feature_index", statement->opcode);
    if (statement->index < 0 || statement->index >= array->rank)
        return INVALID("feature_index is %" PRId64 ", which is not a dimension of %s",
                       statement->index, shape_text(array).string);

    for (int i = 0; i < statement->operands.count; i++) {
        const dotrt_shape *shape = program_shape(expansion->to.program, expansion->operands[i]);
        bool is_array = i == 0 || (i == 4 && statement->compound == COMPOUND_BATCH_NORM_GRAD);
        bool fits = is_array ? shape_same_dims(shape, array)
                             : shape->rank == 1 && shape->dims[0] == array->dims[statement->index];

        if (!fits || type_kind(shape->type) != KIND_FLOAT)
            return INVALID("operand %d is %s, but must be a float for each %s of %s", i,
                           shape_text(shape).string, is_array ? "element" : "feature",
                           shape_text(array).string);
    }
    return NULL;
}

static dotrt_error *expand_batch_norm(struct compound_expansion *expansion) {
    const struct statement *statement = expansion->statement;
    struct emitter *to = &expansion->to;
    const dotrt_shape *array = program_shape(to->program, expansion->operands[0]);
    struct norm norm = {to, statement->index, array->type == DOTRT_F64 ? DOTRT_F64 : DOTRT_F32};
    int *results = expansion->results;
    TRY(verify_norm(expansion));

    for (int i = 0; i < statement->operands.count; i++)
        norm.operands[i] = declare_convert(to, expansion->operands[i], norm.type);
    for (int d = 0; d < array->rank; d++) {
        if (d != norm.feature)
            norm.others[norm.other_count++] = d;
    }

    if (statement->compound == COMPOUND_BATCH_NORM_INFERENCE)
        results[0] = normalised(&norm, centred(&norm, norm.operands[3]), norm.operands[4],
                                *statement->epsilon);
    else if (statement->compound == COMPOUND_BATCH_NORM_TRAINING)
        expand_training(&norm, *statement->epsilon, results);
    else
        expand_gradient(&norm, *statement->epsilon, results);

    /* The per-feature results have the scale's type. */
    for (int i = 0; i < (statement->compound == COMPOUND_BATCH_NORM_INFERENCE ? 1 : 3); i++)
        results[i] = declare_convert(to, results[i],
                                     program_shape(to->program, expansion->operands[i > 0])->type);
    return NULL;
}

/* ---- CHLO, and the tensor dialect's sizes ---------------------------------------------------- */

static dotrt_error *expand_broadcasting(struct compound_expansion *expansion) {
    const struct statement *statement = expansion->statement;
    const dotrt_program *program = expansion->to.program;
    struct int_list listed = statement->attributes.dimensions;
    int count = statement->operands.count, highest = expansion->operands[0], operands[3];
    const int64_t *places[3];

    for (int i = 1; i < count; i++) {
        if (program_shape(program, expansion->operands[i])->rank >
            program_shape(program, highest)->rank)
            highest = expansion->operands[i];
    }

    struct extent extent = extent_of(program, highest);
    TRY(verify_dimensions(listed, "broadcast_dimensions", program_shape(program, highest),
                          (bool[MAX_RANK]){false}));

    for (int i = 0; i < count; i++) {
        int rank = program_shape(program, expansion->operands[i])->rank;
        bool is_listed = listed.count > 0 && rank > 0 && rank < extent.rank;
        if (is_listed && listed.count != rank)
            return INVALID("broadcast_dimensions has %d entries, but operand %d has rank %d",
                           listed.count, i, rank);

        places[i] = is_listed ? listed.items : &ascending[extent.rank - rank];
        extent_join(&extent, program, expansion->operands[i], places[i]);
    }

    for (int i = 0; i < count; i++)
        operands[i] = broadcast_to(&expansion->to, expansion->operands[i], places[i], &extent);

    struct request request = {statement->op, NULL, operands, count, NULL, statement->attributes};
    request.attributes.dimensions = (struct int_list){0};
    expansion->results[0] = declare_part(&expansion->to, request, 0);
    return NULL;
}

static dotrt_error *expand_constant_like(struct compound_expansion *expansion) {
    const struct statement *statement = expansion->statement;
    if (!statement->attributes.literal)
        return INVALID("%s needs the attribute value", statement->opcode);

    dotrt_shape shape = {.type = statement->type->shape->type};
    int element = emit_filled(&expansion->to, &shape,
                              element_load(shape.type, statement->attributes.literal, 0));
    expansion->results[0] = broadcast_like(&expansion->to, element, NULL, expansion->operands[0]);
    return NULL;
}

static dotrt_error *expand_is_inf(struct compound_expansion *expansion) {
    enum compound compound = expansion->statement->compound;
    struct emitter *to = &expansion->to;
    int value = expansion->operands[0];
    dotrt_type type = program_shape(to->program, value)->type;

    if (type_kind(type) != KIND_FLOAT)
        return INVALID("%s does not take %s", expansion->statement->opcode, type_name(type));

    int infinity = scalar(to, type, compound == COMPOUND_IS_NEGATIVE_INF ? -INFINITY : INFINITY);
    int operands[] = {broadcast_like(to, infinity, NULL, value), value};
    if (compound == COMPOUND_IS_INF)
        operands[1] = unary(to, OP_ABS, value);

    expansion->results[0] = declare_part(
        to, (struct request){OP_COMPARE, NULL, operands, 2, .attributes.direction = DIRECTION_EQ},
        0);
    return NULL;
}

static dotrt_error *expand_from_elements(struct compound_expansion *expansion) {
    const struct statement *statement = expansion->statement;
    struct emitter *to = &expansion->to;
    int count = statement->operands.count;
    const dotrt_shape *shape = statement->type ? statement->type->shape : NULL;

    if (!shape)
        return INVALID("%s needs the type of its result", statement->opcode);

    int *scalars = arena_copy(&to->program->arena, expansion->operands, count, sizeof *scalars);
    expansion->results[0] =
        emit_reshape(to, vector_of(to, scalars, count), shape->rank, shape->dims);
    return NULL;
}

static dotrt_error *expand_dim(struct compound_expansion *expansion) {
    struct emitter *to = &expansion->to;
    int64_t dimension;

    if (!known_scalar(to->program, expansion->operands[1], &dimension))
        return UNSUPPORTED("the dimension does not follow from constants");

    expansion->results[0] =
        declare_convert(to, size_of(to, expansion->operands[0], dimension), DOTRT_S64);
    return NULL;
}

static dotrt_error *expand_shape_of(struct compound_expansion *expansion) {
    struct emitter *to = &expansion->to;
    int sizes[MAX_RANK], rank = program_shape(to->program, expansion->operands[0])->rank;

    for (int d = 0; d < rank; d++)
        sizes[d] = size_of(to, expansion->operands[0], d);

    expansion->results[0] = rank > 0
                                ? declare_convert(to, vector_of(to, sizes, rank), DOTRT_S64)
                                : emit_splat(to, &(dotrt_shape){DOTRT_S64, 1, .strides = {1}}, 0);
    return NULL;
}

static bool is_known_vector(const dotrt_program *program, int list, int count) {
    bool is_known = shape_elements(program_shape(program, list)) == count;
    for (int i = 0; is_known && i < count; i++)
        is_known = known_size(program, list, i, &(symint){0});
    return is_known;
}

/* Returns the lengths if the limits are the starts plus lengths and the strides are 1, or -1. */
static int find_lengths(const dotrt_program *program, const int *operands, int rank) {
    const struct instruction *limits = program_at(program, operands[2]);
    bool is_window = limits->op == OP_ADD && limits->operands[0] == operands[1] &&
                     is_known_vector(program, limits->operands[1], rank);

    for (int64_t d = 0, stride = 0; is_window && d < rank; d++)
        is_window = known_element(program, operands[3], d, &stride) && stride == 1;
    return is_window ? limits->operands[1] : -1;
}

/* JAX writes a dynamic_slice of a symbolic shape this way too. That form becomes a gather. */
static dotrt_error *expand_constant_slice(struct compound_expansion *expansion) {
    dotrt_program *program = expansion->to.program;
    const struct value_type *type = expansion->statement->type;
    const int *operands = expansion->operands;
    int rank = program_shape(program, operands[0])->rank;

    int window[] = {operands[0], operands[1], find_lengths(program, operands, rank)};
    struct request request = {OP_SLICE,
                              arena_printf(&program->arena, "%s.part", expansion->to.name),
                              operands, 4, type ? type->shape : NULL};

    if (window[2] >= 0 && !is_known_vector(program, operands[1], rank))
        request = (struct request){
            OP_GATHER,
            request.name,
            window,
            3,
            request.shape,
            .attributes = {.offset_dims = {ascending, rank}, .start_index_map = {ascending, rank}}};
    return program_declare(program, &request, type ? type->dynamic : NULL, &expansion->results[0]);
}

static dotrt_error *expand_assert(struct compound_expansion *expansion) {
    int64_t holds;
    if (!known_element(expansion->to.program, expansion->operands[0], 0, &holds))
        return UNSUPPORTED("the assertion does not follow from constants, and dotrt checks none at "
                           "run time; export the program for concrete shapes");

    expansion->results[0] = expansion->operands[0];
    return holds ? NULL : INVALID("the assertion is false");
}

static const struct {
    dotrt_error *(*expand)(struct compound_expansion *expansion);
    int operand_count, result_count;
} compounds[] = {
    [COMPOUND_BATCH_NORM_INFERENCE] = {expand_batch_norm, 5, 1},
    [COMPOUND_BATCH_NORM_TRAINING] = {expand_batch_norm, 3, 3},
    [COMPOUND_BATCH_NORM_GRAD] = {expand_batch_norm, 5, 3},
    /* The operand count is that of the elementwise operation. */
    [COMPOUND_BROADCASTING] = {expand_broadcasting, 0, 1},
    [COMPOUND_CONSTANT_LIKE] = {expand_constant_like, 1, 1},
    [COMPOUND_IS_INF] = {expand_is_inf, 1, 1},
    [COMPOUND_IS_POSITIVE_INF] = {expand_is_inf, 1, 1},
    [COMPOUND_IS_NEGATIVE_INF] = {expand_is_inf, 1, 1},
    [COMPOUND_FROM_ELEMENTS] = {expand_from_elements, ANY_OPERAND_COUNT, 1},
    [COMPOUND_DIM] = {expand_dim, 2, 1},
    [COMPOUND_SHAPE_OF] = {expand_shape_of, 1, 1},
    [COMPOUND_CONSTANT_SLICE] = {expand_constant_slice, 4, 1},
    [COMPOUND_ASSERT] = {expand_assert, 1, 1},
};

dotrt_error *add_compound(struct elaborator *elaborator, const struct statement *statement,
                          const char *name, const int *operands, struct value *value) {
    struct compound_expansion expansion = {{elaborator->program, name}, statement, operands};
    int count = statement->operands.count, results = compounds[statement->compound].result_count;
    int expected = statement->compound == COMPOUND_BROADCASTING
                       ? op_table[statement->op].operand_count
                       : compounds[statement->compound].operand_count;

    if (expected == ANY_OPERAND_COUNT ? count == 0 : count != expected)
        return INVALID("%s cannot take %d operands", statement->opcode, count);
    TRY(compounds[statement->compound].expand(&expansion));
    return name_results(elaborator, &expansion.to, expansion.results, results, value);
}
