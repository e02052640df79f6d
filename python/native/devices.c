/* Python functions that open a device, and allocate, read and write its memory. */
#include "native.h"

static PyObject *open_device(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    dotrt_device *device;
    dotrt_error *error;
    if (!PyArg_ParseTuple(arguments, "s", &name))
        return NULL;

    WITHOUT_GIL(error = dotrt_device_open(name, NULL, &device));
    if (!succeeded(error))
        return NULL;

    PyObject *capsule = wrap(DEVICE, device, NULL);
    return capsule ? Py_BuildValue("Ns", capsule, dotrt_device_name(device)) : NULL;
}

static PyObject *allocate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    Py_ssize_t bytes;
    dotrt_device *device;
    dotrt_error *error;
    void *memory;
    if (!PyArg_ParseTuple(arguments, "On", &capsule, &bytes) || !to_device(capsule, &device))
        return NULL;

    /* A capsule cannot hold NULL. */
    WITHOUT_GIL(error = dotrt_device_allocate(device, bytes > 0 ? (size_t)bytes : 1, &memory));
    return succeeded(error) ? wrap(MEMORY, memory, capsule) : NULL;
}

static PyObject *transfer(PyObject *arguments, bool to_host) {
    dotrt_device *device;
    PyObject *destination, *source;
    dotrt_buffer to, from;
    dotrt_error *error;
    if (!PyArg_ParseTuple(arguments, "O&OO", to_device, &device, &destination, &source) ||
        !array_buffer(destination, true, &to) || !array_buffer(source, false, &from))
        return NULL;

    if (to.bytes != from.bytes)
        return raise_code(DOTRT_INVALID, "%zu bytes cannot fill %zu", from.bytes, to.bytes);

    WITHOUT_GIL(error = (to_host ? dotrt_device_read : dotrt_device_write)(device, to.address,
                                                                           from.address, to.bytes));
    return none_unless(error);
}

static PyObject *read_memory(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return transfer(arguments, true);
}

static PyObject *write_memory(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return transfer(arguments, false);
}

static PyObject *wait_for_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dotrt_device *device;
    dotrt_error *error;
    void *stream;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_device, &device, to_stream, &stream))
        return NULL;

    WITHOUT_GIL(error = dotrt_device_wait(device, stream));
    return none_unless(error);
}

PyMethodDef device_methods[] = {
    {"open_device", open_device, METH_VARARGS}, {"allocate", allocate, METH_VARARGS},
    {"read", read_memory, METH_VARARGS},        {"write", write_memory, METH_VARARGS},
    {"wait", wait_for_stream, METH_VARARGS},    {NULL},
};
