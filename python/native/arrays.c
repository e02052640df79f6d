/* Reads and exports arrays as DLPack capsules. A capsule that is passed in is only borrowed: it is
 * not renamed, so its own destructor still releases the array. An array whose type has DLPack's C
 * exchange API may be passed in place of a capsule, and is read without any allocation. */
#include "native.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>

/* The capsule names of DLPack's Python protocol. */
#define DLPACK_PLAIN "dltensor"
#define DLPACK_VERSIONED "dltensor_versioned"
#define DLPACK_EXCHANGE_API "dlpack_exchange_api"

/* The 4-bit types are left out, with 0 lanes, since no framework exports them packed. */
static const DLDataType dlpack_types[] = {
    [DOTRT_PRED] = {kDLBool, 8, 1},
    [DOTRT_S8] = {kDLInt, 8, 1},
    [DOTRT_S16] = {kDLInt, 16, 1},
    [DOTRT_S32] = {kDLInt, 32, 1},
    [DOTRT_S64] = {kDLInt, 64, 1},
    [DOTRT_U8] = {kDLUInt, 8, 1},
    [DOTRT_U16] = {kDLUInt, 16, 1},
    [DOTRT_U32] = {kDLUInt, 32, 1},
    [DOTRT_U64] = {kDLUInt, 64, 1},
    [DOTRT_F8E4M3FN] = {kDLFloat8_e4m3fn, 8, 1},
    [DOTRT_F8E5M2] = {kDLFloat8_e5m2, 8, 1},
    [DOTRT_F8E4M3] = {kDLFloat8_e4m3, 8, 1},
    [DOTRT_F8E3M4] = {kDLFloat8_e3m4, 8, 1},
    [DOTRT_F8E4M3FNUZ] = {kDLFloat8_e4m3fnuz, 8, 1},
    [DOTRT_F8E5M2FNUZ] = {kDLFloat8_e5m2fnuz, 8, 1},
    [DOTRT_F8E4M3B11FNUZ] = {kDLFloat8_e4m3b11fnuz, 8, 1},
    [DOTRT_F8E8M0FNU] = {kDLFloat8_e8m0fnu, 8, 1},
    [DOTRT_F16] = {kDLFloat, 16, 1},
    [DOTRT_BF16] = {kDLBfloat, 16, 1},
    [DOTRT_F32] = {kDLFloat, 32, 1},
    [DOTRT_F64] = {kDLFloat, 64, 1},
    [DOTRT_C64] = {kDLComplex, 64, 1},
    [DOTRT_C128] = {kDLComplex, 128, 1},
};

enum {
    TYPE_COUNT = sizeof dlpack_types / sizeof dlpack_types[0],

    /* NumPy's limit. An einsum merges an array's axes into the fewer dimensions of a shape. */
    MAX_ARRAY_RANK = 64,

    CACHED_TYPES = 4,
};

static int to_dlpack_type(PyObject *object, void *type) {
    long number = PyLong_AsLong(object);
    if (number >= 0 && number < TYPE_COUNT && dlpack_types[number].lanes == 1) {
        *(DLDataType *)type = dlpack_types[number];
        return 1;
    }

    if (!PyErr_Occurred())
        raise_code(DOTRT_UNSUPPORTED, "arrays of 4-bit elements cannot be exchanged");
    return 0;
}

