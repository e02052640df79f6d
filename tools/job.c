/* The steps that take one program from a plan to checked results. All commands share them. */
#include "job.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum status import_tuning(const struct arguments *arguments, dotrt_device *device) {
    for (size_t i = 0; i < arguments->tuning_imports.count; i++)
        TRY(report(dotrt_device_import_tuning(device, arguments->tuning_imports.items[i])));
    return STATUS_SUCCESS;
}

static uint32_t saturated(uint64_t number) {
    return number < UINT32_MAX ? (uint32_t)number : UINT32_MAX;
}

dotrt_rank job_rank(const struct job *job) {
    return job->communicator ? dotrt_communicator_rank(job->communicator)
                             : (dotrt_rank){.count = 1};
}

dotrt_error *open_named_device(const struct arguments *arguments, const char *name,
                               dotrt_device **device) {
    dotrt_device_options options = {sizeof options,
                                    .multiprocessors = saturated(arguments->multiprocessors),
                                    .target = arguments->target};
    return dotrt_device_open(name, &options, device);
}

enum status open_device(const struct arguments *arguments, dotrt_device **device) {
    const char *name = arguments->is_offline ? arguments->target : arguments->device;
    TRY(report(open_named_device(arguments, name, device)));

    if (strcmp(name, "auto") == 0)
        fprintf(stderr, "device: %s (%s)\n", dotrt_device_name(*device),
                dotrt_device_description(*device));

    bool is_cpu = strcmp(dotrt_device_name(*device), "cpu") == 0;
    enum status status;
    if (is_cpu && arguments->multiprocessors > 0)
        status = fail("--multiprocessors is for a GPU; DOTRT_THREADS limits the CPU");
    else if (is_cpu && arguments->target)
        status = fail("a plan for --target runs only on a GPU; explain and compile need none");
    else
        status = import_tuning(arguments, *device);

    if (status != STATUS_SUCCESS) {
        dotrt_device_release(*device);
        *device = NULL;
    }
    return status;
}

/* Joins the words with commas. The caller frees the result, which is NULL if memory ran out. */
static char *join(struct words words) {
    size_t size = 1;
    for (size_t i = 0; i < words.count; i++)
        size += strlen(words.items[i]) + 1;

    char *list = calloc(size, 1);
    for (size_t i = 0, used = 0; list && i < words.count; i++)
        used +=
            (size_t)snprintf(list + used, size - used, "%s%s", i > 0 ? "," : "", words.items[i]);
    return list;
}

static void print_dump(void *user, const char *pass, const char *text) {
    (void)user;
    fprintf(stderr, "// after %s\n%s\n", pass, text);
}

static enum status plan_program(struct job *job) {
    const struct arguments *arguments = job->arguments;
    char *disabled = join(arguments->disabled_passes);
    char *dumped = join(arguments->dumped_passes);

    dotrt_plan_options options = {
        .size = sizeof options,
        .target = arguments->target ? arguments->target : arguments->device,
        .solver = arguments->solver,
        .disable_passes = disabled,
        .dump_after = dumped,
        .dump = print_dump,
        .max_branches = saturated(arguments->branches),
        .allow_tf32 = arguments->allow_tf32,
        .allow_fast_fp8 = arguments->allow_fast_fp8,
        .allow_atomics = arguments->allow_atomics,
        .reassociate = arguments->reassociate,
        .use_tuning = arguments->use_tuning || arguments->tuning_imports.count > 0,
        .max_workspace_bytes = arguments->memory_limit,
        .constants = job->constants,
        .constant_count = job->constant_count,
        .link_bandwidth = 1e9 * arguments->link_speed,
    };
    enum status status =
        disabled && dumped
            ? report(dotrt_plan_create(job->program, job->device, &options, &job->plan))
            : fail("out of memory");
    free(disabled);
    free(dumped);
    return status;
}

enum status job_plan(struct job *job) {
    TRY(job_find_sizes(job));
    TRY(report(
        dotrt_program_specialize(job->program, job->sizes, job->size_count, &job->specialized)));
    TRY(job_choose_constants(job));
    TRY(plan_program(job));

    if (dotrt_plan_notice(job->plan))
        fprintf(stderr, "%s\n", dotrt_plan_notice(job->plan));
    return STATUS_SUCCESS;
}

static enum status allocate_side(struct job *job, dotrt_side side) {
    size_t count = dotrt_program_port_count(job->program, side);
    dotrt_buffer *buffers = job->buffers[side] = calloc(count + 1, sizeof *buffers);
    if (!buffers)
        return fail("out of memory");

    for (size_t i = 0; i < count; i++) {
        const dotrt_port *port = dotrt_program_port(job->specialized, side, i);
        buffers[i].bytes = dotrt_shape_bytes(&port->shape);

        if (port->alias >= 0)
            buffers[i] = job->buffers[DOTRT_PARAMETERS][port->alias];
        else
            TRY(report(dotrt_device_allocate(job->device, buffers[i].bytes, &buffers[i].address)));
    }
    return STATUS_SUCCESS;
}

