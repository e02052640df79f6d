/* Imports a reduce whose reducer is more than one operation. JAX's argmax and argmin are
 * recognised. Any other reducer becomes a tree reduction: the reducer is applied elementwise to
 * whole arrays, which halves their rows until one element of each row is left. */
#include "ir/formats/import/regions.h"

#include <string.h>

#include "base/numbers.h"
#include "ir/dynamic/declare.h"
#include "ir/rules/shape_rules.h"

enum {
    LONGEST_FORMULA = 256,
};

struct reduction {
    struct elaborator *elaborator;
    struct region region;
    const char *name;
    struct int_list dimensions;
    int count;
    const int *arrays, *initials;
};

static const dotrt_shape *shape_at(const struct reduction *reduction, int value) {
    return program_shape(reduction->elaborator->program, value);
}

dotrt_error *verify_reduced_arrays(const dotrt_program *program, const int *operands, int count) {
    const dotrt_shape *first = program_shape(program, operands[0]);

    for (int i = 0; i < count; i++) {
        const dotrt_shape *array = program_shape(program, operands[i]);
        const dotrt_shape *initial = program_shape(program, operands[count + i]);

        if (!shape_same_dims(array, first))
            return INVALID("%s and %s cannot be reduced together", shape_text(first).string,
                           shape_text(array).string);
        if (initial->rank > 0 || initial->type != array->type)
            return INVALID("the initial value is %s, but must be %s[]", shape_text(initial).string,
                           type_name(array->type));
    }
    return NULL;
}

/* ---- Argmax ---------------------------------------------------------------------------------- */

static void write_formula(struct text *text, const struct region *reducer, int value) {
    const struct instruction *step = region_at(reducer, value);
    const struct attributes *attributes = &step->attributes;

    if (value < reducer->first || attributes->comparison == COMPARISON_TOTAL_ORDER ||
        text->length > LONGEST_FORMULA) {
        text_add(text, "?");
        return;
    }
    if (step->op == OP_PARAMETER) {
        text_printf(text, "%d", value - reducer->first);
        return;
    }

    text_add(text, step->op == OP_COMPARE
                       ? attribute_table[ATTRIBUTE_DIRECTION].choices[attributes->direction]
                       : op_name(step->op));
    for (int i = 0; i < step->operand_count; i++) {
        text_add(text, i == 0 ? "(" : ",");
        write_formula(text, reducer, step->operands[i]);
    }
    text_add(text, ")");
}

/* Returns true if the reducer is JAX's for argmax ("GT") or argmin ("LT"). Parameters 0 and 1 are a
 * value and its index, and parameters 2 and 3 are another such pair. */
static bool picks_by(const struct reduction *reduction, const char *direction) {
    struct arena *arena = reduction->elaborator->scratch;
    const char *first_wins = arena_printf(arena, "or(%s(0,2),NE(0,0))", direction);
    struct text formulas = {arena};

    for (int i = 0; i < 2; i++)
        write_formula(&formulas, &reduction->region, reduction->region.results[i]);

    return strcmp(text_string(&formulas),
                  arena_printf(arena, "select(%s,0,2)select(or(%s,and(EQ(0,2),LT(1,3))),1,3)",
                               first_wins, first_wins)) == 0;
}

bool counts_along(const dotrt_program *program, int value, int64_t dimension) {
    const struct instruction *instruction = program_at(program, value);

    if (instruction->op == OP_BROADCAST) {
        const struct instruction *source = program_at(program, instruction->operands[0]);
        int place = int_list_find(instruction->attributes.dimensions, dimension);

        return place >= 0 && source->op == OP_IOTA && source->attributes.iota_dimension == place &&
               source->shape.dims[place] == instruction->shape.dims[dimension];
    }
    return instruction->op == OP_IOTA && instruction->attributes.iota_dimension == dimension;
}

bool is_constant(const dotrt_program *program, int value, struct scalar expected) {
    const struct instruction *instruction = program_at(program, value);
    while (op_is_view(instruction->op) && instruction->shape.rank == 0)
        instruction = program_at(program, instruction->operands[0]);
    if (instruction->op != OP_CONSTANT || instruction->shape.rank > 0)
        return false;

    struct scalar literal =
        element_load(instruction->shape.type, instruction->attributes.literal, 0);
    return literal.integer == expected.integer && literal.real == expected.real &&
           literal.imag == expected.imag;
}

