/* Writes the source of generated kernels. The loops, the thread mappings and the operations are
 * ordinary CUDA templates in kernels/, and a solver prints only the constants and the fused
 * expression. No name from a user's program enters the source.
 *
 * Those extents, strides and starts that depend on a named dimension are a kernel argument (see
 * slots.h), so that one kernel serves a bucket of sizes. A writer therefore prints these numbers
 * only through the functions below. */
#pragma once

#include "base/table.h"
#include "base/text.h"
#include "runtime/backend.h"
#include "runtime/cuda/codegen/slots.h"

/* The headers in kernels/, embedded at build time. */
extern const char *const kernel_header_names[];
extern const char *const kernel_header_texts[];
extern const int kernel_header_count;

/* An argument is the address of an access of the step, or one of these. */
enum {
    WORKSPACE_ARGUMENT = -1,
    TABLE_ARGUMENT = -2,
    MAPS_ARGUMENT = -3,
    PDL_HINTS_ARGUMENT = -4,

    MAX_ARGUMENTS = MAX_ACCESSES + 3,
    MAX_TABLE_WORDS = 4095, /* a kernel's arguments have 32,764 bytes */
    MAX_TENSOR_MAPS = 128,
    TENSOR_MAP_BYTES = 128,
    MAX_PREFETCHES = 6,
};

/* Eight bytes of a kernel's table, which has its slots or its members (see members.h): either the
 * address of an access of one part of the step, or a number. */
struct word {
    int part, access; /* the access is -1 for a number */
    symint number;
};

/* What the driver needs to encode a swizzled TMA tensor map for an access. The dimensions are
 * listed innermost first. */
struct tensor_map {
    int part, access;
    symint extents[3], strides[2]; /* the strides are of the outer two, in bytes */
    int box[2], element_bytes;     /* the swizzle is as wide as the box */
    bool ends_at_access;           /* the first matrix ends where the access starts */
};

/* A range of bytes in a buffer, to be prefetched into L2. */
struct prefetch {
    int buffer;
    int64_t start, end;
};

/* What a short kernel does for the steps after it; see pdl_prefetch.h. */
struct pdl_hints {
    struct prefetch prefetches[MAX_PREFETCHES];
    int prefetch_count;
    bool triggers_next;
};

struct kernel_launch {
    symint blocks;
    unsigned threads;
    int arguments[MAX_ARGUMENTS];
    int argument_count;

    const struct word *table;
    int table_words;
    struct tensor_map *maps;
    int map_count;

    unsigned shared_bytes; /* of dynamic shared memory */
    int occupancy;         /* the blocks per SM in __launch_bounds__; optional */
    int cluster;           /* the blocks in a cluster; optional */
    int carveout;          /* the percentage of an SM's shared memory to ask for; optional */
    bool uses_pdl;         /* it is launched with PDL, and calls pdl_wait */
    bool takes_workspace;  /* as one more pointer, named `workspace` */

    bool takes_pdl_hints;
    struct pdl_hints pdl_hints;
};

/* One kernel being written. Access i is reached through a pointer named by kernel_pointer. */
struct kernel {
    const struct conditions *conditions;
    const struct thunk *step;
    const char *header;       /* the header in kernels/ that has its template */
    struct text declarations; /* printed after the types `index`, `offset` and `numbers` */
    struct text body;
    struct kernel_launch launch;
    bool is_coarse;       /* the result is rounded to 16 bits, so approximations will do */
    const char *fallback; /* names the slower kernel that a poorly aligned buffer gets, if any */
    struct slots slots;
};

typedef void kernel_writer(struct kernel *kernel);

enum {
    MAX_HEADERS = 5
};

/* Steps whose kernels have equal text can share one. */
struct written_kernel {
    const char *text;
    const char *headers[MAX_HEADERS]; /* the last ones may be NULL */
    struct kernel_launch launch;
    const char *fallback;
};

struct written_kernel kernel_write(struct arena *arena, const struct conditions *conditions,
                                   const struct thunk *step, kernel_writer *write);

/* Several kernels as one source for NVRTC, with equal kernels written once. Initialise it with
 * `{arena}`. */
struct kernel_module {
    struct arena *arena;
    struct table known; /* kernels by their text, and headers by their name */
    struct text includes;
    LIST(const char *) texts; /* text i is the function kernel_i */
};

void kernel_module_add(struct kernel_module *module, const struct written_kernel *kernel);

/* The source of those kernels whose number is `part` modulo `parts`. */
const char *kernel_module_source(const struct kernel_module *module, int part, int parts);

/* Storage for the arguments of one launch. Each of `values` points at one argument. */
struct kernel_arguments {
    unsigned blocks;
    void *values[MAX_ARGUMENTS];
    void *pointers[MAX_ARGUMENTS];
    int64_t numbers[MAX_TABLE_WORDS];

    /* This has the layout of `pdl_hints` in kernels/arch/pdl_prefetch.cuh. */
    struct {
        struct prefetched_range {
            const char *start;
            uint32_t bytes, share; /* in all, and for each block */
        } ranges[MAX_PREFETCHES];
        uint64_t triggers_next;
    } pdl_hints;

    /* The caller encodes the tensor maps, for these tensors. */
    struct mapped_tensor {
        char *start;
        uint64_t extents[3], strides[2];
    } tensors[MAX_TENSOR_MAPS];
    _Alignas(TENSOR_MAP_BYTES) unsigned char maps[MAX_TENSOR_MAPS][TENSOR_MAP_BYTES];
};

/* Evaluates a launch at the sizes of `addresses`. Allocates nothing. */
void kernel_list_arguments(const struct kernel_launch *launch, const struct step *step,
                           const struct addresses *addresses, struct kernel_arguments *arguments);

/* ---- For writers ---- */

const char *kernel_pointer(const struct kernel *kernel, int access);

/* True if the kernel is given an address for this access. */
bool kernel_takes_pointer(const struct kernel *kernel, int access);

/* The alignment of an access's buffer, in bytes. */
int kernel_alignment(const struct kernel *kernel, int access);

/* The functions below return source text, which may refer to the kernel's variable `nest` of the
 * type `numbers`. A `nest` parameter is the step's own nest, or a copy of it with other roles. */

/* The product of the extents of one role, as an `index`. */
const char *kernel_size(const struct kernel *kernel, const struct nest *nest, enum role role);

/* One of the step's extents, as an `index`. */
const char *kernel_extent(const struct kernel *kernel, int axis);

/* An access's stride along an axis, and its start in elements from its pointer, as an `offset`. */
const char *kernel_stride(const struct kernel *kernel, int access, int axis);
const char *kernel_start(const struct kernel *kernel, int access);

/* Prints an access's offset at the row-major `position` among the axes of one role. */
void print_offset(const struct kernel *kernel, struct text *text, const struct nest *nest,
                  int access, enum role role, const char *position);

/* Prints a value as the type that holds it in registers. */
void print_constant(struct text *text, dotrt_type type, struct scalar value);
