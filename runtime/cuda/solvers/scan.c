/* The solver for scans. See kernels/pointwise/scan.cuh. If rows are cut into chunks, the chunks lie
 * along a last axis n. The first step then writes their totals in place of the result, and the
 * second step reads the totals through one more access. */
#include "runtime/cuda/solvers/solver.h"

#include "base/numbers.h"
#include "runtime/cuda/codegen/expression_source.h"

enum {
    THREADS = 128,
    THREADS_TO_FILL_SM = 768,
    LONGEST_VECTOR = 8,
    VECTORS_IN_FLIGHT = 4,
    ELEMENTS_IN_FLIGHT = 16,  /* for a group of one lane */
    FEWEST_ROUNDS_TO_CUT = 8, /* a shorter row takes less time than a second launch */
    MAX_TOTALS_PER_LANE = 96, /* each chunk adds up the totals before it */
    TOTALS_ACCESS = ROW_FROM + 1,
};

struct mapping {
    int lanes, vector, unroll;
};

/* The mapping decides the order of a sum, and so must not depend on addresses. */
static struct mapping choose_mapping(const struct thunk *step) {
    const struct access *from = thunk_access(step, ROW_FROM);
    int minor = access_minor_axis(&step->nest, from);
    int64_t length = nest_size(&step->nest, ROLE_ROW);

    if (minor >= 0 && step->nest.roles[minor] == ROLE_OUTER &&
        nest_size(&step->nest, ROLE_OUTER) >= WARP)
        return (struct mapping){1, 1, (int)min64(ELEMENTS_IN_FLIGHT, length)};

    int64_t vector = min64(min64(LONGEST_VECTOR, FULL_ALIGNMENT / type_bytes(from->type)),
                           power_of_two_above(length));
    int64_t lanes = min64(WARP, power_of_two_above(divide_up(length, vector)));
    int64_t unroll = min64(VECTORS_IN_FLIGHT, divide_up(length, lanes * vector));
    return (struct mapping){(int)lanes, (int)vector, (int)unroll};
}

static int64_t choose_chunks(const struct thunk *thunk, const struct target *target) {
    struct mapping mapping = choose_mapping(thunk);
    int64_t threads = nest_size(&thunk->nest, ROLE_OUTER) * mapping.lanes;
    int64_t enough = (int64_t)THREADS_TO_FILL_SM * target->multiprocessors;
    int64_t rounds = divide_up(nest_size(&thunk->nest, ROLE_ROW),
                               (int64_t)mapping.lanes * mapping.vector * mapping.unroll);

    /* Chunks cost a second read of the row, so half-filled SMs do without. */
    if (2 * threads >= enough || rounds < FEWEST_ROUNDS_TO_CUT)
        return 1;
    return min64(min64(divide_up(enough, threads), rounds),
                 (int64_t)MAX_TOTALS_PER_LANE * mapping.lanes);
}

static void print_start(struct kernel *kernel, int access) {
    text_printf(&kernel->body, "%s + (", kernel_pointer(kernel, access));
    print_offset(kernel, &kernel->body, &kernel->step->nest, access, ROLE_OUTER, "group.row");
    text_add(&kernel->body, ")");
}

static void print_row(struct kernel *kernel, int access, int vector) {
    struct points points = {.along = ROLE_ROW, .count = vector};

    text_printf(&kernel->body, "scan_row_at<%d>(", moves_as_vector(kernel, access, points));
    print_start(kernel, access);
    text_printf(&kernel->body, ", %s), ",
                kernel_stride(kernel, access, nest_find(&kernel->step->nest, ROLE_ROW)));
}

static void write_kernel(struct kernel *kernel) {
    const struct thunk *step = kernel->step;
    const struct nest *nest = &step->nest;
    const struct combiner *combiner = &step->combiner;
    struct mapping mapping = choose_mapping(step);
    struct text *body = &kernel->body;

    kernel->header = "pointwise/scan.cuh";
    kernel->launch.threads = THREADS;
    kernel->launch.blocks = sym_divide_up(
        sym_times(nest_extent(nest, ROLE_OUTER), nest_size(nest, ROLE_N)), THREADS / mapping.lanes);

    text_add(body, "auto identity = ");
    print_constant(body, combiner->type, reduction_identity(combiner->op, combiner->type));
    text_add(body, ";\nauto combine = ");
    print_combiner(body, &(struct node){.op = combiner->op, .type = combiner->type});
    text_printf(body,
                ";\nscan_group<index, decltype(identity), %d, %d, %d, %d> group{%s, %s, %s, "
                "identity};\n",
                THREADS, mapping.lanes, mapping.vector, mapping.unroll,
                kernel_size(kernel, nest, ROLE_OUTER), kernel_size(kernel, nest, ROLE_ROW),
                kernel_size(kernel, nest, ROLE_N));

    bool writes_totals = access_moves_along(nest, thunk_access(step, ROW_TO), ROLE_N);
    text_add(body, writes_totals ? "group.store_total(" : "group.scan(");
    print_row(kernel, ROW_FROM, mapping.vector);

    if (writes_totals) {
        print_start(kernel, ROW_TO);
    } else if (nest->accesses.count > TOTALS_ACCESS) {
        print_row(kernel, ROW_TO, mapping.vector);
        text_add(body, "group.earlier_total(");
        print_start(kernel, TOTALS_ACCESS);
        text_add(body, ", combine)");
    } else {
        print_row(kernel, ROW_TO, mapping.vector);
        text_add(body, "identity");
    }
    text_add(body, ", combine);\n");
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    const struct target *target = &offer->plan->target;
    int64_t chunks = choose_chunks(thunk, target);
    if (nest_size(&thunk->nest, ROLE_OUTER) * choose_mapping(thunk).lanes / THREADS >= MAX_BLOCKS)
        return false;
    if (chunks == 1)
        return offer_move(solver, thunk, offer);

    struct thunk *chunked = thunk_clone(offer->arena, thunk);
    nest_insert_axis(&chunked->nest, chunked->nest.rank, ROLE_N, sym(chunks));
    struct access totals =
        offer_partials(offer, chunked, ROLE_N, type_widened(thunk_access(thunk, ROW_TO)->type));

    struct thunk *first =
        offer_own_step(offer, solver, chunked,
                       target_move_seconds(target, thunk_access_bytes(thunk, ROW_FROM), 1));
    *thunk_access(first, ROW_TO) = totals;
    first->reason = "its rows are few and long, so their chunks are scanned side by side";

    totals.writes = false;
    APPEND(offer->arena, &chunked->nest.accesses, totals);
    return offer_move(solver, chunked, offer);
}

const struct cuda_solver scan_solver = {
    {"scan", THUNK_SCAN, .fallback = true, .offer = offer},
    .write_kernel = write_kernel,
};
