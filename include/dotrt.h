/* dotrt compiles programs of dots into GEMM thunks, and replays them as CUDA graphs.
 *
 *     text, builder or contraction --> program --> plan --> executable --+--> run
 *                                                                        +--> record, launch
 *
 * Errors. A function that can fail returns a dotrt_error, which is NULL on success and which the
 * caller frees. After a failure, a handle that the call would have created is NULL. A function that
 * cannot fail needs a valid handle.
 *
 * Ownership. Every handle is released once by the caller, in any order: a handle keeps alive what
 * it was made from. Releasing NULL does nothing. Other arguments are borrowed for the call, unless
 * their declaration says more.
 *
 * Threads. Each handle's declaration gives the rule for every function that takes it. Any other
 * function may be called from any thread. A callback runs on the thread that called dotrt, so on
 * several at once if the handle is shared, and it must not call dotrt.
 *
 * A fork waits until no other thread holds a lock of dotrt's or is inside OpenBLAS for it, so the
 * child can go on using the CPU.
 *
 * Structs that may grow start with their size: set `.size = sizeof options`. A zeroed field means
 * the default, or is refused where there is none. NULL for a whole struct of options means all the
 * defaults. An older library takes a newer struct as long as the fields that it lacks are zero.
 */
#ifndef DOTRT_H
#define DOTRT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define DOTRT_API __attribute__((visibility("default")))
#else
#define DOTRT_API
#endif

/* The library's version, as "major.minor.patch". */
DOTRT_API const char *dotrt_version(void);

/* Frees text that dotrt returned through a `char **`. */
DOTRT_API void dotrt_text_free(char *text);

/* ---- Errors ---------------------------------------------------------------------------------- */

/* Owned by the caller who received it. Any thread may read it. */
typedef struct dotrt_error dotrt_error;

typedef enum dotrt_code {
    DOTRT_OK,
    DOTRT_INVALID,       /* the input or the call is wrong */
    DOTRT_UNSUPPORTED,   /* the input is valid, but outside dotrt's scope or limits */
    DOTRT_UNAVAILABLE,   /* a device or a library is missing */
    DOTRT_OUT_OF_MEMORY, /* on the host or on the device */
    DOTRT_IO,            /* a file could not be read or written */
    DOTRT_MISMATCH,      /* a comparison of values failed */
    DOTRT_DEVICE         /* the driver, a library or a custom call reported a failure */
} dotrt_code;

DOTRT_API dotrt_code dotrt_error_code(const dotrt_error *error);

/* The message lives as long as the error. */
DOTRT_API const char *dotrt_error_message(const dotrt_error *error);

DOTRT_API void dotrt_error_free(dotrt_error *error);

/* ---- Shapes ---------------------------------------------------------------------------------- */

/* HLO's element types. A pred takes a byte. The 4-bit types are packed, low half first. No type is
 * 0, so that a type which was left out is refused. */
typedef enum dotrt_type {
    DOTRT_S4 = 1,
    DOTRT_S8,
    DOTRT_S16,
    DOTRT_S32,
    DOTRT_S64,
    DOTRT_U4,
    DOTRT_U8,
    DOTRT_U16,
    DOTRT_U32,
    DOTRT_U64,
    DOTRT_F8E4M3FN,
    DOTRT_F8E5M2,
    DOTRT_F8E4M3,
    DOTRT_F8E3M4,
    DOTRT_F8E4M3FNUZ,
    DOTRT_F8E5M2FNUZ,
    DOTRT_F8E4M3B11FNUZ,
    DOTRT_F8E8M0FNU,
    DOTRT_F16,
    DOTRT_BF16,
    DOTRT_F32,
    DOTRT_F64,
    DOTRT_C64,
    DOTRT_C128,
    DOTRT_PRED
} dotrt_type;

#define DOTRT_MAX_RANK 16

/* Strides count elements and are never negative. A stride of 0 repeats a parameter's elements. A
 * shape whose strides are all 0 counts as unfinished, and is refused if it has several elements. */
typedef struct dotrt_shape {
    dotrt_type type;
    int32_t rank;
    int64_t dims[DOTRT_MAX_RANK];
    int64_t strides[DOTRT_MAX_RANK];
} dotrt_shape;

/* Reads HLO's spelling: "f32[8,4]", or with a minor-to-major layout, "f32[8,4]{0,1}". */
DOTRT_API dotrt_error *dotrt_shape_parse(const char *text, dotrt_shape *shape);

/* The bytes that a buffer of a valid shape spans. */
DOTRT_API size_t dotrt_shape_bytes(const dotrt_shape *shape);

/* A named dimension, with its bound or with the value that it takes. */
typedef struct dotrt_size {
    const char *name;
    int64_t value;
} dotrt_size;

/* ---- Programs -------------------------------------------------------------------------------- */

/* A verified program. It never changes, so threads may share it. */
typedef struct dotrt_program dotrt_program;

typedef enum dotrt_side {
    DOTRT_PARAMETERS,
    DOTRT_RESULTS
} dotrt_side;

/* A parameter or a result. Its named dimensions are at their bounds. */
typedef struct dotrt_port {
    const char *name;
    dotrt_shape shape;
    int32_t alias; /* for a result, the parameter whose buffer it shares; otherwise -1 */
} dotrt_port;

typedef enum dotrt_format {
    DOTRT_FORMAT_JSON,
    DOTRT_FORMAT_HLO
} dotrt_format;

/* Reads JSON, HLO text, StableHLO text or a saved plan, told apart by content. `source` names it in
 * errors. A saved plan holds machine code, so trust it as you would a library. */
DOTRT_API dotrt_error *dotrt_program_parse(const char *text, size_t size, const char *source,
                                           dotrt_program **program);

/* The same, from a file. The path "-" is standard input. */
DOTRT_API dotrt_error *dotrt_program_load(const char *path, dotrt_program **program);

/* The caller frees the text. */
DOTRT_API dotrt_error *dotrt_program_print(const dotrt_program *program, dotrt_format format,
                                           char **text);

/* The name lives as long as the program. */
DOTRT_API const char *dotrt_program_name(const dotrt_program *program);

