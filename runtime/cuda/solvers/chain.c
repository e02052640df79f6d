/* The solver for back-to-back GEMMs with small weights, and the row-wise work between them. A block
 * takes a few rows through every member, and keeps them in shared memory. See
 * kernels/gemm/chain.cuh. */
#include "runtime/cuda/solvers/family.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "runtime/cuda/solvers/skinny_tile.h"

enum {
    WARPS = 8,
    THREADS = WARPS * WARP,
    B_REGISTERS = 64,
    FEWEST_REGISTERS = 64,
    STATIC_SHARED_BYTES = 256, /* that reductions declare */
};

/* Fewer rows leave the MMAs emptier, but spread the row-wise work over more SMs. */
static const struct tile_config configs[] = {
    {"m16", 1, .tile.m = 16},
    {"m8", 2, .tile.m = 8},
    {"m2", 3, .tile.m = 2},
};

static symint rows_of(const struct thunk *chain) {
    const struct thunk *first = chain->members.items[0];
    return nest_extent(&first->nest, first->kind == THUNK_PRODUCT ? ROLE_M : ROLE_OUTER);
}

/* A member's tile is as wide as its result, if the warps allow. */
static struct geometry lay_out_member(struct gemm_problem *problem, int rows) {
    int64_t columns = max64(16, power_of_two_above(problem->n));
    int64_t warp_columns = problem->element == DOTRT_F64 || problem->dots.count > 1 ? 32 : 64;
    int warps_n = (int)min64(columns / 16, WARPS);
    struct geometry geometry = {.tile = {rows, (int)min64(columns, warps_n * warp_columns)},
                                {1, warps_n, WARPS / warps_n}};

    skinny_tile_lay_out(problem, B_REGISTERS, &geometry);
    return geometry;
}

static bool b_fits_in_registers(const struct gemm_problem *problem,
                                const struct geometry *geometry) {
    return geometry->tile.n >= problem->n && geometry->tile.k >= problem->k;
}

static bool same_weights(const struct thunk *a, const struct thunk *b) {
    bool same = thunk_same_work(a, b);

    for (int i = 0; same && i < a->nest.accesses.count; i++) {
        same = !product_multiplies(a, i, ACCESS_RHS) ||
               (thunk_access(a, i)->buffer == thunk_access(b, i)->buffer &&
                access_same_walk(&a->nest, thunk_access(a, i), thunk_access(b, i)));
    }
    return same;
}

/* ---- Cost ------------------------------------------------------------------------------------ */

/* A chain may be long, so what its configs have in common is worked out once. */
struct described_chain {
    const struct thunk *chain;
    const struct target *target;

    struct described_member {
        struct gemm_problem problem; /* if the member is a product */
        bool repeats_weights;        /* of the member before it */
    } * members;
};

/* A row has only its share of the threads, so each lane of a long row in memory waits for many
 * loads in turn. */
static double pass_seconds(const struct target *target, const struct thunk *member, int rows) {
    const struct nest *nest = &member->nest;
    const struct access *lead = thunk_access(member, expression_lead_access(nest));
    int vector = access_vector(nest, lead, ROLE_ROW, PORT_ALIGNMENT,
                               PORT_ALIGNMENT / type_bytes(lead->type));
    int64_t loads = lead->buffer >= 0 ? nest_size(nest, ROLE_ROW) / vector / (THREADS / rows) : 0;

    return fmax(gpu_costs(target)->chain_member_latency,
                (double)loads * gpu_costs(target)->reduction_load_latency);
}

static struct counters count_member(const struct described_chain *described, int index, int rows,
                                    struct geometry *all) {
    const struct thunk *chain = described->chain, *member = chain->members.items[index];
    double latency = gpu_costs(described->target)->chain_member_latency;

    if (member->kind == THUNK_EXPRESSION)
        return (struct counters){
            .instructions = (double)sym_highest(rows_of(chain)) *
                            (double)nest_size(&member->nest, ROLE_ROW) *
                            member->expression.nodes.count * member->expression.passes,
            .l2_bytes = thunk_bytes(member),
            .block_seconds =
                pass_seconds(described->target, member, rows) * member->expression.passes,
        };

    struct gemm_problem problem = described->members[index].problem;
    struct geometry geometry = lay_out_member(&problem, rows);
    bool keeps_b =
        described->members[index].repeats_weights && b_fits_in_registers(&problem, &geometry);

    /* Weights that stay in registers cost nothing. */
    if (keeps_b)
        problem.operands[ACCESS_RHS] =
            (struct gemm_operand){.lead = -1, .type = problem.element, .is_load = true};

    struct counters counters = skinny_tile_count(&problem, &geometry);
    counters.block_seconds = (double)divide_up(problem.n, geometry.tile.n) *
                             (keeps_b ? latency : counters.block_seconds + latency);
    geometry_join(all, &geometry);
    return counters;
}

