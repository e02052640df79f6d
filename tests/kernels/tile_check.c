#include "tests/kernels/tile_check.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/cost/gpu_model.h"

enum {
    BLOCK = 16,
    MAX_CASES = 12,
    BOUND_TO_SIZE = 4,
};

static const char *const size_names[] = {"B", "M", "N", "K"};

enum inputs {
    INPUTS_RANDOM,
    INPUTS_SMALL_INTEGERS,
};

/* A case at one device's sizes, with its inputs and its expected results. */
struct problem {
    const struct tile_case *source;
    dotrt_device *device;
    const char *solver;
    dotrt_program *program;
    struct tile_sizes sizes;
    int runs;
    dotrt_size named[COUNT_OF(size_names)];
    size_t named_count;

    dotrt_arrays *parameters[2], *expected[2]; /* by enum inputs; NULL until the first run */
};

/* ---- Programs -------------------------------------------------------------------------------- */

/* The length of the element type that the text starts with, or 0. Group sizes keep their s64. */
static size_t type_length(const char *text) {
    static const char *const types[] = {"bf16[", "f16[", "f32[", "s4[", "s8[", "s32["};

    for (int i = 0; i < COUNT_OF(types); i++) {
        if (strncmp(text, types[i], strlen(types[i])) == 0)
            return strlen(types[i]) - 1;
    }
    return 0;
}

static int size_of(struct tile_sizes sizes, char letter) {
    return letter == 'B' ? sizes.b : letter == 'M' ? sizes.m : letter == 'N' ? sizes.n : sizes.k;
}

/* `named` may be NULL. */
static dotrt_program *instantiate(const char *text, struct tile_sizes sizes, const char *named,
                                  bool in_f64) {
    char *filled;
    size_t length;
    FILE *stream = open_memstream(&filled, &length);
    cr_assert_not_null(stream);

    while (*text) {
        if (*text == '$') {
            if (named && strchr(named, text[1]))
                fprintf(stream, "%c<=%d", text[1], BOUND_TO_SIZE * size_of(sizes, text[1]));
            else
                fprintf(stream, "%d", size_of(sizes, text[1]));
            text += 2;
        } else if (in_f64 && type_length(text) > 0) {
            fputs("f64", stream);
            text += type_length(text);
        } else {
            fputc(*text++, stream);
        }
    }
    cr_assert_eq(fclose(stream), 0);

    dotrt_program *program = parse("%s", filled);
    free(filled);
    return program;
}

dotrt_program *parse_at_sizes(const char *text, struct tile_sizes sizes) {
    return instantiate(text, sizes, NULL, false);
}

static struct problem open_problem(dotrt_device *device, const char *solver,
                                   const struct tile_case *source) {
    struct tile_sizes sizes = is_gpu(device) ? source->on_gpu : source->emulated;
    struct problem problem = {source, device, solver,
                              instantiate(source->text, sizes, source->named, false), sizes};

    for (int i = 0; source->named && i < COUNT_OF(size_names); i++) {
        if (strstr(source->named, size_names[i]))
            problem.named[problem.named_count++] =
                (dotrt_size){size_names[i], size_of(sizes, *size_names[i])};
    }
    return problem;
}

static void close_problem(struct problem *problem) {
    for (int inputs = INPUTS_RANDOM; inputs <= INPUTS_SMALL_INTEGERS; inputs++) {
        dotrt_arrays_release(problem->parameters[inputs]);
        dotrt_arrays_release(problem->expected[inputs]);
    }
    dotrt_program_release(problem->program);
}

/* ---- Inputs and expected results ------------------------------------------------------------- */

static double draw(uint64_t *state, const struct trial *trial, int parameter, enum inputs inputs) {
    const dotrt_arrays *parameters = trial->arrays[DOTRT_PARAMETERS];
    const dotrt_shape *shape = &arrays_port(parameters, parameter)->shape;
    double unit = ldexp((double)(random_bits(state) >> 11), -53);

    /* A tenth of the groups are empty, and the sizes may add up to more or less than the rows. */
    if (shape->type == DOTRT_S64) {
        double mean = (double)arrays_port(parameters, 0)->shape.dims[0] / (double)shape->dims[0];
        return floor(fmax(0, unit - 0.1) * 2.4 * mean);
    }

    if (inputs == INPUTS_SMALL_INTEGERS)
        return floor(3 * unit) - 1;
    if (type_is_exact(shape->type))
        return floor(ldexp(unit - 0.5, type_bits(shape->type)));
    return 2 * unit - 1;
}

