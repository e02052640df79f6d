/* Fills in the arguments for one launch of a generated kernel. */
#include "runtime/cuda/solvers/solver.h"

#include "base/numbers.h"

enum {
    SHARE_GRAIN = 1 << 10 /* the fewest bytes that are worth a block's prefetch */
};

static int64_t pointer_offset(const struct access *access, const int64_t *sizes) {
    int64_t offset = sym_evaluate(access->offset, sizes);
    return type_bits(access->type) == 4 ? offset / 2 : offset * type_bytes(access->type);
}

static char *address_of(const struct thunk *thunk, int index, const struct addresses *addresses) {
    const struct access *access = thunk_access(thunk, index);
    return addresses->buffers[access->buffer] + pointer_offset(access, addresses->sizes);
}

static void fill_table(const struct kernel_launch *launch, const struct thunk *step,
                       const struct addresses *addresses, int64_t *table) {
    for (int i = 0; i < launch->table_words; i++) {
        const struct word *word = &launch->table[i];
        table[i] = word->access < 0 ? sym_evaluate(word->number, addresses->sizes)
                                    : (intptr_t)address_of(thunk_member(step, word->part),
                                                           word->access, addresses);
    }
}

/* A bulk prefetch must be aligned to 16 bytes, so the range shrinks to its aligned part. */
static struct prefetched_range range_of(const struct prefetch *wanted, unsigned blocks,
                                        const struct addresses *addresses) {
    const char *start = addresses->buffers[wanted->buffer] + wanted->start;
    int64_t skipped = (int64_t)(-(uintptr_t)start % FULL_ALIGNMENT);
    int64_t bytes = (wanted->end - wanted->start - skipped) / FULL_ALIGNMENT * FULL_ALIGNMENT;
    if (bytes <= 0)
        return (struct prefetched_range){0};

    return (struct prefetched_range){start + skipped, (uint32_t)bytes,
                                     (uint32_t)round_up(divide_up(bytes, blocks), SHARE_GRAIN)};
}

static void fill_pdl_hints(const struct kernel_launch *launch, const struct addresses *addresses,
                           struct kernel_arguments *arguments) {
    const struct pdl_hints *pdl_hints = &launch->pdl_hints;
    arguments->pdl_hints.triggers_next = pdl_hints->triggers_next;

    for (int i = 0; i < MAX_PREFETCHES; i++)
        arguments->pdl_hints.ranges[i] =
            i < pdl_hints->prefetch_count
                ? range_of(&pdl_hints->prefetches[i], arguments->blocks, addresses)
                : (struct prefetched_range){0};
}

static struct mapped_tensor tensor_of(const struct tensor_map *map, const struct thunk *step,
                                      const struct addresses *addresses) {
    struct mapped_tensor tensor = {
        address_of(thunk_member(step, map->part), map->access, addresses)};

    for (int i = 0; i < COUNT_OF(map->extents); i++)
        tensor.extents[i] = (uint64_t)sym_evaluate(map->extents[i], addresses->sizes);
    for (int i = 0; i < COUNT_OF(map->strides); i++)
        tensor.strides[i] = (uint64_t)sym_evaluate(map->strides[i], addresses->sizes);
    if (map->ends_at_access)
        tensor.start -= tensor.extents[1] * tensor.strides[0];
    return tensor;
}

void kernel_list_arguments(const struct kernel_launch *launch, const struct step *step,
                           const struct addresses *addresses, struct kernel_arguments *arguments) {
    arguments->blocks = (unsigned)sym_evaluate(launch->blocks, addresses->sizes);
    for (int i = 0; i < launch->map_count; i++)
        arguments->tensors[i] = tensor_of(&launch->maps[i], step->thunk, addresses);

    for (int i = 0; i < launch->argument_count; i++) {
        int source = launch->arguments[i];
        arguments->values[i] = &arguments->pointers[i];

        if (source == TABLE_ARGUMENT) {
            fill_table(launch, step->thunk, addresses, arguments->numbers);
            arguments->values[i] = arguments->numbers;
        } else if (source == MAPS_ARGUMENT) {
            arguments->values[i] = arguments->maps;
        } else if (source == PDL_HINTS_ARGUMENT) {
            fill_pdl_hints(launch, addresses, arguments);
            arguments->values[i] = &arguments->pdl_hints;
        } else if (source == WORKSPACE_ARGUMENT) {
            arguments->pointers[i] = addresses->workspaces[step->branch];
        } else {
            arguments->pointers[i] = address_of(step->thunk, source, addresses);
        }
    }
}
