/* The sizes that an executable is rehearsed for. Kernels and algorithms are chosen by magnitude and
 * by alignment, so these climb by half an octave, with an odd size just below each round one. */
#include "runtime/executable.h"

#include "base/numbers.h"

enum {
    MAX_CLIMBED_ALONE = 4 /* with more named dimensions, they only climb together */
};

struct climb {
    const dotrt_program *program;
    dotrt_error *(*rehearse)(void *context, const int64_t *sizes);
    void *context;

    int alone;       /* the dimension that climbs, or -1 for all of them */
    bool others_low; /* the rest are at 1, and not at their bounds */
};

static int64_t bound_of(const dotrt_program *program, int dimension) {
    return program->dimensions.items[dimension].value;
}

/* Each dimension that climbs goes to the rung, or to its bound if that is lower, less `below`. */
static dotrt_error *stand_on(const struct climb *climb, int64_t rung, int64_t below) {
    int64_t sizes[MAX_DIMENSIONS];

    for (int i = 0; i < climb->program->dimensions.count; i++) {
        int64_t bound = bound_of(climb->program, i);
        if (climb->alone < 0 || climb->alone == i)
            sizes[i] = max64(0, min64(rung, bound) - below);
        else
            sizes[i] = climb->others_low ? 1 : bound;
    }
    return climb->rehearse(climb->context, sizes);
}

/* 1, 2, 4, 6, 8, 12, 16, 24 and so on. */
static int64_t next_rung(int64_t rung) {
    if (rung < 4)
        return 2 * rung;
    return rung & (rung - 1) ? rung / 3 * 4 : rung / 2 * 3;
}

static dotrt_error *climb_up(const struct climb *climb) {
    int64_t top = 1;
    for (int i = 0; i < climb->program->dimensions.count; i++) {
        if (climb->alone < 0 || climb->alone == i)
            top = max64(top, min64(bound_of(climb->program, i), MAX_ELEMENTS));
    }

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

dotrt_error *for_each_rehearsal(const dotrt_program *program,
                                dotrt_error *(*rehearse)(void *context, const int64_t *sizes),
                                void *context) {
    int count = program->dimensions.count;
    TRY(climb_up(&(struct climb){program, rehearse, context, .alone = -1}));

    for (int i = 0; count > 1 && count <= MAX_CLIMBED_ALONE && i < count; i++) {
        TRY(climb_up(&(struct climb){program, rehearse, context, i, .others_low = false}));
        TRY(climb_up(&(struct climb){program, rehearse, context, i, .others_low = true}));
    }
    return NULL;
}