/* As begin_trial, but without the cost of random parameters. */
static struct trial blank_trial(dotrt_device *device, dotrt_program *program) {
    struct trial trial = {device, program};

    ASSERT_OK(dotrt_program_specialize(program, NULL, 0, &trial.sized));
    for (dotrt_side side = DOTRT_PARAMETERS; side <= DOTRT_RESULTS; side++)
        ASSERT_OK(dotrt_arrays_create(program, side, &trial.arrays[side]));
    return trial;
}

static void compute_expected(struct problem *problem, enum inputs inputs) {
    dotrt_device *cpu;
    ASSERT_OK(dotrt_device_open("cpu", NULL, &cpu));

    const char *text = problem->source->text;
    struct trial own = blank_trial(cpu, instantiate(text, problem->sizes, NULL, false));
    struct trial wide = blank_trial(cpu, instantiate(text, problem->sizes, NULL, true));
    const dotrt_arrays *parameters = own.arrays[DOTRT_PARAMETERS];
    uint64_t state = 1;

    for (int port = 0; port < parameters->count; port++) {
        int64_t count = shape_elements(&arrays_port(parameters, port)->shape);

        for (int64_t i = 0; i < count; i++) {
            set_element(&own, port, i, draw(&state, &own, port, inputs));
            set_element(&wide, port, i, element_of(&own, DOTRT_PARAMETERS, port, i));
        }
    }
    ASSERT_OK(trial_check(&wide, NULL));

    problem->parameters[inputs] = own.arrays[DOTRT_PARAMETERS];
    problem->expected[inputs] = wide.arrays[DOTRT_RESULTS];
    own.arrays[DOTRT_PARAMETERS] = wide.arrays[DOTRT_RESULTS] = NULL;

    trial_release(&own);
    trial_release(&wide);
    dotrt_device_release(cpu);
}

/* ---- Comparing ------------------------------------------------------------------------------- */

/* One result, as a matrix whose columns are the last dimension. */
struct compared_result {
    const char *label;
    dotrt_type type;
    const void *actual;
    const double *expected;
    int64_t rows, columns;
};

static double actual_at(const struct compared_result *result, int64_t position) {
    struct scalar element = element_load(result->type, result->actual, position);
    return (double)scalar_convert(element, result->type, DOTRT_F64).real;
}

/* A result's type rounds the integer once, or wraps it. */
static void expect_exact(const struct compared_result *result) {
    int64_t wrong = 0, first = 0;

    for (int64_t i = 0; i < result->rows * result->columns; i++) {
        struct scalar value = {.real = result->expected[i]};
        value =
            scalar_convert(scalar_convert(value, DOTRT_F64, DOTRT_S64), DOTRT_S64, result->type);

        if (actual_at(result, i) != scalar_convert(value, result->type, DOTRT_F64).real &&
            wrong++ == 0)
            first = i;
    }

    cr_expect_eq(wrong, 0,
                 "%s: %" PRId64 " elements are wrong; row %" PRId64 ", column %" PRId64
                 " is %g, not %g",
                 result->label, wrong, first / result->columns, first % result->columns,
                 actual_at(result, first), result->expected[first]);
}

/* A block that is cut short, or whose values cancel, is measured against an average block. */
static double block_error(const struct compared_result *result, int64_t top, int64_t left,
                          double mean_square) {
    double errors = 0, squares = 0;

    for (int64_t row = top; row < min64(top + BLOCK, result->rows); row++) {
        for (int64_t column = left; column < min64(left + BLOCK, result->columns); column++) {
            int64_t i = row * result->columns + column;

            errors += pow(actual_at(result, i) - result->expected[i], 2);
            squares += pow(result->expected[i], 2);
        }
    }

    int64_t elements = min64(BLOCK, result->rows) * min64(BLOCK, result->columns);
    return errors == 0 ? 0 : sqrt(errors / fmax(squares, (double)elements * mean_square));
}

