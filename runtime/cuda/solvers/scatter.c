/* The solver for scatters. See kernels/pointwise/scatter.cuh. */
#include "runtime/cuda/solvers/solver.h"

#include "base/numbers.h"
#include "runtime/cuda/codegen/expression_source.h"

enum {
    THREADS = 256
};

static int choose_width(const struct kernel *kernel) {
    const struct thunk *step = kernel->step;
    int inner = nest_find(&step->nest, ROLE_OUTER);
    int width = FULL_ALIGNMENT / type_bytes(thunk_access(step, SCATTER_TO)->type);
    if (inner < 0 || !scatter_shares_indices(step, inner))
        return 1;

    width = widest_vector(kernel, SCATTER_TO, ROLE_OUTER, width);
    return widest_vector(kernel, SCATTER_FROM, ROLE_OUTER, width);
}

/* Neighbouring threads follow the updates through memory, so that their loads coalesce. */
static void print_position(struct kernel *kernel, int width) {
    const struct nest *nest = &kernel->step->nest;
    int minor = access_minor_axis(nest, thunk_access(kernel->step, SCATTER_FROM));
    int inner = nest_find(nest, ROLE_OUTER);
    bool rows_are_inner = inner < 0 || (width == 1 && minor >= 0 && nest->roles[minor] == ROLE_ROW);

    text_printf(&kernel->body,
                "index line = %s / %d, place = item / line %% rows;\n"
                "index point = (item / line / rows * line + item %% line) * %d;\n",
                rows_are_inner ? "1" : kernel_extent(kernel, inner), width, width);
}

static void print_scalar(struct kernel *kernel, int access, const char *row) {
    print_load(kernel, access, (struct points){{"point", row}, ROLE_OUTER, .count = 1});
    text_add(&kernel->body, ".items[0]");
}

/* Starts a function of a place in the order of work, which has that place's row as `row`. */
static void begin_function(struct kernel *kernel, const char *name) {
    text_printf(&kernel->body, "auto %s = [&](index place) {\nindex row = ", name);
    if (kernel->step->combiner.collisions == COLLISIONS_SORTED)
        print_scalar(kernel, kernel->step->nest.accesses.count - 1, "place");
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

static symint count_updates(const struct nest *nest) {
    return sym_multiply(nest_extent(nest, ROLE_OUTER), nest_extent(nest, ROLE_ROW));
}

static void write_kernel(struct kernel *kernel) {
    const struct nest *nest = &kernel->step->nest;
    const struct combiner *combiner = &kernel->step->combiner;
    struct text *body = &kernel->body;
    int width = choose_width(kernel);

    kernel->header = "pointwise/scatter.cuh";
    kernel->launch.threads = THREADS;
    kernel->launch.blocks = sym_divide_up(count_updates(nest), (int64_t)THREADS * width);

    text_printf(body, "index rows = %s;\nfor_each_item<%d, 1>(%s(%s / %d) * rows, [&](auto item) {\n",
                kernel_size(kernel, nest, ROLE_ROW), THREADS,
                count_updates(nest).value > INT32_MAX ? "u64" : "index",
                kernel_size(kernel, nest, ROLE_OUTER), width);
    print_position(kernel, width);
    print_target(kernel);

    begin_function(kernel, "update_at");
    text_add(body, "return ");
    print_load(kernel, SCATTER_FROM, (struct points){{"point", "row"}, ROLE_OUTER, .count = width});
    text_printf(body, ";\n};\nauto to = %s + ", kernel_pointer(kernel, SCATTER_TO));
    print_offset(kernel, body, nest, SCATTER_TO, ROLE_OUTER, "point");

    if (combiner->op == OP_COPY) {
        text_printf(body, ";\nscatter_assign<collisions(%d)>(to, place, rows, target_at, update_at",
                    combiner->collisions);
    } else {
        text_printf(body,
                    ";\nscatter_combine<collisions(%d), %d>(to, place, rows, target_at, update_at, ",
                    combiner->collisions, width);
        print_combiner(body, &(struct node){.op = combiner->op, .type = combiner->type});
    }
    text_add(body, ");\n});\n");
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    return count_updates(&thunk->nest).value / THREADS < MAX_BLOCKS &&
           offer_move(solver, thunk, offer);
}

const struct cuda_solver scatter_solver = {
    {"scatter", THUNK_SCATTER, .fallback = true, .offer = offer},
    .write_kernel = write_kernel,
};
