/* Observes the intermediates that a chain keeps in shared memory. Error bounds grow geometrically
 * from GEMM to GEMM, so a long chain's result alone can be neither confirmed nor refuted.
 *
 * Each member runs as a chain of its own, with the rows' records in device memory. The members keep
 * their tile config, offsets and strides, and thus the order of their sums, so the real kernel's
 * results must still equal this run's bit for bit. */
#include "runtime/diagnostics/observe.h"

#include <string.h>

#include "base/numbers.h"
#include "thunks/fusion/kernels.h"

/* Returns a plan with a step for each member, and with two more buffers for the records. Reads and
 * writes get a buffer each, since equal offsets in one buffer would mean an in-place update. */
static dotrt_plan *plan_members(struct arena *arena, const dotrt_plan *whole,
                                const struct thunk *chain, int64_t record_bytes) {
    dotrt_plan *plan = NEW(arena, dotrt_plan);
    *plan = (dotrt_plan){.program = whole->program,
                         .target = whole->target,
                         .given = whole->given,
                         .branch_count = 1};
    int records = whole->buffers.count;

    for (int i = 0; i < records + 2; i++)
        APPEND(arena, &plan->buffers,
               i < records
                   ? *plan_buffer(whole, i)
                   : (struct buffer){BUFFER_TEMPORARY, "records", sym(record_bytes), .storage = i});

    for (int i = 0; i < chain->members.count; i++) {
        struct thunk *member = thunk_clone(arena, chain->members.items[i]);
        for (int j = 0; j < member->nest.accesses.count; j++) {
            if (thunk_access(member, j)->buffer == ON_CHIP_BUFFER)
                thunk_access(member, j)->buffer = records + thunk_access(member, j)->writes;
        }

        struct thunk *alone = gather_members(arena, THUNK_CHAIN, &member, 1);
        alone->solver = chain->solver;
        alone->config = chain->config;
        alone->row_bytes = chain->row_bytes;
        APPEND(arena, &plan->steps, (struct step){alone, .varies = !thunk_is_fixed(alone)});
    }
    return plan;
}

/* A finished expression has its stores in order, at its end. */
static const struct access *store_from_end(const struct thunk *thunk, int place) {
    const struct expression *expression = &thunk->expression;
    return thunk_access(thunk, expression->nodes.items[expression->nodes.count - 1 - place].access);
}

/* Rebuilds, from the records, each buffer that the member would have written outside a chain. */
static void copy_stores(struct observation *observation, const struct thunk *chain, int index,
                        const char *records, int64_t rows) {
    const int64_t *sizes = observation->bound.sizes;
    struct fixed_thunk *storage = NEW_ARRAY(observation->arena, struct fixed_thunk, 2);
    const struct thunk *member = thunk_at_sizes(chain->members.items[index], sizes, &storage[0]);
    const struct thunk *original = chain->unfused->members.items[index];

    if (original->kind == THUNK_EXPRESSION)
        original = finished_copy(observation->arena, original);
    original = thunk_at_sizes(original, sizes, &storage[1]);

    for (int i = 0; i < expression_count(&member->expression, NODE_STORE); i++) {
        const struct access *from = store_from_end(member, i), *to = store_from_end(original, i);
        if (from->buffer != ON_CHIP_BUFFER)
            continue;

        int64_t size = type_bytes(to->type), from_first, from_last, to_first, to_last;
        access_range_at_top(&member->nest, from, &from_first, &from_last);
        access_range_at_top(&original->nest, to, &to_first, &to_last);

        int64_t width = (from_last - from_first + 1) * size - (rows - 1) * chain->row_bytes;
        int64_t stride = ((to_last - to_first + 1) * size - width) / max64(1, rows - 1);
        char *copy = arena_allocate(observation->arena,
                                    plan_buffer(observation->plan, to->buffer)->bytes.value, 1);

        for (int64_t row = 0; row < rows; row++)
            memcpy(copy + to_first * size + row * stride,
                   records + from_first * size + row * chain->row_bytes, (size_t)width);
        observation->on_chip[to->buffer] = copy;
    }
}

dotrt_error *observe_chain(struct observation *observation, const struct addresses *current,
                           const struct thunk *chain) {
    struct arena *arena = observation->arena;
    const struct backend *backend = observation->device->backend;
    const struct bound *bound = &observation->bound;
    const struct thunk *first = chain->members.items[0];
    int64_t rows =
        sym_evaluate(nest_extent(&first->nest, first->kind == THUNK_PRODUCT ? ROLE_M : ROLE_OUTER),
                     bound->sizes);

    dotrt_buffer records;
    TRY(observation_allocate(observation, (size_t)(rows * chain->row_bytes), &records));
    char *copy = arena_allocate(arena, records.bytes, 1);

    const dotrt_plan *plan =
        plan_members(arena, bound->variant->plan, chain, (int64_t)records.bytes);
    int count = plan->buffers.count, *alignments = NEW_ARRAY(arena, int, count);
    struct addresses *addresses =
        arena_allocate(arena, 1, sizeof *addresses + count * sizeof(char *));

    addresses->sizes = bound->sizes;
    for (int i = 0; i < count; i++) {
        addresses->buffers[i] = i < count - 2 ? current->buffers[i] : records.address;
        alignments[i] = (int)common_alignment(PORT_ALIGNMENT, (intptr_t)addresses->buffers[i]);
    }

    APPEND(arena, &observation->chains, NULL);
    struct prepared **prepared = &observation->chains.items[observation->chains.count - 1];
    TRY(backend->prepare(bound->executable->kernel_cache, &(struct conditions){plan, alignments},
                         prepared));

    for (int i = 0; i < plan->steps.count; i++) {
        TRY(backend->enqueue(&(struct execution){*prepared, addresses}, i, i + 1, NULL));
        TRY(dotrt_device_read(observation->device, copy, records.address, records.bytes));
        copy_stores(observation, chain, i, copy, rows);
    }
    return NULL;
}
