#include "tests/support/random_program.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/data/arrays.h"
#include "ir/dynamic/declare.h"
#include "ir/formats/hlo/writer.h"
#include "runtime/backend.h"
#include "tests/support/generator.h"
#include "tests/support/named_program.h"

enum {
    MAX_CONSTANTS = 64
};

static int random_rows(struct generator *generator) {
    return one_in(generator, 3) ? random_recurrence(generator) : random_network(generator);
}

static const struct {
    const char *name, *solver;
    int (*family)(struct generator *generator);
} recipes[RECIPE_COUNT] = {
    [RECIPE_DOT] = {"dots"},
    [RECIPE_PROGRAM] = {"programs"},
    [RECIPE_LAYERS] = {"layers"},
    [RECIPE_INDEXING] = {"indexing"},
    [RECIPE_SKINNY] = {"skinny", "skinny", random_skinny},
    [RECIPE_SMALL] = {"small", "small", random_small_batch},
    [RECIPE_STRIDED] = {"strided", "strided", random_contraction},
    [RECIPE_GROUPED] = {"grouped", "strided", random_experts},
    [RECIPE_CHAIN] = {"chain", "chain", random_rows},
    [RECIPE_GRADIENTS] = {"gradients", "attention", random_gradients},
    [RECIPE_ATTENTION] = {"attention", "attention", random_attention},
    [RECIPE_HOPPER] = {"hopper", "hopper", random_large_layer},
    [RECIPE_CONTROL] = {"control"},
};

const char *recipe_name(enum recipe recipe) {
    return recipes[recipe].name;
}

const char *recipe_solver(enum recipe recipe) {
    return recipes[recipe].solver;
}

static int random_operation(struct generator *generator, int value) {
    static int (*const choices[])(struct generator *, int) = {
        random_elementwise, random_elementwise, random_elementwise, random_elementwise,
        random_elementwise, random_view,        random_view,        random_view,
        random_view,        random_dot,         random_dot,         random_linear_update,
        random_reduction,   random_reduction,   random_move,        random_solve,
    };
    return choices[below(generator, COUNT_OF(choices))](generator, value);
}

static int random_pattern(struct generator *generator, int value) {
    switch (below(generator, 14)) {
    case 0:
    case 1:
        return random_fp8_layer(generator);
    case 2:
        return random_heads(generator);
    case 3:
        return random_chain(generator);
    case 4:
    case 5:
        return random_siblings(generator, value);
    case 6:
        return random_operation(generator, value);
    case 7:
        return random_web(generator);
    case 8:
        return random_odd_layer(generator);
    default:
        return random_layer(generator, value);
    }
}

/* Returns a parameter that the result may alias, or -1. The parameter has the same bytes and
 * elements, so that the result's gaps are defined too. */
static int random_alias(struct generator *generator, dotrt_shape *result) {
    const dotrt_program *program = generator->to.program;
    int count = program->ports[DOTRT_PARAMETERS].count;
    int first = count > 0 ? (int)below(generator, count) : 0;

    for (int i = 0; i < count; i++) {
        const struct port *port = &program->ports[DOTRT_PARAMETERS].items[(first + i) % count];
        const dotrt_shape *shape = &port->declared.shape;
        if (port->overwritten || shape->type != result->type)
            continue;

        if (shape_same_dims(shape, result) && shape_is_dense(shape) && !one_in(generator, 4))
            *result = *shape;
        if (dotrt_shape_bytes(shape) == dotrt_shape_bytes(result))
            return (first + i) % count;
    }
    return -1;
}

static dotrt_error *add_result(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    random_strides(generator, &shape, false);

    int alias = one_in(generator, 2) ? random_alias(generator, &shape) : -1;
    return program_add_result(generator->to.program, value, &shape, alias);
}

static int recent_value(struct generator *generator) {
    int count = generator->to.program->instructions.count;
    return count - 1 - (int)below(generator, min64(count, 10));
}

