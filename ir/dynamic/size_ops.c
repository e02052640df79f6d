/* Expands get-dimension-size, and the operations that take sizes as operands, such as
 * dynamic-reshape. A size must follow from constants and other sizes, so sizes are evaluated while
 * the program is built. */
#include "ir/expand/expand.h"

#include <inttypes.h>

#include "ir/dynamic/constant_ints.h"
#include "ir/rules/shape_rules.h"

/* Evaluates the elements of the operands from `first` on, one after another. */
static dotrt_error *read_sizes(const dotrt_program *program, const struct request *request,
                               int first, int64_t *sizes, int *count) {
    *count = 0;

    for (int i = first; i < request->operand_count; i++) {
        const struct instruction *operand = program_at(program, request->operands[i]);

        for (int64_t position = 0; position < shape_elements(&operand->shape); position++) {
            if (*count == MAX_RANK)
                return UNSUPPORTED("the rank is above the limit of %d", MAX_RANK);
            if (!known_size(program, request->operands[i], position, &sizes[(*count)++]))
                return UNSUPPORTED("the size in '%s' does not follow from constants and "
                                   "get-dimension-size; make it a bounded dimension of a parameter",
                                   operand->name);
        }
    }
    return NULL;
}

static dotrt_error *read_dimension(const dotrt_program *program, const struct request *request,
                                   int64_t *dimension) {
    struct int_list list = request->attributes.dimensions;
    TRY(verify_one_dimension(list, program_shape(program, request->operands[0])));

    *dimension = list.items[0];
    return NULL;
}

dotrt_error *dynamic_shape(const dotrt_program *program, const struct request *request,
                           dotrt_shape *shape) {
    dotrt_shape operand = *program_shape(program, request->operands[0]);
    int64_t sizes[MAX_RANK] = {0}, dimension = 0;
    int count;

    TRY(read_sizes(program, request, request->op != OP_DYNAMIC_IOTA, sizes, &count));
    if (request->op != OP_SET_DIMENSION_SIZE)
        return shape_make(operand.type, count, sizes, shape);

    TRY(read_dimension(program, request, &dimension));
    if (count != 1)
        return INVALID("the size has %d elements, but must have one", count);

    operand.dims[dimension] = sizes[0];
    return shape_make(operand.type, operand.rank, operand.dims, shape);
}

dotrt_error *expand_dynamic(dotrt_program *program, const struct request *request, int *value) {
    struct emitter emitter = {program, .name = request->name};
    int operand = request->operands[0];
    dotrt_shape shape;
    TRY(dynamic_shape(program, request, &shape));

    if (request->shape && !shape_same_dims(request->shape, &shape))
        return INVALID("the shape is given as %s, but the sizes make it %s",
                       shape_text(request->shape).string, shape_text(&shape).string);

    struct request plain = {OP_RESHAPE, request->name, &operand, 1,
                            .shape = request->shape ? request->shape : &shape};
    if (request->op == OP_SET_DIMENSION_SIZE) {
        operand = emit_resize(&emitter, operand, shape.dims);
    } else if (request->op != OP_DYNAMIC_RESHAPE) {
        plain.op = request->op == OP_DYNAMIC_IOTA ? OP_IOTA : OP_BROADCAST;
        plain.operand_count = plain.op == OP_BROADCAST;
        plain.attributes = request->attributes;
    }

    *value = emit(&emitter, plain);
    return emitter.error;
}

/* A size becomes the last element of an iota, and not a constant. Kernels then take the size as an
 * argument, and need no recompiling for another size. */
dotrt_error *expand_dimension_size(dotrt_program *program, const struct request *request,
                                   int *value) {
    int64_t dimension = 0;
    TRY(read_dimension(program, request, &dimension));

    int64_t size = program_shape(program, request->operands[0])->dims[dimension];
    if (size > INT32_MAX)
        return UNSUPPORTED("the size %" PRId64 " does not fit in s32", size);

    struct emitter emitter = {program, .name = request->name};
    dotrt_shape counting = {DOTRT_S32, 1, {size + 1}, {1}}, scalar = {.type = DOTRT_S32};
    int iota = emit(&emitter, (struct request){OP_IOTA, .shape = &counting});
    int last =
        emit(&emitter, (struct request){OP_SLICE, NULL, &iota, 1,
                                        .attributes.slice = {(int64_t[]){size, size + 1, 1}, 3}});

    if (request->shape && request->shape->rank > 0)
        return error_first(emitter.error, INVALID("the shape is given as %s, but a size is s32[]",
                                                  shape_text(request->shape).string));

    *value = emit(&emitter, (struct request){OP_RESHAPE, request->name, &last, 1,
                                             .shape = request->shape ? request->shape : &scalar});
    return emitter.error;
}
