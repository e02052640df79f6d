#include "thunks/thunk.h"

#include <string.h>

struct thunk *thunk_new(struct arena *arena, enum thunk_kind kind, const char *source) {
    struct thunk *thunk = NEW(arena, struct thunk);
    thunk->kind = kind;
    thunk->source = source;
    return thunk;
}

/* An expression whose first access is its store, with every axis an outer one. */
static struct thunk *begin_store(struct arena *arena, const struct thunk *owner,
                                 const struct nest *axes, struct access to) {
    struct thunk *thunk = thunk_new(arena, THUNK_EXPRESSION, owner->source);
    thunk->nest.rank = axes->rank;
    memcpy(thunk->nest.extents, axes->extents, sizeof axes->extents);

    to.writes = true;
    APPEND(arena, &thunk->nest.accesses, to);
    return thunk;
}

static struct thunk *end_store(struct arena *arena, struct thunk *thunk, int value) {
    for (int axis = thunk->nest.rank - 1; axis >= 0; axis--) {
        if (thunk_access(thunk, 0)->strides[axis] == 0 || thunk->nest.extents[axis] == 1)
            nest_remove_axis(&thunk->nest, axis);
    }

    expression_store(arena, &thunk->expression, 0, value);
    expression_finish(arena, &thunk->expression, &thunk->nest);
    return thunk;
}

struct thunk *thunk_copy(struct arena *arena, const struct thunk *owner, const struct nest *axes,
                         struct access from, struct access to, bool conjugate) {
    struct thunk *thunk = begin_store(arena, owner, axes, to);
    struct expression *expression = &thunk->expression;

    from.writes = false;
    APPEND(arena, &thunk->nest.accesses, from);
    int value = expression_load(arena, expression, 1, from.type);

    /* An integer that a floating product computed must wrap on the way back, and not saturate. */
    if (!type_is_exact(from.type) && type_is_exact(to.type))
        value = expression_unary(arena, expression, OP_CONVERT, DOTRT_S64, value);
    if (from.type != to.type)
        value = expression_unary(arena, expression, OP_CONVERT, to.type, value);
    if (conjugate)
        value = expression_unary(arena, expression, OP_CONJ, to.type, value);

    return end_store(arena, thunk, value);
}

struct thunk *thunk_zero(struct arena *arena, const struct thunk *owner, const struct nest *axes,
                         struct access to) {
    struct thunk *thunk = begin_store(arena, owner, axes, to);
    int zero = expression_constant(arena, &thunk->expression, to.type, (struct scalar){0});
    return end_store(arena, thunk, zero);
}

void thunk_take_names(struct arena *arena, struct thunk *thunk, const struct thunk *other) {
    APPEND(arena, &thunk->fused, other->source);
    for (int i = 0; i < other->fused.count; i++)
        APPEND(arena, &thunk->fused, other->fused.items[i]);
}

double thunk_flops(const struct thunk *thunk) {
    if (thunk->kind == THUNK_EXPRESSION)
        return 0;

    double flops = thunk->kind == THUNK_SOLVE ? 1 : 2;
    for (int axis = 0; axis < thunk->nest.rank; axis++) {
        if (thunk->nest.roles[axis] != ROLE_GROUP)
            flops *= (double)thunk->nest.extents[axis];
    }
    return type_kind(thunk_access(thunk, ACCESS_RHS)->type) == KIND_COMPLEX ? 4 * flops : flops;
}

double thunk_bytes(const struct thunk *thunk) {
    double bytes = 0;
    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        const struct access *access = thunk_access(thunk, i);
        if (access->buffer != INDEX_BUFFER)
            bytes += (double)type_array_bytes(access->type, access_elements(&thunk->nest, access));
    }
    return bytes;
}