static dotrt_error *generate(struct generator *generator, enum recipe recipe) {
    GUARD_ALLOCATIONS();

    if (recipes[recipe].family) {
        int result = recipes[recipe].family(generator);
        TRY(generator->to.error);
        return add_result(generator, result);
    }

    generator->usual_type = random_type(generator);
    generator->max_elements = one_in(generator, 40) ? 100000 : one_in(generator, 4) ? 5000 : 400;
    int value = random_value(generator, random_shape(generator, generator->usual_type));

    if (recipe == RECIPE_DOT)
        value = random_dot(generator, value);

    int most = recipe == RECIPE_LAYERS ? 3 : recipe == RECIPE_CONTROL ? 5 : 12;
    for (int64_t left = recipe == RECIPE_DOT ? 0 : 1 + below(generator, most);
         left > 0 && !generator->to.error; left--) {
        if (one_in(generator, 6)) {
            TRY(add_result(generator, value));
            value = recipe == RECIPE_CONTROL ? value : recent_value(generator);
        }

        if (recipe == RECIPE_INDEXING && one_in(generator, 2))
            value = random_indexing(generator, value);
        else if (recipe == RECIPE_CONTROL && left % 4 == 1)
            value = random_control(generator, value);
        else if (recipe == RECIPE_LAYERS)
            value = random_pattern(generator, value);
        else
            value = random_operation(generator, value);
    }

    TRY(generator->to.error);
    if (recipe == RECIPE_PROGRAM && one_in(generator, 3))
        TRY(add_result(generator, recent_value(generator)));
    return add_result(generator, value);
}

dotrt_error *random_program(enum recipe recipe, uint64_t seed, dotrt_program **program) {
    TRY(program_create("random", program));
    struct generator generator = {.to = {*program, .name = "v"}, .state = 3 * seed + recipe};
    generator.state = random_bits(&generator.state);
    return generate(&generator, recipe);
}

/* Plants a few zeros, infinities and NaNs. */
static void plant_special_values(struct generator *generator, dotrt_arrays *parameters) {
    static const double specials[] = {0.0, -0.0, INFINITY, -INFINITY, NAN, 1e-40, 3e38};

    for (int i = 0; i < parameters->count; i++) {
        const dotrt_shape *shape = &arrays_port(parameters, i)->shape;
        if (type_kind(shape->type) != KIND_FLOAT || shape_elements(shape) < 8)
            continue;

        struct scalar special = {.real = specials[below(generator, COUNT_OF(specials))]};
        element_store(shape->type, parameters->data[i],
                      shape_offset(shape, below(generator, shape_elements(shape))), special);
    }
}

const char *optional_pass(int index) {
    static const char *const passes[] = {
        "dead-code", "constants",    "common",  "reassociate", "fp8-dots",
        "siblings",  "coefficients", "fuse",    "epilogues",   "batch",
        "layouts",   "pack-once",    "merge",   "in-place",    "peel",
        "strips",    "branches",     "lookups", "unshare",     "permutations",
    };
    return index < COUNT_OF(passes) ? passes[index] : NULL;
}

/* Another order of floating dots rounds in ways that the reference's bounds do not follow. */
static bool has_only_exact_dots(const dotrt_program *program) {
    for (int value = 0; value < program->instructions.count; value++) {
        if (program_at(program, value)->op == OP_DOT &&
            !type_is_exact(program_shape(program, value)->type))
            return false;
    }
    return true;
}

/* `constants` has room for MAX_CONSTANTS. */
static void choose_options(struct generator *generator, struct trial *trial, int32_t *constants) {
    bool on_cpu = strcmp(trial->device->target.name, "cpu") == 0;
    int passes = 0;
    while (optional_pass(passes))
        passes++;

    trial->direct = one_in(generator, 4);
    trial->options.allow_tf32 = trial->options.allow_fast_fp8 = one_in(generator, 8);
    trial->options.reassociate = has_only_exact_dots(trial->program);
    if (one_in(generator, 6) && !trial->options.disable_passes)
        trial->options.disable_passes = optional_pass((int)below(generator, passes));
    if (one_in(generator, 6) && !trial->options.solver)
        trial->options.solver = on_cpu ? "loops" : "plain";

    int count = one_in(generator, 3) ? trial->program->ports[DOTRT_PARAMETERS].count : 0;
    trial->options.constants = constants;
    for (int i = 0; i < count && i < MAX_CONSTANTS; i++) {
        if (!trial->program->ports[DOTRT_PARAMETERS].items[i].overwritten && !one_in(generator, 3))
            constants[trial->options.constant_count++] = i;
    }
}

