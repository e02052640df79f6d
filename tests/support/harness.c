#include "tests/support/harness.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/mimic.h"

void run_on_device(const char *name, void (*test)(dotrt_device *device)) {
    dotrt_device *device;
    cr_assert_eq(setenv("DOTRT_CACHE", "", false), 0);
    dotrt_error *error = open_test_device(name, &device);
    bool needs_gpu = strcmp(name, "cuda") == 0 || strcmp(name, "cublas") == 0;

    if (dotrt_error_code(error) == DOTRT_UNAVAILABLE && needs_gpu && !getenv("DOTRT_REQUIRE_GPU")) {
        dotrt_error_free(error);
        cr_skip_test("no GPU");
    }

    ASSERT_OK(error);
    test(device);
    dotrt_device_release(device);
}

bool is_gpu(const dotrt_device *device) {
    return strcmp(dotrt_device_name(device), "cpu") != 0;
}

void expect_error(dotrt_error *error, dotrt_code code, const char *words) {
    cr_expect(dotrt_error_code(error) == code && strstr(dotrt_error_message(error), words),
              "expected error %d with \"%s\", but got %d: %s", code, words, dotrt_error_code(error),
              dotrt_error_message(error));
    dotrt_error_free(error);
}

dotrt_program *parse(const char *format, ...) {
    static char text[1 << 16];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    cr_assert(length > 0 && length < (int)sizeof text);

    dotrt_program *program;
    dotrt_error *error = dotrt_program_parse(text, (size_t)length, "test", &program);
    cr_assert(!error, "%s\n%s", dotrt_error_message(error), text);
    return program;
}

struct trial begin_trial(dotrt_device *device, dotrt_program *program) {
    struct trial trial = {.device = device, .program = program};
    ASSERT_OK(trial_begin(&trial, 1));
    return trial;
}

void run_trial(struct trial *trial) {
    ASSERT_OK(trial_bind(trial));
    ASSERT_OK(trial_launch(trial));
}

void check_program(dotrt_device *device, dotrt_program *program) {
    struct trial trial = begin_trial(device, program);
    dotrt_check_report report = {.size = sizeof report};

    ASSERT_OK(trial_check(&trial, &report));
    cr_expect(report.elements > 0 && report.undecided == 0,
              "%" PRIu64 " of %" PRIu64 " elements are undecided", report.undecided,
              report.elements);
    trial_release(&trial);
}

void set_element(struct trial *trial, int parameter, int64_t position, double value) {
    const dotrt_shape *shape = &arrays_port(trial->arrays[DOTRT_PARAMETERS], parameter)->shape;
    element_store(shape->type, trial->arrays[DOTRT_PARAMETERS]->data[parameter],
                  shape_offset(shape, position),
                  scalar_convert((struct scalar){.real = value}, DOTRT_F64, shape->type));
}

/* The parameter must be dense, with elements of whole bytes. Doubling the filled part each time
 * keeps gigabytes quick. */
void fill_parameter(struct trial *trial, int parameter, double value) {
    const dotrt_shape *shape = &arrays_port(trial->arrays[DOTRT_PARAMETERS], parameter)->shape;
    char *data = trial->arrays[DOTRT_PARAMETERS]->data[parameter];
    int64_t bytes = (int64_t)dotrt_shape_bytes(shape);

    if (bytes > 0)
        set_element(trial, parameter, 0, value);
    for (int64_t done = type_bytes(shape->type); done < bytes; done *= 2)
        memcpy(data + done, data, (size_t)min64(done, bytes - done));
}

double element_of(const struct trial *trial, dotrt_side side, int port, int64_t position) {
    const dotrt_shape *shape = &arrays_port(trial->arrays[side], port)->shape;
    struct scalar element =
        element_load(shape->type, trial->arrays[side]->data[port], shape_offset(shape, position));
    return (double)scalar_convert(element, shape->type, DOTRT_F64).real;
}

void expect_all(const struct trial *trial, int result, double value) {
    const dotrt_shape *shape = &arrays_port(trial->arrays[DOTRT_RESULTS], result)->shape;
    const char *data = trial->arrays[DOTRT_RESULTS]->data[result];
    size_t element = (size_t)type_bytes(shape->type);
    double first = element_of(trial, DOTRT_RESULTS, result, 0);

    cr_expect(first == value || (isnan(first) && isnan(value)), "the first element is %g, not %g",
              first, value);
    cr_expect(memcmp(data, data + element, dotrt_shape_bytes(shape) - element) == 0,
              "not all elements are %g", value);
}

