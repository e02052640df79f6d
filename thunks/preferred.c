/* The shape in which a port would suit the first GEMM that takes it: the layout of the copy that
 * packs it, if there is one, and the padding that the library wants. */
#include "thunks/explain.h"

#include "base/numbers.h"

/* A port as a GEMM sees it. */
struct sight {
    const struct thunk *gemm;
    const struct access *matrix;
    dotrt_shape shape; /* the port's dimensions, with the strides that they have in the matrix */
};

/* An access that reaches every element of the port once, and as its own type. */
static bool covers(const struct nest *nest, const struct access *access, const dotrt_shape *port) {
    return access->type == port->type && access_elements(nest, access) == shape_elements(port);
}

static bool find_gemm(const dotrt_plan *plan, int buffer, struct sight *sight) {
    for (int index = 0; index < plan->steps.count; index++) {
        struct gemm gemm;
        sight->gemm = plan->steps.items[index].thunk;

        for (int i = 0; explain_gemm(sight->gemm, &gemm) && i < sight->gemm->nest.accesses.count;
             i++) {
            sight->matrix = thunk_access(sight->gemm, i);
            if (sight->matrix->buffer == buffer)
                return true;
        }
    }
    return false;
}

/* The stride that a dimension of the port has on the other side of a copy; 0 if it has several. */
static int64_t stride_after_copy(const struct nest *copy, const struct access *port,
                                 const struct access *packed, int64_t size, int64_t stride) {
    for (int axis = 0; axis < copy->rank; axis++) {
        int64_t own = port->strides[axis];
        if (own > 0 && stride % own == 0 && stride / own * size <= copy->extents[axis])
            return stride / own * packed->strides[axis];
    }
    return 0;
}

static bool see_through_copy(const dotrt_plan *plan, const struct thunk *copy, int buffer,
                             struct sight *sight) {
    if (copy->kind != THUNK_EXPRESSION || !copy->reason || copy->nest.accesses.count != 2)
        return false;

    int side = thunk_access(copy, 1)->buffer == buffer;
    const struct access *port = thunk_access(copy, side), *packed = thunk_access(copy, !side);
    if (port->buffer != buffer || !covers(&copy->nest, port, &sight->shape) ||
        !find_gemm(plan, packed->buffer, sight))
        return false;

    dotrt_shape seen = sight->shape;
    for (int d = 0; d < seen.rank; d++) {
        if (seen.dims[d] > 1)
            seen.strides[d] =
                stride_after_copy(&copy->nest, port, packed, seen.dims[d], seen.strides[d]);
        if (seen.dims[d] > 1 && seen.strides[d] <= 0)
            return false;
    }

    sight->shape = seen;
    return true;
}

static bool find_sight(const dotrt_plan *plan, int buffer, struct sight *sight, bool *is_packed) {
    for (int index = 0; index < plan->steps.count; index++) {
        *is_packed = see_through_copy(plan, plan->steps.items[index].thunk, buffer, sight);
        if (*is_packed)
            return true;
    }
    return find_gemm(plan, buffer, sight) &&
           covers(&sight->gemm->nest, sight->matrix, &sight->shape);
}

/* What the extent of one of the GEMM's axes should be a multiple of, for all of its matrices. */
static int64_t best_multiple(const struct thunk *gemm, int axis) {
    int64_t multiple = 1;

    for (int i = 0; i < gemm->nest.accesses.count; i++) {
        const struct access *matrix = thunk_access(gemm, i);
        if (matrix->strides[axis] == 1)
            multiple = max64(multiple, gemm->solver->best_alignment / type_bytes(matrix->type));
    }
    return multiple;
}

/* Pads the innermost of the dimensions that make up an axis of the matrix. */
static void pad_axis(const struct sight *sight, int axis, int64_t *dims) {
    const dotrt_shape *shape = &sight->shape;
    int64_t stride = sight->matrix->strides[axis], extent = sight->gemm->nest.extents[axis];
    int64_t size = 1;
    int innermost = -1;

    for (int d = 0; d < shape->rank; d++) {
        if (shape->dims[d] > 1 && shape->strides[d] >= stride &&
            shape->strides[d] < stride * extent)
            size *= shape->dims[d];
        if (shape->dims[d] > 1 && shape->strides[d] == stride)
            innermost = d;
    }

    int64_t multiple = best_multiple(sight->gemm, axis);
    if (innermost >= 0 && size % multiple != 0)
        dims[innermost] = round_up(dims[innermost], multiple);
}

static bool has_aligned_strides(const struct sight *sight) {
    int64_t alignment = max64(1, sight->gemm->solver->best_alignment);

    for (int axis = 0; axis < sight->gemm->nest.rank; axis++) {
        int64_t stride = sight->matrix->strides[axis];
        if (stride > 1 && stride * type_bytes(sight->matrix->type) % alignment != 0)
            return false;
    }
    return true;
}

/* An aliased result is written to a stand-in, which has the result's place among the buffers. */
dotrt_error *dotrt_plan_preferred_shape(const dotrt_plan *plan, dotrt_side side, size_t index,
                                        dotrt_shape *shape) {
    REQUIRE(plan);
    REQUIRE(shape);

    const dotrt_port *port = dotrt_program_port(plan->program, side, index);
    if (!port)
        return INVALID("'%s' has no such port as number %zu", plan->program->name, index);

    int buffer =
        (int)index + (side == DOTRT_RESULTS ? plan->program->ports[DOTRT_PARAMETERS].count : 0);
    struct sight sight = {.shape = port->shape};
    bool is_packed = false;

    *shape = port->shape;
    if (!find_sight(plan, buffer, &sight, &is_packed))
        return NULL;

    dotrt_shape padded = port->shape;
    for (int axis = 0; axis < sight.gemm->nest.rank; axis++)
        pad_axis(&sight, axis, padded.dims);
    if (!is_packed && shape_same_dims(&padded, shape) && has_aligned_strides(&sight))
        return NULL;

    TRY(shape_resize(&sight.shape, padded.dims, false));
    *shape = sight.shape;
    return NULL;
}
