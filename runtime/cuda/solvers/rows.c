/* The solver for fusions with reductions, such as softmax and layer norm. It takes all of them. See
 * kernels/pointwise/rows.cuh. */
#include "runtime/cuda/solvers/solver.h"

#include <math.h>

#include "base/numbers.h"
#include "runtime/cuda/codegen/expression_source.h"
#include "runtime/cuda/cost/tensor_cores.h"

enum {
    USUAL_THREADS = 256,
    MAX_THREADS = 1024,
    THREADS_TO_FILL_SM = 1024,
    LANES_OF_LONE_ROW = 512,
    TRANSPOSED_WASTE = 4,

    /* Unrolled this far, the compiler keeps a row in registers from one pass to the next. */
    VECTORS_PER_LANE = 4,
};

struct thread_mapping {
    bool across;
    int vector, lanes, threads;
};

/* If each row has an SM to itself, the time is that of one lane's work, so shorter vectors on more
 * lanes are faster. */
static int choose_row_vector(const struct kernel *kernel) {
    const struct nest *nest = &kernel->step->nest;
    int vector = choose_vector(kernel, ROLE_ROW);
    bool are_alone =
        nest_size(nest, ROLE_OUTER) <= kernel->conditions->plan->target.multiprocessors;

    while (are_alone && vector > 1 && 2 * nest_size(nest, ROLE_ROW) / vector <= LANES_OF_LONE_ROW)
        vector /= 2;
    return vector;
}

static struct thread_mapping choose_mapping(const struct kernel *kernel) {
    const struct nest *nest = &kernel->step->nest;
    struct kernel even = {kernel->conditions,
                          without_tail(kernel->body.arena, kernel->step, ROLE_ROW)};
    int minor = access_minor_axis(nest, &nest->accesses.items[expression_lead_access(nest)]);
    struct thread_mapping mapping = {.across = minor >= 0 && nest->roles[minor] == ROLE_OUTER,
                                     .lanes = 1};
    mapping.vector = mapping.across ? 1 : choose_row_vector(&even);

    int64_t rows = nest_size(nest, ROLE_OUTER);
    int64_t vectors = nest_size(nest, ROLE_ROW) / mapping.vector;
    int64_t enough_threads =
        (int64_t)THREADS_TO_FILL_SM * kernel->conditions->plan->target.multiprocessors;
    int64_t max_lanes =
        mapping.across ? MAX_THREADS / min64(WARP, power_of_two_above(rows)) : MAX_THREADS;

    while (mapping.lanes < max_lanes && mapping.lanes < vectors) {
        bool too_few_threads = rows * mapping.lanes < enough_threads;
        bool too_long = mapping.lanes < WARP || vectors > (int64_t)mapping.lanes * VECTORS_PER_LANE;
        if (!too_few_threads && (mapping.across || !too_long))
            break;
        mapping.lanes *= 2;
    }

    mapping.threads =
        (int)max64(USUAL_THREADS, min64(MAX_THREADS, mapping.lanes * (mapping.across ? WARP : 1)));
    return mapping;
}

/* Prints the per-row values that are known once `passes` passes are done. */
static void print_per_row(struct kernel *kernel, int passes, struct points row) {
    const struct expression *expression = &kernel->step->expression;

    FOR_EACH_INDEXED(i, const struct node *, node, expression->nodes) {
        if (!node->per_row || node->ready != passes || node->kind == NODE_STORE)
            continue;

        if (node->kind == NODE_REDUCE) {
            text_printf(&kernel->body, "v%d = group.reduce(v%d, ", i, i);
            print_combiner(&kernel->body, node);
            text_add(&kernel->body, ");\n");
        } else {
            print_single_node(kernel, i, row);
        }
    }
}

/* A row of varying length stays in registers only in the rounds that the compiler knows every lane
 * to make. Returns their number, or 0 if the row is fixed or too long for registers. */
static int sure_rounds(const struct kernel *kernel, struct thread_mapping mapping) {
    symint length = nest_extent(&kernel->step->nest, ROLE_ROW);
    int64_t round = (int64_t)mapping.lanes * mapping.vector;

    if (sym_is_fixed(length) || sym_highest(length) > VECTORS_PER_LANE * round)
        return 0;
    return (int)(sym_lowest(length) / round);
}

static void print_pass(struct kernel *kernel, int pass, struct thread_mapping mapping) {
    int vector = mapping.vector;
    const struct expression *expression = &kernel->step->expression;
    bool runs[MAX_NODES];
    expression_mark_pass(expression, pass, runs);

    FOR_EACH_INDEXED(i, const struct node *, node, expression->nodes) {
        if (runs[i] && node->kind == NODE_REDUCE) {
            text_printf(&kernel->body, "auto v%d = ", i);
            print_constant(&kernel->body, node->type, reduction_identity(node->op, node->type));
            text_add(&kernel->body, ";\n");
        }
    }

    text_printf(&kernel->body,
                "group.for_each_vector<%d, %d>([&](index vector) {\nindex column = vector * %d;\n",
                affordable_unrolling(kernel, vector / 2, VECTORS_PER_LANE),
                sure_rounds(kernel, mapping), vector);

    const struct thunk *step = kernel->step;
    bool has_tail = sym_divisor(nest_extent(&step->nest, ROLE_ROW)) % vector != 0;
    struct points points = {{"group.row", "column"}, ROLE_ROW, .count = vector};

    kernel->step = has_tail ? without_tail(kernel->body.arena, step, ROLE_ROW) : step;
    print_nodes(kernel, runs, points);
    text_add(&kernel->body, "});\n");
    kernel->step = step;

    if (has_tail) {
        text_printf(&kernel->body, "group.for_tail<%d>(%s, [&](index column) {\n", vector,
                    kernel_size(kernel, &step->nest, ROLE_ROW));
        points.count = 1;
        print_nodes(kernel, runs, points);
        text_add(&kernel->body, "});\n");
    }
}

