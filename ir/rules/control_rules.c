/* The shape rules of loops and cases. control/regions.c verifies how loops nest. */
#include "ir/rules/shape_rules.h"

static bool are_alike(const dotrt_shape *a, const dotrt_shape *b) {
    return a->type == b->type && shape_same_dims(a, b);
}

dotrt_error *infer_loop(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *const *operands = signature->operands;
    int count = signature->operand_count / 2;

    if (count == 0 || signature->operand_count % 2 == 0)
        return INVALID("a loop takes a condition, its carried values, and the next value of each");
    if (!are_alike(operands[0], &(dotrt_shape){DOTRT_PRED}))
        return INVALID("the loop's condition must give a pred[], but gives %s",
                       shape_text(operands[0]).string);

    for (int i = 1; i <= count; i++) {
        if (!are_alike(operands[i], operands[count + i]))
            return INVALID("the loop's body makes %s of %s", shape_text(operands[count + i]).string,
                           shape_text(operands[i]).string);
    }
    return shape_make(DOTRT_PRED, 1, (int64_t[]){0}, result);
}

dotrt_error *infer_loop_result(const struct signature *signature, dotrt_shape *result) {
    *result = shape_row_major(signature->operands[1]);
    return NULL;
}

dotrt_error *infer_case(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *const *operands = signature->operands;

    if (signature->operand_count < 2)
        return INVALID("a case takes an index, and a value for each branch");
    if (!are_alike(operands[0], &(dotrt_shape){DOTRT_S32}))
        return INVALID("the index of the branch must be an s32[], but is %s",
                       shape_text(operands[0]).string);

    for (int i = 2; i < signature->operand_count; i++) {
        if (!are_alike(operands[i], operands[1]))
            return INVALID("one branch gives %s, but another gives %s",
                           shape_text(operands[1]).string, shape_text(operands[i]).string);
    }

    *result = shape_row_major(operands[1]);
    return NULL;
}