static bool find_type(DLDataType wanted, dotrt_type *type) {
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

static bool check_rank(Py_ssize_t rank, int limit) {
    if (rank > limit)
        raise_code(DOTRT_UNSUPPORTED, "an array has %zd dimensions, and the limit is %d", rank,
                   limit);
    return rank <= limit;
}

/* ---- Other libraries' arrays ---- */

struct array {
    DLTensor *tensor;
    DLTensor borrowed; /* what `tensor` points to, if the array has no capsule */
    dotrt_type type;
    int64_t strides[MAX_ARRAY_RANK]; /* they may be negative */
    bool is_read_only;
};

/* Returns NULL, with no exception, unless the type has an API that can lend its arrays. An API
 * lives as long as the process. */
static const DLPackExchangeAPI *find_exchange_api(PyObject *type) {
    static PyObject *name;
    if (!name)
        name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");

    PyObject *capsule = name ? PyObject_GetAttr(type, name) : NULL;
    const DLPackExchangeAPI *api =
        capsule ? PyCapsule_GetPointer(capsule, DLPACK_EXCHANGE_API) : NULL;
    Py_XDECREF(capsule);

    if (api && api->header.version.major == DLPACK_MAJOR_VERSION &&
        api->dltensor_from_py_object_no_sync)
        return api;
    PyErr_Clear();
    return NULL;
}

static PyObject *can_borrow(PyObject *Py_UNUSED(module), PyObject *type) {
    return PyBool_FromLong(find_exchange_api(type) != NULL);
}

/* Finding an API takes longer than using it, so the latest types are remembered. */
static const DLPackExchangeAPI *cached_exchange_api(PyObject *type) {
    static PyObject *types[CACHED_TYPES];
    static const DLPackExchangeAPI *apis[CACHED_TYPES];
    static int oldest;

    for (int i = 0; i < CACHED_TYPES; i++) {
        if (types[i] == type)
            return apis[i];
    }

    const DLPackExchangeAPI *api = find_exchange_api(type);
    PyObject *dropped = types[oldest];
    types[oldest] = Py_NewRef(type);
    apis[oldest] = api;
    oldest = (oldest + 1) % CACHED_TYPES;
    Py_XDECREF(dropped);
    return api;
}

static bool borrow_tensor(PyObject *object, struct array *array) {
    const DLPackExchangeAPI *api = cached_exchange_api((PyObject *)Py_TYPE(object));
    if (!api) {
        PyErr_Format(PyExc_TypeError, "%R has no C exchange API of DLPack", Py_TYPE(object));
        return false;
    }

    array->tensor = &array->borrowed;
    array->is_read_only = false;
    return api->dltensor_from_py_object_no_sync(object, &array->borrowed) == 0;
}

static bool find_tensor(PyObject *capsule, struct array *array) {
    if (!PyCapsule_CheckExact(capsule))
        return borrow_tensor(capsule, array);

    if (PyCapsule_IsValid(capsule, DLPACK_PLAIN)) {
        DLManagedTensor *plain = PyCapsule_GetPointer(capsule, DLPACK_PLAIN);
        array->tensor = &plain->dl_tensor;
        array->is_read_only = false;
        return true;
    }

    DLManagedTensorVersioned *versioned = PyCapsule_GetPointer(capsule, DLPACK_VERSIONED);
    if (!versioned)
        return false;
    if (versioned->version.major != DLPACK_MAJOR_VERSION) {
        raise_code(DOTRT_UNSUPPORTED, "an array comes in version %u of DLPack, and dotrt reads %d",
                   versioned->version.major, DLPACK_MAJOR_VERSION);
        return false;
    }

    array->tensor = &versioned->dl_tensor;
    array->is_read_only = versioned->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
    return true;
}

static bool read_array(PyObject *capsule, int max_rank, struct array *array) {
    if (!find_tensor(capsule, array) || !check_rank(array->tensor->ndim, max_rank))
        return false;

    const DLTensor *tensor = array->tensor;
    int64_t dense = 1;
    for (int32_t d = tensor->ndim - 1; d >= 0; d--) {
        /* Frameworks give arbitrary strides to a dimension of size 1, so those are normalised. */
        array->strides[d] = tensor->strides && tensor->shape[d] > 1 ? tensor->strides[d] : dense;
        dense *= tensor->shape[d];
    }
    return find_type(tensor->dtype, &array->type);
}

bool array_buffer(PyObject *capsule, bool writes, dotrt_buffer *buffer) {
    struct array array;
    if (!read_array(capsule, MAX_ARRAY_RANK, &array))
        return false;
    if (writes && array.is_read_only) {
        raise_code(DOTRT_INVALID, "the program updates an array in place, but it is read-only");
        return false;
    }

    const DLTensor *tensor = array.tensor;
    int64_t lowest = 0, highest = 0, size = tensor->dtype.bits / 8;
    *buffer = (dotrt_buffer){tensor->data};

    for (int32_t d = 0; d < tensor->ndim; d++) {
        if (tensor->shape[d] == 0)
            return true;
        *(array.strides[d] < 0 ? &lowest : &highest) += (tensor->shape[d] - 1) * array.strides[d];
    }

    *buffer = (dotrt_buffer){(char *)tensor->data + tensor->byte_offset + lowest * size,
                             (size_t)((highest - lowest + 1) * size)};
    return true;
}

bool array_shape(PyObject *capsule, dotrt_shape *shape, int32_t place[2]) {
    struct array array;
    if (!capsule || !read_array(capsule, DOTRT_MAX_RANK, &array))
        return false;

    *shape = (dotrt_shape){array.type, .rank = array.tensor->ndim};
    for (int32_t d = 0; d < shape->rank; d++) {
        shape->dims[d] = array.tensor->shape[d];
        shape->strides[d] = array.strides[d];
    }
    place[0] = (int32_t)array.tensor->device.device_type;
    place[1] = array.tensor->device.device_id;
    return true;
}

static PyObject *describe_one(PyObject *capsule) {
    struct array array;
    if (!capsule || !read_array(capsule, MAX_ARRAY_RANK, &array))
        return NULL;

    const DLTensor *tensor = array.tensor;
    return Py_BuildValue("(ii)iNN", (int)tensor->device.device_type, tensor->device.device_id,
                         (int)array.type, tuple_of(tensor->shape, tensor->ndim),
                         tuple_of(array.strides, tensor->ndim));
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

/* Returns the end of the words that it writes. */
static int64_t *write_fingerprint(const struct array *array, int64_t *words) {
    const DLTensor *tensor = array->tensor;

    *words++ = (int64_t)tensor->device.device_type << 32 | (uint32_t)tensor->device.device_id;
    *words++ = (int64_t)array->type << 32 | tensor->ndim;
    for (int32_t d = 0; d < tensor->ndim; d++) {
        *words++ = tensor->shape[d];
        *words++ = array->strides[d];
    }
    return words;
}

static PyObject *fingerprint(PyObject *Py_UNUSED(module), PyObject *capsules) {
    Py_ssize_t count = PyList_Size(capsules);
    if (count < 0)
        return NULL;

    int64_t *words = PyMem_Malloc((size_t)count * sizeof(int64_t[2 + 2 * MAX_ARRAY_RANK]));
    if (!words)
        return PyErr_NoMemory();

    int64_t *end = words;
    for (Py_ssize_t i = 0; end && i < count; i++) {
        struct array array;
        bool is_read = read_array(PyList_GetItem(capsules, i), MAX_ARRAY_RANK, &array);
        end = is_read ? write_fingerprint(&array, end) : NULL;
    }

    PyObject *bytes =
        end ? PyBytes_FromStringAndSize((char *)words, (char *)end - (char *)words) : NULL;
    PyMem_Free(words);
    return bytes;
}

static PyObject *retype(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    DLDataType type;
    struct array array;
    if (!PyArg_ParseTuple(arguments, "OO&", &capsule, to_dlpack_type, &type) ||
        !find_tensor(capsule, &array))
        return NULL;

    if (type.bits != array.tensor->dtype.bits)
        return raise_code(DOTRT_INVALID, "elements of %d bits cannot be taken for %d bits",
                          array.tensor->dtype.bits, type.bits);

    array.tensor->dtype = type;
    return Py_NewRef(capsule);
}

/* ---- dotrt's own memory ---- */

/* An exported array. The consumer gets one of the two DLPack structs. */
struct loan {
    DLManagedTensor plain;
    DLManagedTensorVersioned versioned;
    int64_t dims[MAX_ARRAY_RANK], strides[MAX_ARRAY_RANK];
    PyObject *memory;
};

/* A consumer may call this on any thread, even after Python has been finalised. */
static void end_loan(struct loan *loan) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(loan->memory);
        PyGILState_Release(state);
    }
    free(loan);
}

