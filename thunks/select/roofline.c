/* Counts a thunk's flops, and finds the peak rate for its operands' types. */
#include "thunks/select/roofline.h"

#include <math.h>

#include "thunks/product.h"

static double leaf_flops(const struct thunk *thunk) {
    if (!thunk_has_contraction(thunk) && thunk->kind != THUNK_PRODUCT && thunk->kind != THUNK_SOLVE)
        return 0;

    double flops = thunk->kind == THUNK_SOLVE ? 1 : 2;
    for (int axis = 0; axis < thunk->nest.rank; axis++) {
        if (thunk->nest.roles[axis] != ROLE_GROUP && thunk->nest.roles[axis] != ROLE_LOOKUP)
            flops *= (double)thunk->nest.extents[axis].value;
    }

    if (thunk->kind == THUNK_PRODUCT) {
        struct dots dots = product_dots(thunk);
        return flops * dots.count * (type_kind(dots.accumulator) == KIND_COMPLEX ? 4 : 1) /
               (double)product_split_count(thunk).value;
    }
    return type_kind(thunk_access(thunk, ACCESS_RHS)->type) == KIND_COMPLEX ? 4 * flops : flops;
}

double thunk_flops(const struct thunk *thunk) {
    double flops = 0;
    for (int i = 0; i < thunk_member_count(thunk); i++)
        flops += leaf_flops(thunk_member(thunk, i));
    return thunk->kind == THUNK_ATTENTION ? flops / fmax(1, thunk->softmax.splits) : flops;
}

/* A type with no rate of its own is widened: to bf16 if it is small, and otherwise to f32. */
static double operand_rate(const struct target *target, dotrt_type type, bool allows_tf32) {
    if (type == DOTRT_F32 && allows_tf32 && target->tf32_rate > 0)
        return target->tf32_rate;
    if (target->rates[type] > 0)
        return target->rates[type];
    if (type_bits(type) <= 8 && target->rates[DOTRT_BF16] > 0)
        return target->rates[DOTRT_BF16];
    return target->rates[DOTRT_F32];
}

static double pair_rate(const struct target *target, dotrt_type lhs, dotrt_type rhs,
                        bool allows_tf32) {
    return fmin(operand_rate(target, lhs, allows_tf32), operand_rate(target, rhs, allows_tf32));
}

/* The leaf is a product, a contraction or a solve. */
static double leaf_rate(const struct target *target, const struct thunk *leaf) {
    if (leaf->kind == THUNK_PRODUCT) {
        struct dots dots = product_dots(leaf);
        const struct node *nodes = leaf->expression.nodes.items;
        const int *operands = nodes[dots.nodes[0]].operands;

        if (leaf->part_count > 0)
            return target->rates[DOTRT_BF16] / dots.bf16_products;
        return pair_rate(target, nodes[operands[0]].type, nodes[operands[1]].type,
                         dots.allows_tf32);
    }

    bool allows_tf32 = leaf->kind != THUNK_SOLVE && leaf->contraction.shortcut == SHORTCUT_TF32;
    return pair_rate(target, thunk_access(leaf, ACCESS_LHS)->type,
                     thunk_access(leaf, ACCESS_RHS)->type, allows_tf32);
}

/* A product with bf16 parts reads the right operand itself only to redo sums that are not finite.
 */
static double least_bytes(const struct thunk *thunk) {
    double bytes = thunk_bytes(thunk);
    if (thunk->kind != THUNK_PRODUCT || thunk->part_count == 0)
        return bytes;

    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        if (product_multiplies(thunk, i, ACCESS_RHS))
            bytes -= thunk_access_bytes(thunk, i);
    }
    return bytes;
}

struct roofline thunk_roofline(const struct target *target, const struct thunk *thunk) {
    struct roofline least = {.memory_seconds = least_bytes(thunk) / target->bandwidth};

    for (int i = 0; i < thunk_member_count(thunk); i++) {
        const struct thunk *leaf = thunk_member(thunk, i);
        double flops = thunk_flops(leaf);

        if (flops > 0)
            least.arithmetic_seconds += flops / leaf_rate(target, leaf);
    }
    return least;
}
