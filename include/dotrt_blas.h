/* libdotrt_blas.so takes the BLAS calls of a program that knows nothing of it. A program that does
 * can also have its small products collected. */
#ifndef DOTRT_BLAS_H
#define DOTRT_BLAS_H

#ifdef __cplusplus
extern "C" {
#endif

/* Between the two, this thread's small products may be put off, and run as batches. Their order is
 * kept wherever one writes memory that another uses. Until the end, the program must leave their
 * arrays to the routines that this library takes. The pairs may nest; each end runs all so far. */
void dotrt_blas_begin(void);
void dotrt_blas_end(void);

#ifdef __cplusplus
}
#endif

#endif
