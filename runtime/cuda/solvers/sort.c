/* The solver for sorts. See kernels/pointwise/sort.cuh. If a row has several tiles, the steps pass
 * their sorted runs to each other as an array of keys and an array of positions, which lie along a
 * last axis n. A merge reads the keys as ROW_FROM and the positions as the next access. Every step
 * but the last writes its positions as ROW_TO and its keys as its last access. */
#include "runtime/cuda/solvers/solver.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "runtime/cuda/codegen/expression_source.h"

enum {
    THREADS = 256,
    TILE_BYTES = 32 << 10,

    /* A larger tile saves merges, but leaves SMs idle if the keys are few. */
    SMALL_TILE = 1024,
    MAX_TILE_THREADS = 512,
    MAX_SELECTING_THREADS = 1024,
    FEWEST_TO_SELECT_FROM = 128,

    /* More ways take fewer launches, but each key makes more searches. */
    WAYS_FOR_FEW_KEYS = 8,
    WAYS_FOR_MANY_KEYS = 4,
    MANY_KEYS = 1 << 18,

    POSITIONS_ACCESS = ROW_FROM + 1,
};

static dotrt_type key_type(const struct thunk *step) {
    return type_bits(thunk_access(step, ROW_FROM)->type) > 32 ? DOTRT_U64 : DOTRT_U32;
}

/* True if a tile first discards the keys that cannot be among its first k. */
static bool selects(const struct thunk *step, int64_t tile) {
    symint kept = nest_extent(&step->nest, ROLE_GROUP);
    return sym_is_fixed(kept) && tile >= FEWEST_TO_SELECT_FROM &&
           2 * kept.value <= min64(MAX_SELECTING_THREADS, tile / 4);
}

static int64_t count_keys(const struct thunk *thunk) {
    return nest_size(&thunk->nest, ROLE_OUTER) * nest_size(&thunk->nest, ROLE_ROW);
}

static int64_t choose_tile(const struct thunk *thunk) {
    int64_t largest = TILE_BYTES / (2 * type_bytes(key_type(thunk)));
    int64_t tile = min64(largest, power_of_two_above(nest_size(&thunk->nest, ROLE_ROW)));

    bool is_worth_cutting = tile > 2 * SMALL_TILE && count_keys(thunk) < MANY_KEYS;
    return is_worth_cutting && !selects(thunk, tile) ? SMALL_TILE : tile;
}

/* The places that a row's runs take up, if each run stands for `span` keys. */
static symint count_places(const struct nest *nest, int64_t span) {
    symint length = nest_extent(nest, ROLE_ROW);
    int64_t kept = nest_size(nest, ROLE_GROUP);
    return kept >= span ? length : sym(min64(length.value, divide_up(length.value, span) * kept));
}

/* Prints an element of a row of the result or of the runs. */
static void print_element(struct kernel *kernel, int access) {
    const struct nest *nest = &kernel->step->nest;
    bool is_result = !access_moves_along(nest, thunk_access(kernel->step, access), ROLE_N);
    struct points points = {{"row"}};

    points.at[is_result ? ROLE_GROUP : ROLE_N] = "place";
    text_printf(&kernel->body, "%s[", kernel_pointer(kernel, access));
    print_place(kernel, access, points);
    text_add(&kernel->body, "]");
}

static void print_reader(struct kernel *kernel, int access) {
    text_add(&kernel->body, "[&](index row, index place) { return ");
    print_element(kernel, access);
    text_add(&kernel->body, "; },\n");
}

static void print_writer(struct kernel *kernel) {
    int last = kernel->step->nest.accesses.count - 1;

    text_add(&kernel->body, "[&](index row, index place, auto item) {\n");
    print_element(kernel, ROW_TO);
    text_add(&kernel->body, " = item.position;\n");

    if (thunk_access(kernel->step, last)->writes) {
        print_element(kernel, last);
        text_add(&kernel->body, " = item.key;\n");
    }
    text_add(&kernel->body, "});\n");
}

static void print_sizes(struct kernel *kernel) {
    const struct nest *nest = &kernel->step->nest;
    text_printf(&kernel->body, "(%s, %s, %s, ", kernel_size(kernel, nest, ROLE_OUTER),
                kernel_size(kernel, nest, ROLE_ROW), kernel_size(kernel, nest, ROLE_GROUP));
}

