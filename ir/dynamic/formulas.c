/* Evaluates, copies and prints the formulas of dynamic dimensions. */
#include "ir/dynamic/formulas.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"

int sizes_find(const dotrt_size *sizes, int count, const char *name) {
    for (int i = 0; i < count; i++) {
        if (strcmp(sizes[i].name, name) == 0)
            return i;
    }
    return -1;
}

dotrt_error *formula_evaluate(struct formula formula, const dotrt_size *sizes, int count,
                              int64_t *value) {
    int64_t sum = 0, term = 0;
    bool fits = true;

    for (int i = 0; fits && i < formula.count; i++) {
        const struct atom *atom = &formula.atoms[i];
        int given = atom->name ? sizes_find(sizes, count, atom->name) : -1;
        int64_t size = given >= 0 ? sizes[given].value : atom->value;

        if (atom->sign == '*') {
            fits = checked_multiply(term, size, &term);
        } else {
            fits = checked_add(sum, term, &sum);
            term = atom->sign == '-' ? -size : size;
        }
    }

    if (!fits || !checked_add(sum, term, value))
        return UNSUPPORTED("a dimension does not fit in 64 bits");
    return NULL;
}

const struct dynamic_dims *dynamic_dims_copy(struct arena *arena,
                                             const struct dynamic_dims *dynamic) {
    struct dynamic_dims *copy = arena_copy(arena, dynamic, 1, sizeof *dynamic);

    for (int d = 0; d < MAX_RANK; d++) {
        struct formula *formula = &copy->formulas[d];
        if (formula->count == 0)
            continue;

        struct atom *atoms = arena_copy(arena, formula->atoms, formula->count, sizeof *atoms);
        for (int i = 0; i < formula->count; i++) {
            if (atoms[i].name)
                atoms[i].name = arena_string(arena, atoms[i].name, strlen(atoms[i].name));
        }
        formula->atoms = atoms;
    }
    return copy;
}

dotrt_error *shape_resize(dotrt_shape *shape, const int64_t *dims, bool keeps_strides) {
    int64_t order[MAX_RANK];
    shape_minor_to_major(shape, order);

    if (keeps_strides) {
        memmove(shape->dims, dims, shape->rank * sizeof *dims);
        return shape_verify(shape);
    }

    TRY(shape_make(shape->type, shape->rank, dims, shape));
    return shape_set_layout(shape, order, shape->rank);
}

static void write_formula(struct text *text, struct formula formula) {
    for (int i = 0; i < formula.count; i++) {
        const struct atom *atom = &formula.atoms[i];
        if (i > 0)
            text_append(text, &atom->sign, 1);
        if (atom->name)
            text_printf(text, "%s<=", atom->name);
        text_printf(text, "%" PRId64, atom->value);
    }
}

void dynamic_shape_write(struct text *text, const dotrt_shape *shape,
                         const struct dynamic_dims *dynamic) {
    if (!dynamic) {
        text_add(text, shape_text(shape).string);
        return;
    }

    text_printf(text, "%s[", type_name(shape->type));
    for (int d = 0; d < shape->rank; d++) {
        text_add(text, d > 0 ? "," : "");

        if (dynamic->formulas[d].count > 0)
            write_formula(text, dynamic->formulas[d]);
        else if (dynamic->unbounded >> d & 1)
            text_add(text, "?");
        else
            text_printf(text, "%s%" PRId64, dynamic->inferred >> d & 1 ? "<=" : "", shape->dims[d]);
    }

    /* Append the layout, if the shape is not row-major. */
    text_add(text, strchr(shape_text(shape).string, ']'));
}