static void print_passes(struct kernel *kernel, struct thread_mapping mapping) {
    const struct expression *expression = &kernel->step->expression;
    const struct nest *nest = &kernel->step->nest;
    struct points row = {{"group.row"}, ROLE_ROW, .count = 1};

    text_printf(&kernel->body, "row_group<index, %d, %d> group{%s, %s / %d, %d, %d};\n",
                mapping.threads, mapping.across, kernel_size(kernel, nest, ROLE_OUTER),
                kernel_size(kernel, nest, ROLE_ROW), mapping.vector, mapping.threads,
                mapping.lanes);
    print_per_row(kernel, 0, row);

    for (int pass = 0; pass < expression->passes; pass++) {
        print_pass(kernel, pass, mapping);
        print_per_row(kernel, pass + 1, row);
    }

    text_add(&kernel->body, "if (group.leads()) {\n");
    for (int i = 0; i < expression->nodes.count; i++) {
        if (expression->nodes.items[i].kind == NODE_STORE && expression->nodes.items[i].per_row)
            print_single_node(kernel, i, row);
    }
    text_add(&kernel->body, "}\n");
}

/* The vector length decides the order of a sum, which must not depend on addresses. So it is always
 * the length for aligned buffers, and an unaligned buffer is read one element at a time. */
void print_rows(struct kernel *kernel, int threads, int rows) {
    struct conditions usual = {kernel->conditions->plan};
    struct kernel aligned = {&usual, kernel->step};

    print_passes(kernel, (struct thread_mapping){
                             .vector = choose_vector(&aligned, ROLE_ROW), threads / rows, threads});
}

static void write_kernel(struct kernel *kernel) {
    struct thread_mapping mapping = choose_mapping(kernel);
    symint rows = nest_extent(&kernel->step->nest, ROLE_OUTER);

    kernel->header = "pointwise/rows.cuh";
    kernel->launch.threads = (unsigned)mapping.threads;
    kernel->launch.blocks = sym_divide_up(rows, mapping.threads / mapping.lanes);
    print_passes(kernel, mapping);
}

/* A warp goes along the lead access's contiguous axis, and so uses only part of each sector of an
 * array that is contiguous along another. */
static double moved_bytes(const struct thunk *thunk, struct thread_mapping mapping) {
    const struct nest *nest = &thunk->nest;
    int along = access_minor_axis(nest, thunk_access(thunk, expression_lead_access(nest)));
    double bytes = thunk_bytes(thunk);

    FOR_EACH_INDEXED(i, const struct access *, access, nest->accesses) {
        int minor = access_minor_axis(nest, access);

        if (minor >= 0 && minor != along && nest->extents[minor].value >= WARP &&
            access->buffer >= 0 &&
            (access_is_complete(nest, access) || (mapping.across && access->writes)))
            bytes += TRANSPOSED_WASTE * thunk_access_bytes(thunk, i);
    }
    return bytes;
}

/* With a few long rows, each lane makes many loads in series, and their latency sets the time. */
static double estimate(const struct offer *offer, const struct thunk *thunk) {
    const dotrt_plan *plan = offer->plan;
    struct thread_mapping mapping = choose_mapping(
        &(struct kernel){&(struct conditions){plan}, thunk, .body.arena = offer->arena});
    double moving = target_move_seconds(&plan->target, moved_bytes(thunk, mapping),
                                        gpu_costs(&plan->target)->rows_dram_efficiency);
    int64_t loads = nest_size(&thunk->nest, ROLE_ROW) / mapping.vector / mapping.lanes;
    double waiting =
        (double)loads * thunk->expression.passes * gpu_costs(&plan->target)->reduction_load_latency;

    /* A gathered value that many rows share is looked up again by each of them. */
    double points = (double)nest_size(&thunk->nest, ROLE_OUTER) * (double)(loads * mapping.lanes);
    if (nest_find(&thunk->nest, ROLE_LOOKUP) >= 0)
        waiting = fmax(waiting, points / gpu_costs(&plan->target)->lookup_rate);

    return fmax(moving, plan->target.launch_seconds + waiting);
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    int64_t rows_per_block =
        max64(1, USUAL_THREADS / power_of_two_above(nest_size(&thunk->nest, ROLE_ROW)));
    if (thunk->expression.passes == 0 ||
        nest_size(&thunk->nest, ROLE_OUTER) / rows_per_block >= MAX_BLOCKS)
        return false;

    offer_own_step(offer, solver, thunk, estimate(offer, thunk));
    return true;
}

const struct cuda_solver rows_solver = {
    {"rows", THUNK_EXPRESSION, .fallback = true, .offer = offer},
    .write_kernel = write_kernel,
};