/* The ranks that run it together: its replicas times its partitions. 0 if it is not partitioned. */
DOTRT_API uint32_t dotrt_program_rank_count(const dotrt_program *program);

DOTRT_API size_t dotrt_program_port_count(const dotrt_program *program, dotrt_side side);

/* NULL past the last one. The port lives as long as the program. */
DOTRT_API const dotrt_port *dotrt_program_port(const dotrt_program *program, dotrt_side side,
                                               size_t index);

/* A named dimension and its bound, or NULL past the last one. It lives as long as the program. */
DOTRT_API const dotrt_size *dotrt_program_dimension(const dotrt_program *program, size_t index);

/* The same program with a value, from 0 to its bound, for every named dimension. Its ports have the
 * shapes that a binding with these sizes reads and writes. */
DOTRT_API dotrt_error *dotrt_program_specialize(dotrt_program *program, const dotrt_size *sizes,
                                                size_t size_count, dotrt_program **specialized);

/* The same program for buffers with other strides. Each list has an entry for every port of its
 * side; a list or an entry that is NULL changes nothing. A parameter's strides may be negative: its
 * buffer still starts at its lowest element, and its port shows their magnitudes. A result follows
 * the parameter that it aliases. A program with named dimensions must be specialized first. */
DOTRT_API dotrt_error *dotrt_program_restride(dotrt_program *program,
                                              const int64_t *const *parameter_strides,
                                              const int64_t *const *result_strides,
                                              dotrt_program **restrided);

DOTRT_API void dotrt_program_release(dotrt_program *program);

/* ---- Parts of a module ----------------------------------------------------------------------- */

/* A file that has been read, but not yet made a program. HLO and StableHLO text may have operations
 * that dotrt lacks. It never changes, so threads may share it. */
typedef struct dotrt_module dotrt_module;

typedef struct dotrt_selection {
    size_t size;

    /* Optional: one instruction of any computation, as a program. Its operands are the parameters,
     * unless they are constants. */
    const char *only;

    /* Optional: an instruction of the entry, whose value takes the place of the results. */
    const char *until;

    /* Nonzero: XLA's calls of cuBLAS keep its precision and its algorithms, and no plan rewrites a
     * product. dotrt_plan_notice says what is otherwise all the same. */
    uint32_t as_written;
} dotrt_selection;

/* Takes what dotrt_program_load does. */
DOTRT_API dotrt_error *dotrt_module_load(const char *path, dotrt_module **module);

/* The name of a dot or of a call of cuBLAS, in any computation; NULL past the last one. It lives as
 * long as the module. */
DOTRT_API const char *dotrt_module_dot(const dotrt_module *module, size_t index);

DOTRT_API dotrt_error *dotrt_module_program(const dotrt_module *module,
                                            const dotrt_selection *selection,
                                            dotrt_program **program);

DOTRT_API void dotrt_module_release(dotrt_module *module);

/* ---- One contraction ------------------------------------------------------------------------- */

typedef struct dotrt_scalar {
    double real, imag;
} dotrt_scalar;

/* Pairs of dimensions, one of each operand. */
typedef struct dotrt_pairs {
    int32_t count;
    int32_t lhs[DOTRT_MAX_RANK], rhs[DOTRT_MAX_RANK];
} dotrt_pairs;

typedef enum dotrt_activation {
    DOTRT_IDENTITY,
    DOTRT_RELU,
    DOTRT_GELU /* in its tanh form */
} dotrt_activation;

typedef enum dotrt_contraction_flags {
    DOTRT_CONJUGATE_LHS = 1 << 0,
    DOTRT_CONJUGATE_RHS = 1 << 1,
    DOTRT_IN_PLACE = 1 << 2,      /* the result overwrites the addend */
    DOTRT_DEVICE_SCALARS = 1 << 3 /* alpha and beta are parameters, read at each execution */
} dotrt_contraction_flags;

/* What a product takes for its sum, and for its multiplication. */
typedef enum dotrt_semiring {
    DOTRT_PLUS_TIMES,
    DOTRT_MIN_PLUS, /* the least of the sums of pairs */
    DOTRT_PLUS_MIN  /* the sum of the lesser of each pair */
} dotrt_semiring;

/* result = activation(alpha * dot(lhs, rhs) + beta * addend + bias), computed in the type of the
 * sums and rounded once. That has the result's kind, which is no lower than an operand's, and 32
 * bits unless one of the three has 64. As in BLAS, a term whose factor is zero is left out, NaNs
 * and all. */
typedef struct dotrt_contraction {
    size_t size;
    dotrt_shape lhs, rhs;
    dotrt_shape result; /* the batch dimensions, then the left operand's others, then the right's */
    dotrt_pairs batch, contracting;

    const dotrt_scalar *alpha, *beta; /* NULL for 1 */
    const dotrt_shape *addend;        /* optional; it has the result's dimensions */
    const dotrt_shape *bias;          /* optional; it is broadcast as in NumPy */
    const dotrt_shape *auxiliary;     /* optional; a second result: the activation's input */
    const char *algorithm;            /* optional; HLO's name, such as "dot_tf32_tf32_f32" */
    dotrt_activation activation;
    uint32_t flags; /* dotrt_contraction_flags */

    /* With a minimum, alpha multiplies both operands, and the addend joins by the semiring's sum.
     * The scalars must then be the host's. */
    dotrt_semiring semiring;
} dotrt_contraction;

/* The program's parameters are, in this order, those that it has of lhs, rhs, addend, bias, alpha
 * and beta. The last two are scalars of the type of the sums, which their ports give. */
DOTRT_API dotrt_error *dotrt_program_from_contraction(const dotrt_contraction *contraction,
                                                      dotrt_program **program);

/* ---- Building programs ----------------------------------------------------------------------- */

/* It belongs to one thread at a time. A call that fails leaves it usable, unless memory ran out. */
typedef struct dotrt_builder dotrt_builder;

/* An instruction of the program being built. */
typedef int32_t dotrt_value;

