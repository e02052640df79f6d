/* The solvers for every contraction and every ragged one: simple kernels without tensor cores. */
#include "runtime/cuda/solver.h"

#include <inttypes.h>

#include "base/numbers.h"

enum {
    SIDE = 16, /* a block is a square of threads */
    THREADS = SIDE * SIDE,
    SMALLEST_TILED_AREA = 128,
};

/* Of the rate of a library's f32 product. */
static const double efficiency = 0.2;

static void print_access(struct kernel *kernel, const struct nest *nest, const char *name,
                         int index) {
    static const char *const functions[] = {
        [ROLE_LOOP] = "loop", [ROLE_GROUP] = "group", [ROLE_BATCH] = "batch",
        [ROLE_M] = "m",       [ROLE_N] = "n",         [ROLE_K] = "k",
    };
    const struct access *access = &nest->accesses.items[index];
    struct text *text = &kernel->declarations;
    int minor = access_minor_axis(nest, access);

    text_printf(text,
                "struct %s {\nusing type = %s;\nstatic constexpr offset start = %" PRId64 ";\n"
                "static constexpr bool k_is_minor = %d;\n",
                name, type_name(access->type), kernel_start(access),
                minor >= 0 && nest->roles[minor] == ROLE_K);

    for (enum role role = ROLE_LOOP; role <= ROLE_K; role++) {
        text_printf(text, "static offset %s(index i) { return ", functions[role]);
        print_offset(text, nest, access, role, "i");
        text_add(text, "; }\n");
    }
    text_add(text, "};\n");
}

static void print_coefficient(struct text *text, const char *name, dotrt_type type,
                              struct coefficient value) {
    text_printf(text, "static auto %s() { return ", name);
    print_constant(text, type, (struct scalar){.real = value.real, .imag = value.imag});
    text_add(text, "; }\n");
}

/* The elements that a thread computes along one side of a tile. */
static int per_thread(int64_t extent, dotrt_type accumulator) {
    int most = type_kind(accumulator) == KIND_COMPLEX ? 2 : 4;
    return (int)min64(most, power_of_two_above(divide_up(extent, SIDE)));
}

static int extra_access(const struct nest *nest) {
    return nest->accesses.count > ACCESS_ADDEND ? ACCESS_ADDEND : ACCESS_RESULT;
}

static void print_problem(struct kernel *kernel, const struct nest *nest) {
    const struct contraction *contraction = &kernel->step->contraction;
    struct text *text = &kernel->declarations;
    int64_t m = nest_size(nest, ROLE_M), n = nest_size(nest, ROLE_N);

    text_printf(text,
                "using index_type = index;\nusing offset_type = offset;\nstruct problem {\n"
                "using index = index_type;\nusing offset = offset_type;\nusing accumulator = %s;\n",
                type_name(contraction->accumulator));
    text_printf(text,
                "static constexpr index loops = %" PRId64 ", groups = %" PRId64 ", batch = %" PRId64
                ", m = %" PRId64 ", n = %" PRId64 ", k = %" PRId64 ";\n",
                nest_size(nest, ROLE_LOOP), nest_size(nest, ROLE_GROUP),
                nest_size(nest, ROLE_BATCH), m, n, nest_size(nest, ROLE_K));
    text_printf(text, "static constexpr int rows_per_thread = %d, columns_per_thread = %d;\n",
                per_thread(m, contraction->accumulator), per_thread(n, contraction->accumulator));
    text_printf(text,
                "static constexpr bool conjugate_lhs = %d, conjugate_rhs = %d, has_alpha = %d, "
                "has_addend = %d;\n",
                contraction->conjugate[0], contraction->conjugate[1],
                contraction->alpha.real != 1 || contraction->alpha.imag != 0,
                thunk_has_addend(kernel->step));

    print_coefficient(text, "alpha", contraction->accumulator, contraction->alpha);
    print_coefficient(text, "beta", contraction->accumulator, contraction->beta);
    print_access(kernel, nest, "lhs", ACCESS_LHS);
    print_access(kernel, nest, "rhs", ACCESS_RHS);
    print_access(kernel, nest, "result", ACCESS_RESULT);
    print_access(kernel, nest, "extra", extra_access(nest));
    text_add(text, "};\n");
}

static double tiles_along(const struct kernel *kernel, enum role role) {
    int64_t extent = nest_size(&kernel->step->nest, role);
    return (double)divide_up(extent, (int64_t)SIDE *
                                         per_thread(extent, kernel->step->contraction.accumulator));
}

/* A block takes several pieces of work if there are more of them than a grid has blocks. */
static void print_kernel(struct kernel *kernel, const struct nest *nest, const char *method,
                         double blocks) {
    kernel->header = "contract.cuh";
    kernel->launch.threads = THREADS;
    kernel->launch.blocks = blocks < MAX_BLOCKS ? (unsigned)blocks : MAX_BLOCKS;

    print_problem(kernel, nest);
    text_printf(&kernel->body, "contraction<problem>{%s, %s, %s, %s}.%s();\n",
                kernel_pointer(kernel, ACCESS_LHS), kernel_pointer(kernel, ACCESS_RHS),
                kernel_pointer(kernel, ACCESS_RESULT), kernel_pointer(kernel, extra_access(nest)),
                method);
}

void write_plain_contraction(struct kernel *kernel) {
    /* What a library would loop over is more of the batch here. */
    struct nest nest = kernel->step->nest;
    for (int axis = 0; axis < nest.rank; axis++) {
        if (nest.roles[axis] == ROLE_LOOP)
            nest.roles[axis] = ROLE_BATCH;
    }

    int64_t batch = nest_size(&nest, ROLE_BATCH);
    int64_t area = nest_size(&nest, ROLE_M) * nest_size(&nest, ROLE_N);

    if (area < SMALLEST_TILED_AREA ||
        min64(nest_size(&nest, ROLE_M), nest_size(&nest, ROLE_N)) == 1)
        print_kernel(kernel, &nest, "run_by_element", (double)divide_up(batch * area, THREADS));
    else
        print_kernel(kernel, &nest, "run_by_tile",
                     (double)batch * tiles_along(kernel, ROLE_M) * tiles_along(kernel, ROLE_N));
}

static void write_ragged(struct kernel *kernel) {
    const struct nest *nest = &kernel->step->nest;
    double groups = (double)nest_size(nest, ROLE_GROUP);
    double for_each_slot = (double)nest_size(nest, ROLE_BATCH) * tiles_along(kernel, ROLE_N);

    if (kernel->step->contraction.ragged_role == ROLE_M)
        print_kernel(kernel, nest, "run_ragged_rows",
                     (tiles_along(kernel, ROLE_M) + groups) * for_each_slot);
    else
        print_kernel(kernel, nest, "run_ragged_depth",
                     tiles_along(kernel, ROLE_M) * groups * for_each_slot);
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    const struct target *target = &offer->plan->target;
    double seconds = target_move_seconds(target, thunk_bytes(thunk), 0.5) +
                     thunk_flops(thunk) / (efficiency * target->rates[DOTRT_F32]);

    nest_fold(&offer_own_step(offer, solver, thunk, seconds)->nest);
    return true;
}

const struct cuda_solver plain_solver = {
    {"plain", THUNK_CONTRACTION, .last_resort = true, .offer = offer},
    .write_kernel = write_plain_contraction,
};

const struct cuda_solver ragged_solver = {
    {"plain", THUNK_RAGGED, .last_resort = true, .offer = offer},
    .write_kernel = write_ragged,
};