static void write_tiles(struct kernel *kernel) {
    const struct thunk *step = kernel->step;
    int tile = (int)step->sort.span_after;
    int64_t kept = nest_size(&step->nest, ROLE_GROUP);
    bool does_select = selects(step, tile);
    int rows = does_select ? 1 : (int)max64(1, THREADS / tile);
    int threads = (int)(does_select ? max64(min64(THREADS, tile / 4), power_of_two_above(2 * kept))
                                    : min64(MAX_TILE_THREADS, tile * rows / 2));

    kernel->launch.threads = (unsigned)threads;
    kernel->launch.blocks = sym_multiply(sym_divide_up(nest_extent(&step->nest, ROLE_OUTER), rows),
                                         sym_divide_up(nest_extent(&step->nest, ROLE_ROW), tile));

    text_printf(&kernel->body, "sort_tiles<%s, %d, %d, %d, %d>", type_name(key_type(step)), threads,
                tile, rows, does_select);
    print_sizes(kernel);
    text_printf(&kernel->body, "\n[&](index row, index column) { return %sorder_key(widen(",
                step->sort.descending ? "~" : "");
    print_load(kernel, ROW_FROM, (struct points){{"row", "column"}, ROLE_ROW, .count = 1});
    text_add(&kernel->body, ".items[0])); },\n");
}

static void write_merge(struct kernel *kernel) {
    const struct thunk *step = kernel->step;
    int64_t span = step->sort.span_before;

    kernel->launch.threads = THREADS;
    kernel->launch.blocks = sym_divide_up(
        sym_multiply(nest_extent(&step->nest, ROLE_OUTER), count_places(&step->nest, span)),
        THREADS);

    text_printf(&kernel->body, "merge_runs<%s, %d, %" PRId64 ">", type_name(key_type(step)),
                THREADS, step->sort.span_after / span);
    print_sizes(kernel);
    text_printf(&kernel->body, "index(%" PRId64 "),\n", span);
    print_reader(kernel, ROW_FROM);
    print_reader(kernel, POSITIONS_ACCESS);
}

static void write_kernel(struct kernel *kernel) {
    kernel->header = "pointwise/sort.cuh";
    if (kernel->step->sort.span_before == 1)
        write_tiles(kernel);
    else
        write_merge(kernel);
    print_writer(kernel);
}

/* The time that one step takes for each key, in units of the time that memory takes for a byte. */
static const double tile_cost = 120, selection_cost = 8, search_cost = 12;

static struct thunk *offer_stage(struct offer *offer, const struct solver *solver,
                                 const struct thunk *thunk, int64_t before, int64_t after) {
    double keys = (double)nest_size(&thunk->nest, ROLE_OUTER) *
                  (double)count_places(&thunk->nest, before).value;
    double cost = before > 1              ? search_cost * (double)after / (double)before
                  : selects(thunk, after) ? selection_cost
                                          : tile_cost;

    const struct target *target = &offer->plan->target;
    struct thunk *step = offer_own_step(
        offer, solver, thunk, target->launch_seconds + target_move_seconds(target, keys * cost, 1));
    step->sort.span_before = before;
    step->sort.span_after = after;
    return step;
}

static struct access as_read(struct access access) {
    access.writes = false;
    return access;
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    int64_t length = nest_size(&thunk->nest, ROLE_ROW), span = choose_tile(thunk);
    if (count_keys(thunk) / FEWEST_TO_SELECT_FROM >= MAX_BLOCKS / 2)
        return false;
    if (span >= length)
        return offer_stage(offer, solver, thunk, 1, span);

    struct thunk *staged = thunk_clone(offer->arena, thunk);
    symint places = count_places(&thunk->nest, span);
    int64_t most_ways = nest_size(&thunk->nest, ROLE_OUTER) * places.value < MANY_KEYS
                            ? WAYS_FOR_FEW_KEYS
                            : WAYS_FOR_MANY_KEYS;

    nest_insert_axis(&staged->nest, staged->nest.rank, ROLE_N, places);
    struct thunk *step = offer_stage(offer, solver, staged, 1, span);

    while (span < length) {
        struct access keys = offer_partials(offer, staged, key_type(thunk));
        struct access positions = offer_partials(offer, staged, DOTRT_U32);
        int64_t ways = min64(most_ways, divide_up(length, span));

        *thunk_access(step, ROW_TO) = positions;
        APPEND(offer->arena, &step->nest.accesses, keys);

        step = offer_stage(offer, solver, staged, span, span * ways);
        *thunk_access(step, ROW_FROM) = as_read(keys);
        APPEND(offer->arena, &step->nest.accesses, as_read(positions));
        span *= ways;
    }
    return true;
}

const struct cuda_solver sort_solver = {
    {"sort", THUNK_SORT, .fallback = true, .offer = offer},
    .write_kernel = write_kernel,
};