void expect_values(const struct trial *trial, int result, const double *values, int count) {
    const dotrt_port *port = arrays_port(trial->arrays[DOTRT_RESULTS], result);
    cr_assert_eq(shape_elements(&port->shape), count);

    for (int i = 0; i < count; i++) {
        double actual = element_of(trial, DOTRT_RESULTS, result, i);
        cr_expect(actual == values[i] || (isnan(actual) && isnan(values[i])),
                  "%s[%d] is %.17g, not %.17g", port->name, i, actual, values[i]);
    }
}

json_t *explain(const char *target, dotrt_program *program) {
    dotrt_plan_options options = {sizeof options, target, .disable_passes = "products"};
    dotrt_plan *plan;
    char *text;

    ASSERT_OK(dotrt_plan_create(program, NULL, &options, &plan));
    ASSERT_OK(dotrt_plan_explain(plan, DOTRT_EXPLAIN_JSON, &text));
    json_t *document = json_loads(text, 0, NULL);
    cr_assert_not_null(document);

    dotrt_text_free(text);
    dotrt_plan_release(plan);
    dotrt_program_release(program);
    return document;
}

static const json_t *thunk_field(const json_t *plan, size_t thunk, const char *path) {
    const json_t *field = json_array_get(json_object_get(plan, "thunks"), thunk);
    const char *dot = strchr(path, '.');

    if (dot)
        field = json_object_getn(field, path, (size_t)(dot - path));
    field = json_object_get(field, dot ? dot + 1 : path);

    cr_assert_not_null(field, "thunk %zu has no %s", thunk, path);
    return field;
}

int64_t thunk_number(const json_t *plan, size_t thunk, const char *path) {
    const json_t *field = thunk_field(plan, thunk, path);
    return json_is_boolean(field) ? json_is_true(field) : json_integer_value(field);
}

const char *thunk_text(const json_t *plan, size_t thunk, const char *path) {
    return json_string_value(thunk_field(plan, thunk, path));
}

size_t thunk_count(const json_t *plan) {
    return json_array_size(json_object_get(plan, "thunks"));
}

int64_t plan_number(const json_t *plan, const char *key) {
    cr_assert(json_is_number(json_object_get(plan, key)), "the plan has no %s", key);
    return (int64_t)json_number_value(json_object_get(plan, key));
}

struct written_kernel write_steps_kernel(struct arena *arena, const dotrt_plan *plan, int index,
                                         bool stand_ins) {
    const struct thunk *step = plan->steps.items[index].thunk;
    kernel_writer *write = cuda_solver_of(step)->write_kernel;
    if (stand_ins && (step->kind == THUNK_GEMM || step->kind == THUNK_SOLVE))
        write = step->kind == THUNK_GEMM ? write_plain_contraction : write_trsm_pointers;
    if (!write)
        return (struct written_kernel){0};

    int *alignments = NEW_ARRAY(arena, int, plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++)
        alignments[i] = PORT_ALIGNMENT;
    return kernel_write(arena, &(struct conditions){plan, .alignments = alignments}, step, write);
}

void add_plans_kernels(struct kernel_module *module, const dotrt_plan *plan, bool stand_ins) {
    for (int i = 0; i < plan->steps.count; i++) {
        struct written_kernel kernel = write_steps_kernel(module->arena, plan, i, stand_ins);
        if (kernel.text)
            kernel_module_add(module, &kernel);
    }
}

static dotrt_error *plan_and_add(struct kernel_module *module, dotrt_program *program,
                                 const char *solver, int architecture) {
    dotrt_plan *plan;
    GUARD_ALLOCATIONS();
    struct target target;
    cuda_target(&target);
    cuda_target_set_architecture(&target, architecture);

    TRY(plan_compile(program, &target, &(dotrt_plan_options){.solver = solver}, NULL, &plan));
    add_plans_kernels(module, plan, true);

    dotrt_plan_release(plan);
    dotrt_program_release(program);
    return NULL;
}

dotrt_error *add_kernels(struct kernel_module *module, dotrt_program *program, int architecture) {
    return plan_and_add(module, program, NULL, architecture);
}

dotrt_error *add_forced_kernels(struct kernel_module *module, dotrt_program *program,
                                const char *solver, int architecture) {
    return plan_and_add(module, program, solver, architecture);
}