static void expect_close(const struct compared_result *result, int bits) {
    int64_t count = result->rows * result->columns;
    double mean_square = 0;

    for (int64_t i = 0; i < count; i++)
        mean_square += pow(result->expected[i], 2) / (double)count;

    for (int64_t top = 0; top < result->rows; top += BLOCK) {
        for (int64_t left = 0; left < result->columns; left += BLOCK) {
            double error = block_error(result, top, left, mean_square);
            if (error < ldexp(1, -bits))
                continue;

            cr_expect_fail("%s: the block at row %" PRId64 ", column %" PRId64
                           " has a relative RMS error of 2^%.1f, not below 2^-%d",
                           result->label, top, left, log2(error), bits);
            return;
        }
    }
}

static void compare(const struct problem *problem, const struct trial *trial, enum inputs inputs) {
    const dotrt_arrays *results = trial->arrays[DOTRT_RESULTS];

    for (int port = 0; port < results->count; port++) {
        const dotrt_shape *shape = &arrays_port(results, port)->shape;
        int64_t columns = shape->dims[shape->rank - 1];
        char label[256];
        struct compared_result result = {label,
                                         shape->type,
                                         results->data[port],
                                         problem->expected[inputs]->data[port],
                                         shape_elements(shape) / columns,
                                         columns};

        snprintf(label, sizeof label, "%s by %s, result %d", problem->source->name,
                 trial->options.solver, port);
        if (inputs == INPUTS_SMALL_INTEGERS || type_is_exact(shape->type))
            expect_exact(&result);
        else
            expect_close(&result, problem->source->bits);
    }
}

/* ---- Running --------------------------------------------------------------------------------- */

/* A forced solver that declines leaves the thunk to another solver, so the plan has to be read. */
static bool is_as_forced(const struct problem *problem, const dotrt_plan *plan, int config) {
    int own = 0, split = 0;

    for (int i = 0; i < plan->steps.count; i++) {
        const struct thunk *step = plan->steps.items[i].thunk;
        int number = step->config ? step->config->number : 0;

        own += strcmp(step->solver->name, problem->solver) == 0 && number == config;
        split += (step->kind == THUNK_PRODUCT && step->split_k_depth > 0) ||
                 (step->kind == THUNK_ATTENTION && step->softmax.splits > 0);
    }
    return own == max64(1, problem->source->kernels) &&
           (problem->source->may_have_helpers ||
            plan->steps.count == own + split + problem->source->helpers) &&
           (split > 0 || !problem->source->splits_k);
}

static void run(struct problem *problem, dotrt_plan_options options) {
    struct trial trial = {
        problem->device,
        instantiate(problem->source->text, problem->sizes, problem->source->named, false), options,
        .binding = {.sizes = problem->named, .size_count = problem->named_count}};
    enum inputs last = problem->source->is_inexact ? INPUTS_RANDOM : INPUTS_SMALL_INTEGERS;

    for (enum inputs inputs = INPUTS_RANDOM; inputs <= last; inputs++) {
        if (!problem->expected[inputs])
            compute_expected(problem, inputs);

        trial.arrays[DOTRT_PARAMETERS] = problem->parameters[inputs];
        ASSERT_OK(dotrt_program_specialize(trial.program, problem->named, problem->named_count,
                                           &trial.sized));
        ASSERT_OK(dotrt_arrays_create(trial.sized, DOTRT_RESULTS, &trial.arrays[DOTRT_RESULTS]));

        dotrt_error *error = trial_bind(&trial);
        error = error ? error : trial_launch(&trial);
        cr_assert(!error, "%s by %s: %s", problem->source->name, options.solver,
                  dotrt_error_message(error));
        compare(problem, &trial, inputs);

        trial.arrays[DOTRT_PARAMETERS] = NULL;
        trial_reset(&trial);
    }

    trial_release(&trial);
    problem->runs++;
}

