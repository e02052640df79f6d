/* Creates plans for a device, specializes them, and saves and restores the state of a saved
 * plan. */
#include "runtime/executable/plans.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arguments.h"
#include "base/lock.h"
#include "base/numbers.h"
#include "base/output.h"
#include "ir/formats/json/format.h"
#include "ir/formats/saved.h"
#include "runtime/executable/variants.h"

static const char tuning_prefix[] = "tuning ";

/* The plans of a named target are the same on every machine. */
static const char *machine_of(struct arena *arena, const dotrt_device *device,
                              const struct target *target) {
    return arena_printf(arena, "%s, under dotrt %s",
                        target->table_name ? target->table_name : device->tuning->machine,
                        dotrt_version());
}

/* ---- Saving ---------------------------------------------------------------------------------- */

static void put_number(struct arena *arena, struct records *records, const char *key,
                       uint64_t number) {
    if (number > 0)
        records_put_string(arena, records, key, arena_printf(arena, "%" PRIu64, number));
}

static void put_options(struct arena *arena, struct records *records, const dotrt_plan *plan) {
    const dotrt_plan_options *options = &plan->options;
    struct text constants = {.arena = arena};

    records_put_string(arena, records, "target", plan->target.name);
    if (plan->target.table_name)
        records_put_string(arena, records, "gpu", plan->target.table_name);
    if (options->solver)
        records_put_string(arena, records, "solver", options->solver);
    if (options->disable_passes)
        records_put_string(arena, records, "disable_passes", options->disable_passes);

    put_number(arena, records, "products",
               plan_has_buckets(plan) ? !plan->target.lacks_compiler
                                      : plan->statistics.counts[STAT_PRODUCT]);
    put_number(arena, records, "max_branches", options->max_branches);
    put_number(arena, records, "allow_tf32", options->allow_tf32);
    put_number(arena, records, "allow_fast_fp8", options->allow_fast_fp8);
    put_number(arena, records, "allow_atomics", options->allow_atomics);
    put_number(arena, records, "reassociate", options->reassociate);
    put_number(arena, records, "max_workspace_bytes", options->max_workspace_bytes);

    for (size_t i = 0; i < options->constant_count; i++)
        text_printf(&constants, "%s%d", i > 0 ? " " : "", options->constants[i]);
    if (options->constant_count > 0)
        records_put_string(arena, records, "constants", constants.bytes);
}

dotrt_error *plan_to_records(struct arena *arena, const dotrt_plan *plan,
                             const dotrt_device *device, enum json_ties ties,
                             struct records *records) {
    struct text program = {.arena = arena};

    json_write(&program, plan->given, ties);
    records_put_string(arena, records, "machine", machine_of(arena, device, &plan->target));
    put_options(arena, records, plan);
    records_put(arena, records, SAVED_PROGRAM, program.bytes, program.length);
    return plan->tuning ? tuning_export(plan->tuning, arena, records, tuning_prefix) : NULL;
}

/* A plan is saved to run where there may be no compiler. So it gets the kernels of all buckets,
 * unless the caller has chosen some, or they are too many. */
static dotrt_error *prepare_for_saving(dotrt_executable *executable) {
    lock_acquire(&executable->lock);
    bool has_chosen = executable->has_kept_variants;
    lock_release(&executable->lock);

    dotrt_error *error =
        has_chosen ? NULL : dotrt_executable_prepare(executable, NULL, NULL, 0, NULL);
    if (dotrt_error_code(error) != DOTRT_UNSUPPORTED)
        return error;

    dotrt_error_free(error);
    return NULL;
}

dotrt_error *dotrt_executable_save(dotrt_executable *executable, const char *path) {
    REQUIRE(executable);
    REQUIRE(path);
    GUARD_WITH_SCRATCH(scratch);

    const struct backend *backend = executable->device->backend;
    struct records records = {0};
    struct text file = {.arena = &scratch};

    if (backend->save_kernel_cache)
        TRY(prepare_for_saving(executable));
    TRY(plan_to_records(&scratch, executable->plan, executable->device, WITH_TIES, &records));
    if (backend->save_kernel_cache)
        TRY(backend->save_kernel_cache(executable->kernel_cache, &scratch, &records));
    records_write(&file, SAVED_FORMAT, &records);

    if (file.length > MAX_TEXT_BYTES)
        return UNSUPPORTED("%s: the plan would be larger than the limit of %d MiB; pass large "
                           "constants as parameters",
                           path, MAX_TEXT_BYTES >> 20);
    return output_write_file(path, file.bytes, file.length);
}

/* ---- Planning -------------------------------------------------------------------------------- */

