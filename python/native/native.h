/* dotrt._native: wraps dotrt.h for Python, on the stable ABI. _native.pyi lists its functions.
 *
 * Handles are capsules, and arrays are DLPack capsules. The functions below follow Python's
 * convention: NULL, false or 0 means that an exception has been set. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "dotrt.h"

/* ---- Errors and handles ---- */

PyObject *raise_code(dotrt_code code, const char *format, ...);

/* These two free the error, which may be NULL, and raise it as an exception. */
bool succeeded(dotrt_error *error);
PyObject *none_unless(dotrt_error *error);

/* Lets other threads run during a call of the library. */
#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *thread_ = PyEval_SaveThread();                                              \
        statement;                                                                                 \
        PyEval_RestoreThread(thread_);                                                             \
    } while (0)

enum kind {
    PROGRAM,
    PLAN,
    DEVICE,
    EXECUTABLE,
    COMMANDS,
    WEIGHTS,
    MEMORY,
};

/* Takes ownership of the handle, even on failure. `parent` is the device for MEMORY, and NULL for
 * the other kinds. */
PyObject *wrap(enum kind kind, void *handle, PyObject *parent);
void *unwrap(enum kind kind, PyObject *capsule);

/* Converters for PyArg_ParseTuple's "O&". */
int to_program(PyObject *object, void *program);
int to_plan(PyObject *object, void *plan); /* takes an executable too */
int to_device(PyObject *object, void *device);
int to_executable(PyObject *object, void *executable);
int to_commands(PyObject *object, void *commands);
int to_weights(PyObject *object, void *weights); /* takes None too */
int to_stream(PyObject *object, void *stream);

PyObject *tuple_of(const int64_t *values, int32_t count);

/* Takes a tuple of up to DOTRT_MAX_RANK integers. */
bool read_tuple(PyObject *tuple, int64_t *values, int32_t *count);

/* ---- Sizes ---- */

struct sizes {
    dotrt_size *items; /* the names belong to the Python object that they were read from */
    size_t count;
};

/* A converter for "O&", from a dict. After it succeeds, the caller frees the items with
 * PyMem_Free. */
int to_sizes(PyObject *dict, void *destination);

/* ---- Arrays ---- */

/* Gives an array's shape, and DLPack's device type and device id. */
bool array_shape(PyObject *capsule, dotrt_shape *shape, int32_t place[2]);

/* The memory that an array spans. It is valid while the capsule lives. */
bool array_buffer(PyObject *capsule, bool writes, dotrt_buffer *buffer);

/* Not every framework aligns its memory, so a workspace has spare bytes to align the start. */
dotrt_buffer aligned_workspace(dotrt_buffer memory);

/* ---- Each file's functions ---- */

extern PyMethodDef array_methods[], device_methods[], program_methods[], running_methods[],
    size_methods[], xla_methods[];
