/* The solver for products with a few rows or columns, which stream the other operand. */
#include "runtime/cuda/family.h"

#include "base/numbers.h"
#include "runtime/cuda/strip.h"

enum {
    MAX_SHARING_REGISTERS = 128,
    WEIGHT_REGISTERS = 32, /* more would pass that limit */
};

/* Tiles for each warp, warps across, and warps along k. */
static const int shapes[][3] = {
    {1, 1, 8}, {2, 1, 8}, {4, 1, 8}, {1, 1, 16}, {2, 1, 16}, {1, 1, 4}, {2, 2, 4}, {2, 4, 1},
};

static bool adapt(struct arena *arena, struct thunk *product) {
    if (product_can_swap(product) &&
        nest_size(&product->nest, ROLE_M) > nest_size(&product->nest, ROLE_N))
        product_swap(arena, product);
    return true;
}

static struct strip fit(struct outline *outline, int shape) {
    const int *own = shapes[shape - 1];
    struct strip strip = {
        .rows = outline->m == 1   ? 1
                : outline->m <= 8 ? 8
                                  : 16,
        .tiles = own[0],
        .warps_across = own[1],
        .warps_deep = own[2],
        .weight_registers = WEIGHT_REGISTERS,
    };

    strip_fit(&strip, outline);
    return strip;
}

static bool measure(struct outline *outline, int shape, struct effort *effort) {
    if (!outline->has_core)
        return false;

    struct strip strip = fit(outline, shape);
    strip_measure(&strip, outline, effort);

    /* Memory rests between blocks that leave no room for the next, and while they write. */
    effort->margin = effort->registers > MAX_SHARING_REGISTERS || strip.warps_deep == 1 ? 1.1 : 1;
    return true;
}

static void print(struct kernel *member, struct outline *outline, int shape) {
    struct strip strip = fit(outline, shape);

    print_strip(member, &strip, outline, outline->sides[ACCESS_RHS].is_settled);
    text_add(&member->body, "__forceinline__ void run(u32 block) const {\n"
                            "multiply_skinny(*this, block);\n}\n");
}

static const struct family family = {"skinny.cuh", .splits_k = true, .adapt = adapt, measure,
                                     print};

const struct family_solver skinny_solver = {
    {{"skinny", THUNK_PRODUCT, COUNT_OF(shapes), .offer = offer_family},
     .write_kernel = write_family},
    &family,
};
