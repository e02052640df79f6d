/* Shape buckets. The sizes of a program's named dimensions are divided into buckets, and one plan
 * serves each bucket. Which bucket a set of sizes lies in depends only on the program and on the
 * guards that planning records, and never on the sizes that came before. */
#pragma once

#include "ir/program.h"

/* A bucket is an array of these, one for each named dimension. */
struct size_range {
    int64_t lowest, highest, step;

    /* Unless `skipped` is 0, the sizes that leave the remainder `phase` when divided by it are in
     * another bucket. Those sizes align the program's rows. `lowest` and `highest` are not skipped.
     */
    int64_t skipped, phase;

    /* The size follows from other sizes, and is no variable. Only `lowest` and `highest` are set.
     */
    bool is_tied;
};

/* Refuses sizes that disagree, by name. */
dotrt_error *verify_sizes_agree(const dotrt_program *general, const int64_t *sizes);

/* Finds the bucket of these sizes, before any guard, and verifies that the sizes agree. */
dotrt_error *bucket_begin(const dotrt_program *general, const int64_t *sizes,
                          struct size_range *bucket);

/* If a bucket's program exists and contains the sizes, the sizes are valid. Allocates nothing. */
bool bucket_contains(const dotrt_program *general, const struct size_range *bucket,
                     const int64_t *sizes);

/* Specializes a program at the top of a bucket, with symbolic dimensions. The function first
 * shrinks the bucket around `sizes` until the program has the same instructions throughout. If
 * the program is invalid at `sizes`, the function fails, and `bucket` holds sizes that fail alike.
 */
dotrt_error *program_for_bucket(dotrt_program *general, const int64_t *sizes,
                                struct size_range *bucket, dotrt_program **program);

/* Returns a bucket's program, or one that a pass made of it, at sizes within the bucket. The
 * instructions stay the same. */
dotrt_error *program_at_sizes(dotrt_program *general, dotrt_program *from, const int64_t *sizes,
                              dotrt_program **program);

/* Shrinks a bucket around `sizes` as the guards on its program's symbols demand. Returns false if
 * there are no guards. */
bool bucket_apply_guards(const dotrt_program *program, const int64_t *sizes,
                         struct size_range *bucket);

/* Sets `bucket` to the final bucket of the sizes, even if the program is invalid there. */
typedef dotrt_error *bucket_visitor(void *context, const int64_t *sizes, struct size_range *bucket);

/* Calls `visit` with one set of sizes from each bucket that has sizes from `lowest` to `highest`.
 * The sizes agree with each other. Only a tied size may lie outside its limits. */
dotrt_error *for_each_bucket(const dotrt_program *general, const int64_t *lowest,
                             const int64_t *highest, bucket_visitor *visit, void *context);
