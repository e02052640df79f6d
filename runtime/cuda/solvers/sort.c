/* The solver for sorts. A top-k, and a sort of few keys, is a merge sort
 * (kernels/pointwise/sort.cuh). Many keys in long rows take a radix sort
 * (kernels/pointwise/radix_sort.cuh).
 *
 * Steps pass items to each other as an array of keys and an array of positions, along an axis n.
 * A step reads keys as ROW_FROM, and writes positions as ROW_TO. The counts of digits lie along an
 * axis m, and the step that makes them writes them as ROW_TO. */
#include "runtime/cuda/solvers/solver.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "runtime/cuda/codegen/expression_source.h"

enum {
    THREADS = 256,
    DIGIT_BITS = 8,
    RADIX = 1 << DIGIT_BITS,

    TILE_BYTES = 32 << 10,
    FEWEST_FOR_RADIX = 1024,
    FEWEST_TO_SELECT_FROM = 128,
    MAX_SELECTING_THREADS = 1024,

    /* Each key of a merge searches all the other runs. For many keys, that costs more than the
     * launches of a radix sort, unless the row has very few tiles. */
    MAX_WAYS = 8,
    MANY_KEYS = 1 << 18,
    FEW_TILES = 4,
};

enum tile_sort {
    TILE_BITONIC,
    TILE_SELECT, /* first discards the keys that cannot be among the tile's first k */
    TILE_RADIX,
};

static dotrt_type key_type(const struct thunk *step) {
    return type_bits(thunk_access(step, ROW_FROM)->type) > 32 ? DOTRT_U64 : DOTRT_U32;
}

/* A narrow float's key is that of an f32, whose low digits are the same for all keys of one sign.
 */
static int first_shift(const struct thunk *thunk) {
    dotrt_type type = thunk_access(thunk, ROW_FROM)->type;
    if (type_is_exact(type) || type_bits(type) >= 32)
        return 0;
    return type == DOTRT_F16 ? DIGIT_BITS : 2 * DIGIT_BITS;
}

static enum tile_sort choose_method(const struct thunk *step, int64_t tile) {
    symint kept = nest_extent(&step->nest, ROLE_GROUP);

    if (sym_is_fixed(kept) && tile >= FEWEST_TO_SELECT_FROM &&
        2 * kept.value <= min64(MAX_SELECTING_THREADS, tile / 4))
        return TILE_SELECT;
    return tile >= FEWEST_FOR_RADIX ? TILE_RADIX : TILE_BITONIC;
}

/* The places that a row's runs take up, if each run stands for `span` keys. */
static symint count_places(const struct nest *nest, int64_t span) {
    symint length = nest_extent(nest, ROLE_ROW);
    int64_t kept = nest_size(nest, ROLE_GROUP);
    return kept >= span ? length : sym(min64(length.value, divide_up(length.value, span) * kept));
}

/* ---- Kernels ---- */

/* Prints the element at `place` in a row of any array but the given keys. */
static void print_element(struct kernel *kernel, int access) {
    struct points points = {
        {"row", [ROLE_GROUP] = "place", [ROLE_M] = "place", [ROLE_N] = "place"}};

    text_printf(&kernel->body, "%s[", kernel_pointer(kernel, access));
    print_place(kernel, access, points);
    text_add(&kernel->body, "]");
}

static void print_reader(struct kernel *kernel) {
    const struct sort *sort = &kernel->step->sort;
    struct text *body = &kernel->body;

    text_printf(body, ",\n[&](index row, index place) { return sort_item<%s>{",
                type_name(key_type(kernel->step)));
    if (sort->positions_read) {
        print_element(kernel, sort->positions_read);
        text_add(body, ", ");
        print_element(kernel, ROW_FROM);
    } else {
        text_printf(body, "u32(place), %sorder_key(widen(", sort->descending ? "~" : "");
        print_load(kernel, ROW_FROM, (struct points){{"row", "place"}, ROLE_ROW, .count = 1});
        text_add(body, ".items[0]))");
    }
    text_add(body, "}; }");
}

static void print_counts(struct kernel *kernel, int access) {
    text_add(&kernel->body, ",\n[&](index row, index place) -> auto & { return ");
    print_element(kernel, access);
    text_add(&kernel->body, "; }");
}

static void print_writer(struct kernel *kernel) {
    text_add(&kernel->body, ",\n[&](index row, index place, auto item) {\n");
    print_element(kernel, ROW_TO);
    text_add(&kernel->body, " = item.position;\n");

    if (kernel->step->sort.keys_written) {
        print_element(kernel, kernel->step->sort.keys_written);
        text_add(&kernel->body, " = item.key;\n");
    }
    text_add(&kernel->body, "}");
}

