/* The pass `layouts`: layout assignment for temporaries. The strides of a temporary's users split
 * its offsets into mixed-radix digits (layout/mixed_radix.h), and every order of those digits is a
 * layout. Where a user has to copy, loop or transpose, the orders that would suit that user are
 * tried, and the lowest total estimate over all users wins. Later buffers go first, so that a
 * preference propagates backwards through the program. */
#include "thunks/passes.h"

#include <math.h>

#include "base/numbers.h"
#include "layout/match.h"
#include "layout/mixed_radix.h"
#include "thunks/gemm/attention_dots.h"
#include "thunks/product.h"
#include "thunks/select/estimate.h"
#include "thunks/select/roofline.h"

enum {
    MAX_USERS = 16,
    LEAST_GROWN_SHARE = 32, /* whole cache lines may add one part in this many */
};

/* A new layout must beat the old by this factor, so that noise in the estimates changes nothing. */
static const double worthwhile_share = 0.99;

/* One candidate layout, with the buffer's users rewritten for it. */
struct layout {
    struct nest digits;
    struct thunk *users[MAX_USERS];
    double seconds;
};

struct search {
    const struct planner *planner;
    const bool *holds_scores; /* by buffer */
    struct table tried;       /* the layouts so far, by the digest of their strides */
    int buffer;
    int positions[MAX_USERS], count;
    struct nest digits; /* in the present layout */
    struct layout best;
};

static struct thunk *user_at(const struct search *search, int user) {
    return search->planner->plan->root.members.items[search->positions[user]];
}

static bool is_transposing(const struct thunk *expression) {
    const struct nest *nest = &expression->nest;
    int minor = -1;

    for (int i = 0; i < nest->accesses.count; i++) {
        if (!access_is_complete(nest, thunk_access(expression, i)))
            continue;

        int own = access_minor_axis(nest, thunk_access(expression, i));
        if (minor >= 0 && own != minor)
            return true;
        minor = own;
    }
    return false;
}

/* An attention kernel takes any strides for the batch, the queries and the keys, but moves single
 * elements of a matrix whose head dimension is not contiguous. Counts such matrices. */
static int count_strided_heads(const struct thunk *dot, enum role head) {
    int count = 0;

    for (int matrix = ACCESS_LHS; matrix <= ACCESS_RESULT; matrix++) {
        const struct access *access = thunk_access(dot, matrix);
        int minor = access_minor_axis(&dot->nest, access);

        count += access_moves_along(&dot->nest, access, head) &&
                 (minor < 0 || dot->nest.roles[minor] != head);
    }
    return count;
}

/* True if some other layout of its accesses might make the thunk faster. */
static bool wants_other_layout(const struct planner *planner, const bool *holds_scores,
                               const struct thunk *thunk) {
    enum role head = find_head_role(planner, holds_scores, thunk);
    if (head != ROLE_OUTER)
        return count_strided_heads(thunk, head) > 0;
    if (thunk->kind != THUNK_CONTRACTION)
        return thunk->kind == THUNK_EXPRESSION && is_transposing(thunk);

    const struct thunk *solved = try_solvers(planner, thunk);
    int alignment = target_alignment(&planner->plan->target);

    if (!solved || solved->kind == THUNK_SEQUENCE)
        return true;
    return solved->kind == THUNK_GEMM &&
           (solved->gemm.calls > 1 ||
            gemm_alignment(&solved->nest, &solved->gemm, alignment) < alignment);
}

/* ---- Trying layouts -------------------------------------------------------------------------- */

/* The dots of an attention will not run by themselves, so only the cost of strided heads counts,
 * which is about the dot's own time again. For other dots, a library wants the batch at one stride.
 * A generated kernel takes any batch, so such a layout costs no more than that kernel does. */
static double estimate_user(const struct search *search, const struct thunk *user) {
    const struct planner *planner = search->planner;
    enum role head = find_head_role(planner, search->holds_scores, user);
    if (head != ROLE_OUTER) {
        struct roofline floor = thunk_roofline(&planner->plan->target, user);
        return count_strided_heads(user, head) *
               fmax(floor.memory_seconds, floor.arithmetic_seconds);
    }

    double seconds = cached_estimate(planner, user).seconds;
    bool may_generate = planner->generates && user->kind == THUNK_CONTRACTION &&
                        nest_size(&user->nest, ROLE_BATCH) > 1;
    const struct thunk *product = may_generate ? product_from(planner->sketches, user) : NULL;

    return product ? fmin(seconds, cached_estimate(planner, product).seconds) : seconds;
}

static bool is_new(struct search *search, const struct nest *digits) {
    struct arena *arena = search->planner->sketches;
    struct digest_text key =
        digest_of(digits->accesses.items[DIGITS_NEW].strides, digits->rank * sizeof(symint));
    if (table_find(&search->tried, key.string) >= 0)
        return false;

    table_set(arena, &search->tried, arena_copy(arena, &key, 1, sizeof key), 0);
    return true;
}