/* Owns everything that planning allocates, so that all of it can be freed after a failed allocation
 * jumps to the guard. */
struct planning {
    dotrt_program *program;
    const dotrt_device *device;
    struct target target;
    dotrt_plan_options options;

    struct arena arena;
    struct tuning *tuning;
    dotrt_plan *plan;
};

static dotrt_error *read_number(const char *key, const char **text, uint64_t most,
                                uint64_t *number) {
    size_t digits = strspn(*text, "0123456789");
    *number = strtoull(*text, NULL, 10);

    if (digits == 0 || *number > most || ((*text)[digits] != '\0' && (*text)[digits] != ' '))
        return INVALID("the saved plan's %s has '%.40s' for a number", key, *text);
    *text += digits + ((*text)[digits] == ' ');
    return NULL;
}

static dotrt_error *restore_number(const struct records *saved, const char *key, uint32_t *field) {
    const char *text = records_string(saved, key);
    uint64_t number = *field;

    if (text && number == 0)
        TRY(read_number(key, &text, UINT32_MAX, &number));
    *field = (uint32_t)number;
    return NULL;
}

static dotrt_error *restore_constants(struct planning *planning, const char *text) {
    LIST(int32_t) constants = {0};

    for (uint64_t number; *text;) {
        TRY(read_number("constants", &text, INT32_MAX, &number));
        APPEND(&planning->arena, &constants, (int32_t)number);
    }

    planning->options.constants = constants.items;
    planning->options.constant_count = (size_t)constants.count;
    return NULL;
}

/* The saved solver and workspace limit were chosen for one back end, so another back end ignores
 * them. */
static dotrt_error *restore_options(struct planning *planning) {
    const struct records *saved = program_saved(planning->program);
    dotrt_plan_options *options = &planning->options;
    const char *target = records_string(saved, "target");
    const char *limit = records_string(saved, "max_workspace_bytes");
    const char *constants = records_string(saved, "constants");
    bool is_same_target = target && strcmp(target, planning->target.name) == 0;

    /* dotrt 0.1 had a solver `grouped` for ragged dots, which now run as products. */
    const char *solver = records_string(saved, "solver");
    if (!options->solver && is_same_target && solver && strcmp(solver, "grouped") != 0)
        options->solver = solver;
    if (!options->disable_passes || !*options->disable_passes)
        options->disable_passes = records_string(saved, "disable_passes");
    if (options->constant_count == 0 && constants && !options->ignore_marked_constants)
        TRY(restore_constants(planning, constants));

    if (options->max_workspace_bytes == 0 && limit && is_same_target) {
        uint64_t bytes;
        TRY(read_number("max_workspace_bytes", &limit, SIZE_MAX, &bytes));
        options->max_workspace_bytes = bytes;
    }

    TRY(restore_number(saved, "max_branches", &options->max_branches));
    TRY(restore_number(saved, "allow_tf32", &options->allow_tf32));
    TRY(restore_number(saved, "allow_fast_fp8", &options->allow_fast_fp8));
    TRY(restore_number(saved, "allow_atomics", &options->allow_atomics));
    return restore_number(saved, "reassociate", &options->reassociate);
}

/* plan_compile refuses the caller's list if it is NULL or has a number out of range. */
static void add_marked_constants(struct planning *planning) {
    dotrt_plan_options *options = &planning->options;
    int count = planning->program->ports[DOTRT_PARAMETERS].count;
    bool *is_listed = NEW_ARRAY(&planning->arena, bool, count);
    LIST(int32_t) constants = {0};
    if (options->ignore_marked_constants || (options->constant_count > 0 && !options->constants))
        return;

    for (size_t i = 0; i < options->constant_count; i++) {
        APPEND(&planning->arena, &constants, options->constants[i]);
        if (options->constants[i] >= 0 && options->constants[i] < count)
            is_listed[options->constants[i]] = true;
    }
    for (int32_t i = 0; i < count; i++) {
        if (planning->program->ports[DOTRT_PARAMETERS].items[i].declared.constant && !is_listed[i])
            APPEND(&planning->arena, &constants, i);
    }

    options->constants = constants.items;
    options->constant_count = (size_t)constants.count;
}

static bool has_tuning(const struct records *saved) {
    for (int i = 0; i < saved->list.count; i++) {
        if (strncmp(saved->list.items[i].key, tuning_prefix, strlen(tuning_prefix)) == 0)
            return true;
    }
    return false;
}

dotrt_error *import_saved_tuning(struct tuning *tuning, const dotrt_program *program) {
    return tuning_import(tuning, program_saved(program), tuning_prefix);
}

