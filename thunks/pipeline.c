/* The pipeline from a program to a plan: the list of passes, the options that name passes and
 * solvers, and the loop that runs the passes once. */
#include "thunks/passes.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "ir/formats/hlo/writer.h"
#include "ir/passes/passes.h"
#include "thunks/explain/explain.h"
#include "thunks/value_locations.h"

/* A pass rewrites either the program or the plan. */
struct pass {
    const char *name;
    program_pass *on_program;
    plan_pass *on_plan;
    bool optional;
    bool reshapes; /* it changes the GEMMs or their matrices, so --as-written skips it */
};

static const struct pass passes[] = {
    {"control-flow", .on_program = outline_control_flow},
    {"dead-code", .on_program = remove_dead_code, .optional = true},
    {"constants", .on_program = fold_constants, .optional = true},
    {"common", .on_program = eliminate_common_subexpressions, .optional = true, .reshapes = true},
    {"permutations", .on_program = view_permutations, .optional = true},
    {"reassociate", .on_program = reassociate_dots, .optional = true, .reshapes = true},
    {"fp8-dots", .on_program = narrow_fp8_dots, .optional = true, .reshapes = true},
    {"padded-sums", .on_program = concatenate_padded_sums, .optional = true},
    {"concatenations", .on_program = select_concatenations, .optional = true},
    {"unshare", .on_program = unshare_dequantisations, .optional = true},
    {"siblings", .on_program = concatenate_siblings, .optional = true, .reshapes = true},
    {"softmax-gradients", .on_program = rewrite_softmax_gradients, .optional = true,
     .reshapes = true},
    {"expand-dots", .on_program = expand_dots},
    {"expand-collectives", .on_program = expand_collectives},
    {"lower", .on_plan = lower_program},
    {"coefficients", .on_plan = fold_coefficients, .optional = true},
    {"dead-thunks", .on_plan = remove_dead_thunks},
    {"fuse", .on_plan = fuse_expressions, .optional = true},
    {"epilogues", .on_plan = fuse_epilogues, .optional = true},
    {"batch", .on_plan = batch_contractions, .optional = true, .reshapes = true},
    {"layouts", .on_plan = assign_layouts, .optional = true, .reshapes = true},
    {"pack-once", .on_plan = pack_once, .optional = true},
    {"products", .on_plan = make_products, .optional = true, .reshapes = true},
    {"attention", .on_plan = fuse_attention, .optional = true},
    {"recompute", .on_plan = recompute_scores, .optional = true},
    {"share-scores", .on_plan = share_scores, .optional = true},
    {"merge", .on_plan = merge_expressions, .optional = true},
    {"groups", .on_plan = group_products, .optional = true},
    {"chains", .on_plan = chain_products, .optional = true},
    {"kernels", .on_plan = keep_faster_fusions},
    {"lookups", .on_plan = fuse_lookups, .optional = true},
    {"in-place", .on_plan = write_in_place, .optional = true},
    {"aliases", .on_plan = copy_aliased_results},
    {"peel", .on_plan = peel_contractions, .optional = true, .reshapes = true},
    {"strips", .on_plan = cut_strips, .optional = true, .reshapes = true},
    {"bodies", .on_plan = plan_bodies},
    {"solvers", .on_plan = choose_solvers},
    {"branches", .on_plan = assign_branches, .optional = true},
    {"waits", .on_plan = find_waits},
    {"memory", .on_plan = assign_memory},
};

/* Owns all that one run allocates, so that run_pipeline can free it when memory runs out. */
struct compilation {
    struct planner planner;
    struct arena scratch, trials, sketches;
    struct estimates estimates;
    struct rewrite rewrite;
    dotrt_program *mapped; /* the program that diagnostics see, which has no loop or case */
    int *values; /* maps each of its instructions to a value of the latest program, or to -1 */

    /* Every rewritten program stays until the end, since the next one shares its literals. */
    dotrt_program *rewritten[COUNT_OF(passes)];
    int rewritten_count;
};

static dotrt_error *unknown_name(struct arena *arena, const char *kind, const char *name,
                                 const char *const *known, int count) {
    struct text list = {.arena = arena};
    for (int i = 0; i < count; i++) {
        if (i == 0 || strcmp(known[i], known[i - 1]) != 0)
            text_printf(&list, "%s%s", i > 0 ? ", " : "", known[i]);
    }
    return INVALID("there is no %s '%s'; the choices are %s", kind, name, text_string(&list));
}