static bool finds_extreme(const struct reduction *reduction, enum reducer reducer) {
    const dotrt_program *program = reduction->elaborator->program;
    if (reduction->count != 2 || reduction->dimensions.count != 1)
        return false;

    dotrt_type type = shape_at(reduction, reduction->arrays[0])->type;
    dotrt_type place_type = shape_at(reduction, reduction->arrays[1])->type;

    return type_kind(type) != KIND_COMPLEX && type_is_exact(place_type) &&
           type_bits(place_type) >= 32 &&
           picks_by(reduction, reducer == REDUCER_MAXIMUM ? "GT" : "LT") &&
           counts_along(program, reduction->arrays[1], reduction->dimensions.items[0]) &&
           is_constant(program, reduction->initials[0],
                       reduction_identity(reducer_op(reducer), type)) &&
           is_constant(program, reduction->initials[1], (struct scalar){0});
}

static dotrt_error *add_extreme(const struct reduction *reduction, enum reducer reducer,
                                int *results) {
    dotrt_program *program = reduction->elaborator->program;
    struct request reduce = {
        OP_REDUCE, reduction->name, (int[]){reduction->arrays[0], reduction->initials[0]}, 2,
        .attributes = {.dimensions = reduction->dimensions, .reducer = reducer}};
    TRY(program_declare(program, &reduce, NULL, &results[0]));

    const struct instruction *extremes = program_at(program, results[0]);
    struct dynamic_dims dynamic = {.inferred = extremes->varies};
    dotrt_shape shape = extremes->shape;
    shape.type = shape_at(reduction, reduction->arrays[1])->type;

    struct request find = {reducer == REDUCER_MAXIMUM ? OP_ARGMAX : OP_ARGMIN,
                           reduction->name,
                           reduction->arrays,
                           1,
                           &shape,
                           .attributes.dimensions = reduction->dimensions};
    return program_declare(program, &find, dynamic.inferred ? &dynamic : NULL, &results[1]);
}

/* ---- Any other reducer ----------------------------------------------------------------------- */

/* Transposes and reshapes the array to a matrix, each of whose rows reduces to one element. `kept`
 * receives the shape of the reduction's result. */
static int emit_rows(struct emitter *to, int array, struct int_list reduced, dotrt_shape *kept) {
    const dotrt_shape *shape = program_shape(to->program, array);
    int64_t order[MAX_RANK], sides[] = {1, 1};
    int placed = 0;

    kept->rank = shape->rank - reduced.count;
    for (int side = 0; side < 2; side++) {
        for (int d = 0; d < shape->rank; d++) {
            if ((int_list_find(reduced, d) >= 0) == side) {
                sides[side] *= kept->dims[placed] = shape->dims[d];
                order[placed++] = d;
            }
        }
    }
    return emit_reshape(to, emit_transpose(to, array, order), 2, sides);
}

static int emit_columns(struct emitter *to, int matrix, int64_t start, int64_t limit,
                        int64_t step) {
    int64_t slice[] = {0, program_shape(to->program, matrix)->dims[0], 1, start, limit, step};
    return emit(to, (struct request){OP_SLICE, NULL, &matrix, 1, .attributes.slice = {slice, 6}});
}

static int emit_side_by_side(struct emitter *to, int left, int right) {
    return emit(to, (struct request){OP_CONCATENATE, NULL, (int[]){left, right}, 2,
                                     .attributes.dimensions = {(int64_t[]){1}, 1}});
}

/* Neighbours are combined, so the elements keep their order. */
static void halve(const struct reduction *reduction, struct emitter *to, int *rows,
                  int64_t length) {
    int *pairs = NEW_ARRAY(reduction->elaborator->scratch, int, (size_t)2 * reduction->count);
    int64_t paired = length - length % 2;

    for (int i = 0; i < 2 * reduction->count; i++)
        pairs[i] = emit_columns(to, rows[i % reduction->count], i / reduction->count, paired, 2);
    region_apply(&reduction->region, to, pairs, reduction->region.results, reduction->count, pairs);

    for (int i = 0; i < reduction->count; i++)
        rows[i] =
            paired == length
                ? pairs[i]
                : emit_side_by_side(to, pairs[i], emit_columns(to, rows[i], paired, length, 1));
}