enum status job_allocate(struct job *job) {
    TRY(job_verify_memory(job));
    TRY(report(dotrt_arrays_create(job->specialized, DOTRT_RESULTS, &job->arrays[DOTRT_RESULTS])));
    TRY(allocate_side(job, DOTRT_PARAMETERS));
    return allocate_side(job, DOTRT_RESULTS);
}

/* Describes everything, apart from the program, that decides which collectives a rank calls. The
 * caller frees the text. */
static char *describe_run(const struct job *job) {
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;

    fprintf(stream, "%s --check, with %zu --dump-value", job->arguments->check ? "with" : "without",
            job->arguments->dumped_values.count);
    for (size_t i = 0; i < job->size_count; i++)
        fprintf(stream, ", %s=%" PRId64, job->sizes[i].name, job->sizes[i].value);

    if (fclose(stream) == 0)
        return text;
    free(text);
    return NULL;
}

enum status job_verify_ranks(const struct job *job) {
    uint32_t ranks = dotrt_program_rank_count(job->program);

    for (size_t i = 0; ranks > 1 && !job->communicator && i < dotrt_plan_thunk_count(job->plan);
         i++) {
        dotrt_thunk thunk = {.size = sizeof thunk};
        TRY(report(dotrt_plan_thunk(job->plan, i, &thunk)));

        if (strcmp(thunk.solver, "mpi") == 0 || strcmp(thunk.solver, "nccl") == 0)
            return fail("'%s' is for %" PRIu32 " ranks, so 'mpirun -n %" PRIu32
                        " dotrt run' runs it; "
                        "to time or tune one of its dots, take that by itself with --only NAME",
                        dotrt_program_name(job->program), ranks, ranks);
    }
    return STATUS_SUCCESS;
}

static enum status create_executable(struct job *job) {
    TRY(job_verify_ranks(job));

    char *run = describe_run(job);
    dotrt_executable_options options = {sizeof options, .communicator = job->communicator,
                                        .agreement = run};
    enum status status =
        run ? report(dotrt_executable_create(job->plan, job->device, &options, &job->executable))
            : fail("out of memory");
    free(run);
    return status;
}

enum status job_prepare(struct job *job) {
    TRY(create_executable(job));
    return job_verify_memory(job);
}

static void unbind(struct job *job) {
    dotrt_commands_release(job->commands);
    dotrt_weights_release(job->binding.weights);
    dotrt_device_free(job->device, job->binding.workspace.address);

    job->commands = NULL;
    job->binding = (dotrt_binding){0};
}

enum status job_prepare_sizes(const struct job *job, size_t *workspace_bytes) {
    return report(dotrt_executable_prepare(job->executable, job->sizes, job->sizes, job->size_count,
                                           workspace_bytes));
}

enum status job_bind(struct job *job) {
    unbind(job);
    job->binding = (dotrt_binding){
        .size = sizeof job->binding,
        .executable = job->executable,
        .parameters = job->buffers[DOTRT_PARAMETERS],
        .parameter_count = dotrt_program_port_count(job->program, DOTRT_PARAMETERS),
        .results = job->buffers[DOTRT_RESULTS],
        .result_count = dotrt_program_port_count(job->program, DOTRT_RESULTS),
        .sizes = job->sizes,
        .size_count = job->size_count,
    };

    dotrt_buffer *workspace = &job->binding.workspace;
    TRY(job_prepare_sizes(job, &workspace->bytes));
    TRY(report(dotrt_device_allocate(job->device, workspace->bytes, &workspace->address)));
    TRY(report(dotrt_weights_create(job->device, &job->binding.weights)));
    if (job->arguments->no_graph)
        return STATUS_SUCCESS;

    TRY(report(dotrt_commands_create(job->device, NULL, &job->commands)));
    return report(dotrt_commands_record(job->commands, &job->binding, 1));
}

enum status job_launch(const struct job *job) {
    return report(job->commands ? dotrt_commands_launch(job->commands, NULL)
                                : dotrt_run(&job->binding, NULL));
}

enum status job_read_inputs(struct job *job) {
    const struct arguments *arguments = job->arguments;
    struct words inputs = arguments->inputs;
    dotrt_arrays **parameters = &job->arrays[DOTRT_PARAMETERS];
    TRY(report(dotrt_arrays_create(job->specialized, DOTRT_PARAMETERS, parameters)));

    bool has_files = inputs.count > 0;
    for (size_t i = 0; i < dotrt_program_port_count(job->program, DOTRT_PARAMETERS); i++)
        has_files |= dotrt_program_port(job->program, DOTRT_PARAMETERS, i)->file != NULL;

    if (inputs.count == 0)
        TRY(report(dotrt_arrays_randomize(*parameters, arguments->seed, arguments->input_scale)));
    if (has_files)
        TRY(report(dotrt_arrays_read(*parameters, inputs.items, inputs.count)));
    return job_upload(job, *parameters);
}

