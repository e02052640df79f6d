/* The solver for products with a few rows or columns, which stream the other operand. */
#include "runtime/cuda/solvers/family.h"

#include "base/numbers.h"
#include "runtime/cuda/solvers/skinny_tile.h"

enum {
    MAX_SHARING_REGISTERS = 128,
    WEIGHT_REGISTERS = 32, /* more would pass that limit */
};

struct shape {
    int tiles; /* for each warp */
    int warps_across, warps_deep;
    bool stays; /* a multiprocessor has one block, which takes strip after strip */
};

static const struct shape shapes[] = {
    {1, 1, 8},  {2, 1, 8},  {4, 1, 8},
    {1, 1, 16}, {2, 1, 16}, {1, 1, 4},
    {2, 2, 4},  {2, 4, 1},  {1, 1, 16, .stays = true},
};

static bool adapt(struct arena *arena, struct thunk *product) {
    if (product_can_swap(product) &&
        nest_size(&product->nest, ROLE_M) > nest_size(&product->nest, ROLE_N))
        product_swap(arena, product);
    return true;
}

static struct strip fit(struct outline *outline, int shape) {
    const struct shape *own = &shapes[shape - 1];
    struct strip strip = {
        .rows = outline->m == 1   ? 1
                : outline->m <= 8 ? 8
                                  : 16,
        .tiles = own->tiles,
        .warps_across = own->warps_across,
        .warps_deep = own->warps_deep,
        .weight_registers = WEIGHT_REGISTERS,
        .staying_blocks = own->stays ? outline->target->multiprocessors : 0,
    };

    strip_fit(&strip, outline);
    return strip;
}

static double margin_of(const struct strip *strip, const struct outline *outline, int registers) {
    const struct side *weights = &outline->sides[ACCESS_RHS];

    /* Tall results are written in pieces as short as a strip's rows. */
    if (outline->m > strip->rows && outline->sides[ACCESS_RESULT].along == ROLE_M)
        return 1.3;

    /* Blocks that stay cannot even out their work, and are too few for narrow loads. */
    if (strip->staying_blocks > 0)
        return weights->vector * weights->point_bytes >= FULL_ALIGNMENT ? 1.02 : 1.3;

    /* Memory rests between blocks that leave no room for the next, and while they write. */
    return registers > MAX_SHARING_REGISTERS || strip->warps_deep == 1 ? 1.1 : 1;
}

static bool measure(struct outline *outline, int shape, struct effort *effort) {
    if (!outline->has_core)
        return false;

    struct strip strip = fit(outline, shape);
    strip_measure(&strip, outline, effort);

    effort->margin = margin_of(&strip, outline, effort->registers);
    return true;
}

static void print(struct kernel *member, struct outline *outline, int shape) {
    struct strip strip = fit(outline, shape);

    print_strip(member, &strip, outline, outline->sides[ACCESS_RHS].is_read_only);
    text_printf(&member->body,
                "__forceinline__ void run(u32 block) const {\n"
                "multiply_skinny<%d>(*this, block);\n}\n",
                strip.staying_blocks);
}

static const struct family family = {"gemm/skinny.cuh", .splits_k = true, .adapt = adapt, measure,
                                     print};

const struct family_solver skinny_solver = {
    {{"skinny", THUNK_PRODUCT, COUNT_OF(shapes), .offer = offer_family},
     .write_kernel = write_family},
    &family,
};
