/* Arrays as DLPack capsules. One that is passed in is only borrowed: it keeps its name, and so
 * releases its array when it dies. */
#include "native.h"

#include <stdlib.h>

#include "dlpack.h"

/* The 4-bit types have no lanes here, since no framework exports them packed. */
static const struct dlpack_type dlpack_types[] = {
    [DOTRT_PRED] = {DLPACK_BOOL, 8, 1},
    [DOTRT_S8] = {DLPACK_INT, 8, 1},
    [DOTRT_S16] = {DLPACK_INT, 16, 1},
    [DOTRT_S32] = {DLPACK_INT, 32, 1},
    [DOTRT_S64] = {DLPACK_INT, 64, 1},
    [DOTRT_U8] = {DLPACK_UINT, 8, 1},
    [DOTRT_U16] = {DLPACK_UINT, 16, 1},
    [DOTRT_U32] = {DLPACK_UINT, 32, 1},
    [DOTRT_U64] = {DLPACK_UINT, 64, 1},
    [DOTRT_F8E4M3FN] = {DLPACK_F8E4M3FN, 8, 1},
    [DOTRT_F8E5M2] = {DLPACK_F8E5M2, 8, 1},
    [DOTRT_F8E4M3] = {DLPACK_F8E4M3, 8, 1},
    [DOTRT_F8E3M4] = {DLPACK_F8E3M4, 8, 1},
    [DOTRT_F8E4M3FNUZ] = {DLPACK_F8E4M3FNUZ, 8, 1},
    [DOTRT_F8E5M2FNUZ] = {DLPACK_F8E5M2FNUZ, 8, 1},
    [DOTRT_F8E4M3B11FNUZ] = {DLPACK_F8E4M3B11FNUZ, 8, 1},
    [DOTRT_F8E8M0FNU] = {DLPACK_F8E8M0FNU, 8, 1},
    [DOTRT_F16] = {DLPACK_FLOAT, 16, 1},
    [DOTRT_BF16] = {DLPACK_BFLOAT, 16, 1},
    [DOTRT_F32] = {DLPACK_FLOAT, 32, 1},
    [DOTRT_F64] = {DLPACK_FLOAT, 64, 1},
    [DOTRT_C64] = {DLPACK_COMPLEX, 64, 1},
    [DOTRT_C128] = {DLPACK_COMPLEX, 128, 1},
};

enum {
    TYPE_COUNT = sizeof dlpack_types / sizeof dlpack_types[0]
};

static int to_dlpack_type(PyObject *object, void *type) {
    long number = PyLong_AsLong(object);
    if (number >= 0 && number < TYPE_COUNT && dlpack_types[number].lanes == 1) {
        *(struct dlpack_type *)type = dlpack_types[number];
        return 1;
    }

    if (!PyErr_Occurred())
        raise_code(DOTRT_UNSUPPORTED, "arrays of 4-bit integers cannot be exchanged");
    return 0;
}

static bool find_type(struct dlpack_type wanted, dotrt_type *type) {
    for (int i = DOTRT_S4; wanted.lanes == 1 && i < TYPE_COUNT; i++) {
        if (dlpack_types[i].code == wanted.code && dlpack_types[i].bits == wanted.bits) {
            *type = (dotrt_type)i;
            return true;
        }
    }

    raise_code(DOTRT_UNSUPPORTED,
               "an array has a type that dotrt lacks: DLPack's code %d, with %d bits and %d lanes",
               wanted.code, wanted.bits, wanted.lanes);
    return false;
}

/* ---- Other libraries' arrays ---- */

struct array {
    struct dlpack_tensor *tensor;
    dotrt_shape shape; /* its strides may be negative */
    bool is_read_only;
};

static bool find_tensor(PyObject *capsule, struct array *array) {
    if (PyCapsule_IsValid(capsule, DLPACK_PLAIN)) {
        struct dlpack_plain *plain = PyCapsule_GetPointer(capsule, DLPACK_PLAIN);
        array->tensor = &plain->tensor;
        array->is_read_only = false;
        return true;
    }

    struct dlpack_versioned *versioned = PyCapsule_GetPointer(capsule, DLPACK_VERSIONED);
    if (!versioned)
        return false;
    if (versioned->major_version != DLPACK_MAJOR_VERSION) {
        raise_code(DOTRT_UNSUPPORTED, "an array comes in version %u of DLPack, and dotrt reads %d",
                   versioned->major_version, DLPACK_MAJOR_VERSION);
        return false;
    }

    array->tensor = &versioned->tensor;
    array->is_read_only = versioned->flags & DLPACK_READ_ONLY;
    return true;
}

static bool read_array(PyObject *capsule, struct array *array) {
    if (!find_tensor(capsule, array))
        return false;

    const struct dlpack_tensor *tensor = array->tensor;
    dotrt_shape *shape = &array->shape;
    if (tensor->rank > DOTRT_MAX_RANK) {
        raise_code(DOTRT_UNSUPPORTED, "an array has %d dimensions, and the limit is %d",
                   tensor->rank, DOTRT_MAX_RANK);
        return false;
    }

    int64_t dense = 1;
    shape->rank = tensor->rank;
    for (int32_t d = tensor->rank - 1; d >= 0; d--) {
        /* Libraries differ in the stride of an extent of 1, which means nothing. */
        shape->dims[d] = tensor->dims[d];
        shape->strides[d] = tensor->strides && tensor->dims[d] > 1 ? tensor->strides[d] : dense;
        dense *= tensor->dims[d];
    }
    return find_type(tensor->type, &shape->type);
}