enum status job_upload(struct job *job, const dotrt_arrays *parameters) {
    for (size_t i = 0; i < dotrt_program_port_count(job->program, DOTRT_PARAMETERS); i++) {
        dotrt_buffer buffer = job->buffers[DOTRT_PARAMETERS][i];
        const void *data = dotrt_arrays_data(parameters, i);
        TRY(report(dotrt_device_write(job->device, buffer.address, data, buffer.bytes)));
    }
    return report(dotrt_weights_refresh(job->binding.weights, NULL));
}

enum status job_execute(struct job *job) {
    TRY(job_launch(job));
    TRY(report(dotrt_device_wait(job->device, NULL)));

    for (size_t i = 0; i < dotrt_program_port_count(job->program, DOTRT_RESULTS); i++) {
        dotrt_buffer buffer = job->buffers[DOTRT_RESULTS][i];
        void *data = dotrt_arrays_data(job->arrays[DOTRT_RESULTS], i);
        TRY(report(dotrt_device_read(job->device, data, buffer.address, buffer.bytes)));
    }
    return STATUS_SUCCESS;
}

enum status job_check(struct job *job) {
    dotrt_check_report found = {.size = sizeof found};
    TRY(report(dotrt_check(job->executable, job->arrays[DOTRT_PARAMETERS],
                           job->arrays[DOTRT_RESULTS], &found)));

    if (found.overflow && job->arguments->inputs.count == 0) {
        fail("the check does not pass: '%s' overflowed on the generated inputs, so later values "
             "prove nothing; try a smaller --input-scale, or give --input",
             found.overflow);
        return STATUS_MISMATCH;
    }

    if (found.unproven) {
        fail("the check does not pass: no element differs, but nearly all of '%s' are undecided, "
             "being too near a jump, a pole or an overflow",
             found.unproven);
        return STATUS_MISMATCH;
    }

    fprintf(stderr,
            "check passed: %" PRIu64 " elements of %" PRIu64
            " instruction%s; the largest error is %.2f of its bound\n",
            found.elements, found.instructions, plural(found.instructions), found.worst_ratio);
    if (found.unchecked > 0)
        fprintf(stderr,
                "the program is large, so the results of %" PRIu64
                " collective%s were taken as they arrived\n",
                found.unchecked, plural(found.unchecked));
    if (found.sampled > 0)
        fprintf(stderr,
                "the program is large, so %" PRIu64
                " of them %s sampled: the corners and a few thousand elements, "
                "each computed from the instruction's actual operands\n",
                found.sampled, found.sampled == 1 ? "was" : "were");
    if (found.undecided > 0)
        fprintf(stderr,
                "%" PRIu64
                " elements could not be decided, being too near a jump, a pole or an overflow\n",
                found.undecided);
    return STATUS_SUCCESS;
}

enum status job_specialized_plan(const struct job *job, dotrt_plan **plan) {
    const dotrt_plan *general =
        job->executable ? dotrt_executable_plan(job->executable) : job->plan;
    return report(dotrt_plan_specialize(general, job->sizes, job->size_count, plan));
}

enum status job_explain(const struct job *job, dotrt_explanation form, char **text) {
    dotrt_plan *plan;
    TRY(job_specialized_plan(job, &plan));

    enum status status = report(dotrt_plan_explain(plan, form, text));
    dotrt_plan_release(plan);
    return status;
}

/* Frees the text. */
static enum status read_explanation(char *text, json_t **description) {
    *description = json_loads(text, 0, NULL);
    dotrt_text_free(text);
    return *description ? STATUS_SUCCESS : fail("out of memory");
}

enum status job_describe(const struct job *job, json_t **plan) {
    char *text;
    TRY(job_explain(job, DOTRT_EXPLAIN_JSON, &text));
    return read_explanation(text, plan);
}

enum status describe_plan(const dotrt_plan *plan, json_t **description) {
    char *text;
    TRY(report(dotrt_plan_explain(plan, DOTRT_EXPLAIN_JSON, &text)));
    return read_explanation(text, description);
}

void job_release(struct job *job) {
    unbind(job);

    for (dotrt_side side = DOTRT_PARAMETERS; side <= DOTRT_RESULTS; side++) {
        for (size_t i = 0; job->buffers[side] && i < dotrt_program_port_count(job->program, side);
             i++) {
            if (dotrt_program_port(job->specialized, side, i)->alias < 0)
                dotrt_device_free(job->device, job->buffers[side][i].address);
        }
        free(job->buffers[side]);
        dotrt_arrays_release(job->arrays[side]);
    }

    dotrt_executable_release(job->executable);
    dotrt_plan_release(job->plan);
    dotrt_program_release(job->specialized);
    dotrt_module_release(job->module);
    free(job->sizes);
    free(job->bounds);
    dotrt_program_release(job->as_read);
    free(job->constants);
}
