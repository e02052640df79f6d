/* Running, recording and tuning an executable on arrays. */
#include "native.h"

enum {
    WORKSPACE_ALIGNMENT = 256
};

static bool read_buffers(PyObject *capsules, bool writes, dotrt_buffer *buffers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!array_buffer(PyList_GetItem(capsules, (Py_ssize_t)i), writes, &buffers[i]))
            return false;
    }
    return true;
}

dotrt_buffer aligned_workspace(dotrt_buffer memory) {
    size_t skipped = -(uintptr_t)memory.address % WORKSPACE_ALIGNMENT;
    return skipped <= memory.bytes
               ? (dotrt_buffer){(char *)memory.address + skipped, memory.bytes - skipped}
               : memory;
}

static bool read_workspace(PyObject *capsule, dotrt_buffer *workspace) {
    if (capsule == Py_None)
        return true;
    if (!array_buffer(capsule, true, workspace))
        return false;

    *workspace = aligned_workspace(*workspace);
    return true;
}

static void release_binding(dotrt_binding *binding) {
    PyMem_Free((void *)binding->parameters);
    PyMem_Free((void *)binding->sizes);
}

/* A converter for "O&". After it succeeds, the caller releases the binding. */
static int to_binding(PyObject *tuple, void *destination) {
    dotrt_binding *binding = destination;
    PyObject *parameters, *results, *workspace;
    struct sizes sizes;

    /* PyArg_ParseTuple calls the converter again with NULL to clean up, if a later argument
     * fails. */
    if (!tuple) {
        release_binding(binding);
        return 0;
    }

    *binding = (dotrt_binding){sizeof *binding};
    if (!PyArg_ParseTuple(tuple, "O&O!O!OO&O&", to_executable, &binding->executable, &PyList_Type,
                          &parameters, &PyList_Type, &results, &workspace, to_weights,
                          &binding->weights, to_sizes, &sizes))
        return 0;

    binding->sizes = sizes.items;
    binding->size_count = sizes.count;
    binding->parameter_count = (size_t)PyList_Size(parameters);
    binding->result_count = (size_t)PyList_Size(results);

    dotrt_buffer *buffers =
        PyMem_Calloc(binding->parameter_count + binding->result_count, sizeof *buffers);
    if (!buffers) {
        release_binding(binding);
        PyErr_NoMemory();
        return 0;
    }

    binding->parameters = buffers;
    binding->results = buffers + binding->parameter_count;
    if (read_buffers(parameters, false, buffers, binding->parameter_count) &&
        read_buffers(results, true, buffers + binding->parameter_count, binding->result_count) &&
        read_workspace(workspace, &binding->workspace))
        return Py_CLEANUP_SUPPORTED;

    release_binding(binding);
    return 0;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dotrt_binding binding;
    dotrt_error *error;
    void *stream;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_binding, &binding, to_stream, &stream))
        return NULL;

    WITHOUT_GIL(error = dotrt_run(&binding, stream));
    release_binding(&binding);
    return none_unless(error);
}

static PyObject *tune(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dotrt_binding binding;
    dotrt_executable *tuned;
    dotrt_error *error;
    if (!PyArg_ParseTuple(arguments, "O&", to_binding, &binding))
        return NULL;

    WITHOUT_GIL(error = dotrt_tune(&binding, NULL, &tuned));
    release_binding(&binding);
    return succeeded(error) ? wrap(EXECUTABLE, tuned, NULL) : NULL;
}

static PyObject *create_commands(PyObject *Py_UNUSED(module), PyObject *capsule) {
    dotrt_device *device;
    dotrt_commands *commands;

    if (!to_device(capsule, &device) || !succeeded(dotrt_commands_create(device, NULL, &commands)))
        return NULL;
    return wrap(COMMANDS, commands, NULL);
}

static PyObject *create_weights(PyObject *Py_UNUSED(module), PyObject *capsule) {
    dotrt_device *device;
    dotrt_weights *weights;

    if (!to_device(capsule, &device) || !succeeded(dotrt_weights_create(device, &weights)))
        return NULL;
    return wrap(WEIGHTS, weights, NULL);
}

static PyObject *record(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dotrt_commands *commands;
    dotrt_binding binding;
    dotrt_error *error;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_commands, &commands, to_binding, &binding))
        return NULL;

    WITHOUT_GIL(error = dotrt_commands_record(commands, &binding, 1));
    release_binding(&binding);
    return none_unless(error);
}

static PyObject *launch(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dotrt_commands *commands;
    dotrt_error *error;
    void *stream;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_commands, &commands, to_stream, &stream))
        return NULL;

    WITHOUT_GIL(error = dotrt_commands_launch(commands, stream));
    return none_unless(error);
}

PyMethodDef running_methods[] = {
    {"run", run, METH_VARARGS},
    {"tune", tune, METH_VARARGS},
    {"create_commands", create_commands, METH_O},
    {"create_weights", create_weights, METH_O},
    {"record", record, METH_VARARGS},
    {"launch", launch, METH_VARARGS},
    {NULL},
};
