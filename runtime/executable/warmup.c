/* The shape buckets that an executable with dynamic shapes warms up. Kernels and algorithms depend
 * on a size's magnitude and alignment. So the buckets grow by half an octave, and each round size
 * is paired with the odd size just below it. A program that reshapes a dimension into blocks is
 * valid only at multiples of the block, so its buckets count whole blocks. */
#include "runtime/executable/warmup.h"

#include "base/numbers.h"

enum {
    MAX_SWEPT_ALONE = 4, /* with more named dimensions, they are only swept together */
    LARGEST_BLOCK = 1 << 16,
};

struct sweep {
    dotrt_program *program;
    warmup_function *warm_up;
    void *context;

    int alone;       /* the dimension that is swept, or -1 for all of them */
    bool others_low; /* the other dimensions are 1, and not at their bounds */
    int64_t block;
};

static int64_t bound_of(const dotrt_program *program, int dimension) {
    return program->dimensions.items[dimension].value;
}

/* Each swept dimension gets min(bucket, its bound) - below, where all three count blocks. */
static void list_sizes(const struct sweep *sweep, int64_t bucket, int64_t below, int64_t *sizes) {
    for (int i = 0; i < sweep->program->dimensions.count; i++) {
        int64_t bound = bound_of(sweep->program, i);
        if (sweep->alone < 0 || sweep->alone == i)
            sizes[i] = max64(0, min64(bucket, bound / sweep->block) - below) * sweep->block;
        else
            sizes[i] = sweep->others_low ? 1 : bound;
    }
}

static dotrt_error *warm_up_bucket(const struct sweep *sweep, int64_t bucket, int64_t below) {
    int64_t sizes[MAX_DIMENSIONS];
    list_sizes(sweep, bucket, below, sizes);
    return sweep->warm_up(sweep->context, sizes);
}

/* Sets the block to the smallest divisor of `top` for which the program is valid at `top - block`,
 * or to 0 if there is no such divisor. */
static dotrt_error *find_block(struct sweep *sweep, int64_t top) {
    for (sweep->block = 1; sweep->block <= min64(top, LARGEST_BLOCK); sweep->block++) {
        int64_t sizes[MAX_DIMENSIONS];
        if (top % sweep->block != 0)
            continue;

        list_sizes(sweep, top, 1, sizes);
        dotrt_error *error = program_try_sizes(sweep->program, sizes);
        if (!error || dotrt_error_code(error) == DOTRT_OUT_OF_MEMORY)
            return error;
        dotrt_error_free(error);
    }

    sweep->block = 0;
    return NULL;
}

/* 1, 2, 4, 6, 8, 12, 16, 24 and so on. */
static int64_t next_bucket(int64_t bucket) {
    if (bucket < 4)
        return 2 * bucket;
    return bucket & (bucket - 1) ? bucket / 3 * 4 : bucket / 2 * 3;
}

static dotrt_error *run_sweep(struct sweep *sweep) {
    int64_t top = 1;
    for (int i = 0; i < sweep->program->dimensions.count; i++) {
        if (sweep->alone < 0 || sweep->alone == i)
            top = max64(top, min64(bound_of(sweep->program, i), MAX_ELEMENTS));
    }

    TRY(find_block(sweep, top));
    if (sweep->block == 0)
        return NULL;

    top /= sweep->block;
    for (int64_t bucket = 2;; bucket = next_bucket(bucket)) {
        TRY(warm_up_bucket(sweep, bucket, 1));
        TRY(warm_up_bucket(sweep, bucket, 0));
        if (bucket >= top)
            break;
    }

    /* If the bound is not a multiple of 16, the last multiple below it is warmed up too. */
    int64_t round = top / 16 * 16;
    TRY(round > 0 && round < top - 1 ? warm_up_bucket(sweep, round, 0) : NULL);
    return warm_up_bucket(sweep, 0, 0);
}

dotrt_error *for_each_warmup_size(dotrt_program *program, warmup_function *warm_up, void *context) {
    int count = program->dimensions.count;
    TRY(run_sweep(&(struct sweep){program, warm_up, context, .alone = -1}));

    for (int i = 0; count > 1 && count <= MAX_SWEPT_ALONE && i < count; i++) {
        TRY(run_sweep(&(struct sweep){program, warm_up, context, i, .others_low = false}));
        TRY(run_sweep(&(struct sweep){program, warm_up, context, i, .others_low = true}));
    }
    return NULL;
}