/* Leaves the program as it is if its dimensions cannot be named. */
static void try_to_name_dimensions(struct trial *trial, uint64_t seed) {
    dotrt_program *named = NULL;
    dotrt_error *error = name_dimensions(trial->program, seed, &named);

    dotrt_program_release(error ? named : trial->program);
    trial->program = error ? trial->program : named;
    dotrt_error_free(error);
}

/* The sizes to try after the bounds. An edge is that of the bucket of the sizes before. */
enum round {
    LOWER_EDGE_OF_BOUNDS,
    RANDOM_SIZE,
    LOWER_EDGE,
    UPPER_EDGE,
    ONE,
    ZERO,
    ROUND_COUNT,
};

/* Names with the same bound get the same size, so that they agree. */
static void choose_sizes(const dotrt_program *program, enum round round, uint64_t seed,
                         int64_t *sizes) {
    struct size_range *bucket = calloc(program->dimensions.count, sizeof *bucket);
    dotrt_error_free(bucket ? bucket_begin(program, sizes, bucket) : NULL);

    for (int i = 0; bucket && i < program->dimensions.count; i++) {
        int64_t bound = program->dimensions.items[i].value;
        int64_t random = 1 + (int64_t)(random_bits(&(uint64_t){seed + bound}) % (uint64_t)bound);
        sizes[i] =
            (int64_t[]){bucket[i].lowest, random, bucket[i].lowest, bucket[i].highest, 1, 0}[round];
    }
    free(bucket);
}

static dotrt_error *check_at(struct trial *trial, const int64_t *sizes, uint64_t seed,
                             dotrt_check_report *report) {
    const dotrt_program *program = trial->program;
    dotrt_size *named = calloc(program->dimensions.count, sizeof *named);
    if (!named)
        return error_out_of_memory();

    for (int i = 0; i < program->dimensions.count; i++)
        named[i] = (dotrt_size){program->dimensions.items[i].name, sizes[i]};
    trial_reset(trial);
    trial->binding =
        (dotrt_binding){.sizes = named, .size_count = (size_t)program->dimensions.count};

    dotrt_error *error = trial_begin(trial, seed);
    if (!error)
        error = trial_check(trial, report);
    free(named);
    return error ? error_wrap(error, "at %s", sizes_text(program, sizes).string) : NULL;
}

/* Sizes at which the program is invalid are skipped. */
static dotrt_error *check_other_sizes(struct trial *trial, uint64_t seed, struct tally *tally) {
    int64_t sizes[MAX_DIMENSIONS];
    for (int i = 0; i < trial->program->dimensions.count; i++)
        sizes[i] = trial->program->dimensions.items[i].value;

    /* Each new bucket compiles kernels, which takes long anywhere but on the CPU. */
    bool is_thorough = tally->names_dimensions || strcmp(trial->device->target.name, "cpu") == 0;
    for (enum round round = 0; round < (is_thorough ? ROUND_COUNT : RANDOM_SIZE); round++) {
        choose_sizes(trial->program, round, seed, sizes);

        dotrt_error *invalid = program_try_sizes(trial->program, sizes);
        dotrt_error_free(invalid);
        if (!invalid)
            TRY(check_at(trial, sizes, seed,
                         &(dotrt_check_report){.size = sizeof(dotrt_check_report)}));
        tally->other_sizes += !invalid;
    }
    return NULL;
}

/* A library may sum in another order at other addresses, which the check would take for a fault. */
static bool calls_no_library(const struct trial *trial) {
    dotrt_plan_options options = trial->options;
    dotrt_plan *plan = NULL;
    options.size = sizeof options;
    dotrt_error_free(dotrt_plan_create(trial->program, trial->device, &options, &plan));

    bool calls = false;
    for (int i = 0; plan && i < plan->steps.count; i++)
        calls |= plan->steps.items[i].thunk->kind == THUNK_GEMM;

    dotrt_plan_release(plan);
    return !calls;
}

