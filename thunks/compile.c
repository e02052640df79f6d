/* Planning may take several runs of the pipeline: to learn what has been tuned for the plan, and to
 * get within a limit on memory. */
#include "thunks/passes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "ir/dynamic/declare.h"
#include "thunks/explain/explain.h"

/* The passes whose estimates are the least sure, by an effect of each. */
static const enum effect doubtful_effects[] = {EFFECT_BIAS,   EFFECT_RELU,    EFFECT_GELU,
                                               EFFECT_SCALE,  EFFECT_BATCHED, EFFECT_LAYOUT,
                                               EFFECT_PADDED, EFFECT_PEELED,  EFFECT_SIBLING};

static bool exceeds_limit(const dotrt_plan *plan) {
    return plan->options.max_workspace_bytes > 0 &&
           (size_t)plan->least_bytes > plan->options.max_workspace_bytes;
}

/* The next way to save memory; false if there is none left. The ways do not depend on the limit, so
 * the least that they reach is a limit that can be kept. */
static bool economise(const dotrt_plan *plan, struct brief *brief, struct target *target) {
    if (plan->branch_count > 1)
        brief->branches = (int)divide_up(plan->branch_count, 2);
    else if (target->strip_bytes == 0)
        target->strip_bytes = plan->arena_bytes / 2 + 1;
    else if (plan->effects.counts[EFFECT_STRIPS] > 0 && target->strip_bytes > 1)
        target->strip_bytes /= 2;
    else if (!target->shuns_copies)
        target->shuns_copies = true;
    else
        return false;
    return true;
}

static dotrt_error *plan_within_limit(struct brief brief, dotrt_plan **plan) {
    struct target target = *brief.target;
    int64_t least = INT64_MAX;
    brief.target = &target;

    for (bool can_go_on = true; can_go_on;) {
        dotrt_plan *made;
        TRY(run_pipeline(&brief, &made));
        if (!exceeds_limit(made)) {
            *plan = made;
            return NULL;
        }

        can_go_on = economise(made, &brief, &target);
        least = min64(least, made->least_bytes);
        dotrt_plan_release(made);
    }

    return error_new(DOTRT_OUT_OF_MEMORY,
                     "'%s' needs a workspace of %" PRId64 " bytes, but the limit is %zu",
                     brief.program->name, least, brief.options->max_workspace_bytes);
}

/* ---- Decisions about the whole plan ---------------------------------------------------------- */

/* A program is known by its untuned plan, whatever its names and its format. */
static const char *key_of(struct arena *arena, const char *subject, const dotrt_plan *untuned) {
    struct digest digest = {0};

    for (int index = 0; index < untuned->steps.count; index++) {
        const struct step *step = &untuned->steps.items[index];
        thunk_digest(&digest, step->thunk);
        digest_number(&digest, step->branch);
        digest_bytes(&digest, step->waits.items, step->waits.count * sizeof(int));
    }
    return arena_printf(arena, "%s of %s", subject, digest_text(digest).string);
}

static struct decision whole_decision(struct arena *arena, enum decision_kind kind,
                                      const dotrt_plan *untuned) {
    return (struct decision){
        kind, key_of(arena, kind == DECISION_PASSES ? "passes" : "branches", untuned),
        untuned->program->name, .seconds = explain_totals(untuned).seconds};
}

static void decide_passes(struct arena *arena, const dotrt_plan *untuned, struct brief *brief) {
    struct decision asked = whole_decision(arena, DECISION_PASSES, untuned);
    struct decision *decision = tuning_survey(brief->tuning, asked);
    struct choice choice = {"all"};

    if (decision)
        decision_offer(brief->tuning, decision, "%s", choice.text);
    tuning_recall(brief->tuning, arena, asked.key, &choice);

    for (int i = 0; i < COUNT_OF(doubtful_effects); i++) {
        const char *pass = effect_table[doubtful_effects[i]].pass;
        const char *without = arena_printf(arena, "without %s", pass);

        if (decision && untuned->effects.counts[doubtful_effects[i]] > 0)
            decision_offer(brief->tuning, decision, "%s", without);
        if (strcmp(choice.text, without) == 0)
            brief->without = pass;
    }
}