static const char *size_of(const struct kernel *kernel, enum role role) {
    return kernel_size(kernel, &kernel->step->nest, role);
}

static symint count_tiles(const struct thunk *step, int rows_per_block) {
    return sym_multiply(sym_divide_up(nest_extent(&step->nest, ROLE_OUTER), rows_per_block),
                        sym_divide_up(nest_extent(&step->nest, ROLE_ROW), step->sort.span));
}

static void begin_tiles(struct kernel *kernel) {
    const struct thunk *step = kernel->step;
    int tile = (int)step->sort.span, rows = 1, threads = RADIX;
    enum tile_sort method = choose_method(step, tile);

    if (method == TILE_SELECT) {
        threads = (int)max64(min64(THREADS, tile / 4),
                             power_of_two_above(2 * nest_size(&step->nest, ROLE_GROUP)));
    } else if (method == TILE_BITONIC) {
        rows = (int)max64(1, THREADS / tile);
        threads = tile * rows / 2;
    }

    kernel->launch.threads = (unsigned)threads;
    kernel->launch.blocks = count_tiles(step, rows);
    text_printf(&kernel->body, "sort_tiles<%s, %d, %d, %d, tile_sort(%d), %d>(%s, %s, %s",
                type_name(key_type(step)), threads, tile, rows, method, first_shift(step),
                size_of(kernel, ROLE_OUTER), size_of(kernel, ROLE_ROW),
                size_of(kernel, ROLE_GROUP));
}

static void begin_merge(struct kernel *kernel) {
    const struct thunk *step = kernel->step;
    symint places = count_places(&step->nest, step->sort.span);

    kernel->launch.threads = THREADS;
    kernel->launch.blocks =
        sym_divide_up(sym_multiply(nest_extent(&step->nest, ROLE_OUTER), places), THREADS);
    text_printf(&kernel->body, "merge_runs<%s, %d, %d>(%s, %s, %s, index(%" PRId64 ")",
                type_name(key_type(step)), THREADS, step->sort.ways, size_of(kernel, ROLE_OUTER),
                size_of(kernel, ROLE_ROW), size_of(kernel, ROLE_GROUP), step->sort.span);
}

static void begin_radix_pass(struct kernel *kernel) {
    const struct sort *sort = &kernel->step->sort;

    kernel->launch.threads = RADIX;
    kernel->launch.blocks = count_tiles(kernel->step, 1);

    if (sort->stage == SORT_COUNT_DIGITS)
        text_printf(&kernel->body, "count_digits<%d>(%s, %d", (int)sort->span,
                    size_of(kernel, ROLE_ROW), sort->shift);
    else
        text_printf(&kernel->body, "distribute_by_digit<%s, %d>(%s, %s, %d",
                    type_name(key_type(kernel->step)), (int)sort->span, size_of(kernel, ROLE_ROW),
                    size_of(kernel, sort->keys_written ? ROLE_ROW : ROLE_GROUP), sort->shift);
}

static void write_kernel(struct kernel *kernel) {
    const struct sort *sort = &kernel->step->sort;

    kernel->header = "pointwise/sort.cuh";
    if (sort->stage == SORT_TILES)
        begin_tiles(kernel);
    else if (sort->stage == SORT_MERGE)
        begin_merge(kernel);
    else
        begin_radix_pass(kernel);

    print_reader(kernel);
    if (sort->stage == SORT_BY_DIGIT)
        print_counts(kernel, sort->counts_read);

    if (sort->stage == SORT_COUNT_DIGITS)
        print_counts(kernel, ROW_TO);
    else
        print_writer(kernel);
    text_add(&kernel->body, ");\n");
}

/* ---- Steps ---- */

/* A sort that is being cut into steps. `next` reads what the latest step wrote. */
struct staging {
    struct offer *offer;
    const struct solver *solver;
    struct thunk *next;
};

static int append_access(struct staging staging, struct thunk *step, struct access access,
                         bool writes) {
    access.writes = writes;
    APPEND(staging.offer->arena, &step->nest.accesses, access);
    return step->nest.accesses.count - 1;
}

/* The estimate only places the step in a schedule, since no other solver sorts. */
static struct thunk *add_step(struct staging staging, enum sort_stage stage, int64_t keys_per_row) {
    static const double bytes_per_key[] = {
        [SORT_TILES] = 24, [SORT_MERGE] = 96, [SORT_COUNT_DIGITS] = 6, [SORT_BY_DIGIT] = 24};
    const struct target *target = &staging.offer->plan->target;
    double keys = (double)nest_size(&staging.next->nest, ROLE_OUTER) * (double)keys_per_row;

