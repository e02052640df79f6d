/* Imports HLO's bitcast, the only operation whose values depend on the layouts in the text. */
#include "ir/formats/import/elaborator.h"

#include <stdlib.h>
#include <string.h>

#include "ir/dynamic/declare.h"

/* Returns the size of the most minor dimension, or of the second most minor if `place` is 1. */
static int64_t minor_size(const dotrt_shape *shape, int place) {
    int64_t order[MAX_RANK];
    shape_minor_to_major(shape, order);
    return place < shape->rank ? shape->dims[order[place]] : 1;
}

/* Returns the rows of a TPU layout's tile, or 1 if tiling leaves the elements in their untiled
 * order. */
static int64_t reordered_rows(const struct value_type *type) {
    if (!type->tiles || type->tiles[0] != '(')
        return 1;

    char *end;
    int64_t rows = strtoll(type->tiles + 1, &end, 10);
    if (*end != ',' || rows < 2 || minor_size(type->shape, 1) == 1)
        return 1;

    int64_t columns = strtoll(end + 1, &end, 10);
    return minor_size(type->shape, 0) <= columns && !strchr(end, '(') ? 1 : rows;
}

/* Tiles can be ignored only if the operand and the result put their elements in the same tiles. */
static bool keeps_tiles(const struct value_type *from, const struct value_type *to) {
    int64_t rows = reordered_rows(from), other_rows = reordered_rows(to);
    if (rows == 1 || other_rows == 1)
        return rows == other_rows;

    int64_t before = minor_size(from->shape, 1), after = minor_size(to->shape, 1);
    return strcmp(from->tiles, to->tiles) == 0 &&
           minor_size(from->shape, 0) == minor_size(to->shape, 0) &&
           (before == after || (before % rows == 0 && after % rows == 0));
}

/* A value that came through a call or a tuple may have a different layout from the one in the
 * text. */
dotrt_error *lay_out_for_bitcast(dotrt_program *program, const struct value_type *from,
                                 const struct value_type *to, const char *name, int *operand) {
    if (!from || !from->shape)
        return NULL;
    if (to && !keeps_tiles(from, to))
        return UNSUPPORTED("the bitcast's values depend on the tiles of its layouts, which dotrt "
                           "does not model; give the module from before XLA's optimizations");
    if (shape_same_layout(from->shape, program_shape(program, *operand)))
        return NULL;

    int original = *operand;
    struct request copy = {OP_COPY, arena_printf(&program->arena, "%s.operand", name), &original, 1,
                           .shape = from->shape};
    return program_declare(program, &copy, from->dynamic, operand);
}