static void release_plain(DLManagedTensor *plain) {
    end_loan(plain->manager_ctx);
}

static void release_versioned(DLManagedTensorVersioned *versioned) {
    end_loan(versioned->manager_ctx);
}

/* A consumer renames the capsule when it takes ownership, so these names mean that none did. */
static void end_unclaimed_loan(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DLPACK_PLAIN))
        release_plain(PyCapsule_GetPointer(capsule, DLPACK_PLAIN));
    else if (PyCapsule_IsValid(capsule, DLPACK_VERSIONED))
        release_versioned(PyCapsule_GetPointer(capsule, DLPACK_VERSIONED));
}

static bool read_dims(PyObject *tuple, int64_t *values, int32_t *rank) {
    Py_ssize_t count = PyTuple_Size(tuple);
    if (!check_rank(count, MAX_ARRAY_RANK))
        return false;

    for (*rank = 0; *rank < count && !PyErr_Occurred(); ++*rank)
        values[*rank] = PyLong_AsLongLong(PyTuple_GetItem(tuple, *rank));
    return !PyErr_Occurred();
}

static PyObject *lend(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct loan draft = {0};
    DLTensor tensor = {0};
    PyObject *dims, *strides;
    int device_type, is_versioned, is_copy;

    if (!PyArg_ParseTuple(arguments, "O((ii)O&OO)pp", &draft.memory, &device_type,
                          &tensor.device.device_id, to_dlpack_type, &tensor.dtype, &dims, &strides,
                          &is_versioned, &is_copy) ||
        !read_dims(strides, draft.strides, &tensor.ndim) ||
        !read_dims(dims, draft.dims, &tensor.ndim))
        return NULL;

    tensor.device.device_type = (DLDeviceType)device_type;
    tensor.data = unwrap(MEMORY, draft.memory);
    if (!tensor.data)
        return NULL;

    struct loan *loan = malloc(sizeof *loan);
    if (!loan)
        return PyErr_NoMemory();

    *loan = draft;
    Py_INCREF(loan->memory);
    tensor.shape = loan->dims;
    tensor.strides = loan->strides;
    loan->plain = (DLManagedTensor){tensor, loan, release_plain};
    loan->versioned = (DLManagedTensorVersioned){{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                                                 loan,
                                                 release_versioned,
                                                 is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0,
                                                 tensor};

    PyObject *capsule = is_versioned
                            ? PyCapsule_New(&loan->versioned, DLPACK_VERSIONED, end_unclaimed_loan)
                            : PyCapsule_New(&loan->plain, DLPACK_PLAIN, end_unclaimed_loan);
    if (!capsule)
        end_loan(loan);
    return capsule;
}

PyMethodDef array_methods[] = {
    {"can_borrow", can_borrow, METH_O},   {"describe", describe, METH_O},
    {"fingerprint", fingerprint, METH_O}, {"retype", retype, METH_VARARGS},
    {"lend", lend, METH_VARARGS},         {NULL},
};
