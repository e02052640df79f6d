/* The solver for elementwise fusions. It takes every expression without a reduction. */
#include "runtime/cuda/solvers/solver.h"

#include "base/numbers.h"
#include "runtime/cuda/codegen/expression_source.h"
#include "runtime/cuda/cost/cost_model.h"

enum {
    THREADS = 256,
    BYTES_IN_FLIGHT = 32,   /* for each thread, to cover the latency of memory */
    BLOCKS_TO_FILL_SM = 16, /* two waves */
};

static int choose_items_per_thread(const struct kernel *kernel, int vector, int64_t items) {
    const struct thunk *step = kernel->step;
    int bytes = vector * type_bytes(thunk_access(step, expression_lead_access(&step->nest))->type);
    int count =
        affordable_unrolling(kernel, vector, (int)min64(8, divide_up(BYTES_IN_FLIGHT, bytes)));
    int64_t enough_blocks =
        (int64_t)BLOCKS_TO_FILL_SM * kernel->conditions->plan->target.multiprocessors;

    while (count > 1 && items / THREADS / count < enough_blocks)
        count = kernel->conditions->is_general ? 1 : count / 2;
    return count;
}

static void print_points(struct kernel *kernel, int count) {
    print_nodes(kernel, NULL, (struct points){{"point"}, .along = ROLE_OUTER, .count = count});
}

static void write_kernel(struct kernel *kernel) {
    const struct thunk *step = kernel->step;
    const char *size = kernel_size(kernel, &step->nest, ROLE_OUTER);

    kernel->step = without_tail(kernel->body.arena, step, ROLE_OUTER);
    int vector = choose_vector(kernel, ROLE_OUTER);
    int per_thread =
        choose_items_per_thread(kernel, vector, nest_size(&step->nest, ROLE_OUTER) / vector);

    kernel->header = "pointwise/map.cuh";
    kernel->launch.threads = THREADS;
    kernel->launch.blocks =
        sym_divide_up(nest_extent(&step->nest, ROLE_OUTER), (int64_t)THREADS * per_thread * vector);

    /* If the vectors fill whole blocks, the tail adds a block that has no vector to take. */
    bool has_tail = sym_divisor(nest_extent(&step->nest, ROLE_OUTER)) % vector != 0;
    if (has_tail)
        text_printf(&kernel->body, "if (index(blockIdx.x) * %d < %s / %d)\n", THREADS * per_thread,
                    size, vector);

    text_printf(&kernel->body,
                "for_each_item<%d, %d>(%s / %d, [&](index item) {\nindex point = item * %d;\n",
                THREADS, per_thread, size, vector, vector);
    print_points(kernel, vector);
    text_add(&kernel->body, "});\n");
    kernel->step = step;

    if (has_tail) {
        text_printf(&kernel->body,
                    "if (blockIdx.x == 0 && threadIdx.x < %s %% %d) {\nindex point = %s - 1 - "
                    "threadIdx.x;\n",
                    size, vector, size);
        print_points(kernel, 1);
        text_add(&kernel->body, "}\n");
    }
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    if (thunk->expression.passes > 0 || nest_size(&thunk->nest, ROLE_OUTER) / THREADS >= MAX_BLOCKS)
        return false;

    const struct target *target = &offer->plan->target;
    offer_own_step(offer, solver, thunk,
                   elementwise_seconds(thunk, target, gpu_costs(target)->map_dram_efficiency,
                                       gpu_costs(target)->map_item_rate));
    return true;
}

const struct cuda_solver map_solver = {
    {"map", THUNK_EXPRESSION, .fallback = true, .offer = offer},
    .write_kernel = write_kernel,
};