typedef struct dotrt_instruction {
    size_t size;
    const char *op;   /* HLO's name: "parameter", "dot", "add"; or "einsum" */
    const char *name; /* optional */
    const dotrt_value *operands;
    size_t operand_count;
    const dotrt_shape *shape; /* optional where it can be inferred */
    const char *attributes;   /* as in HLO: "lhs_contracting_dims={1}, rhs_contracting_dims={0}" */
    const void *literal;      /* a constant's elements, row-major; copied */

    /* In place of `shape`: as in JSON, so with named dimensions, "f16[tokens<=512,768]", or a
     * custom call's tuple. A parameter may add `strides`, which hold at every size. */
    const char *shape_text;
    const int64_t *strides;
} dotrt_instruction;

DOTRT_API dotrt_error *dotrt_builder_create(const char *name, dotrt_builder **builder);

/* HLO's replica_count and num_partitions, which are 1 by default. It comes before any collective.
 */
DOTRT_API dotrt_error *dotrt_builder_ranks(dotrt_builder *builder, uint32_t replicas,
                                           uint32_t partitions);

/* Verifies and appends an instruction. Parameters are numbered in the order they are added. The
 * results of a custom call with a tuple are `*value`, `*value + 1` and so on. */
DOTRT_API dotrt_error *dotrt_builder_add(dotrt_builder *builder,
                                         const dotrt_instruction *instruction, dotrt_value *value);

/* Appends a result. `shape` gives its strides; NULL keeps the value's own layout. `alias` is the
 * number of the parameter that it overwrites, or -1. */
DOTRT_API dotrt_error *dotrt_builder_result(dotrt_builder *builder, dotrt_value value,
                                            const dotrt_shape *shape, int32_t alias);

/* The same, with strides that hold at every size of the named dimensions; those of a dense `shape`
 * give only its layout. */
DOTRT_API dotrt_error *dotrt_builder_strided_result(dotrt_builder *builder, dotrt_value value,
                                                    const int64_t *strides, int32_t alias);

/* Hands over the program. After that, the builder can only be released. */
DOTRT_API dotrt_error *dotrt_builder_finish(dotrt_builder *builder, dotrt_program **program);

DOTRT_API void dotrt_builder_release(dotrt_builder *builder);

/* ---- Plans ----------------------------------------------------------------------------------- */

/* A compiled program: thunks, solvers, a schedule and memory offsets. It needs no device and
 * never changes, so threads may share it. It shows named dimensions at their bounds. */
typedef struct dotrt_plan dotrt_plan;

/* The CPU, or one GPU. Threads may share it. */
typedef struct dotrt_device dotrt_device;

typedef struct dotrt_plan_options {
    size_t size;
    const char *target; /* with no device: "cpu" (the default), or "cuda" for an H100 */
    const char *solver; /* to use wherever it can run; NAME:N picks its shape or algorithm */
    const char *disable_passes; /* pass names, separated by commas */
    const char *dump_after;     /* pass names, separated by commas */
    void (*dump)(void *user, const char *pass, const char *text);
    void *dump_user;
    uint32_t max_branches; /* at most this many steps run side by side; the default is 8 */
    uint32_t allow_tf32;   /* nonzero: f32 dots below the highest precision may use TF32 */
    uint32_t reassociate;  /* nonzero: a chain of dots may be multiplied in a cheaper order */
    uint32_t use_tuning;   /* nonzero: the device's tuning results take the place of estimates */

    /* A limit on dotrt_executable_workspace_bytes, which costs branches and algorithms. Where it
     * cannot be kept, DOTRT_OUT_OF_MEMORY gives the size that is needed. */
    size_t max_workspace_bytes;

    /* The numbers of the parameters that keep their values between executions. What depends only on
     * them is computed once, and kept in the binding's dotrt_weights. */
    const int32_t *constants;
    size_t constant_count;

    /* Nonzero: cuBLASLt may add up a split sum in the result itself, ordered by atomic counters. */
    uint32_t allow_atomics;

    /* Nonzero: fp8 dots at the default precision may use the fast, less precise sums, as XLA's do.
     */
    uint32_t allow_fast_fp8;

    /* For the estimates of collectives: the bytes a second that a rank can send. The default is
     * 450e9 for a GPU, and 10e9 for the CPU. */
    double link_bandwidth;
} dotrt_plan_options;

typedef enum dotrt_explanation {
    DOTRT_EXPLAIN_TEXT,
    DOTRT_EXPLAIN_JSON
} dotrt_explanation;

/* Plans for `device`, or for options->target if that is NULL. A program that was read from a saved
 * plan brings its tuning results and kernels, and its options, for the fields that are zero here.
 */
DOTRT_API dotrt_error *dotrt_plan_create(dotrt_program *program, const dotrt_device *device,
                                         const dotrt_plan_options *options, dotrt_plan **plan);

/* Usually NULL. It says if the plan was saved on another machine and has to be prepared again, or
 * how it departs from a module that was to run as written. The text lives as long as the plan. */
DOTRT_API const char *dotrt_plan_notice(const dotrt_plan *plan);

/* The caller frees the text. */
DOTRT_API dotrt_error *dotrt_plan_explain(const dotrt_plan *plan, dotrt_explanation form,
                                          char **text);

/* The plan that an executable of this one runs at these sizes, to explain or to inspect. `device`
 * is the one that it was planned for, or NULL if there was none. The caller releases `sized`. */
DOTRT_API dotrt_error *dotrt_plan_specialize(const dotrt_plan *plan, dotrt_device *device,
                                             const dotrt_size *sizes, size_t size_count,
                                             dotrt_plan **sized);

/* The shape in which the plan's GEMMs would take a port at full speed, with no copy. It has the
 * port's dimensions, perhaps in another layout, and perhaps padded: with zeros, where they are
 * summed over. A port that suits already, or that no GEMM touches, keeps its shape. */
DOTRT_API dotrt_error *dotrt_plan_preferred_shape(const dotrt_plan *plan, dotrt_side side,
                                                  size_t index, dotrt_shape *shape);

DOTRT_API void dotrt_plan_release(dotrt_plan *plan);

/* ---- Thunks ---------------------------------------------------------------------------------- */

/* A column-major matrix of a GEMM. */
typedef struct dotrt_matrix {
    int32_t access; /* which of the thunk's accesses it is; -1 if there is none */
    char op;        /* 'N', 'T' or 'C' */
    int64_t ld, batch_stride;
} dotrt_matrix;

