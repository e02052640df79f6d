/* Column-major descriptors, as BLAS libraries take them: D = op(A) op(B), with D of m by n. */
#pragma once

#include "layout/nest.h"

/* The accesses of a contraction. It may have an addend or, if it is ragged, group sizes. */
enum {
    ACCESS_LHS,
    ACCESS_RHS,
    ACCESS_RESULT,
    ACCESS_ADDEND,
    ACCESS_GROUP_SIZES = ACCESS_ADDEND,
};

struct matrix {
    int access;
    bool transposed;
    int64_t rows, columns; /* as stored, so before any transpose */
    int64_t ld, batch_stride;
};

struct gemm {
    int64_t m, n, k, batch;
    int64_t calls; /* the size of the loop axes */
    bool swapped;  /* a row-major result is computed as its transpose, so A is the right operand */
    struct matrix a, b, d;
};

/* Describes a contraction that has at most one axis each of batch, m, n and k. False if a matrix
 * has no unit stride, or if a size exceeds 32 bits. */
bool gemm_describe(const struct nest *nest, struct gemm *gemm);

/* Describes the matrix that an access forms along two axes, either of which may be -1 for none. */
bool matrix_describe(const struct nest *nest, int access, int row_axis, int column_axis,
                     struct matrix *matrix);

/* The bytes, up to `limit`, that divide the offset of the matrix in every call and batch. */
int64_t matrix_start_alignment(const struct nest *nest, const struct matrix *matrix, int64_t limit);

/* The bytes, up to `limit`, that divide the start and the length of every column of every matrix.
 */
int64_t gemm_alignment(const struct nest *nest, const struct gemm *gemm, int64_t limit);
