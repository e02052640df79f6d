/* libdotrt_blas.so is preloaded to intercept the BLAS calls of an unmodified program. A program
 * that includes this header can also have its small GEMMs collected into batches. */
#ifndef DOTRT_BLAS_H
#define DOTRT_BLAS_H

#ifdef __cplusplus
extern "C" {
#endif

/* Between these two calls, the calling thread's small GEMMs may be deferred and run as batches.
 * Their order is kept wherever one GEMM writes memory that another uses. Until dotrt_blas_end, the
 * program must touch their arrays only through the routines that this library intercepts. The pairs
 * may nest, and each dotrt_blas_end runs every GEMM deferred so far. */
void dotrt_blas_begin(void);
void dotrt_blas_end(void);

#ifdef __cplusplus
}
#endif

#endif
