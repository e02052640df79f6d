/* Imports reduce-window. A window that reaches back to the start of a dimension, or on to its end,
 * is a cumulative reduction. Any other window is reduced by combining shifted slices of the padded
 * array: a small window element by element, and a large one in a logarithmic number of steps. */
#include "ir/formats/import/regions.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "ir/dynamic/constant_ints.h"
#include "ir/dynamic/declare.h"
#include "ir/rules/shape_rules.h"

enum {
    LARGEST_FOLDED = 32, /* in elements of a window */
};

struct windowing {
    struct emitter to;
    struct arena *arena;
    const struct link *link;
    struct region region; /* only if the link has a callee */
    int count, rank;
    const int *initials;

    int64_t entries[WINDOW_PARTS][MAX_RANK]; /* at the bounds of the named dimensions */

    /* Only for dynamic_reduce_window: each entry as an s64[1], and a bit for each dimension in
     * which the entry depends on the sizes. */
    int computed[WINDOW_PARTS][MAX_RANK];
    unsigned varies[WINDOW_PARTS];
};

/* ---- The window ------------------------------------------------------------------------------ */

static dotrt_error *read_listed(struct windowing *windowing, const struct reduce_window *window,
                                const dotrt_shape *array) {
    for (int part = 0; part < WINDOW_PARTS; part++) {
        const struct numbers *list = &window->parts[part];
        if (list->count > 0 || part == WINDOW_SIZE)
            TRY(verify_entry_count(list->count, "the window", array));

        for (int d = 0; d < array->rank; d++)
            windowing->entries[part][d] = list->count > 0 ? list->items[d] : part < WINDOW_LOW;
    }
    return NULL;
}

/* The evaluator of sizes takes only vectors, so this function finds the vector or the constant
 * from which an element of the padding's table came. */
static int find_source(const dotrt_program *program, int value, int64_t *position) {
    for (;;) {
        const struct instruction *source = program_at(program, value);
        bool is_stack = source->op == OP_CONCATENATE && source->attributes.dimensions.items[0] == 0;
        if (source->shape.rank < 2 || (!is_stack && source->op != OP_RESHAPE))
            return value;

        const int *operand = source->operands;
        while (*position >= shape_elements(program_shape(program, *operand)))
            *position -= shape_elements(program_shape(program, *operand++));
        value = *operand;
    }
}

static int declare_element(struct emitter *to, int value, int64_t position) {
    value = find_source(to->program, value, &position);
    const struct instruction *source = program_at(to->program, value);
    int64_t count = shape_elements(&source->shape);

    if (source->op == OP_CONSTANT && type_is_exact(source->shape.type))
        return emit_filled(to, &(dotrt_shape){DOTRT_S64, 1, {1}, {1}},
                           element_load(source->shape.type, source->attributes.literal,
                                        source->attributes.splat ? 0 : position));

    value = emit_reshape(to, value, 1, &count);
    return declare_convert(to, declare_trimmed(to, value, 0, position, count - 1 - position, 1),
                           DOTRT_S64);
}

/* The operands are four vectors, in the order of enum window_part, and a table of paddings. */
static dotrt_error *read_computed(struct windowing *windowing, const int *operands) {
    const dotrt_program *program = windowing->to.program;

    for (int part = 0; part < WINDOW_PARTS; part++) {
        int list = operands[min64(part, WINDOW_LOW)];
        int64_t width = part < WINDOW_LOW ? 1 : 2;
        if (shape_elements(program_shape(program, list)) != width * windowing->rank)
            return INVALID("'%s' does not fit a window of rank %d", program_at(program, list)->name,
                           windowing->rank);

        for (int d = 0; d < windowing->rank; d++) {
            int element = declare_element(&windowing->to, list, width * d + (part == WINDOW_HIGH));
            symint size;
            if (windowing->to.error)
                return NULL;
            if (!known_size(program, element, 0, &size))
                return UNSUPPORTED("the window must follow from constants and get-dimension-size");

            windowing->computed[part][d] = element;
            windowing->entries[part][d] = size.value;
            windowing->varies[part] |= (unsigned)!known_element(program, element, 0, &(int64_t){0})
                                       << d;
        }
    }
    return NULL;
}