static bool move_accesses(struct thunk *thunk, int buffer, const struct nest *digits) {
    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        if (thunk_access(thunk, i)->buffer == buffer &&
            !digits_move_access(digits, &thunk->nest, i))
            return false;
    }
    return true;
}

static void try_layout(struct search *search, const struct nest *digits) {
    struct layout layout = {.digits = *digits};
    if (!is_new(search, digits))
        return;

    for (int user = 0; user < search->count; user++) {
        layout.users[user] = thunk_clone(search->planner->sketches, user_at(search, user));
        if (!move_accesses(layout.users[user], search->buffer, digits))
            return;

        layout.seconds += estimate_user(search, layout.users[user]);
        if (layout.seconds >= worthwhile_share * search->best.seconds)
            return;
    }
    search->best = layout;
}

/* How one user's axes map to the digits. `axes` gives, by digit, the axis along it, or -1. */
struct walk {
    struct nest nest;
    int axes[MAX_AXES];
};

static bool find_walk(const struct search *search, const struct thunk *user, int access,
                      struct walk *walk) {
    struct match match;
    walk->nest = nest_copy(search->planner->sketches, &user->nest);
    if (!nest_match(&walk->nest, access, &search->digits, DIGITS_OLD, &match))
        return false;

    for (int digit = 0; digit < MAX_AXES; digit++)
        walk->axes[digit] = -1;
    for (int axis = 0; axis < walk->nest.rank; axis++) {
        if (match.partners[axis] >= 0)
            walk->axes[match.partners[axis]] = axis;
    }
    return true;
}

/* An order of the digits: first by the rank of their roles, and then by the guide's strides. */
struct preference {
    int ranks[ROLE_K + 1]; /* the highest is innermost */
    int guide;             /* the index of an access */
};

static void try_preference(struct search *search, const struct walk *walk,
                           struct preference preference) {
    const struct access *guide = &walk->nest.accesses.items[preference.guide];
    struct digit_place places[MAX_AXES] = {0};
    int alignment = target_alignment(&search->planner->plan->target);

    for (int digit = 0; digit < search->digits.rank; digit++) {
        int axis = walk->axes[digit];
        if (axis >= 0)
            places[digit] = (struct digit_place){preference.ranks[walk->nest.roles[axis]],
                                                 abs64(guide->strides[axis].value)};
    }

    struct nest dense = digits_arrange(search->planner->sketches, &search->digits, places, 1);
    struct nest padded =
        digits_arrange(search->planner->sketches, &search->digits, places, alignment);

    try_layout(search, &dense);
    if (sym_equal(digits_span(&padded), digits_span(&dense)) ||
        search->planner->plan->target.avoids_copies)
        return;

    /* TMA is faster still on lines that start on a cache line. A later layout must be better. */
    struct nest roomy =
        digits_arrange(search->planner->sketches, &search->digits, places, CACHE_LINE_BYTES);
    if (digits_span(&roomy).value - digits_span(&dense).value <
        digits_span(&dense).value / LEAST_GROWN_SHARE)
        try_layout(search, &roomy);
    try_layout(search, &padded);
}

/* Tries the layouts that a GEMM can take without a copy. Either dimension of a matrix may be
 * contiguous, and the batch may lie outside or inside the other dimension. The axes of one role
 * fold if they are in the same order as in another matrix, so each matrix is tried as the guide. */
static void try_for_contraction(struct search *search, const struct walk *walk, int access) {
    int matrix = access < ACCESS_RESULT ? access : ACCESS_RESULT;
    enum role sides[] = {matrix == ACCESS_RHS ? ROLE_N : ROLE_M,
                         matrix == ACCESS_RESULT ? ROLE_N : ROLE_K};

    for (int guide = 0; guide <= ACCESS_RESULT; guide++) {
        for (int order = 0; order < 4; order++) {
            struct preference preference = {.guide = (matrix + guide) % (ACCESS_RESULT + 1)};
            preference.ranks[sides[order & 1 ? 0 : 1]] = 3;
            preference.ranks[sides[order & 1 ? 1 : 0]] = order & 2 ? 1 : 2;
            preference.ranks[ROLE_BATCH] = order & 2 ? 2 : 1;
            try_preference(search, walk, preference);
        }
    }
}

static void try_for_user(struct search *search, const struct thunk *user) {
    struct walk walk;
    int access = 0;
    while (thunk_access(user, access)->buffer != search->buffer)
        access++;
    if (!find_walk(search, user, access, &walk))
        return;

    if (user->kind == THUNK_CONTRACTION)
        try_for_contraction(search, &walk, access);

    for (int i = 0; user->kind == THUNK_EXPRESSION && i < user->nest.accesses.count; i++) {
        if (i != access && access_is_complete(&user->nest, thunk_access(user, i)))
            try_preference(search, &walk, (struct preference){.guide = i});
    }
}