    struct thunk *step = offer_own_step(
        staging.offer, staging.solver, staging.next,
        target->launch_seconds + target_move_seconds(target, keys * bytes_per_key[stage], 1));
    step->sort.stage = stage;
    return step;
}

/* Makes a step write items for the next step, and not the result. */
static void pass_items_on(struct staging staging, struct thunk *step) {
    struct access keys = offer_partials(staging.offer, step, ROLE_N, key_type(step));
    struct access positions = offer_partials(staging.offer, step, ROLE_N, DOTRT_U32);
    struct thunk *next = staging.next;

    *thunk_access(step, ROW_TO) = positions;
    step->sort.keys_written = append_access(staging, step, keys, true);

    keys.writes = false;
    *thunk_access(next, ROW_FROM) = keys;
    next->nest.accesses.count = ROW_FROM + 1;
    next->sort.positions_read = append_access(staging, next, positions, false);
}

static void stage_merge_sort(struct staging staging) {
    struct sort *next = &staging.next->sort;
    struct nest *nest = &staging.next->nest;
    int64_t length = nest_size(nest, ROLE_ROW);

    if (next->span < length)
        nest_insert_axis(nest, nest->rank, ROLE_N, count_places(nest, next->span));

    for (struct thunk *step = add_step(staging, SORT_TILES, length); next->span < length;
         next->span *= next->ways) {
        pass_items_on(staging, step);
        next->ways = (int)min64(MAX_WAYS, divide_up(length, next->span));
        step = add_step(staging, SORT_MERGE, count_places(nest, next->span).value);
    }
}

/* Appends the scan of each digit's counts along the tiles, and returns the access of its result. */
static struct access add_scan(struct staging staging, const struct thunk *counting, symint tiles) {
    struct access sums = offer_partials(staging.offer, counting, ROLE_M, DOTRT_U32);
    struct thunk *scan = thunk_new(staging.offer->arena, THUNK_SCAN, counting->source);
    struct access lines = {sums.buffer, DOTRT_U32, .strides = {tiles, sym(1)}};

    scan->combiner = (struct combiner){OP_ADD, DOTRT_U32};
    scan->nest = (struct nest){2,
                               {sym_times(nest_extent(&counting->nest, ROLE_OUTER), RADIX), tiles},
                               {ROLE_OUTER, ROLE_ROW}};
    append_access(staging, scan, lines, true);
    lines.buffer = thunk_access(counting, ROW_TO)->buffer;
    append_access(staging, scan, lines, false);

    offer_helper_step(staging.offer, scan, "a radix sort adds up the counts of its digits");
    return sums;
}

static void stage_radix_sort(struct staging staging) {
    struct sort *next = &staging.next->sort;
    struct nest *nest = &staging.next->nest;
    symint length = nest_extent(nest, ROLE_ROW), tiles = sym_divide_up(length, next->span);
    int bits = type_bits(key_type(staging.next));

    nest_insert_axis(nest, nest->rank, ROLE_M, sym_times(tiles, RADIX));
    nest_insert_axis(nest, nest->rank, ROLE_N, length);

    for (next->shift = first_shift(staging.next); next->shift < bits; next->shift += DIGIT_BITS) {
        struct thunk *counting = add_step(staging, SORT_COUNT_DIGITS, length.value);
        *thunk_access(counting, ROW_TO) =
            offer_partials(staging.offer, counting, ROLE_M, DOTRT_U32);
        struct access sums = add_scan(staging, counting, tiles);

        struct thunk *step = add_step(staging, SORT_BY_DIGIT, length.value);
        step->sort.counts_read = append_access(staging, step, sums, false);
        if (next->shift + DIGIT_BITS < bits)
            pass_items_on(staging, step);
    }
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    const struct nest *nest = &thunk->nest;
    int64_t rows = nest_size(nest, ROLE_OUTER), length = nest_size(nest, ROLE_ROW);
    int64_t tile =
        min64(TILE_BYTES / (2 * type_bytes(key_type(thunk))), power_of_two_above(length));
    if (rows * length / FEWEST_TO_SELECT_FROM >= MAX_BLOCKS / 2 || nest->rank + 2 > MAX_AXES)
        return false;

    struct staging staging = {offer, solver, thunk_clone(offer->arena, thunk)};
    staging.next->sort.span = tile;

    if (length > FEW_TILES * tile && rows * count_places(nest, tile).value >= MANY_KEYS &&
        nest_size(nest, ROLE_GROUP) > tile / FEW_TILES)
        stage_radix_sort(staging);
    else
        stage_merge_sort(staging);
    return true;
}

const struct cuda_solver sort_solver = {
    {"sort", THUNK_SORT, .fallback = true, .offer = offer},
    .write_kernel = write_kernel,
};