static dotrt_error *verify_window(const struct windowing *windowing) {
    for (int part = 0; part < WINDOW_LOW; part++) {
        for (int d = 0; d < windowing->rank; d++) {
            if (windowing->entries[part][d] < 1 || windowing->entries[part][d] > INT32_MAX)
                return INVALID("the window has %" PRId64 " for dimension %d, but its sizes, "
                               "strides and dilations must be from 1 to %d",
                               windowing->entries[part][d], d, INT32_MAX);
        }
        if (part != WINDOW_SIZE && windowing->varies[part])
            return UNSUPPORTED("a window's strides and dilations must be the same at every size");
    }
    return NULL;
}

/* Returns the one dimension along which the window is cumulative, or -1. `side` is the padded
 * side. */
static int find_cumulative(const struct windowing *windowing, const dotrt_shape *array,
                           enum window_part *side) {
    const int64_t(*entries)[MAX_RANK] = windowing->entries;
    int found = -1;

    for (int d = 0; d < array->rank; d++) {
        int64_t size = entries[WINDOW_SIZE][d];
        enum window_part padded = entries[WINDOW_LOW][d] ? WINDOW_LOW : WINDOW_HIGH;
        unsigned may_vary = size > 1 ? 1u << WINDOW_SIZE | 1u << padded : 0;

        for (int part = 0; part < WINDOW_PARTS; part++) {
            int64_t expected = part == (int)padded ? size - 1 : part < WINDOW_LOW;
            if ((part != WINDOW_SIZE && entries[part][d] != expected) ||
                (windowing->varies[part] >> d & 1 && !(may_vary >> part & 1)))
                return -1;
        }

        if (size > 1 && (found >= 0 || size < array->dims[d]))
            return -1;
        if (size > 1) {
            found = d;
            *side = padded;
        }
    }
    return found;
}

static int declare_binary(struct emitter *to, enum op op, int lhs, int rhs) {
    return declare_part(to, (struct request){op, NULL, (int[]){lhs, rhs}, .operand_count = 2}, 0);
}

static void assert_related(struct emitter *to, int lhs, enum direction direction, int rhs) {
    struct request compare = {OP_COMPARE, NULL, (int[]){lhs, rhs}, 2,
                              .attributes.direction = direction};
    int holds = emit_reshape(to, declare_part(to, compare, 0), 0, NULL);

    struct attributes assertion = {.target = "shape_assertion",
                                   .config = "the window must be cumulative at every size"};
    declare_part(to, (struct request){OP_CUSTOM_CALL, NULL, &holds, 1, .attributes = assertion}, 0);
}

/* The window was seen to be cumulative only at the bounds, so assertions check the other sizes.
 * The window of the bounds then serves every size. */
static void fix_cumulative(struct windowing *windowing, int array, int64_t dimension,
                           enum window_part side) {
    struct emitter *to = &windowing->to;
    int size = windowing->computed[WINDOW_SIZE][dimension];
    int one = emit_splat(to, program_shape(to->program, size), 1);

    struct request request = {OP_GET_DIMENSION_SIZE, NULL, &array, 1,
                              .attributes.dimensions = {&dimension, 1}};
    int length = declare_convert(to, declare_part(to, request, 0), DOTRT_S64);

    assert_related(to, size, DIRECTION_GE, emit_reshape(to, length, 1, (int64_t[]){1}));
    assert_related(to, size, DIRECTION_EQ,
                   declare_binary(to, OP_ADD, windowing->computed[side][dimension], one));
    windowing->varies[WINDOW_SIZE] = windowing->varies[side] = 0;
}

/* ---- The reduction. Each list of arrays has an array for each operand. ------------------------
 */

static bool starts_from_identity(const struct windowing *windowing) {
    const dotrt_program *program = windowing->to.program;
    dotrt_type type = program_shape(program, windowing->initials[0])->type;

    return !windowing->link->callee &&
           is_constant(program, windowing->initials[0],
                       reduction_identity(reducer_op(windowing->link->reducer), type));
}

static int *combine(struct windowing *windowing, const int *left, const int *right) {
    int count = windowing->count;
    int *arrays = NEW_ARRAY(windowing->arena, int, (size_t)2 * count);

    for (int i = 0; i < count; i++) {
        arrays[i] = left[i];
        arrays[count + i] = right[i];
    }

    if (windowing->link->callee)
        region_apply(&windowing->region, &windowing->to, arrays, windowing->region.results, count,
                     arrays);
    else
        arrays[0] =
            declare_binary(&windowing->to, reducer_op(windowing->link->reducer), *left, *right);
    return arrays;
}

