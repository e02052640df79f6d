/* Names and bounds the dynamic dimensions of the entry's parameters. The types of jax.export have
 * only "?", but its assertions quote the symbolic shapes and the constraints in their messages:
 * "args[0].shape = (b, t, 8),args[1].shape = (b, 2*t)" and "constraint t <= 64.". A message decides
 * only the names and the bounds, since the assertions themselves are checked at every size. */
#include "ir/formats/import/unbounded.h"

#include <stdlib.h>
#include <string.h>

#include "ir/formats/hlo/reader.h"

static const char name_characters[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

/* The first bound of a name holds. */
static int64_t add_bound(struct unbounded *unbounded, const char *name, int64_t bound) {
    struct bounds *bounds = &unbounded->bounds;

    if (table_find(&bounds->places, name) < 0) {
        table_set(unbounded->arena, &bounds->places, name, bounds->list.count);
        APPEND(unbounded->arena, &bounds->list, bound);
    }
    return bounds->list.items[table_find(&bounds->places, name)];
}

static void read_constraint(struct unbounded *unbounded, const char *message) {
    const char *name = strstr(message, "constraint ");
    if (!name)
        return;

    name += strlen("constraint ");
    size_t length = strspn(name, name_characters);
    const char *relation = name + length + strspn(name + length, " ");
    if (!has_prefix(relation, "<="))
        return;

    char *end;
    int64_t limit = strtoll(relation + strlen("<="), &end, 10);
    if (*end == '.' && limit >= 1 && limit < unbounded->choice->usual)
        add_bound(unbounded, arena_string(unbounded->arena, name, length), limit);
}

static void begin(struct unbounded *unbounded) {
    const struct bound_choice *choice = unbounded->choice;
    unbounded->has_begun = true;

    for (size_t i = 0; i < choice->given_count; i++)
        add_bound(unbounded, choice->given[i].name, choice->given[i].value);

    for (int i = 0; i < unbounded->entry->statements.count; i++) {
        const char *message = unbounded->entry->statements.items[i]->message;
        if (message && !unbounded->specifications)
            unbounded->specifications = strstr(message, "specifications: ");
        if (message)
            read_constraint(unbounded, message);
    }
}

/* Returns the next symbolic shape as a type. Returns NULL if there is none, or if HLO cannot spell
 * it, as with floordiv(t, 2). */
static dotrt_error *next_specification(struct unbounded *unbounded,
                                       const struct value_type **type) {
    const char *start = unbounded->specifications;
    start = start ? strstr(start, ".shape = (") : NULL;
    *type = NULL;
    if (!start)
        return NULL;

    start = unbounded->specifications = start + strlen(".shape = (");
    size_t length = strcspn(start, ")");
    length -= length > 0 && start[length - 1] == ',';

    for (size_t at = 0, word; at<length; at += word> 0 ? word : 1) {
        word = strspn(start + at, name_characters);
        if (word > 0 && !is_digit(start[at]))
            add_bound(unbounded, arena_string(unbounded->arena, start + at, word),
                      unbounded->choice->usual);
    }

    const char *text = arena_printf(unbounded->arena, "pred[%.*s]", (int)length, start);
    struct scanner scanner = {unbounded->arena, .next = text, .bounds = &unbounded->bounds};
    dotrt_error *error = hlo_read_type(&scanner, type);

    /* A shape that is too large at these bounds must fail, so that smaller bounds are tried. */
    if (error && (dotrt_error_code(error) == DOTRT_OUT_OF_MEMORY ||
                  (!strpbrk(text, "(^-") && dotrt_error_code(error) == DOTRT_UNSUPPORTED)))
        return error;
    if (error)
        *type = NULL;
    dotrt_error_free(error);
    return NULL;
}

dotrt_error *bound_parameter(struct unbounded *unbounded, int number,
                             const struct value_type **type) {
    if (!unbounded->choice || !(*type)->dynamic || !(*type)->dynamic->unbounded)
        return NULL;
    if (!unbounded->has_begun)
        begin(unbounded);
    unbounded->choice->is_used = true;

    dotrt_shape shape = *(*type)->shape;
    struct dynamic_dims dynamic = *(*type)->dynamic;
    const struct value_type *named;
    int64_t dims[MAX_RANK];
    TRY(next_specification(unbounded, &named));

    for (int d = 0; d < shape.rank; d++) {
        struct formula *formula = &dynamic.formulas[d];
        dims[d] = shape.dims[d];
        if (!(dynamic.unbounded >> d & 1))
            continue;

        if (named && named->dynamic && named->shape->rank == shape.rank)
            *formula = named->dynamic->formulas[d];
        if (formula->count == 0) {
            struct atom atom = {'+', .name = arena_printf(unbounded->arena, "p%d_d%d", number, d)};
            atom.value = add_bound(unbounded, atom.name, unbounded->choice->usual);
            *formula = (struct formula){arena_copy(unbounded->arena, &atom, 1, sizeof atom), 1};
        }
        TRY(formula_bound(*formula, &dims[d]));
    }

    dynamic.inferred &= ~dynamic.unbounded;
    dynamic.unbounded = 0;
    TRY(shape_resize(&shape, dims, dynamic.keeps_strides));

    *type = array_type(unbounded->arena, &shape, &dynamic);
    return NULL;
}