/* Returns false if the tile config does not take the problem. */
static bool try_config(struct problem *problem, int config) {
    struct target *target = &problem->device->target;
    int multiprocessors = target->multiprocessors;
    char forced[32];
    dotrt_plan *general, *plan;

    snprintf(forced, sizeof forced, config > 0 ? "%s:%d" : "%s", problem->solver, config);
    if (problem->sizes.multiprocessors > 0)
        target->multiprocessors = problem->sizes.multiprocessors;

    dotrt_plan_options options = {sizeof options, .solver = forced,
                                  .allow_tf32 = problem->source->allows_tf32};
    ASSERT_OK(dotrt_plan_create(problem->program, problem->device, &options, &general));
    ASSERT_OK(dotrt_plan_specialize(general, problem->named, problem->named_count, &plan));
    cr_assert(!problem->source->named || plan->symbolic, "%s has a bucket to itself",
              problem->source->name);

    bool is_taken = is_as_forced(problem, plan, config);
    dotrt_plan_release(general);
    dotrt_plan_release(plan);

    if (is_taken)
        run(problem, options);
    target->multiprocessors = multiprocessors;
    return is_taken;
}

static int config_count(const dotrt_device *device, const char *name) {
    const struct solver *const *solver = device->target.solvers;
    while (strcmp((*solver)->name, name) != 0)
        solver++;
    return (*solver)->config_count;
}

/* Of the problems that the config takes, runs the one that has had the fewest runs. */
static bool try_least_run(struct problem *problems, int count, int config) {
    for (int runs = 0; runs <= config; runs++) {
        for (int i = 0; i < count; i++) {
            if (problems[i].runs == runs && try_config(&problems[i], config))
                return true;
        }
    }
    return false;
}

static bool try_all(struct problem *problems, int count, int config) {
    bool is_taken = false;
    for (int i = 0; i < count; i++)
        is_taken |= try_config(&problems[i], config);
    return is_taken;
}

void require_hopper(const dotrt_device *device) {
    if (!gpu_has(&device->target, GPU_WGMMA))
        cr_skip_test("not a Hopper GPU");
}

void check_tiles(dotrt_device *device, const char *solver, int declining,
                 const struct tile_case *cases, int count) {
    bool is_exhaustive = is_gpu(device) || getenv("DOTRT_LARGE_TESTS");
    int last = config_count(device, solver), first = last > 0, declined = 0;
    struct problem problems[MAX_CASES];

    cr_assert_leq(count, MAX_CASES);
    for (int i = 0; i < count; i++)
        problems[i] = open_problem(device, solver, &cases[i]);

    for (int config = first; config <= last; config++)
        declined += !(is_exhaustive ? try_all : try_least_run)(problems, count, config);
    cr_expect_leq(declined, declining, "%d tile configs of %s took no case", declined, solver);

    for (int i = 0; i < count; i++) {
        for (int config = first; config <= last && problems[i].runs == 0; config++)
            try_config(&problems[i], config);

        cr_expect_gt(problems[i].runs, 0, "no tile config of %s took %s", solver, cases[i].name);
        close_problem(&problems[i]);
    }
}

void check_tile_config(dotrt_device *device, const char *solver, int config,
                       const struct tile_case *tile_case) {
    struct problem problem = open_problem(device, solver, tile_case);

    cr_expect(try_config(&problem, config), "%s:%d declined %s", solver, config, tile_case->name);
    close_problem(&problem);
}

void check_some_tile_config(dotrt_device *device, const char *solver, int skipped,
                            const struct tile_case *tile_case) {
    struct problem problem = open_problem(device, solver, tile_case);
    int configs = config_count(device, solver);

    for (int i = 0; i < configs && problem.runs == 0; i++)
        try_config(&problem, 1 + (skipped + i) % configs);

    cr_expect_gt(problem.runs, 0, "no tile config of %s took %s:\n%s", solver, tile_case->name,
                 tile_case->text);
    close_problem(&problem);
}