static int *trim(struct windowing *windowing, const int *arrays, int dimension, int64_t start,
                 int64_t margin, int64_t stride) {
    int *slices = NEW_ARRAY(windowing->arena, int, windowing->count);
    for (int i = 0; i < windowing->count; i++)
        slices[i] = declare_trimmed(&windowing->to, arrays[i], dimension, start, margin, stride);
    return slices;
}

/* A window of an even size is a window of half the size over pairs, and only the pairs that some
 * window reads are computed. The elements keep their order, so the reducer need not commute. */
static int *slide(struct windowing *windowing, const int *arrays, int dimension, int64_t size,
                  int64_t dilation, int64_t stride) {
    if (size == 1)
        return trim(windowing, arrays, dimension, 0, 0, stride);

    if (size % 2 == 1) {
        int *rest = trim(windowing, arrays, dimension, 0, dilation, 1);
        rest = slide(windowing, rest, dimension, size - 1, dilation, stride);
        return combine(windowing, rest,
                       trim(windowing, arrays, dimension, (size - 1) * dilation, 0, stride));
    }

    int64_t step = size == 2 ? stride : gcd64(2 * dilation, stride);
    int *left = trim(windowing, arrays, dimension, 0, dilation, step);
    int *pairs = combine(windowing, left, trim(windowing, arrays, dimension, dilation, 0, step));
    return slide(windowing, pairs, dimension, size / 2, 2 * dilation / step, stride / step);
}

static int *combine_initials(struct windowing *windowing, int *arrays) {
    struct emitter *to = &windowing->to;
    int *initials = NEW_ARRAY(windowing->arena, int, windowing->count);
    if (starts_from_identity(windowing))
        return arrays;

    for (int i = 0; i < windowing->count; i++) {
        dotrt_type type = program_shape(to->program, arrays[i])->type;
        initials[i] =
            declare_filled(to, declare_convert(to, windowing->initials[i], type), arrays[i]);
    }
    return combine(windowing, initials, arrays);
}

/* Combines a window's elements in row-major order, as XLA does. `total` is NULL before the first.
 */
static int *fold(struct windowing *windowing, int *total, int *arrays, int dimension) {
    if (dimension == windowing->rank)
        return total ? combine(windowing, total, arrays) : combine_initials(windowing, arrays);

    int64_t size = windowing->entries[WINDOW_SIZE][dimension];
    int64_t dilation = windowing->entries[WINDOW_DILATION][dimension];

    for (int64_t i = 0; i < size; i++) {
        int *slices = trim(windowing, arrays, dimension, i * dilation, (size - 1 - i) * dilation,
                           windowing->entries[WINDOW_STRIDE][dimension]);
        total = fold(windowing, total, slices, dimension + 1);
    }
    return total;
}

static int *reduce_padded(struct windowing *windowing, int *arrays) {
    int64_t elements = 1;
    for (int d = 0; d < windowing->rank && elements <= LARGEST_FOLDED; d++)
        elements *= windowing->entries[WINDOW_SIZE][d];
    if (elements <= LARGEST_FOLDED)
        return fold(windowing, NULL, arrays, 0);

    for (int d = windowing->rank - 1; d >= 0; d--)
        arrays =
            slide(windowing, arrays, d, windowing->entries[WINDOW_SIZE][d],
                  windowing->entries[WINDOW_DILATION][d], windowing->entries[WINDOW_STRIDE][d]);
    return combine_initials(windowing, arrays);
}

static int declare_vector(struct emitter *to, const int *elements, int count) {
    return emit(to, (struct request){OP_CONCATENATE, NULL, elements, count,
                                     .attributes.dimensions = {(int64_t[]){0}, 1}});
}

static int declare_padded(struct windowing *windowing, int array, int initial) {
    static const enum window_part parts[] = {WINDOW_LOW, WINDOW_HIGH, WINDOW_BASE_DILATION};
    struct emitter *to = &windowing->to;
    int operands[5] = {array, initial};
    int64_t padding[MAX_RANK][3];
    bool is_padded = false;

    if (windowing->varies[WINDOW_LOW] | windowing->varies[WINDOW_HIGH]) {
        for (int i = 0; i < 3; i++)
            operands[2 + i] = declare_vector(to, windowing->computed[parts[i]], windowing->rank);
        operands[4] =
            declare_binary(to, OP_SUBTRACT, operands[4], emit_splat_like(to, operands[4], 1));
        return declare_part(to, (struct request){OP_PAD, NULL, operands, .operand_count = 5}, 0);
    }

    for (int d = 0; d < windowing->rank; d++) {
        for (int i = 0; i < 3; i++) {
            padding[d][i] = windowing->entries[parts[i]][d] - (parts[i] == WINDOW_BASE_DILATION);
            is_padded |= padding[d][i] != 0;
        }
    }

    struct request pad = {OP_PAD, NULL, operands, 2,
                          .attributes.padding = {padding[0], 3 * windowing->rank}};
    return is_padded ? declare_part(to, pad, 0) : array;
}