static double estimate(const struct described_chain *described, const struct tile_config *config) {
    const struct thunk *chain = described->chain;
    struct geometry all = {.registers = FEWEST_REGISTERS};
    struct counters total = {0};

    /* The members run one after the other, so their latencies add up. */
    for (int i = 0; i < chain->members.count; i++) {
        struct counters counters = count_member(described, i, config->tile.m, &all);
        counters.block_seconds += total.block_seconds;
        counters_join(&total, &counters);
    }

    all.blocks = (double)divide_up(sym_highest(rows_of(chain)), config->tile.m);
    all.threads = THREADS;
    all.shared_bytes += config->tile.m * chain->row_bytes + STATIC_SHARED_BYTES;
    return kernel_seconds(&total, &all, described->target, thunk_bytes(chain));
}

static bool offer(const struct solver *solver, const struct thunk *chain, struct offer *offer) {
    struct thunk *const *members = chain->members.items;
    if (!gpu_has(&offer->plan->target, GPU_MMA))
        return false;

    struct described_chain described = {
        chain, &offer->plan->target,
        NEW_ARRAY(offer->arena, struct described_member, chain->members.count)};

    for (int i = 0; i < chain->members.count; i++) {
        if (members[i]->kind == THUNK_EXPRESSION)
            continue;

        described.members[i] =
            (struct described_member){analyze_product(offer->plan, members[i], NULL),
                                      i > 0 && same_weights(members[i - 1], members[i])};
        if (!described.members[i].problem.has_mma)
            return false;
    }

    const struct tile_config *best = NULL;
    double fastest = INFINITY;

    for (int i = 0; i < COUNT_OF(configs); i++) {
        double seconds = !offer->config || offer->config == &configs[i]
                             ? estimate(&described, &configs[i])
                             : INFINITY;
        best = seconds < fastest ? &configs[i] : best;
        fastest = fmin(fastest, seconds);
    }

    if (best)
        offer_own_step(offer, solver, chain, fastest)->config = best;
    return best;
}

/* ---- Source ---------------------------------------------------------------------------------- */

static void write_member(struct kernel *member, const void *context) {
    const struct thunk *chain = context;
    int rows = chain->config->tile.m;
    member->launch.threads = THREADS;

    if (member->step->kind == THUNK_EXPRESSION) {
        text_add(&member->body, "__forceinline__ void run() const {\n");
        print_rows(member, THREADS, rows);
        text_add(&member->body, "}\n");
        return;
    }

    struct gemm_problem problem = member_problem(member);
    struct geometry geometry = lay_out_member(&problem, rows);

    member->launch.shared_bytes = (unsigned)(rows * chain->row_bytes + geometry.shared_bytes);
    skinny_tile_print(member, &problem, &geometry, false);
}

/* The function of the kernel that runs `count` consecutive members of one class. */
static const char *runner_of(const struct kernel *kernel, int first, int count) {
    struct thunk *const *members = kernel->step->members.items;
    if (members[first]->kind == THUNK_EXPRESSION)
        return "run_reductions";

    struct gemm_problem problem =
        analyze_product(kernel->conditions->plan, members[first], kernel->conditions->alignments);
    struct geometry geometry = lay_out_member(&problem, kernel->step->config->tile.m);
    bool repeats = count > 1 && b_fits_in_registers(&problem, &geometry);

    for (int i = 1; repeats && i < count; i++)
        repeats = same_weights(members[first], members[first + i]);
    return repeats ? "repeat_product" : "run_products";
}

static void write_kernel(struct kernel *kernel) {
    const struct thunk *chain = kernel->step;
    int rows = chain->config->tile.m;

    kernel->header = "gemm/chain.cuh";
    kernel->launch.blocks = sym_divide_up(rows_of(chain), rows);
    kernel->launch.shared_bytes = (unsigned)(rows * chain->row_bytes);
    text_printf(&kernel->declarations, "using records = chain_records<%d, %" PRId64 ">;\n", rows,
                chain->row_bytes);

    struct members members = write_members(kernel, write_member, chain, false);
    text_add(&kernel->body, "pdl_trigger();\npdl_wait();\n");

    for (int first = 0, count; first < members.count; first += count) {
        const struct member *member = &members.items[first];
        for (count = 1; first + count < members.count && member[count].class == member->class;)
            count++;

        text_printf(&kernel->body, "%s<records>(members.of_%d + %d, %d);\n",
                    runner_of(kernel, first, count), member->class, member->place, count);
    }

    finish_members(kernel, &members, "");
}

const struct cuda_solver chain_solver = {
    {"chain", THUNK_CHAIN, configs, COUNT_OF(configs), .offer = offer},
    .write_kernel = write_kernel,
};
