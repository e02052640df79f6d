/* The solver for scatters. See kernels/pointwise/scatter.cuh. Sorted rows that are combined take
 * two steps. The first writes the totals of chunks of rows, and the second reads them. The totals
 * are a last access, and lie along a first axis n. */
#include "runtime/cuda/solvers/solver.h"

#include "base/numbers.h"
#include "runtime/cuda/codegen/expression_source.h"

enum {
    THREADS = 256,
    SHORTEST_CHUNK = 16,
};

static int choose_width(const struct kernel *kernel) {
    const struct thunk *step = kernel->step;
    int inner = nest_find(&step->nest, ROLE_OUTER);
    int width = FULL_ALIGNMENT / type_bytes(thunk_access(step, SCATTER_FROM)->type);
    if (inner < 0 || !scatter_shares_indices(step, inner))
        return 1;

    if (thunk_access(step, SCATTER_TO)->writes)
        width = widest_vector(kernel, SCATTER_TO, ROLE_OUTER, width);
    return widest_vector(kernel, SCATTER_FROM, ROLE_OUTER, width);
}

static bool warps_share_search(const struct thunk *step) {
    return step->combiner.collisions == COLLISIONS_SEARCHED && scatter_shares_search(step);
}

/* Neighbouring threads follow the updates through memory, so that their loads coalesce. */
static void print_position(struct kernel *kernel, int width) {
    const struct nest *nest = &kernel->step->nest;
    int minor = access_minor_axis(nest, thunk_access(kernel->step, SCATTER_FROM));
    int inner = nest_find(nest, ROLE_OUTER);
    bool rows_are_inner = inner < 0 || (width == 1 && minor >= 0 && nest->roles[minor] == ROLE_ROW);
    const char *line = warps_share_search(kernel->step) ? kernel_size(kernel, nest, ROLE_OUTER)
                       : rows_are_inner                 ? "1"
                                                        : kernel_extent(kernel, inner);

    text_printf(&kernel->body,
                "index line = %s / %d, place = item / line %% places;\n"
                "index point = (item / line / places * line + item %% line) * %d;\n",
                line, width, width);
}

static void print_scalar(struct kernel *kernel, int access, const char *row) {
    print_load(kernel, access, (struct points){{"point", row}, ROLE_OUTER, .count = 1});
    text_add(&kernel->body, ".items[0]");
}

/* Starts a function of a place in the order of work, which has that place's row as `row`. */
static void begin_function(struct kernel *kernel, const char *name) {
    text_printf(&kernel->body, "auto %s = [&](index place) {\nindex row = ", name);
    if (kernel->step->combiner.collisions == COLLISIONS_SORTED)
        print_scalar(kernel, scatter_order(kernel->step), "place");
    else
        text_add(&kernel->body, "place");
    text_add(&kernel->body, ";\n");
}

static void print_target(struct kernel *kernel) {
    int groups = scatter_group_count(kernel->step);

    begin_function(kernel, "target_at");
    text_add(&kernel->body, "scatter_target<offset> target;\n");

    for (int group = 0; group < groups; group++) {
        int axis = kernel->step->nest.rank - groups + group;

        text_add(&kernel->body, "target.move(");
        print_scalar(kernel, scatter_index(group), "row");
        text_add(&kernel->body, ", ");
        print_scalar(kernel, scatter_index(group) + 1, "row");
        text_printf(&kernel->body, ", %s, %s);\n", kernel_extent(kernel, axis),
                    kernel_stride(kernel, SCATTER_TO, axis));
    }
    text_add(&kernel->body, "return target;\n};\n");
}

/* The chunks grow with the square root of the rows, which balances the two steps. */
static int64_t chunk_length(const struct nest *nest) {
    int64_t length = SHORTEST_CHUNK;
    while (16 * length * length < nest_size(nest, ROLE_ROW))
        length *= 2;
    return length;
}