/* A step of a plan. Its strings live as long as the plan. */
typedef struct dotrt_thunk {
    size_t size;
    const char *kind;   /* as `explain` has it: "gemm", "elementwise", "copy", "custom" and so on */
    const char *source; /* the instruction that it computes */
    const char *solver;
    const char *target; /* of a "custom" one; otherwise NULL */
    const char *reason; /* why it exists, if the program did not ask for it; otherwise NULL */
    double estimated_seconds;
    size_t access_count;
    int32_t branch;
    uint32_t
        runs_once; /* it packs constant parameters when they are bound, and is no part of a run */

    /* Of a "gemm": `calls` times, D = alpha op(A) op(B) + beta C, with D of m by n. A "product" or
     * a "contraction" has only the sizes. */
    dotrt_type accumulator;
    int64_t m, n, k, batch, calls;
    dotrt_scalar alpha, beta;
    dotrt_matrix a, b, c, d;

    /* Its epilogue, by access; -1 for none. A's and B's scales multiply the product, the bias is
     * added, the auxiliary is stored, and then come the activation and D's scale. */
    int32_t a_scale, b_scale, bias, auxiliary, d_scale;
    dotrt_activation activation;

    /* In a plan from dotrt_time_thunks, and otherwise 0: its time alone, and when it would start if
     * every thunk took that long and waited only for its branch and its dependencies. */
    double measured_seconds, start_seconds;
} dotrt_thunk;

typedef enum dotrt_place {
    DOTRT_IN_PARAMETER,
    DOTRT_IN_RESULT,
    DOTRT_IN_WORKSPACE,
    DOTRT_IN_CONSTANT,
    DOTRT_IN_IOTA,   /* no memory */
    DOTRT_IN_WEIGHTS /* a packed form of constant parameters */
} dotrt_place;

/* Memory that a thunk reads or writes. */
typedef struct dotrt_access {
    size_t size;
    dotrt_place place;
    int32_t port;         /* the number of the parameter or the result; otherwise -1 */
    size_t offset, bytes; /* the stretch of that place, from its lowest element to its highest */
    dotrt_type type;
    uint32_t writes;
} dotrt_access;

/* The thunks are in an order in which they can run one by one. */
DOTRT_API size_t dotrt_plan_thunk_count(const dotrt_plan *plan);

/* These two fill in a struct whose size the caller has set. */
DOTRT_API dotrt_error *dotrt_plan_thunk(const dotrt_plan *plan, size_t index, dotrt_thunk *thunk);
DOTRT_API dotrt_error *dotrt_plan_access(const dotrt_plan *plan, size_t thunk, size_t index,
                                         dotrt_access *access);

/* ---- Devices --------------------------------------------------------------------------------- */

typedef enum dotrt_log_level {
    DOTRT_LOG_WARNING,   /* something runs slower than it could */
    DOTRT_LOG_INFO,      /* work beside launches: planning, compiling, allocating and recording */
    DOTRT_LOG_DIAGNOSTIC /* what a flag or check_numerics asks for */
} dotrt_log_level;

typedef enum dotrt_device_flags {
    DOTRT_NO_CACHE = 1 << 0,       /* neither dotrt nor NVRTC reads or writes a cache on disk */
    DOTRT_NO_ENVIRONMENT = 1 << 1, /* dotrt reads no environment variable */

    /* With any of these, or with check_numerics, a launch enqueues its steps one by one. */
    DOTRT_TRACE = 1 << 2,     /* logs each execution, with its buffers */
    DOTRT_REPRODUCE = 1 << 3, /* logs a shell command that times each new program */
    DOTRT_PROFILE = 1 << 4,   /* waits for each step, and logs times as the device is closed */
    DOTRT_NVTX = 1 << 5       /* puts each step in a range with its instruction's name */
} dotrt_device_flags;

/* These wait for each step, and count the NaNs, infinities, zeros and denormals in its arrays. */
typedef enum dotrt_numerics {
    DOTRT_NUMERICS_OFF,
    DOTRT_NUMERICS_INFO, /* logs every count */
    DOTRT_NUMERICS_WARN, /* logs an execution's first thunk that meets a NaN or an infinity */
    DOTRT_NUMERICS_FAIL  /* ends the execution there, with DOTRT_MISMATCH */
} dotrt_numerics;

/* What these refer to must outlive the device, and all that is made from it. */
typedef struct dotrt_device_options {
    size_t size;

    /* A CUcontext, which then decides the GPU. The default is the one that CUDA's runtime uses. */
    void *context;

    /* A cudaStream_t to be the device's own; dotrt then creates none, and records on this one. It
     * cannot be a default stream, and the caller must not use or capture it during a call. */
    void *stream;

    /* Both or neither. They serve all device memory that dotrt itself needs, aligned to 256 bytes.
     * `allocate` returns NULL if there is none. */
    void *(*allocate)(void *user, size_t bytes);
    void (*free)(void *user, void *memory);
    void *allocator_user;

    /* Without it, standard error gets diagnostics, what DOTRT_LOG asks for, and a warning when a
     * GPU is passed over or a step falls back to a slower kernel than its plan names. */
    void (*log)(void *user, dotrt_log_level level, const char *message);
    void *log_user;

    uint64_t flags; /* dotrt_device_flags */

    /* The cache of kernels and tuning results. The default is $DOTRT_CACHE, or else "dotrt" in
     * $XDG_CACHE_HOME or ~/.cache, with up to 256 MiB. The name is copied. */
    const char *cache_directory;
    size_t cache_bytes;

    /* The CPU's threads, up to 64. The default is $DOTRT_THREADS, or else the processors that the
     * process may use. OpenBLAS has threads of its own for large products, unless it is set to one.
     */
    uint32_t threads;

    /* Optional: the caller's thread pool, in place of dotrt's. It calls `task` for each index below
     * `count`, in any order and on any threads, and returns when all have returned. No task waits
     * for another. */
    void (*run_tasks)(void *user, void (*task)(void *context, size_t index), void *context,
                      size_t count);
    void *tasks_user;

    dotrt_numerics check_numerics; /* the default is $DOTRT_CHECK_NUMERICS */

    /* A GPU then plans, tunes and runs on this many multiprocessors, rounded up to what the driver
     * can set apart. That takes a context of its own, so `context`, `stream` and the streams of all
     * calls must be NULL. A caller's own green `context` has the same effect. */
    uint32_t multiprocessors;
} dotrt_device_options;

