#include "tests/support/trial.h"

#include <stdlib.h>
#include <string.h>

#include "ir/data/arrays.h"

enum {
    GUARD_BYTES = 256,
    POISON = 0xff, /* NaN in most floating types */
};

dotrt_error *trial_begin(struct trial *trial, uint64_t seed) {
    dotrt_binding *binding = &trial->binding;
    if (!binding->sizes) {
        binding->sizes = trial->program->dimensions.items;
        binding->size_count = (size_t)trial->program->dimensions.count;
    }

    TRY(dotrt_program_specialize(trial->program, binding->sizes, binding->size_count,
                                 &trial->sized));
    TRY(dotrt_arrays_create(trial->sized, DOTRT_PARAMETERS, &trial->arrays[DOTRT_PARAMETERS]));
    TRY(dotrt_arrays_create(trial->sized, DOTRT_RESULTS, &trial->arrays[DOTRT_RESULTS]));
    return dotrt_arrays_randomize(trial->arrays[DOTRT_PARAMETERS], seed, 0);
}

static size_t parameter_count(const struct trial *trial) {
    return dotrt_program_port_count(trial->program, DOTRT_PARAMETERS);
}

/* NULL for the workspace. */
static const dotrt_port *port_of(const struct trial *trial, size_t buffer) {
    if (buffer < parameter_count(trial))
        return dotrt_program_port(trial->sized, DOTRT_PARAMETERS, buffer);
    return dotrt_program_port(trial->sized, DOTRT_RESULTS, buffer - parameter_count(trial));
}

static size_t allocation_bytes(const struct trial *trial, size_t buffer) {
    return trial->buffers[buffer].bytes + (size_t)3 * GUARD_BYTES;
}

static dotrt_error *allocate(struct trial *trial, size_t index) {
    const dotrt_port *port = port_of(trial, index);
    dotrt_buffer *buffer = &trial->buffers[index];

    if (port && port->alias >= 0) {
        *buffer = trial->buffers[port->alias];
        return NULL;
    }

    size_t start =
        GUARD_BYTES +
        (port && index < 64 && (trial->shifted >> index & 1) ? type_bytes(port->shape.type) : 0);
    buffer->bytes = port ? dotrt_shape_bytes(&port->shape)
                         : dotrt_executable_workspace_bytes(trial->executable);

    /* The workspace of these sizes alone lets the guards catch more. */
    if (!port && !trial->shifted && !trial->executable_options.cached_sizes)
        TRY(dotrt_executable_prepare(trial->executable, trial->binding.sizes, trial->binding.sizes,
                                     trial->binding.size_count, &buffer->bytes));
    TRY(dotrt_device_allocate(trial->device, allocation_bytes(trial, index),
                              &trial->allocations[index]));
    buffer->address = (char *)trial->allocations[index] + start;

    char *image = malloc(allocation_bytes(trial, index));
    if (!image)
        return error_out_of_memory();

    memset(image, POISON, allocation_bytes(trial, index));
    if (index < parameter_count(trial))
        memcpy(image + start, trial->arrays[DOTRT_PARAMETERS]->data[index], buffer->bytes);

    dotrt_error *error = dotrt_device_write(trial->device, trial->allocations[index], image,
                                            allocation_bytes(trial, index));
    free(image);
    return error;
}

static void free_buffers(struct trial *trial) {
    for (size_t i = 0; i < trial->buffer_count; i++)
        dotrt_device_free(trial->device, trial->allocations[i]);

    free(trial->allocations);
    free(trial->buffers);
    trial->buffer_count = 0;
    trial->allocations = NULL;
    trial->buffers = NULL;
}

dotrt_error *trial_bind(struct trial *trial) {
    size_t result_count = dotrt_program_port_count(trial->program, DOTRT_RESULTS);
    size_t count = parameter_count(trial) + result_count + 1;

    trial->options.size = sizeof trial->options;
    trial->executable_options.size = sizeof trial->executable_options;
    if (!trial->executable) {
        TRY(dotrt_plan_create(trial->program, trial->device, &trial->options, &trial->plan));
        TRY(dotrt_executable_create(trial->plan, trial->device, &trial->executable_options,
                                    &trial->executable));
    }

    if (!trial->weights)
        TRY(dotrt_weights_create(trial->device, &trial->weights));

    free_buffers(trial);
    trial->buffers = calloc(count, sizeof *trial->buffers);
    trial->allocations = calloc(count, sizeof *trial->allocations);
    if (!trial->buffers || !trial->allocations)
        return error_out_of_memory();

    trial->buffer_count = count;
    for (size_t i = 0; i < count; i++)
        TRY(allocate(trial, i));

    trial->binding = (dotrt_binding){
        .size = sizeof trial->binding,
        .executable = trial->executable,
        .parameters = trial->buffers,
        .parameter_count = parameter_count(trial),
        .results = trial->buffers + parameter_count(trial),
        .result_count = result_count,
        .workspace = trial->buffers[count - 1],
        .sizes = trial->binding.sizes,
        .size_count = trial->binding.size_count,
        .weights = trial->weights,
    };
    if (trial->direct)
        return NULL;

    if (!trial->commands)
        TRY(dotrt_commands_create(trial->device, NULL, &trial->commands));
    return dotrt_commands_record(trial->commands, &trial->binding, 1);
}