/* Marks the passes that a comma-separated list names. */
static dotrt_error *read_pass_names(struct arena *arena, const char *list, bool *named) {
    const char *names[COUNT_OF(passes)];
    for (int i = 0; i < COUNT_OF(passes); i++)
        names[i] = passes[i].name;

    while (list && *list) {
        size_t length = strcspn(list, ",");
        const char *name = arena_string(arena, list, length);
        list += length + (list[length] == ',');

        int pass = 0;
        while (pass < COUNT_OF(passes) && strcmp(passes[pass].name, name) != 0)
            pass++;
        if (pass == COUNT_OF(passes))
            return unknown_name(arena, "pass", name, names, COUNT_OF(passes));
        named[pass] = true;
    }
    return NULL;
}

/* Reads what follows the colon: a tile config, or the number of a library's algorithm. */
static dotrt_error *read_choice(struct planner *planner, const char *text) {
    const struct solver *solver = planner->forced;
    char *end;
    long number = strtol(text, &end, 10);

    if (solver_choices(solver) == 0)
        return INVALID("the solver '%s' has no tile configs to choose from", solver->name);

    if (solver->algorithm_limit > 0) {
        planner->forced_algorithm = (int)number;
        if (*end || number < 1 || number > solver->algorithm_limit)
            return INVALID("the solver '%s' has the algorithms 1 to %d, but not '%s'", solver->name,
                           solver->algorithm_limit, text);
    } else if (!(planner->forced_config = solver_find_config(solver, text))) {
        struct text names = {.arena = planner->scratch};
        for (int i = 0; i < solver->config_count; i++)
            text_printf(&names, "%s%s", i > 0 ? ", " : "", solver->configs[i].name);
        return INVALID("the solver '%s' has the tile configs 1 to %d (%s), but not '%s'",
                       solver->name, solver->config_count, names.bytes, text);
    }
    return NULL;
}

/* Reads NAME or NAME:N. */
static dotrt_error *read_solver_name(struct planner *planner) {
    const struct target *target = &planner->plan->target;
    const char *given = planner->options->solver;
    size_t length = strcspn(given, ":");
    const char *name = arena_string(planner->scratch, given, length);

    const char **names = NEW_ARRAY(planner->scratch, const char *, target->solver_count);

    for (int i = 0; i < target->solver_count; i++) {
        const struct solver *solver = target->solvers[i];
        names[i] = solver->name;

        if (strcmp(solver->name, name) == 0) {
            planner->forced = solver;
            return given[length] ? read_choice(planner, given + length + 1) : NULL;
        }
    }

    return unknown_name(planner->scratch, arena_printf(planner->scratch, "%s solver", target->name),
                        given, names, target->solver_count);
}

/* If the user forced a solver that generates no GEMM kernel, products would hide dots from it. */
static bool may_generate(const struct planner *planner) {
    const struct target *target = &planner->plan->target;
    if (planner->forced)
        return kind_is_generated(planner->forced->kind);

    for (int i = 0; !target->lacks_compiler && i < target->solver_count; i++) {
        if (target->solvers[i]->kind == THUNK_PRODUCT)
            return true;
    }
    return false;
}

/* The map goes in the plan's arena, since the scratch arena lasts for one pass only. */
static void begin_map(struct compilation *compilation, dotrt_program *program) {
    compilation->mapped = program;
    compilation->values =
        NEW_ARRAY(&compilation->planner.plan->arena, int, program->instructions.count);
    for (int i = 0; i < program->instructions.count; i++)
        compilation->values[i] = i;
}

static dotrt_error *run_rewrite(struct compilation *compilation, program_pass *pass) {
    struct planner *planner = &compilation->planner;
    struct rewrite *rewrite = &compilation->rewrite;
    const struct target *target = &planner->plan->target;

    *rewrite = (struct rewrite){
        .scratch = planner->scratch,
        .from = planner->program,
        .options = planner->options,
        .tensor_cores = target->tensor_cores,
        .kernel_splits = target->splits_f32 && planner->generates,
        .fuses_attention = target->has_attention && planner->generates,
        .keeps_mxfp8 = target->takes_mxfp8,
        .bandwidth = target->bandwidth,
        .launch_seconds = target->launch_seconds,
        .statistics = &planner->plan->statistics,
    };
    TRY(pass(rewrite));
    if (!rewrite->to.program)
        return NULL;

    bool outlines = pass == outline_control_flow;
    if (outlines)
        begin_map(compilation, rewrite->to.program);
    for (int i = 0; !outlines && i < compilation->mapped->instructions.count; i++) {
        if (compilation->values[i] >= 0)
            compilation->values[i] = rewrite->values[compilation->values[i]];
    }

    planner->program = compilation->rewritten[compilation->rewritten_count++] = rewrite->to.program;
    rewrite->to.program = NULL;
    return NULL;
}

