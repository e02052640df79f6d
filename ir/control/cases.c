/* Outlines a conditional. One whose index is known is inlined, and one with cheap branches becomes
 * selects, which fuse with their neighbours. */
#include "ir/control/outliner.h"

#include "ir/dynamic/constant_ints.h"

enum {
    LAUNCHES_FOR_A_BRANCH = 2 /* a kernel that sets the condition, and the conditional node */
};

struct conditional {
    struct outliner *outliner;
    struct scope *scope;
    struct values results;
    int index; /* in the scope's program */
    int first_region, branch_count;
};

static int branch_value(const struct conditional *conditional, int result, int branch) {
    return program_at(conditional->outliner->from, result)->operands[1 + branch];
}

static void copy_branch(const struct conditional *conditional, struct scope *scope, int branch) {
    struct outliner *outliner = conditional->outliner;
    struct values roots = {0};
    if (conditional->first_region == TOP_REGION)
        return;

    FOR_EACH_VALUE(int, result, conditional->results.list) {
        APPEND(outliner->scratch, &roots.list, branch_value(conditional, result, branch));
    }
    copy_members(outliner, scope,
                 region_needs(&outliner->regions, conditional->first_region + branch, roots,
                              (struct need_options){0})
                     .members);
}

static void inline_branch(const struct conditional *conditional, int branch) {
    struct copied *copies = conditional->outliner->copies;

    copy_branch(conditional, conditional->scope, branch);
    FOR_EACH_VALUE(int, result, conditional->results.list) {
        copies[result] = copies[branch_value(conditional, result, branch)];
    }
}

static bool is_cheap(const struct conditional *conditional) {
    const struct outliner *outliner = conditional->outliner;
    const struct rewrite *rewrite = outliner->rewrite;
    double bytes = 0;

    for (int branch = 0; branch < conditional->branch_count; branch++) {
        const struct region_node *node =
            region_at(&outliner->regions, conditional->first_region + branch);
        if (!node->is_elementwise)
            return false;
        bytes += node->bytes;
    }
    FOR_EACH_VALUE(int, result, conditional->results.list) {
        bytes += (double)dotrt_shape_bytes(program_shape(outliner->from, result));
    }
    return bytes / rewrite->bandwidth <
           LAUNCHES_FOR_A_BRANCH * conditional->branch_count * rewrite->launch_seconds;
}

static void select_among_branches(const struct conditional *conditional) {
    struct outliner *outliner = conditional->outliner;
    struct scope *scope = conditional->scope;
    inline_branch(conditional, conditional->branch_count - 1);

    for (int branch = conditional->branch_count - 2; branch >= 0; branch--) {
        int compared[] = {conditional->index,
                          emit_splat(&scope->to, &(dotrt_shape){DOTRT_S32}, branch)};
        int is_taken = emit(&scope->to, (struct request){OP_COMPARE, NULL, compared, 2,
                                                         .attributes.direction = DIRECTION_EQ});
        copy_branch(conditional, scope, branch);

        for (int i = 0; i < conditional->results.list.count && !scope->to.error; i++) {
            int result = conditional->results.list.items[i];
            int taken = scope_operand(outliner, scope, branch_value(conditional, result, branch));
            int other = scope_operand(outliner, scope, result);
            outliner->copies[result] =
                (struct copied){scope, emit_select(&scope->to, is_taken, taken, other)};
        }
    }
}

/* If a branch passes on a value from outside, the result starts as that value. Such a branch then
 * does nothing, and another branch can update the value in place. Returns the operand, or -1. */
static int start_as_passed_value(const struct conditional *conditional, struct outlined_call *call,
                                 int result) {
    struct outliner *outliner = conditional->outliner;

    for (int branch = 0; branch < conditional->branch_count; branch++) {
        int given = branch_value(conditional, result, branch);
        if (outliner->regions.values[given].region == conditional->first_region + branch)
            continue;

        int value = scope_operand(outliner, conditional->scope, given);
        bool is_taken = false;
        for (int i = 1; i < call->operands.list.count; i++)
            is_taken |= call->operands.list.items[i] == value;

        if (!is_taken && !is_rematerialised(conditional->scope->to.program, value))
            return call_add_operand(outliner, call, value);
    }
    return -1;
}

static void outline_branch(const struct conditional *conditional, struct outlined_call *call,
                           int branch, const char *name) {
    struct outliner *outliner = conditional->outliner;
    struct scope *body = body_begin(outliner, call, branch, name);
    if (!body)
        return;

    FOR_EACH_VALUE(int64_t, operand, call->aliases) {
        if (operand >= 0)
            body_import_as(outliner, body, (int)operand);
    }
    copy_branch(conditional, body, branch);

    for (int i = 0, aliased = 0; i < conditional->results.list.count && !body->to.error; i++) {
        int given = branch_value(conditional, conditional->results.list.items[i], branch);
        body_add_result(outliner, body, scope_operand(outliner, body, given), (struct body_port){i},
                        call->aliases.items[i] >= 0 ? aliased++ : -1);
    }
    body_finish(body);
}

static void outline_branches(const struct conditional *conditional, const char *name) {
    struct outliner *outliner = conditional->outliner;
    struct outlined_call *call =
        call_begin(outliner, conditional->scope, CONTROL_CASE, conditional->branch_count);

    call_add_operand(outliner, call, conditional->index);
    FOR_EACH_VALUE(int, result, conditional->results.list) {
        call_add_result(outliner, call, result, start_as_passed_value(conditional, call, result));
    }
    for (int branch = 0; branch < conditional->branch_count; branch++)
        outline_branch(conditional, call, branch, name);

    int first = call_finish(call, outliner, arena_printf(outliner->scratch, "%s.case", name));
    FOR_EACH_INDEXED(i, const int *, result, conditional->results.list) {
        outliner->copies[*result] = (struct copied){conditional->scope, first + i};
    }
}

void outline_conditional(struct outliner *outliner, struct scope *scope, int first) {
    const struct instruction *own = program_at(outliner->from, first);
    int *counts = outliner->rewrite->statistics->counts, last = own->operand_count - 2;
    struct conditional conditional = {
        outliner,
        scope,
        conditional_results(&outliner->regions, first),
        scope_operand(outliner, scope, own->operands[0]),
        outliner->regions.values[first].opened,
        .branch_count = last + 1,
    };
    symint index = sym(0);

    if (scope->to.error)
        return;
    if (last == 0 ||
        (known_size(scope->to.program, conditional.index, 0, &index) && sym_is_fixed(index))) {
        inline_branch(&conditional,
                      index.value >= 0 && index.value < last ? (int)index.value : last);
    } else if (conditional.first_region == TOP_REGION || is_cheap(&conditional)) {
        counts[STAT_SELECTED]++;
        select_among_branches(&conditional);
    } else {
        counts[STAT_CONDITIONAL]++;
        outline_branches(&conditional, own->name);
    }
}
