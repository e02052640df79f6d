/* The sizes that an executable is rehearsed for. Kernels and algorithms are chosen by magnitude and
 * by alignment, so these climb by half an octave, with an odd size just below each round one. A
 * program that cuts a dimension into blocks holds only at their multiples, so it climbs by whole
 * blocks. */
#include "runtime/executable/executable.h"

#include "base/numbers.h"

enum {
    MAX_CLIMBED_ALONE = 4, /* with more named dimensions, they only climb together */
    LARGEST_BLOCK = 1 << 16,
};

struct climb {
    dotrt_program *program;
    dotrt_error *(*warm_up)(void *context, const int64_t *sizes);
    void *context;

    int alone;       /* the dimension that climbs, or -1 for all of them */
    bool others_low; /* the rest are at 1, and not at their bounds */
    int64_t block;
};

static int64_t bound_of(const dotrt_program *program, int dimension) {
    return program->dimensions.items[dimension].value;
}

/* Each dimension that climbs goes to the rung, or to its bound if that is lower, less `below`. Both
 * count blocks. */
static void list_sizes(const struct climb *climb, int64_t rung, int64_t below, int64_t *sizes) {
    for (int i = 0; i < climb->program->dimensions.count; i++) {
        int64_t bound = bound_of(climb->program, i);
        if (climb->alone < 0 || climb->alone == i)
            sizes[i] = max64(0, min64(rung, bound / climb->block) - below) * climb->block;
        else
            sizes[i] = climb->others_low ? 1 : bound;
    }
}

static dotrt_error *stand_on(const struct climb *climb, int64_t rung, int64_t below) {
    int64_t sizes[MAX_DIMENSIONS];
    list_sizes(climb, rung, below, sizes);
    return climb->warm_up(climb->context, sizes);
}

/* The least divisor of the top by which the program can step down from it; 0 if there is none. */
static dotrt_error *find_block(struct climb *climb, int64_t top) {
    for (climb->block = 1; climb->block <= min64(top, LARGEST_BLOCK); climb->block++) {
        int64_t sizes[MAX_DIMENSIONS];
        if (top % climb->block != 0)
            continue;

        list_sizes(climb, top, 1, sizes);
        dotrt_error *error = program_try_sizes(climb->program, sizes);
        if (!error || dotrt_error_code(error) == DOTRT_OUT_OF_MEMORY)
            return error;
        dotrt_error_free(error);
    }

    climb->block = 0;
    return NULL;
}

/* 1, 2, 4, 6, 8, 12, 16, 24 and so on. */
static int64_t next_rung(int64_t rung) {
    if (rung < 4)
        return 2 * rung;
    return rung & (rung - 1) ? rung / 3 * 4 : rung / 2 * 3;
}

static dotrt_error *climb_up(struct climb *climb) {
    int64_t top = 1;
    for (int i = 0; i < climb->program->dimensions.count; i++) {
        if (climb->alone < 0 || climb->alone == i)
            top = max64(top, min64(bound_of(climb->program, i), MAX_ELEMENTS));
    }

    TRY(find_block(climb, top));
    if (climb->block == 0)
        return NULL;

    top /= climb->block;
    for (int64_t rung = 2;; rung = next_rung(rung)) {
        TRY(stand_on(climb, rung, 1));
        TRY(stand_on(climb, rung, 0));
        if (rung >= top)
            break;
    }

    /* The last round size below a bound that is not one. */
    int64_t round = top / 16 * 16;
    TRY(round > 0 && round < top - 1 ? stand_on(climb, round, 0) : NULL);
    return stand_on(climb, 0, 0);
}

dotrt_error *for_each_warmup_size(dotrt_program *program,
                                  dotrt_error *(*warm_up)(void *context, const int64_t *sizes),
                                  void *context) {
    int count = program->dimensions.count;
    TRY(climb_up(&(struct climb){program, warm_up, context, .alone = -1}));

    for (int i = 0; count > 1 && count <= MAX_CLIMBED_ALONE && i < count; i++) {
        TRY(climb_up(&(struct climb){program, warm_up, context, i, .others_low = false}));
        TRY(climb_up(&(struct climb){program, warm_up, context, i, .others_low = true}));
    }
    return NULL;
}