static void reduce_by_halves(const struct reduction *reduction, struct emitter *to, int *results) {
    dotrt_shape kept = {0};

    for (int i = 0; i < reduction->count; i++) {
        int rows = emit_rows(to, reduction->arrays[i], reduction->dimensions, &kept);
        const dotrt_shape *shape = shape_at(reduction, rows);
        dotrt_shape column = {shape->type, 2, {shape->dims[0], 1}, {1, 1}};

        results[i] = emit_side_by_side(
            to, emit(to, (struct request){OP_BROADCAST, NULL, &reduction->initials[i], 1, &column}),
            rows);
    }

    while (!to->error && shape_at(reduction, results[0])->dims[1] > 1)
        halve(reduction, to, results, shape_at(reduction, results[0])->dims[1]);

    for (int i = 0; i < reduction->count; i++)
        results[i] = emit_reshape(to, results[i], kept.rank, kept.dims);
}

static dotrt_error *add_reduction(const struct reduction *reduction, int *results) {
    struct emitter to = {reduction->elaborator->program, reduction->name};

    if (finds_extreme(reduction, REDUCER_MAXIMUM))
        return add_extreme(reduction, REDUCER_MAXIMUM, results);
    if (finds_extreme(reduction, REDUCER_MINIMUM))
        return add_extreme(reduction, REDUCER_MINIMUM, results);

    for (int i = 0; i < reduction->count; i++) {
        if (program_at(to.program, reduction->arrays[i])->varies)
            return UNSUPPORTED("with a named dimension, a reducer must be one operation, or JAX's "
                               "argmax or argmin");
    }

    reduce_by_halves(reduction, &to, results);
    return to.error;
}

dotrt_error *add_reduce(struct elaborator *elaborator, const struct link *link, const char *name,
                        const int *operands, struct value *value) {
    const struct statement *statement = link->statement;
    int count = statement_array_count(statement);
    struct reduction reduction = {
        elaborator,     .name = name,       .dimensions = statement->attributes.dimensions,
        .count = count, .arrays = operands, .initials = operands + count};

    if (count == 0 || statement->operands.count - statement->captured_count != 2 * count)
        return INVALID("reduce takes arrays, and then an initial value for each");
    TRY(verify_reduced_arrays(elaborator->program, operands, count));
    TRY(verify_dimensions(reduction.dimensions, "dimensions", shape_at(&reduction, operands[0]),
                          (bool[MAX_RANK]){false}));

    TRY(region_trace(elaborator, link, operands, operands, 2 * count, &reduction.region));
    TRY(region_verify_results(&reduction.region, operands, count));

    int *results = NEW_ARRAY(elaborator->scratch, int, count);
    TRY(add_reduction(&reduction, results));

    return make_results(elaborator, results, count, count > 1, value);
}

/* Hand-written HLO shares one reducer among several types. So an operand is converted only if the
 * result or the initial value also has the reducer's type. */
dotrt_error *promote_for_reducer(dotrt_program *program, const struct link *reduce,
                                 const char *name, int *operands) {
    const struct statement *statement = reduce->statement;
    const struct routine *reducer = reduce->callee;
    const struct value_type *results = unwrapped_type(statement);
    int arrays = statement_array_count(statement);
    int count = statement->op == OP_REDUCE || statement->op == OP_SCATTER ? 2 * arrays : arrays;
    struct emitter to = {program, name};

    for (int i = 0; i < count && arrays > 0; i++) {
        /* A scatter's indices come between its operands and its updates. */
        int place = i % arrays, at = i + (statement->op == OP_SCATTER && i >= arrays);
        const struct value_type *body =
            reducer ? reducer->links[reducer->parameters[place]].statement->type
                    : reduce->reducer_type;
        const struct value_type *result =
            results && place < results->elements.count ? results->elements.items[place] : results;

        const dotrt_shape *witness = result ? result->shape : NULL;
        if (!result && statement->op == OP_REDUCE)
            witness = program_shape(program, operands[arrays + place]);

        if (at < statement->operands.count && body && body->shape && witness &&
            witness->type == body->shape->type)
            operands[at] = declare_convert(&to, operands[at], body->shape->type);
    }
    return to.error;
}