bool array_buffer(PyObject *capsule, bool writes, dotrt_buffer *buffer) {
    struct array array;
    if (!read_array(capsule, &array))
        return false;
    if (writes && array.is_read_only) {
        raise_code(DOTRT_INVALID, "the program updates an array in place, but it is read-only");
        return false;
    }

    int64_t lowest = 0;
    for (int32_t d = 0; d < array.shape.rank; d++) {
        if (array.shape.strides[d] < 0) {
            lowest += (array.shape.dims[d] - 1) * array.shape.strides[d];
            array.shape.strides[d] = -array.shape.strides[d];
        }
    }

    *buffer = (dotrt_buffer){array.tensor->data, dotrt_shape_bytes(&array.shape)};
    if (buffer->bytes > 0)
        buffer->address = (char *)buffer->address + array.tensor->byte_offset +
                          lowest * (array.tensor->type.bits / 8);
    return true;
}

static PyObject *describe_one(PyObject *capsule) {
    struct array array;
    if (!capsule || !read_array(capsule, &array))
        return NULL;

    return Py_BuildValue("(ii)iNN", array.tensor->device_type, array.tensor->device_number,
                         (int)array.shape.type, tuple_of(array.shape.dims, array.shape.rank),
                         tuple_of(array.shape.strides, array.shape.rank));
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *capsules) {
    Py_ssize_t count = PyList_Size(capsules);
    PyObject *descriptions = count < 0 ? NULL : PyTuple_New(count);

    for (Py_ssize_t i = 0; descriptions && i < count; i++) {
        PyObject *description = describe_one(PyList_GetItem(capsules, i));
        if (!description || PyTuple_SetItem(descriptions, i, description) != 0)
            Py_CLEAR(descriptions);
    }
    return descriptions;
}

static PyObject *retype(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    struct dlpack_type type;
    struct array array;
    if (!PyArg_ParseTuple(arguments, "OO&", &capsule, to_dlpack_type, &type) ||
        !find_tensor(capsule, &array))
        return NULL;

    if (type.bits != array.tensor->type.bits)
        return raise_code(DOTRT_INVALID, "elements of %d bits cannot be taken for %d bits",
                          array.tensor->type.bits, type.bits);

    array.tensor->type = type;
    return Py_NewRef(capsule);
}

/* ---- dotrt's own memory ---- */

/* What a consumer holds. It gets one of the two headers. */
struct loan {
    struct dlpack_plain plain;
    struct dlpack_versioned versioned;
    int64_t dims[DOTRT_MAX_RANK], strides[DOTRT_MAX_RANK];
    PyObject *memory;
};

/* A consumer may call this on any thread, and even after Python has ended. */
static void end_loan(struct loan *loan) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(loan->memory);
        PyGILState_Release(state);
    }
    free(loan);
}

static void release_plain(struct dlpack_plain *plain) {
    end_loan(plain->owner);
}

static void release_versioned(struct dlpack_versioned *versioned) {
    end_loan(versioned->owner);
}

/* A consumer renames the capsule as it takes the loan over. */
static void end_unclaimed_loan(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DLPACK_PLAIN))
        release_plain(PyCapsule_GetPointer(capsule, DLPACK_PLAIN));
    else if (PyCapsule_IsValid(capsule, DLPACK_VERSIONED))
        release_versioned(PyCapsule_GetPointer(capsule, DLPACK_VERSIONED));
}

static PyObject *lend(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct loan draft = {0};
    struct dlpack_tensor tensor = {0};
    PyObject *dims, *strides;
    int is_versioned, is_copy;

    if (!PyArg_ParseTuple(arguments, "O((ii)O&OO)pp", &draft.memory, &tensor.device_type,
                          &tensor.device_number, to_dlpack_type, &tensor.type, &dims, &strides,
                          &is_versioned, &is_copy) ||
        !read_tuple(strides, draft.strides, &tensor.rank) ||
        !read_tuple(dims, draft.dims, &tensor.rank))
        return NULL;

    tensor.data = unwrap(MEMORY, draft.memory);
    if (!tensor.data)
        return NULL;

    struct loan *loan = malloc(sizeof *loan);
    if (!loan)
        return PyErr_NoMemory();

    *loan = draft;
    Py_INCREF(loan->memory);
    tensor.dims = loan->dims;
    tensor.strides = loan->strides;
    loan->plain = (struct dlpack_plain){tensor, loan, release_plain};
    loan->versioned =
        (struct dlpack_versioned){DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION,           loan,
                                  release_versioned,    is_copy ? DLPACK_IS_COPIED : 0, tensor};

    PyObject *capsule = is_versioned
                            ? PyCapsule_New(&loan->versioned, DLPACK_VERSIONED, end_unclaimed_loan)
                            : PyCapsule_New(&loan->plain, DLPACK_PLAIN, end_unclaimed_loan);
    if (!capsule)
        end_loan(loan);
    return capsule;
}

PyMethodDef array_methods[] = {
    {"describe", describe, METH_O},
    {"retype", retype, METH_VARARGS},
    {"lend", lend, METH_VARARGS},
    {NULL},
};