/* `name` is "cpu", "cuda", "cuda:N", or "auto" for the first GPU if there is one. Every call leaves
 * the thread's current CUDA context, and so its current device, as it found them. */
DOTRT_API dotrt_error *dotrt_device_open(const char *name, const dotrt_device_options *options,
                                         dotrt_device **device);

/* "cpu" or "cuda:N", and a description for people. Both live as long as the device. */
DOTRT_API const char *dotrt_device_name(const dotrt_device *device);
DOTRT_API const char *dotrt_device_description(const dotrt_device *device);

/* The libraries that it calls, with their versions. The text lives as long as the device. */
DOTRT_API const char *dotrt_device_libraries(const dotrt_device *device);

/* A name for dotrt_plan_options.solver; NULL past the last one. It lives as long as the device. */
DOTRT_API const char *dotrt_device_solver(const dotrt_device *device, size_t index);

/* Device memory, aligned to 256 bytes. The caller frees it before the device is released. */
DOTRT_API dotrt_error *dotrt_device_allocate(dotrt_device *device, size_t bytes, void **memory);
DOTRT_API void dotrt_device_free(dotrt_device *device, void *memory);

/* Copies to or from device memory, after the work on the device's own stream, and waits. */
DOTRT_API dotrt_error *dotrt_device_write(dotrt_device *device, void *memory, const void *host,
                                          size_t bytes);
DOTRT_API dotrt_error *dotrt_device_read(dotrt_device *device, void *host, const void *memory,
                                         size_t bytes);

/* Waits for `stream`: a cudaStream_t, or NULL for the device's own stream. Unless the caller gave
 * that one, it is in order with CUDA's legacy default stream; cudaStreamLegacy names that itself.
 */
DOTRT_API dotrt_error *dotrt_device_wait(dotrt_device *device, void *stream);

DOTRT_API void dotrt_device_release(dotrt_device *device);

/* ---- Several ranks --------------------------------------------------------------------------- */

/* The processes or GPUs that run a partitioned program, seen from one of them. It belongs to one
 * thread at a time, with its executables. Every rank creates those, records and runs them, and
 * releases them, in the same order and at the same sizes. */
typedef struct dotrt_communicator dotrt_communicator;

typedef struct dotrt_rank {
    int32_t number, count;
    int32_t local_number; /* among the ranks of its host; from NCCL, the ordinal of its GPU */
} dotrt_rank;

/* `comm` is the address of an MPI_Comm, which dotrt duplicates. NULL stands for MPI_COMM_WORLD; if
 * MPI has not started, dotrt then starts it, and ends it at the release. It serves the CPU, or one
 * GPU, for which dotrt connects the same ranks through NCCL. */
DOTRT_API dotrt_error *dotrt_communicator_from_mpi(const void *comm,
                                                   dotrt_communicator **communicator);

/* `comm` is a blocking ncclComm_t. It must outlive the communicator and all that is made with it.
 */
DOTRT_API dotrt_error *dotrt_communicator_from_nccl(void *comm, dotrt_communicator **communicator);

DOTRT_API dotrt_rank dotrt_communicator_rank(const dotrt_communicator *communicator);

/* For a rank that cannot go on, and that the others would wait for. With MPI, that ends every
 * process, this one too. Otherwise it aborts the communicators that dotrt has split from the
 * caller's, and nothing may be launched afterwards; any thread may call it while another waits for
 * the stream. */
DOTRT_API void dotrt_communicator_abort(dotrt_communicator *communicator, int status);

DOTRT_API void dotrt_communicator_release(dotrt_communicator *communicator);

/* ---- Executables ----------------------------------------------------------------------------- */

/* A plan made ready for a device, at every size: algorithms chosen, kernels compiled, constants
 * uploaded. Threads may share it, and run it at once, each with a workspace of its own. */
typedef struct dotrt_executable dotrt_executable;

/* An operand or a result of a custom call. It is dense and row-major. */
typedef struct dotrt_tensor {
    void *address;
    const dotrt_shape *shape;
} dotrt_tensor;

/* What a custom call is to do. It lives until the function returns. */
typedef struct dotrt_custom_call {
    size_t size;
    void *stream;       /* a cudaStream_t, or NULL on the CPU */
    const char *config; /* the instruction's backend_config, or "" */
    const dotrt_tensor *operands;
    size_t operand_count;
    const dotrt_tensor *results;
    size_t result_count;
} dotrt_custom_call;

/* The caller's function for a custom_call_target. It reads only the operands and writes only the
 * results, and returns NULL, or a message of failure, which dotrt copies.
 *
 * On a GPU it enqueues its work on the stream, with the device's context current. The stream may be
 * in a capture, so it must not wait; a replay does not call it again. On the CPU it does its work
 * before it returns, at every execution. */
typedef struct dotrt_custom_target {
    size_t size;
    const char *name;
    const char *(*function)(void *user, const dotrt_custom_call *call);
    void *user; /* must outlive the executable */
} dotrt_custom_target;

typedef struct dotrt_executable_options {
    size_t size;
    const dotrt_custom_target *targets; /* one for each target that the program calls */
    size_t target_count;
    size_t cached_sizes; /* it keeps the plans for this many recent sizes; the default is 32 */

    /* Needed to run collectives between several ranks. The creation then waits for all of them, and
     * fails on each if it fails on one, or if their programs or these optional texts differ. */
    dotrt_communicator *communicator;
    const char *agreement;
} dotrt_executable_options;

DOTRT_API dotrt_error *dotrt_executable_create(dotrt_plan *plan, dotrt_device *device,
                                               const dotrt_executable_options *options,
                                               dotrt_executable **executable);

/* The plan lives as long as the executable. */
DOTRT_API const dotrt_plan *dotrt_executable_plan(const dotrt_executable *executable);

/* The scratch memory of one execution at any size: intermediates and the libraries' workspace. It
 * holds nothing between executions, so any that are in order with each other may share it. */