static void print_call(struct kernel *kernel, int width) {
    const struct thunk *step = kernel->step;
    int last = step->nest.accesses.count - 1, written = SCATTER_TO;
    int chunk = (int)chunk_length(&step->nest);
    struct text *body = &kernel->body;

    if (step->combiner.op == OP_COPY) {
        text_printf(body, "scatter_assign<collisions(%d), %d>(", step->combiner.collisions,
                    warps_share_search(step));
    } else if (step->combiner.collisions != COLLISIONS_SORTED) {
        text_printf(body, "scatter_combine<collisions(%d), %d>(", step->combiner.collisions, width);
    } else if (thunk_access(step, last)->writes) {
        text_printf(body, "scatter_chunk<%d>(", chunk);
        written = last;
    } else {
        text_printf(body, "scatter_sorted<%d, %d>(", chunk, width);
    }

    text_printf(body, "%s + ", kernel_pointer(kernel, written));
    print_place(kernel, written, (struct points){{"point", [ROLE_N] = "place"}});
    text_add(body, ", place, rows, target_at, update_at");

    if (step->combiner.op != OP_COPY) {
        text_add(body, ", ");
        print_combiner(body, &(struct node){.op = step->combiner.op, .type = step->combiner.type});
    }
    if (last > scatter_order(step) && written != last) {
        text_add(body, ",\n[&](index chunk) { return ");
        print_load(kernel, last,
                   (struct points){{"point", [ROLE_N] = "chunk"}, ROLE_OUTER, .count = width});
        text_add(body, "; }");
    }
    text_add(body, ");\n");
}

static void write_kernel(struct kernel *kernel) {
    const struct nest *nest = &kernel->step->nest;
    enum role places = thunk_access(kernel->step, SCATTER_TO)->writes ? ROLE_ROW : ROLE_N;
    symint elements = sym_multiply(nest_extent(nest, ROLE_OUTER), nest_extent(nest, places));
    struct text *body = &kernel->body;
    int width = choose_width(kernel);

    kernel->header = "pointwise/scatter.cuh";
    kernel->launch.threads = THREADS;
    kernel->launch.blocks = sym_divide_up(elements, (int64_t)THREADS * width);

    text_printf(body, "index rows = %s, places = %s;\n", kernel_size(kernel, nest, ROLE_ROW),
                kernel_size(kernel, nest, places));
    text_printf(body, "for_each_item<%d, 1>(%s(%s / %d) * places, [&](auto item) {\n", THREADS,
                elements.value > INT32_MAX ? "u64" : "index", kernel_size(kernel, nest, ROLE_OUTER),
                width);
    print_position(kernel, width);
    print_target(kernel);

    begin_function(kernel, "update_at");
    text_add(body, "return ");
    print_load(kernel, SCATTER_FROM, (struct points){{"point", "row"}, ROLE_OUTER, .count = width});
    text_add(body, ";\n};\n");

    print_call(kernel, width);
    text_add(body, "});\n");
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    int64_t rows = nest_size(&thunk->nest, ROLE_ROW);
    if (nest_size(&thunk->nest, ROLE_OUTER) * rows / THREADS >= MAX_BLOCKS)
        return false;
    if (thunk->combiner.collisions != COLLISIONS_SORTED || thunk->combiner.op == OP_COPY)
        return offer_move(solver, thunk, offer);

    struct thunk *chunked = thunk_clone(offer->arena, thunk);
    if (!nest_insert_axis(&chunked->nest, 0, ROLE_N, sym(rows / chunk_length(&thunk->nest))))
        return false;

    dotrt_type type = type_widened(thunk_access(thunk, SCATTER_TO)->type);
    struct access totals = offer_partials(offer, chunked, ROLE_N, type);
    APPEND(offer->arena, &chunked->nest.accesses, totals);

    /* The first step only compares offsets in the destination, so it need not wait for it. */
    struct thunk *first =
        offer_own_step(offer, solver, chunked, 2 * offer->plan->target.launch_seconds);
    thunk_access(first, SCATTER_TO)->buffer = INDEX_BUFFER;
    thunk_access(first, SCATTER_TO)->writes = false;
    first->reason = "long runs of updates to one element are added up in chunks";

    thunk_access(chunked, chunked->nest.accesses.count - 1)->writes = false;
    return offer_move(solver, chunked, offer);
}

const struct cuda_solver scatter_solver = {
    {"scatter", THUNK_SCATTER, .fallback = true, .offer = offer},
    .write_kernel = write_kernel,
};