/* Forces the recipe's solver, mostly into one of its tile configs. */
static const char *choose_config(struct generator *generator, const struct target *target,
                                 enum recipe recipe, struct choice *text) {
    int configs = 0;
    for (int i = 0; i < target->solver_count; i++) {
        if (strcmp(target->solvers[i]->name, recipes[recipe].solver) == 0)
            configs = target->solvers[i]->config_count;
    }
    if (configs == 0 || one_in(generator, 4))
        return recipes[recipe].solver;

    snprintf(text->text, sizeof text->text, "%s:%d", recipes[recipe].solver,
             1 + (int)below(generator, configs));
    return text->text;
}

static dotrt_error *run(struct trial *trial, enum recipe recipe, uint64_t seed,
                        struct choice *solver, struct tally *tally, dotrt_check_report *report) {
    struct generator generator = {.state = ~seed};

    TRY(random_program(recipe, seed, &trial->program));
    if (tally->names_dimensions || seed % 3 == 2)
        try_to_name_dimensions(trial, seed / 3);

    TRY(trial_begin(trial, seed));
    int32_t constants[MAX_CONSTANTS];
    choose_options(&generator, trial, constants);
    if (recipes[recipe].family) {
        trial->options.solver = choose_config(&generator, &trial->device->target, recipe, solver);
        trial->options.allow_tf32 = one_in(&generator, 2);
    }
    if (one_in(&generator, 8))
        plant_special_values(&generator, trial->arrays[DOTRT_PARAMETERS]);

    /* With no cost for a launch, and little memory, a small program is planned as a large one is.
     */
    struct target *target = &trial->device->target, usual = *target;
    if (one_in(&generator, 3)) {
        target->launch_seconds *= 1e-6;
        target->strip_bytes = one_in(&generator, 3) ? 256 << below(&generator, 4) : 0;
        target->avoids_copies = one_in(&generator, 10);
    }

    /* With few SMs, a persistent block gets several tiles. */
    if (recipes[recipe].family && one_in(&generator, 3))
        target->multiprocessors = 1 + (int)below(&generator, 3);

    if (recipes[recipe].family && one_in(&generator, 3) && calls_no_library(trial))
        trial->shifted = random_bits(&generator.state);

    dotrt_error *error = trial_check(trial, report);
    if (!error && trial->program->dimensions.count > 0)
        error = check_other_sizes(trial, seed, tally);

    *target = usual;
    trial->options.constants = NULL;
    return error;
}

static dotrt_error *quote_program(struct arena *arena, const struct trial *trial, uint64_t seed,
                                  dotrt_error *error) {
    GUARD_ALLOCATIONS();
    struct text text = {.arena = arena};
    if (trial->program)
        hlo_write(&text, trial->program);

    return error_wrap(error, "%.20000s\nseed %" PRIu64 " on %s, with solver %s and without pass %s",
                      text_string(&text), seed, dotrt_device_name(trial->device),
                      trial->options.solver ? trial->options.solver : "-",
                      trial->options.disable_passes ? trial->options.disable_passes : "-");
}

dotrt_error *check_random_program(dotrt_device *device, enum recipe recipe, uint64_t seed,
                                  struct tally *tally) {
    struct trial trial = {
        .device = device,
        .options = {.disable_passes = tally->without, .solver = tally->solver},
    };
    struct choice solver;
    struct arena arena = {0};
    dotrt_check_report report = {.size = sizeof report};

    dotrt_error *error = run(&trial, recipe, seed, &solver, tally, &report);
    if (error)
        error = quote_program(&arena, &trial, seed, error);

    tally->checks.instructions += report.instructions;
    tally->checks.elements += report.elements;
    tally->checks.undecided += report.undecided;
    for (enum statistic statistic = 0; trial.plan && statistic < STAT_COUNT; statistic++)
        tally->statistics.counts[statistic] += trial.plan->statistics.counts[statistic];

    for (int i = 0; trial.plan && recipes[recipe].solver && i < trial.plan->steps.count; i++)
        tally->forced_steps +=
            strcmp(trial.plan->steps.items[i].thunk->solver->name, recipes[recipe].solver) == 0;

    arena_release(&arena);
    trial_release(&trial);
    return error;
}

void print_effects(const struct tally *tally, FILE *stream) {
    for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++)
        fprintf(stream, "%s.%s %d%s", statistic_table[statistic].pass,
                statistic_table[statistic].name, tally->statistics.counts[statistic],
                statistic + 1 < STAT_COUNT ? ", " : "\n");
}