static bool is_poison(const unsigned char *bytes, size_t count) {
    return count == 0 || (bytes[0] == POISON && memcmp(bytes, bytes + 1, count - 1) == 0);
}

/* Poisons the elements of a result, so that only a write into its gaps is left to see. */
static bool gaps_are_untouched(const dotrt_shape *shape, unsigned char *bytes) {
    if (shape_is_dense(shape))
        return true;

    for (int64_t position = 0; position < shape_elements(shape); position++)
        memset(bytes + shape_offset(shape, position) * type_bytes(shape->type), POISON,
               type_bytes(shape->type));
    return is_poison(bytes, dotrt_shape_bytes(shape));
}

static bool is_intact(const struct trial *trial, size_t index, unsigned char *image) {
    const dotrt_buffer *buffer = &trial->buffers[index];
    size_t start = (size_t)((char *)buffer->address - (char *)trial->allocations[index]);
    size_t end = start + buffer->bytes;

    if (!is_poison(image, start) || !is_poison(image + end, allocation_bytes(trial, index) - end))
        return false;
    if (index >= parameter_count(trial))
        return !port_of(trial, index) ||
               gaps_are_untouched(&port_of(trial, index)->shape, image + start);

    return trial->program->ports[DOTRT_PARAMETERS].items[index].overwritten ||
           memcmp(image + start, trial->arrays[DOTRT_PARAMETERS]->data[index], buffer->bytes) == 0;
}

static dotrt_error *inspect(const struct trial *trial, size_t index) {
    unsigned char *image = malloc(allocation_bytes(trial, index));
    if (!image)
        return error_out_of_memory();

    dotrt_error *error = dotrt_device_read(trial->device, image, trial->allocations[index],
                                           allocation_bytes(trial, index));
    if (!error && !is_intact(trial, index, image))
        error = error_new(DOTRT_MISMATCH, "the run wrote where it may not, in or around buffer %zu",
                          index);

    free(image);
    return error;
}

dotrt_error *trial_enqueue(const struct trial *trial, void *stream) {
    return trial->direct ? dotrt_run(&trial->binding, stream)
                         : dotrt_commands_launch(trial->commands, stream);
}

dotrt_error *trial_fetch(struct trial *trial) {
    TRY(dotrt_device_wait(trial->device, NULL));

    for (int i = 0; i < trial->arrays[DOTRT_RESULTS]->count; i++) {
        const dotrt_buffer *buffer = &trial->buffers[parameter_count(trial) + i];
        TRY(dotrt_device_read(trial->device, trial->arrays[DOTRT_RESULTS]->data[i], buffer->address,
                              buffer->bytes));
    }
    return NULL;
}

dotrt_error *trial_launch(struct trial *trial) {
    TRY(trial_enqueue(trial, NULL));
    TRY(trial_fetch(trial));

    for (size_t i = 0; i < trial->buffer_count; i++) {
        if (trial->allocations[i])
            TRY(inspect(trial, i));
    }
    return NULL;
}

dotrt_error *trial_check(struct trial *trial, dotrt_check_report *report) {
    TRY(trial_bind(trial));
    TRY(trial_launch(trial));
    return dotrt_check(trial->executable, trial->arrays[DOTRT_PARAMETERS],
                       trial->arrays[DOTRT_RESULTS], report);
}

void trial_reset(struct trial *trial) {
    free_buffers(trial);
    dotrt_weights_release(trial->weights);
    dotrt_arrays_release(trial->arrays[DOTRT_PARAMETERS]);
    dotrt_arrays_release(trial->arrays[DOTRT_RESULTS]);
    dotrt_program_release(trial->sized);

    trial->weights = NULL;
    trial->arrays[DOTRT_PARAMETERS] = trial->arrays[DOTRT_RESULTS] = NULL;
    trial->sized = NULL;
}

void trial_release(struct trial *trial) {
    dotrt_commands_release(trial->commands);
    trial_reset(trial);

    dotrt_executable_release(trial->executable);
    dotrt_plan_release(trial->plan);
    dotrt_program_release(trial->program);
}
