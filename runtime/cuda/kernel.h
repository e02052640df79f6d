/* Generated kernels. The loops, the threads and the operations are ordinary CUDA in kernels/; a
 * solver prints only the constants and the expression. No name from a program enters the source. */
#pragma once

#include "base/table.h"
#include "base/text.h"
#include "runtime/backend.h"

/* The headers in kernels/, embedded at build time. */
extern const char *const kernel_header_names[];
extern const char *const kernel_header_texts[];
extern const int kernel_header_count;

/* An argument is the address of an access of the step, or this. */
enum {
    WORKSPACE_ARGUMENT = -1
};

struct kernel_launch {
    int function; /* in the module */
    unsigned blocks, threads;
    int arguments[MAX_ACCESSES + 1];
    int argument_count;
};

/* One kernel being written. Access i is reached through a pointer named by kernel_pointer. */
struct kernel {
    const struct conditions *conditions;
    const struct thunk *step;
    const char *header;       /* the one in kernels/ that it is built on */
    struct text declarations; /* before the function, after the types `index` and `offset` */
    struct text body;
    struct kernel_launch launch;
    bool takes_workspace; /* as one more pointer, named `workspace` */
};

typedef void kernel_writer(struct kernel *kernel);

/* All of a plan's kernels as one source, with equal ones written once. Start with `{arena}`. */
struct kernel_module {
    struct arena *arena;
    struct table known; /* kernels by their text, and headers by their name */
    struct text includes, kernels;
    int count;
};

/* Writes a step's kernel, which is then the function named "kernel_" and launch.function. */
struct kernel_launch kernel_module_add(struct kernel_module *module,
                                       const struct conditions *conditions,
                                       const struct thunk *step, kernel_writer *write);

const char *kernel_module_source(const struct kernel_module *module);

/* The bytes from the start of its buffer to the address that a kernel gets for an access. */
int64_t kernel_pointer_offset(const struct access *access);

/* ---- For writers ---- */

const char *kernel_pointer(const struct kernel *kernel, int access);

/* The offset, in elements from its pointer, at which an access starts. */
int64_t kernel_start(const struct access *access);

/* Prints an access's offset at the row-major `position` among the axes of one role. */
void print_offset(struct text *text, const struct nest *nest, const struct access *access,
                  enum role role, const char *position);

/* Prints a value as the type that holds it in registers. */
void print_constant(struct text *text, dotrt_type type, struct scalar value);
