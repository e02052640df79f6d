/* The structs of DLPack's ABI, version 1. */
#pragma once

#include <stdint.h>

enum {
    DLPACK_MAJOR_VERSION = 1,
    DLPACK_MINOR_VERSION = 1,
    DLPACK_READ_ONLY = 1 << 0,
    DLPACK_IS_COPIED = 1 << 1,
};

#define DLPACK_PLAIN "dltensor"
#define DLPACK_VERSIONED "dltensor_versioned"

enum dlpack_code {
    DLPACK_INT = 0,
    DLPACK_UINT = 1,
    DLPACK_FLOAT = 2,
    DLPACK_BFLOAT = 4,
    DLPACK_COMPLEX = 5,
    DLPACK_BOOL = 6,
    DLPACK_F8E3M4 = 7,
    DLPACK_F8E4M3 = 8,
    DLPACK_F8E4M3B11FNUZ = 9,
    DLPACK_F8E4M3FN = 10,
    DLPACK_F8E4M3FNUZ = 11,
    DLPACK_F8E5M2 = 12,
    DLPACK_F8E5M2FNUZ = 13,
    DLPACK_F8E8M0FNU = 14,
};

struct dlpack_type {
    uint8_t code, bits;
    uint16_t lanes;
};

struct dlpack_tensor {
    void *data;
    int32_t device_type, device_number;
    int32_t rank;
    struct dlpack_type type;
    int64_t *dims;
    int64_t *strides; /* in elements; NULL for row-major */
    uint64_t byte_offset;
};

struct dlpack_plain {
    struct dlpack_tensor tensor;
    void *owner;
    void (*release)(struct dlpack_plain *self);
};

struct dlpack_versioned {
    uint32_t major_version, minor_version;
    void *owner;
    void (*release)(struct dlpack_versioned *self);
    uint64_t flags;
    struct dlpack_tensor tensor;
};