DOTRT_API size_t dotrt_executable_workspace_bytes(const dotrt_executable *executable);

/* Writes a saved plan: the program, the options, and the tuning results and kernels that have been
 * used so far. dotrt_program_load reads it. The file is replaced whole or not at all. */
DOTRT_API dotrt_error *dotrt_executable_save(dotrt_executable *executable, const char *path);

/* Its executions must have finished. */
DOTRT_API void dotrt_executable_release(dotrt_executable *executable);

/* ---- Weights --------------------------------------------------------------------------------- */

/* The packed forms of constant parameters. A binding packs, on the device's own stream, each form
 * that its executable or its commands have not used yet, or whose parameter dotrt has allocated or
 * written since, and waits for that; so its constant parameters must hold their values by then.
 * Executables that pack the same memory alike share one form. So may threads, whose bindings take
 * turns; a launch of recorded commands does not. */
typedef struct dotrt_weights dotrt_weights;

DOTRT_API dotrt_error *dotrt_weights_create(dotrt_device *device, dotrt_weights **weights);

/* The device memory that the forms take. */
DOTRT_API size_t dotrt_weights_bytes(dotrt_weights *weights);

/* Packs every form again, after the parameters have changed in place; all of them must still be
 * there. `stream` is as in dotrt_run. Recordings stay valid. */
DOTRT_API dotrt_error *dotrt_weights_refresh(dotrt_weights *weights, void *stream);

/* The executions that use them must have finished. */
DOTRT_API void dotrt_weights_release(dotrt_weights *weights);

/* ---- Running --------------------------------------------------------------------------------- */

/* Memory that the device can reach. It must stay valid until the executions have finished. */
typedef struct dotrt_buffer {
    void *address; /* aligned to its element; 16 bytes or more is faster */
    size_t bytes;
} dotrt_buffer;

typedef enum dotrt_action {
    DOTRT_EXECUTE,
    DOTRT_COPY /* each parameter's bytes into the result at its index; there is no executable */
} dotrt_action;

/* An executable with its buffers. One that is too small, out of the device's reach, or overlaps a
 * written one is refused before anything runs. */
typedef struct dotrt_binding {
    size_t size;
    dotrt_executable *executable;
    const dotrt_buffer *parameters;
    size_t parameter_count;
    const dotrt_buffer *results; /* one that aliases a parameter repeats that parameter's buffer */
    size_t result_count;
    const dotrt_size *sizes; /* a value for every named dimension; other names are ignored */
    size_t size_count;
    dotrt_buffer workspace; /* aligned to 256 bytes; commands bring their own if it is left out */
    dotrt_action action;
    dotrt_weights *weights; /* needed if the plan has constant parameters */
} dotrt_binding;

/* Enqueues the thunks one by one on `stream`: a cudaStream_t, or NULL for the device's own stream.
 * On the CPU it returns when the results are ready. The stream may be in a capture of the caller's,
 * also while the executable is created. Sizes and alignments that are not among the recent ones are
 * planned and prepared first, as they are for a recording. */
DOTRT_API dotrt_error *dotrt_run(const dotrt_binding *binding, void *stream);

/* Has the effect of one dotrt_run on the device's own stream, and waits for it. On the way it times
 * each thunk alone, by repeating it for a few milliseconds; so custom calls are made many times. No
 * other thread should use the device meanwhile, or its work is counted too.
 *
 * `timed` is the plan that ran, at the binding's sizes, and the caller releases it. Its thunks and
 * its explanations have the times. Those that run once, as the weights are bound, have none. */
DOTRT_API dotrt_error *dotrt_time_thunks(const dotrt_binding *binding, dotrt_plan **timed);

/* A command buffer: bindings that are recorded, as a CUDA graph on a GPU, and replayed in order. It
 * belongs to one thread at a time, and the caller keeps its launches in order with each other. */
typedef struct dotrt_commands dotrt_commands;

typedef struct dotrt_commands_options {
    size_t size;
    size_t cached_recordings; /* it keeps this many recent recordings; the default is 8 */
} dotrt_commands_options;

DOTRT_API dotrt_error *dotrt_commands_create(dotrt_device *device,
                                             const dotrt_commands_options *options,
                                             dotrt_commands **commands);

/* Makes these bindings the ones that are launched; earlier launches are not affected. Bindings that
 * were recorded recently are only looked up, and others update a graph in place where CUDA allows.
 * After a failure there is nothing to launch.
 *
 * It may evict a recording, and with it the last reference to an executable. So the launches of one
 * that the caller has already released must have finished. */
DOTRT_API dotrt_error *dotrt_commands_record(dotrt_commands *commands,
                                             const dotrt_binding *bindings, size_t count);

/* Replays on `stream`, which is as in dotrt_run. On a GPU it never allocates, compiles or waits. In
 * a capture of the caller's it adds a child graph, which the commands and executables must outlive.
 */
DOTRT_API dotrt_error *dotrt_commands_launch(dotrt_commands *commands, void *stream);

/* The recording as a cudaGraph_t, for cudaGraphAddChildGraphNode, which copies it. It lives until
 * the next dotrt_commands_record. On the CPU this is DOTRT_UNSUPPORTED. */
DOTRT_API dotrt_error *dotrt_commands_graph(const dotrt_commands *commands, void **graph);

/* The launches must have finished. */
DOTRT_API void dotrt_commands_release(dotrt_commands *commands);

/* ---- Direct calls ---------------------------------------------------------------------------- */

/* C is m by n, and is always the array that is written. */
typedef enum dotrt_routine {
    DOTRT_GEMM, /* C = alpha op(A) op(B) + beta C, with a sum over k */
    DOTRT_GEMV, /* the same for vectors B and C; A is m by n before its op, as in BLAS */
    DOTRT_SCAL, /* C = alpha C, for a vector of n elements */
    DOTRT_TRSM  /* C = alpha inverse(op(A)) C, for a triangular A */
} dotrt_routine;

typedef enum dotrt_op {
    DOTRT_AS_IS,
    DOTRT_TRANSPOSE,
    DOTRT_CONJUGATE,
    DOTRT_ADJOINT /* both */
} dotrt_op;