/* As in a reduce, a sum or a product of narrow floats is computed in f32 and rounded once. */
static dotrt_type accumulator_type(const struct windowing *windowing, dotrt_type type) {
    bool rounds = !windowing->link->callee && windowing->link->reducer <= REDUCER_MULTIPLY;
    return rounds && type_kind(type) == KIND_FLOAT && type_bits(type) < 32 ? DOTRT_F32 : type;
}

static int *reduce_windows(struct windowing *windowing, const int *operands) {
    struct emitter *to = &windowing->to;
    int *arrays = NEW_ARRAY(windowing->arena, int, windowing->count);

    for (int i = 0; i < windowing->count; i++) {
        dotrt_type type =
            accumulator_type(windowing, program_shape(to->program, operands[i])->type);
        arrays[i] = declare_padded(windowing, operands[i], windowing->initials[i]);
        arrays[i] = declare_convert(to, arrays[i], type);
    }

    arrays = reduce_padded(windowing, arrays);
    for (int i = 0; i < windowing->count; i++)
        arrays[i] = declare_convert(to, arrays[i], program_shape(to->program, operands[i])->type);
    return arrays;
}

static dotrt_error *prepare(struct elaborator *elaborator, struct windowing *windowing,
                            const int *operands) {
    const struct link *link = windowing->link;
    const dotrt_shape *first = program_shape(elaborator->program, operands[0]);
    int count = windowing->count;

    windowing->rank = first->rank;
    TRY(verify_reduced_arrays(elaborator->program, operands, count));

    if (link->callee) {
        TRY(region_trace(elaborator, link, operands, operands, 2 * count, &windowing->region));
        TRY(region_verify_results(&windowing->region, operands, count));
    } else {
        TRY(verify_reduced_type(reducer_op(link->reducer), first->type));
    }

    const struct reduce_window *window = link->statement->window;
    dotrt_error *error =
        link->statement->compound == COMPOUND_DYNAMIC_WINDOW
            ? read_computed(windowing, windowing->initials + count)
            : read_listed(windowing, window ? window : &(struct reduce_window){0}, first);
    TRY(error_first(windowing->to.error, error));
    return verify_window(windowing);
}

dotrt_error *add_reduce_window(struct elaborator *elaborator, const struct link *link,
                               const char *name, const int *operands, struct value *value) {
    const struct statement *statement = link->statement;
    int count = statement_array_count(statement);
    int lists = statement->compound == COMPOUND_DYNAMIC_WINDOW ? WINDOW_OPERANDS : 0;

    if (count < 1 || statement->operands.count - statement->captured_count != 2 * count + lists ||
        (count > 1 && !link->callee))
        return INVALID("%s takes arrays, and then an initial value for each", statement->opcode);
    if (statement->given != UINT64_C(1) << ATTRIBUTE_REDUCER)
        return INVALID("%s takes a window and a reducer", statement->opcode);

    struct windowing windowing = {{elaborator->program, name},
                                  elaborator->scratch,
                                  link,
                                  .count = count,
                                  .initials = operands + count};
    TRY(prepare(elaborator, &windowing, operands));

    enum window_part side = WINDOW_LOW;
    int along = find_cumulative(&windowing, program_shape(elaborator->program, *operands), &side);
    if (along >= 0 && (windowing.varies[WINDOW_SIZE] | windowing.varies[side]))
        fix_cumulative(&windowing, operands[0], along, side);
    if (windowing.varies[WINDOW_SIZE])
        return error_first(windowing.to.error,
                           UNSUPPORTED("only a cumulative window may have a named size"));

    if (along < 0 || !starts_from_identity(&windowing))
        return name_results(elaborator, &windowing.to, reduce_windows(&windowing, operands), count,
                            value);

    int scanned =
        declare_cumulative(&windowing.to, operands[0], along, link->reducer, side == WINDOW_HIGH);
    return name_results(elaborator, &windowing.to, &scanned, 1, value);
}
