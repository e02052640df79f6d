/* Evaluates argsort. Each element needs its whole row to be sorted, so the latest row is kept. */
#include "ir/reference/evaluator.h"

#include <stdlib.h>
#include <string.h>

enum {
    WORK_TO_SORT = 64 /* for each key, in units of one operand read */
};

/* A long double may not hold 64 bits, so `real` has an integer's high half and `low` the rest. */
struct key {
    long double real;
    uint64_t low;
    int64_t position;
};

struct sorted_row {
    int64_t start_after; /* the position of the row's first key plus 1, or 0 */
    bool is_certain;
    struct key keys[];
};

static int compare_keys(const void *left, const void *right) {
    const struct key *a = left, *b = right;
    long double order = total_order(a->real, b->real);

    if (order != 0)
        return order < 0 ? -1 : 1;
    if (a->low != b->low)
        return a->low < b->low ? -1 : 1;
    return a->position < b->position ? -1 : 1;
}

/* A descending sort is an ascending sort of negated keys, so equal keys still keep their order. */
static struct key key_of(struct scalar value, dotrt_type type, bool descending) {
    struct key key = {value.real};

    if (type_is_exact(type)) {
        bool is_signed = type_kind(type) == KIND_SIGNED;
        key.real = is_signed ? (long double)((int64_t)value.integer >> 32)
                             : (long double)(value.integer >> 32);
        key.low = value.integer & UINT32_MAX;
    }
    return descending ? (struct key){-key.real, ~key.low} : key;
}

static void sort_row(struct reference *reference, const struct instruction *argsort,
                     int64_t *source, struct sorted_row *row) {
    const dotrt_shape *keys = program_shape(reference->program, argsort->operands[0]);
    int64_t along = argsort->attributes.dimensions.items[0];

    row->is_certain = true;
    for (int64_t i = 0; i < keys->dims[along]; i++) {
        source[along] = i;
        struct estimate key = reference_operand(reference, argsort->operands[0], source);

        row->is_certain &= key.bound == 0;
        row->keys[i] = key_of(key.value, keys->type, argsort->attributes.descending);
        row->keys[i].position = i;
    }

    reference->work += WORK_TO_SORT * keys->dims[along];
    qsort(row->keys, (size_t)keys->dims[along], sizeof *row->keys, compare_keys);
}

void forget_sorted_row(struct reference *reference, int value) {
    if (reference->rows && reference->rows[value])
        reference->rows[value]->start_after = 0;
}

struct estimate compute_argsort(struct reference *reference, int value, const int64_t *index) {
    const struct instruction *argsort = program_at(reference->program, value);
    const dotrt_shape *keys = program_shape(reference->program, argsort->operands[0]);
    int64_t along = argsort->attributes.dimensions.items[0], source[MAX_RANK];

    if (!reference->rows)
        reference->rows = NEW_ARRAY(reference->arena, struct sorted_row *,
                                    reference->program->instructions.count);
    if (!reference->rows[value])
        reference->rows[value] =
            arena_allocate(reference->arena, 1,
                           sizeof(struct sorted_row) + keys->dims[along] * sizeof(struct key));

    struct sorted_row *row = reference->rows[value];
    memcpy(source, index, keys->rank * sizeof *index);
    source[along] = 0;

    int64_t start = shape_position(keys, source);
    if (row->start_after != start + 1) {
        sort_row(reference, argsort, source, row);
        row->start_after = start + 1;
    }
    return row->is_certain ? (struct estimate){.value.integer = row->keys[index[along]].position}
                           : undecided();
}
