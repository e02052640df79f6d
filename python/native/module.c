/* Initialises the module, and converts errors, handles and tuples between C and Python. */
#include "native.h"

#include <stdarg.h>
#include <string.h>

/* ---- Errors ---- */

PyObject *raise_code(dotrt_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);

    PyObject *errors = message ? PyImport_ImportModule("dotrt.errors") : NULL;
    PyObject *class = errors ? PyObject_CallMethod(errors, "_class_of", "i", (int)code) : NULL;
    if (class)
        PyErr_SetObject(class, message);

    Py_XDECREF(class);
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return NULL;
}

bool succeeded(dotrt_error *error) {
    if (!error)
        return true;

    raise_code(dotrt_error_code(error), "%s", dotrt_error_message(error));
    dotrt_error_free(error);
    return false;
}

PyObject *none_unless(dotrt_error *error) {
    return succeeded(error) ? Py_NewRef(Py_None) : NULL;
}

/* ---- Handles ---- */

static const char *const kind_names[] = {
    [PROGRAM] = "dotrt.program", [DEVICE] = "dotrt.device",     [EXECUTABLE] = "dotrt.executable",
    [PLAN] = "dotrt.plan",       [COMMANDS] = "dotrt.commands", [MEMORY] = "dotrt.memory",
    [WEIGHTS] = "dotrt.weights",
};

static void release(enum kind kind, void *handle, PyObject *parent) {
    switch (kind) {
    case PROGRAM:
        dotrt_program_release(handle);
        break;
    case PLAN:
        dotrt_plan_release(handle);
        break;
    case DEVICE:
        dotrt_device_release(handle);
        break;
    case EXECUTABLE:
        dotrt_executable_release(handle);
        break;
    case COMMANDS:
        dotrt_commands_release(handle);
        break;
    case WEIGHTS:
        dotrt_weights_release(handle);
        break;
    case MEMORY:
        dotrt_device_free(unwrap(DEVICE, parent), handle);
        break;
    }
}

static void destroy_capsule(PyObject *capsule) {
    PyObject *parent = PyCapsule_GetContext(capsule);
    enum kind kind = PROGRAM;
    while (!PyCapsule_IsValid(capsule, kind_names[kind]))
        kind++;

    release(kind, unwrap(kind, capsule), parent);
    Py_XDECREF(parent);
}

PyObject *wrap(enum kind kind, void *handle, PyObject *parent) {
    PyObject *capsule = PyCapsule_New(handle, kind_names[kind], NULL);
    if (!capsule || PyCapsule_SetContext(capsule, parent) != 0 ||
        PyCapsule_SetDestructor(capsule, destroy_capsule) != 0) {
        Py_XDECREF(capsule);
        release(kind, handle, parent);
        return NULL;
    }

    Py_XINCREF(parent);
    return capsule;
}

void *unwrap(enum kind kind, PyObject *capsule) {
    return PyCapsule_GetPointer(capsule, kind_names[kind]);
}

static int convert(enum kind kind, PyObject *object, void *destination) {
    void *handle = unwrap(kind, object);
    memcpy(destination, &handle, sizeof handle);
    return handle != NULL;
}

int to_program(PyObject *object, void *program) {
    return convert(PROGRAM, object, program);
}

int to_plan(PyObject *object, void *plan) {
    if (!PyCapsule_IsValid(object, kind_names[EXECUTABLE]))
        return convert(PLAN, object, plan);

    *(const dotrt_plan **)plan = dotrt_executable_plan(unwrap(EXECUTABLE, object));
    return 1;
}

int to_device(PyObject *object, void *device) {
    return convert(DEVICE, object, device);
}

int to_executable(PyObject *object, void *executable) {
    return convert(EXECUTABLE, object, executable);
}

int to_weights(PyObject *object, void *weights) {
    return object == Py_None || convert(WEIGHTS, object, weights);
}

int to_commands(PyObject *object, void *commands) {
    return convert(COMMANDS, object, commands);
}

int to_stream(PyObject *object, void *stream) {
    *(void **)stream = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

/* ---- Tuples ---- */

PyObject *tuple_of(const int64_t *values, int32_t count) {
    PyObject *tuple = PyTuple_New(count);

    for (int32_t i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

bool read_tuple(PyObject *tuple, int64_t *values, int32_t *count) {
    Py_ssize_t size = PyTuple_Size(tuple);
    if (size > DOTRT_MAX_RANK)
        raise_code(DOTRT_UNSUPPORTED, "an array has %zd dimensions, and the limit is %d", size,
                   DOTRT_MAX_RANK);

    for (*count = 0; *count < size && !PyErr_Occurred(); ++*count)
        values[*count] = PyLong_AsLongLong(PyTuple_GetItem(tuple, *count));
    return !PyErr_Occurred();
}

/* ---- The module ---- */

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "dotrt._native"};

/* NOLINTNEXTLINE(readability-identifier-naming): Python chooses this name */
PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);

    if (module && (PyModule_AddStringConstant(module, "version", dotrt_version()) != 0 ||
                   PyModule_AddFunctions(module, array_methods) != 0 ||
                   PyModule_AddFunctions(module, device_methods) != 0 ||
                   PyModule_AddFunctions(module, program_methods) != 0 ||
                   PyModule_AddFunctions(module, running_methods) != 0 ||
                   PyModule_AddFunctions(module, size_methods) != 0))
        Py_CLEAR(module);

#ifdef DOTRT_XLA
    if (module && PyModule_AddFunctions(module, xla_methods) != 0)
        Py_CLEAR(module);
#endif
    return module;
}