/* ---- The pass -------------------------------------------------------------------------------- */

struct assignment {
    const struct planner *planner;
    const bool *holds_scores;  /* by buffer */
    bool *wants_layout;        /* by position: the answer of wants_other_layout */
    const struct nest **moves; /* by buffer: the digits of its new layout, or NULL */
    struct user_list {
        LIST(int) positions;
    } * users; /* by buffer */
};

/* Returns false if no user wants another layout, or if some user needs the present one. Only
 * expressions and contractions take any strides. */
static bool begin_search(const struct assignment *assignment, struct search *search) {
    const dotrt_plan *plan = assignment->planner->plan;
    const struct user_list *users = &assignment->users[search->buffer];
    struct cuts cuts = {0};
    bool is_wanted = false;

    if (plan_buffer(plan, search->buffer)->kind != BUFFER_TEMPORARY ||
        users->positions.count > MAX_USERS)
        return false;

    for (search->count = 0; search->count < users->positions.count; search->count++) {
        int position = search->positions[search->count] = users->positions.items[search->count];
        const struct thunk *user = plan->root.members.items[position];
        if (user->kind != THUNK_EXPRESSION && user->kind != THUNK_CONTRACTION)
            return false;
        is_wanted |= assignment->wants_layout[position];
    }

    for (int user = 0; is_wanted && user < search->count; user++)
        cuts_add(&cuts, &user_at(search, user)->nest, search->buffer);
    return is_wanted && digits_from_cuts(assignment->planner->sketches, &cuts,
                                         plan_buffer(plan, search->buffer)->bytes, &search->digits);
}

static void assign_layout(struct assignment *assignment, int buffer) {
    const struct planner *planner = assignment->planner;
    dotrt_plan *plan = planner->plan;
    struct search search = {planner, assignment->holds_scores, .buffer = buffer};
    if (!begin_search(assignment, &search))
        return;

    is_new(&search, &search.digits);
    for (int user = 0; user < search.count; user++)
        search.best.seconds += estimate_user(&search, user_at(&search, user));
    for (int user = 0; user < search.count; user++) {
        if (assignment->wants_layout[search.positions[user]])
            try_for_user(&search, user_at(&search, user));
    }
    if (!search.best.users[0])
        return;

    for (int user = 0; user < search.count; user++) {
        int position = search.positions[user];
        plan->root.members.items[position] = thunk_clone(&plan->arena, search.best.users[user]);
        assignment->wants_layout[position] =
            wants_other_layout(planner, assignment->holds_scores, search.best.users[user]);
    }

    symint bytes = digits_span(&search.best.digits);
    plan->statistics
        .counts[bytes.value > plan_buffer(plan, buffer)->bytes.value ? STAT_PADDED : STAT_LAYOUT]++;
    plan_buffer(plan, buffer)->bytes = bytes;

    struct nest digits = nest_copy(planner->scratch, &search.best.digits);
    assignment->moves[buffer] = arena_copy(planner->scratch, &digits, 1, sizeof digits);
}

static void list_users(struct assignment *assignment) {
    const struct planner *planner = assignment->planner;

    for (int position = 0; position < planner->plan->root.members.count; position++) {
        const struct thunk *thunk = planner->plan->root.members.items[position];
        bool has_temporary = false;

        for (int i = 0; i < thunk->nest.accesses.count; i++) {
            int buffer = thunk_access(thunk, i)->buffer;
            if (buffer == INDEX_BUFFER)
                continue;

            struct user_list *users = &assignment->users[buffer];
            int count = users->positions.count;
            if (count == 0 || users->positions.items[count - 1] != position)
                APPEND(planner->scratch, &users->positions, position);
            has_temporary |= plan_buffer(planner->plan, buffer)->kind == BUFFER_TEMPORARY;
        }
        assignment->wants_layout[position] =
            has_temporary && wants_other_layout(planner, assignment->holds_scores, thunk);
    }
}

dotrt_error *assign_layouts(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    struct assignment assignment = {
        planner,
        find_score_buffers(planner),
        NEW_ARRAY(planner->scratch, bool, plan->root.members.count),
        NEW_ARRAY(planner->scratch, const struct nest *, plan->buffers.count),
        NEW_ARRAY(planner->scratch, struct user_list, plan->buffers.count),
    };

    list_users(&assignment);
    for (int buffer = plan->buffers.count - 1; buffer >= 0; buffer--) {
        assign_layout(&assignment, buffer);
        arena_empty(planner->sketches);
    }

    for (int value = 0; value < planner->program->instructions.count; value++) {
        const struct view *view = planner->outputs[value];
        if (view && assignment.moves[view->buffer])
            planner->outputs[value] =
                digits_move_view(&plan->arena, assignment.moves[view->buffer], view);
    }
    return NULL;
}