/* A matrix or a vector, or one for each member of a batch. */
typedef struct dotrt_operand {
    dotrt_type type;
    dotrt_op op;
    const void *address;
    int64_t ld; /* the leading dimension; or the increment, which may be negative as in BLAS */

    /* Member i lies i times `stride` elements from `address`, or `indices[i]` times; or it is at
     * `addresses[i]`. Both arrays are on the host, and are read during the call. A batch in which
     * no operand has any of these is refused. */
    int64_t stride;
    const int64_t *indices;
    const void *const *addresses;
} dotrt_operand;

typedef enum dotrt_call_flags {
    DOTRT_ROW_MAJOR = 1 << 0,
    DOTRT_BATCH = 1 << 1, /* there are `batch` members; those that share a C run in their order */
    DOTRT_BATCH_REDUCE = 1 << 2, /* a gemm adds up the products of `batch` members, into one C */

    /* For a trsm. By default A is on the left, and its lower triangle is read. */
    DOTRT_RIGHT_SIDE = 1 << 3,
    DOTRT_UPPER = 1 << 4,
    DOTRT_UNIT_DIAGONAL = 1 << 5
} dotrt_call_flags;

/* A call of BLAS, in any types that a dotrt_contraction takes. As there, a factor of zero leaves
 * its term out. C may lie between the columns of A or B, but must share no element with them. */
typedef struct dotrt_call {
    size_t size;
    dotrt_routine routine;
    uint32_t flags; /* dotrt_call_flags */
    int64_t m, n, k, batch;
    dotrt_operand a, b, c;

    /* NULL for an alpha of 1, and for a beta of 0. Each new value makes a new plan. */
    const dotrt_scalar *alpha, *beta;

    /* In place of those: all that the routine has, in device memory and in the type of the sums. */
    const void *device_alpha, *device_beta;

    const char *algorithm;   /* optional; the compute type, as in dotrt_contraction */
    const char *pinned;      /* optional; a name from dotrt_blas_list_algorithms */
    dotrt_semiring semiring; /* of a gemm or a gemv, as in dotrt_contraction */
} dotrt_call;

/* The call as a program, to plan, tune or record; its addresses are not used, and a batch must go
 * by strides. The parameters are, in this order, those that it reads of A, B, C, alpha and beta; A
 * and B are empty if alpha is 0. The result is C. A pin is refused: give it as the plan's `solver`.
 */
DOTRT_API dotrt_error *dotrt_program_from_call(const dotrt_call *call, dotrt_program **program);

/* It keeps the executables of recent calls. It belongs to one thread at a time, and the caller
 * keeps its calls in order with each other, since they share a workspace. */
typedef struct dotrt_blas dotrt_blas;

typedef enum dotrt_blas_flags {
    DOTRT_BLAS_USE_TUNING = 1 << 0,   /* as a plan's `use_tuning` */
    DOTRT_BLAS_ALLOW_ATOMICS = 1 << 1 /* as a plan's `allow_atomics` */
} dotrt_blas_flags;

typedef struct dotrt_blas_options {
    size_t size;

    /* Aligned to 256 bytes. A call that would be faster with more logs a warning. By default, dotrt
     * allocates what the calls need. */
    dotrt_buffer workspace;

    uint64_t flags; /* dotrt_blas_flags */
} dotrt_blas_options;

DOTRT_API dotrt_error *dotrt_blas_create(dotrt_device *device, const dotrt_blas_options *options,
                                         dotrt_blas **blas);

/* Enqueues the calls in order, on a `stream` that is as in dotrt_run. A call that is like none of
 * the last few hundred is planned and prepared first. If one fails, those before it have been
 * enqueued.
 */
DOTRT_API dotrt_error *dotrt_blas_run(dotrt_blas *blas, const dotrt_call *calls, size_t count,
                                      void *stream);

/* The workspace with which a call runs at full speed. */
DOTRT_API dotrt_error *dotrt_blas_workspace_bytes(dotrt_blas *blas, const dotrt_call *call,
                                                  size_t *bytes);

/* Does all that the call's first run would, but run it. DOTRT_UNSUPPORTED says that its pinned
 * algorithm cannot take it. */
DOTRT_API dotrt_error *dotrt_blas_validate(dotrt_blas *blas, const dotrt_call *call, void *stream);

/* The algorithms that the call can pin, with the lowest estimate first. The names live until the
 * next list, or the handle's release. A scal has none, nor has a semiring with a minimum. */
DOTRT_API dotrt_error *dotrt_blas_list_algorithms(dotrt_blas *blas, const dotrt_call *call,
                                                  const char *const **names, size_t *count);

/* Runs the call many times on a copy of C, and waits for the stream. After a refusal the time is
 * infinite, and the handle and the stream are as usable as before. */
DOTRT_API dotrt_error *dotrt_blas_time(dotrt_blas *blas, const dotrt_call *call, void *stream,
                                       double *seconds);

typedef struct dotrt_tuning_options dotrt_tuning_options;

/* Waits for the stream, and tunes as dotrt_tune does. From then on the handle uses tuning results.
 */
DOTRT_API dotrt_error *dotrt_blas_tune(dotrt_blas *blas, const dotrt_call *call,
                                       const dotrt_tuning_options *options, void *stream);

/* The calls must have finished. */
DOTRT_API void dotrt_blas_release(dotrt_blas *blas);

/* ---- Tuning ---------------------------------------------------------------------------------- */

struct dotrt_tuning_options {
    size_t size;
    double seconds; /* the budget; the default is 4. What it leaves undecided, a later call takes
                       up. */

    /* Optional. It is told of each decision as it is taken up, and with a NULL subject of the end.
     */
    void (*progress)(void *user, double fraction, const char *subject);
    void *progress_user;
};

/* Times the binding's program with each candidate pass, solver, number of branches and algorithm,
 * and keeps the fastest that give the same results. They go to the device and its cache, and what
 * is there already is not timed again. `tuned` is the executable again, with them in use.
 *
 * The parameters should hold real values. It reads them, and writes only to memory of its own. */
DOTRT_API dotrt_error *dotrt_tune(const dotrt_binding *binding, const dotrt_tuning_options *options,
                                  dotrt_executable **tuned);