static void decide_branches(struct arena *arena, const dotrt_plan *untuned, struct brief *brief) {
    struct decision asked = whole_decision(arena, DECISION_BRANCHES, untuned);
    int64_t most = untuned->target.max_branches;
    struct choice choice;

    if (brief->options->max_branches > 0)
        most = min64(most, brief->options->max_branches);
    if (untuned->branch_count == 1)
        return;

    struct decision *decision = tuning_survey(brief->tuning, asked);
    if (decision)
        decision_offer(brief->tuning, decision, "as estimated");
    for (int count = 1; decision && count <= most; count += count < 4 ? 1 : count / 4 * 2)
        decision_offer(brief->tuning, decision, "%d", count);

    if (tuning_recall(brief->tuning, arena, asked.key, &choice))
        brief->branches = (int)max64(0, min64(strtol(choice.text, NULL, 10), most));
}

static dotrt_error *decide_guarded(struct arena *arena, const dotrt_plan *untuned,
                                   struct brief *brief) {
    GUARD_ALLOCATIONS();
    decide_passes(arena, untuned, brief);
    if (brief->branches == 0)
        decide_branches(arena, untuned, brief);
    return NULL;
}

static dotrt_error *plan_as_tuned(struct brief brief, dotrt_plan **plan) {
    struct brief untuned = brief;
    struct arena scratch = {0};
    if (!brief.tuning)
        return plan_within_limit(brief, plan);

    untuned.tuning = NULL;
    untuned.is_quiet = true;
    dotrt_plan *first = NULL;
    dotrt_error *error = plan_within_limit(untuned, &first);
    if (first)
        error = decide_guarded(&scratch, first, &brief);

    arena_release(&scratch);
    dotrt_plan_release(first);
    TRY(error);

    /* What was tuned may not suit another limit. */
    error = plan_within_limit(brief, plan);
    if (!brief.without || dotrt_error_code(error) != DOTRT_OUT_OF_MEMORY)
        return error;

    dotrt_error_free(error);
    brief.without = NULL;
    return plan_within_limit(brief, plan);
}

/* ---- Entries --------------------------------------------------------------------------------- */

static dotrt_error *verify_constants(const dotrt_program *program,
                                     const dotrt_plan_options *options) {
    int count = program->ports[DOTRT_PARAMETERS].count;
    if (options->constant_count > 0 && !options->constants)
        return INVALID("the options count constant parameters, but their array is NULL");

    for (size_t i = 0; i < options->constant_count; i++) {
        int number = options->constants[i];
        if (number < 0 || number >= count)
            return INVALID("parameter %d is marked constant, but '%s' has %d", number,
                           program->name, count);
        if (program->ports[DOTRT_PARAMETERS].items[number].overwritten)
            return INVALID("parameter %d is marked constant, but a result overwrites it", number);
    }
    return NULL;
}

dotrt_error *plan_compile(dotrt_program *program, const struct target *target,
                          const dotrt_plan_options *options, struct tuning *tuning,
                          dotrt_plan **plan) {
    *plan = NULL;
    TRY(verify_constants(program, options));
    return plan_as_tuned(
        (struct brief){program, target, options, tuning, .is_sized = program->dimensions.count > 0},
        plan);
}

dotrt_error *plan_resize(const dotrt_plan *general, const int64_t *sizes, bool serial,
                         dotrt_plan **plan) {
    struct brief brief = {NULL,
                          &general->target,
                          &general->options,
                          serial ? NULL : general->tuning,
                          .is_sized = true,
                          .branches = serial};
    TRY(program_specialize(general->program, sizes, &brief.program));

    dotrt_error *error = plan_as_tuned(brief, plan);
    dotrt_program_release(brief.program);
    return error;
}

dotrt_error *plan_retune(const dotrt_plan *like, struct tuning *tuning, dotrt_plan **plan) {
    return plan_as_tuned((struct brief){like->program, &like->target, &like->options, tuning,
                                        .is_sized = like->is_sized},
                         plan);
}
