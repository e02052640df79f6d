/* The solver for elementwise fusions that transpose or permute an input, through a tile in shared
 * memory. */
#include "runtime/cuda/solvers/solver.h"

#include "base/numbers.h"
#include "layout/tiling.h"
#include "runtime/cuda/codegen/expression_source.h"
#include "runtime/cuda/cost/cost_model.h"

enum {
    THREADS = 256,
    TILE_BYTES = 16384,
    MAX_TILE_ELEMENTS = 4096,
    MAX_STAGED = 2, /* tiles in shared memory */
    VECTOR_BYTES = 16,

    /* A smaller array stays in the caches, and the launch is all that counts. */
    FEWEST_ELEMENTS = 1024,
    BLOCKS_TO_FILL_SM = 4,

    MANY_DIVISIONS = 2, /* in an offset, so that a table of offsets pays */
    MAX_TABLES = 6,
    MAX_TABLE_LENGTH = 256,
    MAX_TABLE_ENTRIES = 1024, /* in all, so that the tiles and the tables fit in 48 KiB */
};

/* The elements that are consecutive both in a read and in the lead access. */
static symint shared_run(const struct nest *nest, const struct access *read,
                         const struct access *lead) {
    symint run = nest->extents[nest->rank - 1];

    for (int axis = nest->rank - 2; axis >= 0 && access_folds(nest, read, axis, axis + 1) &&
                                    access_folds(nest, lead, axis, axis + 1);
         axis--)
        run = sym_multiply(run, nest->extents[axis]);
    return run;
}

/* True if a read has the lead access's minor axis, but its other axes in another order, and its
 * runs are too short to fill a cache line or to spread many divisions over a vector. */
static bool is_finely_permuted(const struct nest *nest, const struct access *read,
                               const struct access *lead) {
    symint run_bytes = sym_times(shared_run(nest, read, lead), type_bytes(read->type));
    bool is_permuted = false;

    for (int axis = 1; axis < nest->rank; axis++)
        is_permuted |= abs64(read->strides[axis - 1].value) < abs64(read->strides[axis].value);

    return is_permuted && read->buffer != INDEX_BUFFER && access_is_complete(nest, read) &&
           (run_bytes.value < CACHE_LINE_BYTES ||
            (sym_divisor(run_bytes) % VECTOR_BYTES != 0 &&
             access_divisions(nest, read, ROLE_OUTER) > MANY_DIVISIONS));
}

/* The largest access that is transposed against the lead one, or -1. */
static int find_transposed(const struct nest *nest, int lead) {
    int found = -1;
    int64_t most = FEWEST_ELEMENTS - 1;

    FOR_EACH_INDEXED(i, const struct access *, access, nest->accesses) {
        if (!access->writes && access_elements(nest, access) > most &&
            (access_is_transposed(nest, access, &nest->accesses.items[lead]) ||
             is_finely_permuted(nest, access, &nest->accesses.items[lead]))) {
            most = access_elements(nest, access);
            found = i;
        }
    }
    return found;
}

/* A tile, and how each access passes through it. */
struct tiling {
    int width, height;
    int runs[MAX_ACCESSES]; /* the neighbours in x that a staged read takes first */
    bool staged[MAX_ACCESSES];
    unsigned tabulated[MAX_ACCESSES]; /* a bit for each role */
};

/* Returns how many neighbours in x come before y in an access's memory, or 0 if the access is best
 * read along x. */
static int run_before_y(const struct nest *nest, const struct access *access) {
    int x = nest_find(nest, ROLE_ROW), y = nest_find(nest, ROLE_OUTER),
        minor = access_minor_axis(nest, access);
    if (y < 0 || minor == y)
        return minor == y && access_moves_along(nest, access, ROLE_ROW);

    int64_t run = nest->extents[x].value;
    return minor == x && abs64(access->strides[y].value) == run * abs64(access->strides[x].value) &&
                   run * type_bytes(access->type) < CACHE_LINE_BYTES
               ? (int)power_of_two_above(run)
               : 0;
}

/* Marks the reads that are contiguous along y, and returns the size of their widest element. */
static int choose_staged(const struct nest *nest, struct tiling *tiling) {
    int widest = 1;

    for (int i = 0, count = 0; i < nest->accesses.count && count < MAX_STAGED; i++) {
        const struct access *access = &nest->accesses.items[i];

        tiling->runs[i] = run_before_y(nest, access);
        tiling->staged[i] =
            !access->writes && access->buffer != INDEX_BUFFER && tiling->runs[i] > 0;
        if (tiling->staged[i]) {
            widest = (int)max64(widest, type_bytes(access->type));
            count++;
        }
    }
    return widest;
}

/* The tile is about square, unless the array is short in one dimension. A small array gets small
 * tiles, so that it still occupies all SMs. */