static void dump(const struct planner *planner, const struct pass *pass) {
    struct text text = {.arena = planner->scratch};

    if (pass->on_program)
        hlo_write(&text, planner->program);
    else
        explain_thunks(&text, planner->plan);

    planner->options->dump(planner->options->dump_user, pass->name, text_string(&text));
}

static dotrt_error *run_passes(struct compilation *compilation) {
    struct planner *planner = &compilation->planner;
    const dotrt_plan_options *options = planner->options;
    bool disabled[COUNT_OF(passes)] = {false};
    bool dumped[COUNT_OF(passes)] = {false};

    TRY(read_pass_names(planner->scratch, options->disable_passes, disabled));
    TRY(read_pass_names(planner->scratch, options->dump_after, dumped));
    TRY(read_pass_names(planner->scratch, planner->request->without, disabled));
    if (options->solver)
        TRY(read_solver_name(planner));

    begin_map(compilation, planner->plan->program);
    for (int i = 0; i < COUNT_OF(passes); i++)
        disabled[i] |= passes[i].reshapes && planner->program->is_as_written;
    for (int i = 0; i < COUNT_OF(passes); i++) {
        planner->peels |= passes[i].on_plan == peel_contractions && !disabled[i];
        if (passes[i].on_plan == make_products && !disabled[i])
            planner->generates = may_generate(planner);
    }

    for (int i = 0; i < COUNT_OF(passes); i++) {
        const struct pass *pass = &passes[i];
        if (disabled[i] && !pass->optional)
            return INVALID("the pass '%s' cannot be disabled: no plan works without it",
                           pass->name);

        if (!disabled[i])
            TRY(pass->on_program ? run_rewrite(compilation, pass->on_program)
                                 : pass->on_plan(planner));
        if (symbols_have_guards(planner->plan->program->symbols))
            return NULL;
        if (dumped[i] && options->dump && !planner->request->is_quiet)
            dump(planner, pass);
        arena_empty(planner->scratch);
    }

    record_value_locations(planner, compilation->mapped, compilation->values);
    if (planner->plan->program->is_as_written && !planner->request->is_body)
        note_departures(planner->plan);
    return NULL;
}

static const char *keep_string(struct arena *arena, const char *string) {
    return string ? arena_string(arena, string, strlen(string)) : NULL;
}

static dotrt_error *run_guarded(struct compilation *compilation) {
    GUARD_ALLOCATIONS();
    dotrt_plan *plan = compilation->planner.plan;
    const dotrt_plan_options *options = compilation->planner.options;

    plan->options = *options;
    plan->options.target = plan->options.dump_after = NULL;
    plan->options.solver = keep_string(&plan->arena, options->solver);
    plan->options.disable_passes = keep_string(&plan->arena, options->disable_passes);
    plan->options.constants = arena_copy(&plan->arena, options->constants, options->constant_count,
                                         sizeof *options->constants);
    return run_passes(compilation);
}

dotrt_error *run_pipeline(const struct compile_request *request, dotrt_plan **plan) {
    *plan = calloc(1, sizeof **plan);
    REQUIRE_MEMORY(*plan);

    (*plan)->program = program_retain(request->program);
    (*plan)->target = *request->target;
    (*plan)->given = request->program->bucket ? request->program->general : request->program;
    (*plan)->budget = request->budget;
    (*plan)->tuning = request->tuning;
    if (request->tuning)
        references_add(&request->tuning->references);

    struct compilation compilation = {
        {*plan, &compilation.scratch, request->options, request->program, .request = request,
         .trials = &compilation.trials, .sketches = &compilation.sketches,
         .estimates = &compilation.estimates}};
    dotrt_error *error = run_guarded(&compilation);

    dotrt_program_release(compilation.rewrite.to.program);
    for (int i = 0; i < compilation.rewritten_count; i++)
        dotrt_program_release(compilation.rewritten[i]);
    arena_release(&compilation.scratch);
    arena_release(&compilation.trials);
    arena_release(&compilation.sketches);

    if (error) {
        dotrt_plan_release(*plan);
        *plan = NULL;
    }
    return error;
}