/* The results that the device has timed, used or imported, as a JSON file. Those of other machines
 * are kept, and never used. Plans use results only with `use_tuning`. An export adds to the results
 * that the file has already, and refuses a file that holds anything else. */
DOTRT_API dotrt_error *dotrt_device_export_tuning(dotrt_device *device, const char *path);
DOTRT_API dotrt_error *dotrt_device_import_tuning(dotrt_device *device, const char *path);

/* ---- Host arrays and checks ------------------------------------------------------------------ */

/* Host memory for all of a program's parameters or results, each laid out by its port's strides.
 * Threads may share it while none of them changes it. */
typedef struct dotrt_arrays dotrt_arrays;

/* The arrays start as zeros. */
DOTRT_API dotrt_error *dotrt_arrays_create(dotrt_program *program, dotrt_side side,
                                           dotrt_arrays **arrays);

/* NULL past the last one. The memory lives as long as the arrays. */
DOTRT_API void *dotrt_arrays_data(const dotrt_arrays *arrays, size_t index);

/* Fills every array from files, or after an error changes none. A .safetensors file binds by name
 * or by position, and may hold more parameters than are needed; so may the shards that an
 * index.json or a folder stands for. A .npy file goes to the array that it is named after, or else
 * to the next. */
DOTRT_API dotrt_error *dotrt_arrays_read(dotrt_arrays *arrays, const char *const *paths,
                                         size_t path_count);

/* Writes one .npy file for each array, matched as in reading, or one .safetensors file for all:
 * every file, or none. */
DOTRT_API dotrt_error *dotrt_arrays_write(const dotrt_arrays *arrays, const char *const *paths,
                                          size_t path_count);

/* Refuses the paths that dotrt_arrays_write would, before there is anything to write. */
DOTRT_API dotrt_error *dotrt_arrays_verify_paths(const dotrt_arrays *arrays,
                                                 const char *const *paths, size_t path_count);

/* Refuses outputs that cannot be written, or that would replace each other or one of the inputs, by
 * whatever path or link. The inputs may be any files, or what dotrt_arrays_read takes. */
DOTRT_API dotrt_error *dotrt_files_verify(const char *const *outputs, size_t output_count,
                                          const char *const *inputs, size_t input_count);

/* Writes each text to its path, as dotrt writes all files: every file whole, or none. The calling
 * thread blocks signals for as long as a temporary file has a name. */
DOTRT_API dotrt_error *dotrt_files_write(const char *const *paths, const char *const *texts,
                                         size_t count);

/* Fills parameters with normally distributed values. `scale` is the standard deviation of each
 * floating parameter after the first; 0 chooses scales that keep deep programs finite. */
DOTRT_API dotrt_error *dotrt_arrays_randomize(dotrt_arrays *arrays, uint64_t seed, double scale);

/* DOTRT_MISMATCH unless integers are equal, and other elements lie within `tolerance` times their
 * scale: the largest expected magnitude, leaving out masks, outliers, and rows or columns of a far
 * larger scale. A negative tolerance is chosen from each array's type. */
DOTRT_API dotrt_error *dotrt_arrays_compare(const dotrt_arrays *actual,
                                            const dotrt_arrays *expected, double tolerance);

/* How many elements are NaN or infinite. */
DOTRT_API uint64_t dotrt_arrays_count_nonfinite(const dotrt_arrays *arrays);

/* A line for each array: its name, its shape, and its first and last elements. The caller frees
 * the text. */
DOTRT_API dotrt_error *dotrt_arrays_print(const dotrt_arrays *arrays, char **text);

DOTRT_API void dotrt_arrays_release(dotrt_arrays *arrays);

typedef struct dotrt_check_report {
    size_t size;
    uint64_t instructions; /* compared directly; the others through the ones that use them */
    uint64_t sampled;      /* of those, how many were too large to compare whole */
    uint64_t elements;     /* compared in all */
    uint64_t undecided;    /* elements with no finite bound, such as a comparison of near-equals */
    double worst_ratio;    /* the largest error, as a fraction of its bound */

    /* Names that live as long as the program, or NULL. */
    const char *overflow; /* the first instruction seen to overflow */
    const char *unproven; /* the first whose elements were nearly all undecided */

    uint64_t unchecked; /* collectives of a large program, which are taken as they arrived */
} dotrt_check_report;

/* Compares `results`, which a launch computed from `parameters`, with the reference evaluator. It
 * runs the executable again step by step, to compare each instruction from its actual operands.
 * For named dimensions, the arrays may be those of a specialized program. DOTRT_MISMATCH names the
 * first instruction that differs. Custom calls are taken on trust. The launch's buffers should be
 * aligned to 256 bytes, since the order of a sum may differ otherwise. `report` may be NULL. */
DOTRT_API dotrt_error *dotrt_check(dotrt_executable *executable, const dotrt_arrays *parameters,
                                   const dotrt_arrays *results, dotrt_check_report *report);

/* ---- StableHLO's self-checking files --------------------------------------------------------- */

/* The cases of one file. It never changes, so threads may share it. */
typedef struct dotrt_suite dotrt_suite;

/* A function of the file. Its constants have become parameters, and the values that it checks are
 * its results. The suite owns all of it. */
typedef struct dotrt_case {
    dotrt_program *program; /* named after the function */
    const dotrt_arrays *parameters;
    size_t check_count;
} dotrt_case;

/* Refuses a file in which a case has no checks. The path "-" is standard input. */
DOTRT_API dotrt_error *dotrt_suite_load(const char *path, dotrt_suite **suite);

/* NULL past the last one. The case lives as long as the suite. */
DOTRT_API const dotrt_case *dotrt_suite_case(const dotrt_suite *suite, size_t index);

/* Applies a case's checks to the results of its program. DOTRT_MISMATCH names the first that fails.
 * `by_bound` counts those that passed only within the error bound of a dot or a solve. */
DOTRT_API dotrt_error *dotrt_suite_judge(const dotrt_suite *suite, size_t index,
                                         const dotrt_arrays *results, size_t *by_bound);

DOTRT_API void dotrt_suite_release(dotrt_suite *suite);

#ifdef __cplusplus
}
#endif

#endif