static void choose_tile(const struct kernel *kernel, struct tiling *tiling) {
    const struct nest *nest = &kernel->step->nest;
    int64_t x = nest_size(nest, ROLE_ROW), y = nest_size(nest, ROLE_OUTER);
    int64_t blocks = (int64_t)BLOCKS_TO_FILL_SM * kernel->conditions->plan->target.multiprocessors;
    int64_t area = min64(MAX_TILE_ELEMENTS, TILE_BYTES / choose_staged(nest, tiling));

    while (area > FEWEST_ELEMENTS && x * y < area * blocks && !kernel->conditions->is_general)
        area /= 2;

    int64_t height = min64(power_of_two_above(y), area == MAX_TILE_ELEMENTS ? 64 : 32);
    tiling->width = (int)min64(power_of_two_above(x), area / height);
    tiling->height = (int)min64(power_of_two_above(y), area / tiling->width);
}

static void print_tables(struct kernel *kernel, struct tiling *tiling) {
    const struct nest *nest = &kernel->step->nest;
    int count = 0, entries = 0;

    for (int i = 0; i < 2 * nest->accesses.count && count < MAX_TABLES; i++) {
        int access = i / 2, length = i % 2 ? tiling->width : tiling->height;
        enum role role = i % 2 ? ROLE_ROW : ROLE_OUTER;
        const char *name = i % 2 ? "x" : "y";
        if (length > MAX_TABLE_LENGTH || entries + length > MAX_TABLE_ENTRIES ||
            access_divisions(nest, thunk_access(kernel->step, access), role) < MANY_DIVISIONS)
            continue;

        text_printf(
            &kernel->body,
            "__shared__ offset %s%d[%d];\ntile.tabulate<%d>(%s%d, [&](index line) {\nreturn ", name,
            access, length, i % 2, name, access);
        print_offset(kernel, &kernel->body, nest, access, role, "line");
        text_add(&kernel->body, ";\n});\n");

        tiling->tabulated[access] |= 1U << role;
        entries += length;
        count++;
    }
    text_add(&kernel->body, count > 0 ? "__syncthreads();\n" : "");
}

static void print_staging(struct kernel *kernel, const struct tiling *tiling, int access) {
    dotrt_type type = thunk_access(kernel->step, access)->type;
    int vector = widest_vector(kernel, access, ROLE_OUTER,
                               (int)min64(tiling->height, VECTOR_BYTES / type_bytes(type)));

    text_printf(&kernel->body,
                "__shared__ staged_tile<%s, %d, %d> staged%d;\n"
                "tile.read<%d, %d>(staged%d, [&](index x, index y, int tx, int ty) {\nreturn ",
                type_name(type), tiling->width, tiling->height, access, vector,
                (int)min64(tiling->width, tiling->runs[access]), access);
    print_load(
        kernel, access,
        (struct points){{"y", "x"}, ROLE_OUTER, .count = vector, .tabulated = tiling->tabulated});
    text_add(&kernel->body, ";\n});\n");
}

static void write_kernel(struct kernel *kernel) {
    const struct nest *nest = &kernel->step->nest;
    struct tiling tiling = {0};
    choose_tile(kernel, &tiling);

    kernel->header = "pointwise/tiled.cuh";
    kernel->launch.threads = THREADS;
    kernel->launch.blocks =
        sym_multiply(sym_divide_up(nest_extent(nest, ROLE_ROW), tiling.width),
                     sym_divide_up(nest_extent(nest, ROLE_OUTER), tiling.height));

    text_printf(&kernel->body, "tile<index, %d, %d, %d> tile{%s, %s};\n", tiling.width,
                tiling.height, THREADS, kernel_size(kernel, nest, ROLE_ROW),
                kernel_size(kernel, nest, ROLE_OUTER));
    print_tables(kernel, &tiling);
    for (int i = 0; i < nest->accesses.count; i++) {
        if (tiling.staged[i])
            print_staging(kernel, &tiling, i);
    }

    int vector = (int)min64(tiling.width, choose_vector(kernel, ROLE_ROW));
    text_printf(
        &kernel->body,
        "__syncthreads();\ntile.for_each_vector<%d>([&](index x, index y, int tx, int ty) {\n",
        vector);
    print_nodes(kernel, NULL,
                (struct points){{"y", "x"}, ROLE_ROW, vector, tiling.staged, tiling.tabulated});
    text_add(&kernel->body, "});\n");
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    int lead = expression_lead_access(&thunk->nest);
    int transposed = find_transposed(&thunk->nest, lead);

    if (thunk->expression.passes > 0 || transposed < 0 ||
        nest_find(&thunk->nest, ROLE_LOOKUP) >= 0 ||
        nest_size(&thunk->nest, ROLE_OUTER) / THREADS >= MAX_BLOCKS)
        return false;

    const struct target *target = &offer->plan->target;
    struct thunk *step = offer_own_step(offer, solver, thunk, 0);

    nest_tile(&step->nest, transposed, lead);
    step->seconds = elementwise_seconds(step, target, gpu_costs(target)->tiled_dram_efficiency,
                                        gpu_costs(target)->tiled_item_rate);
    return true;
}

const struct cuda_solver tiled_solver = {{"tiled", THUNK_EXPRESSION, .offer = offer},
                                         .write_kernel = write_kernel};
