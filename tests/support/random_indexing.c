/* Random operations that index by data, and the scans and sorts that make indices. */
#include "tests/support/generator.h"

#include <string.h>

/* The indices may be out of range, and some are constants. */
static int random_indices(struct generator *generator, dotrt_shape shape, int64_t extent) {
    static const dotrt_type types[] = {DOTRT_S32, DOTRT_S32, DOTRT_S32, DOTRT_S64, DOTRT_U32,
                                       DOTRT_U64, DOTRT_S8,  DOTRT_U8,  DOTRT_S16, DOTRT_U4};
    struct emitter *to = &generator->to;
    shape.type = types[below(generator, COUNT_OF(types))];

    if (shape.rank == 0 && one_in(generator, 3))
        return emit_splat(to, &shape, (double)(below(generator, extent + 2) - 1));

    int indices = random_value(generator, shape);
    if (one_in(generator, 4))
        return indices;
    return emit_binary(to, OP_REMAINDER, emit_unary(to, OP_ABS, indices),
                       emit_splat(to, &shape, (double)extent));
}

static dotrt_shape random_window(struct generator *generator, dotrt_shape shape) {
    for (int d = 0; d < shape.rank; d++) {
        if (one_in(generator, 2))
            shape.dims[d] = min64(shape.dims[d], random_size(generator, shape.dims[d]));
    }
    return shape_row_major(&shape);
}

static void draw_starts(struct generator *generator, const dotrt_shape *array,
                        const dotrt_shape *window, int *starts) {
    for (int d = 0; d < array->rank; d++)
        starts[d] =
            random_indices(generator, (dotrt_shape){0}, array->dims[d] - window->dims[d] + 1);
}

static int random_dynamic_slice(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value), window = random_window(generator, shape);
    int operands[1 + MAX_RANK] = {value};

    draw_starts(generator, &shape, &window, operands + 1);
    return emit(&generator->to,
                (struct request){OP_DYNAMIC_SLICE, "window", operands, 1 + shape.rank,
                                 .attributes.slice_sizes = {window.dims, window.rank}});
}

static int random_updates(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);

    do {
        dotrt_shape window = random_window(generator, shape);
        int operands[2 + MAX_RANK] = {value, random_value(generator, window)};

        draw_starts(generator, &shape, &window, operands + 2);
        value = emit(&generator->to, (struct request){OP_DYNAMIC_UPDATE_SLICE, "updated", operands,
                                                      2 + shape.rank});
    } while (one_in(generator, 2));
    return value;
}

/* The dimension numbers of a gather that is being built. */
struct gather {
    int64_t offsets[MAX_RANK], collapsed[MAX_RANK], map[MAX_RANK], batches[2][MAX_RANK];
    int offset_count, collapsed_count, map_count, batch_count;
    dotrt_shape window, indices;
};

static void cast_dimensions(struct generator *generator, const dotrt_shape *operand,
                            struct gather *gather) {
    int64_t order[MAX_RANK];
    random_order(generator, order, operand->rank);

    for (int i = 0; i < operand->rank; i++) {
        int64_t d = order[i], choice = operand->dims[d] == 0 ? 2 : below(generator, 5);

        if (choice == 0) {
            gather->batches[0][gather->batch_count] = d;
            gather->batches[1][gather->batch_count++] = gather->indices.rank;
            gather->indices.dims[gather->indices.rank++] = operand->dims[d];
        } else if (!one_in(generator, 3)) {
            gather->map[gather->map_count++] = d;
        }

        if (choice == 1)
            gather->collapsed[gather->collapsed_count++] = d;
        if (choice <= 1)
            gather->window.dims[d] = 1;
        gather->offset_count += choice > 1;
    }
}

/* Returns the index vector's dimension, which is past the end if the index vector is implicit. */
static int64_t add_index_dimension(struct generator *generator, struct gather *gather) {
    dotrt_shape *indices = &gather->indices;
    if (gather->map_count == 1 && one_in(generator, 3))
        return indices->rank;

    int64_t along = below(generator, indices->rank + 1);
    memmove(&indices->dims[along + 1], &indices->dims[along],
            (size_t)(indices->rank++ - along) * sizeof(int64_t));
    indices->dims[along] = gather->map_count;

    for (int i = 0; i < gather->batch_count; i++)
        gather->batches[1][i] += gather->batches[1][i] >= along;
    return along;
}