static dotrt_error *gather_tuning(struct planning *planning) {
    const struct records *saved = program_saved(planning->program);
    struct tuning *known = planning->device->tuning;
    if (!planning->options.use_tuning && !has_tuning(saved))
        return NULL;

    TRY(tuning_create(known->machine, planning->options.use_tuning ? known : NULL,
                      &planning->tuning));
    return import_saved_tuning(planning->tuning, planning->program);
}

static void compare_machines(struct planning *planning) {
    const char *saved_on = records_string(program_saved(planning->program), "machine");
    const char *here = machine_of(&planning->arena, planning->device, &planning->target);
    dotrt_plan *plan = planning->plan;

    if (saved_on && strcmp(saved_on, here) != 0)
        plan->notice =
            arena_printf(&plan->arena, "'%s' was saved for %.400s, so it is prepared again for %s",
                         plan->program->name, saved_on, here);
}

static bool has_saved_gemm_kernels(struct planning *planning) {
    const struct records *saved = program_saved(planning->program);
    const char *saved_on = records_string(saved, "machine");

    return saved_on && records_string(saved, "products") &&
           strcmp(saved_on, machine_of(&planning->arena, planning->device, &planning->target)) == 0;
}

/* The kernels that were saved for a named target fit only that target's plan. So a whole GPU of the
 * same architecture makes that plan, and not the one that its own rates would give. */
static void restore_target(struct planning *planning) {
    const char *name = records_string(program_saved(planning->program), "gpu");
    struct target named;

    if (name && cuda_named_target(name, &named) &&
        named.architecture == planning->target.architecture && !planning->target.table_name &&
        planning->device->options.multiprocessors == 0)
        cuda_target_adopt(&planning->target, &named);
}

static dotrt_error *plan_guarded(struct planning *planning) {
    GUARD_ALLOCATIONS();
    TRY(restore_options(planning));
    add_marked_constants(planning);
    if (planning->device) {
        restore_target(planning);
        planning->target.lacks_compiler &= !has_saved_gemm_kernels(planning);
        TRY(gather_tuning(planning));
    }

    TRY(plan_compile(planning->program, &planning->target, &planning->options, planning->tuning,
                     &planning->plan));
    if (planning->device)
        compare_machines(planning);
    return NULL;
}

static dotrt_error *find_target(const dotrt_device *device, const char *name,
                                struct target *target) {
    if (device)
        *target = device->target;
    else if (!name || strcmp(name, "cpu") == 0)
        cpu_target(target);
    else if (names_cuda(name, &(int){0}))
        cuda_target(target);
    else if (!cuda_named_target(name, target))
        return INVALID("there is no target '%s'; the choices are cpu, cuda, " GPU_TARGET_NAMES,
                       name);
    return NULL;
}

dotrt_error *dotrt_plan_create(dotrt_program *program, const dotrt_device *device,
                               const dotrt_plan_options *given, dotrt_plan **plan) {
    REQUIRE_OUTPUT(plan);
    REQUIRE(program);

    struct planning planning = {program, .device = device};
    TRY(options_read(&planning.options, sizeof planning.options, given, "dotrt_plan_options"));
    if (planning.options.link_bandwidth != 0 &&
        !(planning.options.link_bandwidth >= 1 && planning.options.link_bandwidth < INFINITY))
        return INVALID("link_bandwidth is %g bytes a second", planning.options.link_bandwidth);
    TRY(find_target(device, planning.options.target, &planning.target));

    dotrt_error *error = plan_guarded(&planning);
    tuning_release(planning.tuning);
    arena_release(&planning.arena);

    return HAND_OVER(error, planning.plan, plan, dotrt_plan_release);
}

const char *dotrt_plan_notice(const dotrt_plan *plan) {
    return plan->notice;
}

/* ---- Specializing to given sizes ------------------------------------------------------------- */

dotrt_error *dotrt_plan_specialize(const dotrt_plan *plan, const dotrt_size *sizes,
                                   size_t size_count, dotrt_plan **specialized) {
    REQUIRE_OUTPUT(specialized);
    REQUIRE(plan);

    dotrt_plan *own = (dotrt_plan *)plan; /* only the reference count changes */
    int64_t values[MAX_DIMENSIONS];
    TRY(program_read_sizes(plan->given, sizes, size_count, values));
    if (!plan_has_buckets(plan) || plan->symbolic ||
        bucket_contains(plan->given, plan->program->bucket, values))
        return plan_at_sizes(own, values, specialized);

    size_t budget;
    TRY(workspace_budget(plan, &budget));
    TRY(plan_for_bucket(plan, values, budget, NULL, &own));

    dotrt_error *error = plan_at_sizes(own, values, specialized);
    dotrt_plan_release(own);
    return error;
}
