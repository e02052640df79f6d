/* A bitcast is the one operation whose values depend on the layouts in the text. */
#include "ir/formats/import/elaborator.h"

#include <stdlib.h>
#include <string.h>

#include "ir/dynamic/declare.h"

/* The size of the innermost dimension in memory, or for a `place` of 1, of the next one. */
static int64_t minor_size(const dotrt_shape *shape, int place) {
    int64_t order[MAX_RANK];
    shape_minor_to_major(shape, order);
    return place < shape->rank ? shape->dims[order[place]] : 1;
}

/* The rows of a TPU's tile; 1 if the elements are in the same order as they would be untiled. */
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

/* Tiles can be left out only if both sides have their elements in the same tiles. */
static bool keeps_tiles(const struct value_type *from, const struct value_type *to) {
    int64_t rows = reordered_rows(from), other_rows = reordered_rows(to);
    if (rows == 1 || other_rows == 1)
        return rows == other_rows;

    int64_t before = minor_size(from->shape, 1), after = minor_size(to->shape, 1);
    return strcmp(from->tiles, to->tiles) == 0 &&
           minor_size(from->shape, 0) == minor_size(to->shape, 0) &&
           (before == after || (before % rows == 0 && after % rows == 0));
}

/* The value that a call or a tuple passed along may have another layout than the text says. */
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