/* Returns a reducer that takes the type. */
static int random_reducer(struct generator *generator, dotrt_type type) {
    if (one_in(generator, 2))
        return REDUCER_ADD;
    return (int)below(generator, 1 + (type_is_exact(type) ? REDUCER_XOR : REDUCER_MINIMUM));
}

/* Scatters back to the places from which a gather read. */
static int scatter_like(struct generator *generator, int gathered) {
    const struct instruction *gather = program_at(generator->to.program, gathered);
    int operands[] = {gather->operands[0], gather->operands[1],
                      random_value(generator, shape_of(generator, gathered))};
    struct attributes attributes = gather->attributes;

    attributes.slice_sizes = (struct int_list){0};
    if (!one_in(generator, 3))
        attributes.combiner =
            COMBINER_FIRST_REDUCER + random_reducer(generator, gather->shape.type);
    return emit(&generator->to,
                (struct request){OP_SCATTER, "scattered", operands, 3, .attributes = attributes});
}

static int random_along_rows(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    int64_t along = below(generator, shape.rank);
    struct request request = {OP_CUMULATIVE, "scanned", &value, 1,
                              .attributes.dimensions = {&along, 1}};

    if (type_kind(shape.type) == KIND_COMPLEX || one_in(generator, 2)) {
        request.attributes.reducer = random_reducer(generator, shape.type);
        return emit(&generator->to, request);
    }

    request.op = one_in(generator, 2) ? OP_SORT : OP_ARGSORT;
    request.name = "sorted";
    request.attributes.descending = one_in(generator, 2);
    if (one_in(generator, 2))
        request.attributes.k = min64(shape.dims[along], random_size(generator, shape.dims[along]));
    return emit(&generator->to, request);
}

static int random_gather(struct generator *generator, int value) {
    dotrt_shape operand = shape_of(generator, value);
    struct gather gather = {.window = random_window(generator, operand)};
    cast_dimensions(generator, &operand, &gather);

    while (gather.indices.rank + gather.offset_count < 5 && !one_in(generator, 3)) {
        int64_t elements = shape_elements(&gather.indices) * shape_elements(&gather.window);
        gather.indices.dims[gather.indices.rank++] =
            random_size(generator, generator->max_elements / max64(elements, 1));
    }

    int rank = gather.indices.rank + gather.offset_count;
    for (int d = 0, placed = 0; d < rank; d++) {
        if (below(generator, rank - d) < gather.offset_count - placed)
            gather.offsets[placed++] = d;
    }

    int64_t along = add_index_dimension(generator, &gather);
    int64_t extent = gather.map_count > 0 ? operand.dims[gather.map[0]] : 1;
    int operands[] = {value, random_indices(generator, gather.indices, extent)};
    struct attributes attributes = {
        .offset_dims = {gather.offsets, gather.offset_count},
        .collapsed_slice_dims = {gather.collapsed, gather.collapsed_count},
        .start_index_map = {gather.map, gather.map_count},
        .operand_batching_dims = {gather.batches[0], gather.batch_count},
        .start_indices_batching_dims = {gather.batches[1], gather.batch_count},
        .slice_sizes = {gather.window.dims, operand.rank},
        .index_vector_dim = along,
    };
    return emit(&generator->to,
                (struct request){OP_GATHER, "gathered", operands, 2, .attributes = attributes});
}

int random_indexing(struct generator *generator, int value) {
    if (shape_of(generator, value).rank > MAX_INDEXED_DIMS)
        return value;
    if (shape_of(generator, value).rank > 0 && one_in(generator, 4))
        return random_along_rows(generator, value);

    if (one_in(generator, 2)) {
        int gathered = random_gather(generator, value);
        return generator->to.error || one_in(generator, 2) ? gathered
                                                           : scatter_like(generator, gathered);
    }
    return one_in(generator, 3) ? random_dynamic_slice(generator, value)
                                : random_updates(generator, value);
}
