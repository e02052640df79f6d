/* dotrt compiles programs of dots into GEMM thunks, and replays them as CUDA graphs.
 *
 *     text, builder or contraction --> program --> plan --> executable --+--> run
 *                                                                        +--> record, launch
 *
 * Errors. A function that can fail returns a dotrt_error, which is NULL on success and which the
 * caller frees. After a failure, a handle that the call would have created is NULL. A function that
 * cannot fail needs a valid handle.
 *
 * Faults on a GPU. Work is enqueued, so the call that launches a faulting kernel, such as one that
 * reads freed memory, may succeed. DOTRT_DEVICE then comes from the next call that waits
 * for or queries that work, or from any call on that GPU before it. CUDA gives up the context, so
 * all later work on the GPU fails too, until the process ends. Programs, plans, arrays and handles
 * of the CPU stay usable. Every other handle can only be released, and device memory only be freed.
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

/* The version of this header. The build reads the project's version from these three lines. */
#define DOTRT_VERSION_MAJOR 0
#define DOTRT_VERSION_MINOR 2
#define DOTRT_VERSION_PATCH 0

/* One number to compare, as in `#if DOTRT_VERSION >= 200` for 0.2.0 or later. */
#define DOTRT_VERSION                                                                              \
    (DOTRT_VERSION_MAJOR * 10000 + DOTRT_VERSION_MINOR * 100 + DOTRT_VERSION_PATCH)

/* The version of the library that is linked, as "major.minor.patch". */
DOTRT_API const char *dotrt_version(void);

/* Frees text that dotrt returned through a `char **`. */
DOTRT_API void dotrt_text_free(char *text);

/* ---- Errors ---------------------------------------------------------------------------------- */

/* The caller that receives an error owns it. Any thread may read it. */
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

/* HLO's element types. A pred takes one byte. The 4-bit types are packed two to a byte, low half
 * first. No type has the value 0, so a type that was left unset is refused. */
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
    DOTRT_PRED,
    DOTRT_F4E2M1FN
} dotrt_type;

#define DOTRT_MAX_RANK 16

/* Strides are in elements and are never negative. A stride of 0 broadcasts a parameter along that
 * dimension. A shape with several elements whose strides are all 0 is refused, because its strides
 * were probably left unset. */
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

/* A named dimension (a dynamic dimension, in XLA's terms), with either its upper bound or the size
 * that it takes in one execution. */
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

/* A port is a parameter or a result of a program. Its shape has each named dimension at the upper
 * bound. */
typedef struct dotrt_port {
    const char *name;
    dotrt_shape shape;
    int32_t alias; /* for a result, the parameter whose buffer it shares; otherwise -1 */

    /* What a JSON program says of a parameter. A plan adds the constant ones to its `constants`. A
     * tied parameter's value is `tensor` in the .safetensors file `file`; else both are NULL. */
    uint32_t constant;
    const char *file, *tensor;
} dotrt_port;

typedef enum dotrt_format {
    DOTRT_FORMAT_JSON,
    DOTRT_FORMAT_HLO
} dotrt_format;

/* Reads JSON, HLO text, StableHLO text or a saved plan, and detects the format from the content.
 * `source` is the name that error messages give the text. A saved plan holds machine code, so load
 * only plans that you would trust as a shared library. */
DOTRT_API dotrt_error *dotrt_program_parse(const char *text, size_t size, const char *source,
                                           dotrt_program **program);

/* Like dotrt_program_parse, but reads a file. The path "-" is standard input. */
DOTRT_API dotrt_error *dotrt_program_load(const char *path, dotrt_program **program);

/* The caller frees the text. */
DOTRT_API dotrt_error *dotrt_program_print(const dotrt_program *program, dotrt_format format,
                                           char **text);

/* Gives a JSON Schema of the JSON format. The caller frees the text. */
DOTRT_API dotrt_error *dotrt_program_schema(char **text);

/* The name lives as long as the program. */
DOTRT_API const char *dotrt_program_name(const dotrt_program *program);

/* The number of ranks that run the program together: replicas times partitions. Returns 0 if the
 * program is not partitioned. */
DOTRT_API uint32_t dotrt_program_rank_count(const dotrt_program *program);

DOTRT_API size_t dotrt_program_port_count(const dotrt_program *program, dotrt_side side);

/* Returns NULL if `index` is past the last port. The port lives as long as the program. */
DOTRT_API const dotrt_port *dotrt_program_port(const dotrt_program *program, dotrt_side side,
                                               size_t index);

/* Gives the index of the first port that has this name. */
DOTRT_API dotrt_error *dotrt_program_find_port(const dotrt_program *program, dotrt_side side,
                                               const char *name, size_t *index);

/* Returns a named dimension with its bound, or NULL if `index` is past the last dimension. The
 * struct lives as long as the program. */
DOTRT_API const dotrt_size *dotrt_program_dimension(const dotrt_program *program, size_t index);

/* Completes `sizes` as dotrt_program_find_sizes does, from a shape for each parameter. A shape that
 * its parameter has at no sizes is refused. The strides are ignored. */
DOTRT_API dotrt_error *dotrt_program_match_sizes(const dotrt_program *program,
                                                 const dotrt_shape *parameters, int64_t *sizes);

/* Makes a copy of the program with static shapes. `sizes` gives every named dimension a value from
 * 0 to its bound. The copy's ports have the shapes that a binding with these sizes reads and
 * writes. */
DOTRT_API dotrt_error *dotrt_program_specialize(dotrt_program *program, const dotrt_size *sizes,
                                                size_t size_count, dotrt_program **specialized);

/* Makes a copy of the program for buffers with other strides. The two lists have one entry for each
 * parameter and each result; a NULL list or entry keeps the present strides. A parameter's strides
 * may be negative: its buffer still starts at the element with the lowest address, and its port
 * shows the strides' magnitudes. A result that aliases a parameter takes that parameter's strides.
 * A program with named dimensions must be specialized first. */
DOTRT_API dotrt_error *dotrt_program_restride(dotrt_program *program,
                                              const int64_t *const *parameter_strides,
                                              const int64_t *const *result_strides,
                                              dotrt_program **restrided);

DOTRT_API void dotrt_program_release(dotrt_program *program);

/* ---- Parts of a module ----------------------------------------------------------------------- */

/* A parsed file from which programs can be extracted. Unlike a program, a module of HLO or
 * StableHLO may hold operations that dotrt does not support. A module never changes, so threads may
 * share it. */
typedef struct dotrt_module dotrt_module;

typedef struct dotrt_selection {
    size_t size;

    /* Optional: the name of one instruction, in any computation, to extract as a program. Its
     * operands become the parameters, except those that are constants. */
    const char *only;

    /* Optional: the name of an instruction of the entry computation. The program stops there, and
     * returns that instruction's value in place of the module's results. */
    const char *until;

    /* Nonzero: XLA's cuBLAS custom calls keep the precision and the algorithms that XLA chose, and
     * the optimiser rewrites no dot. dotrt_plan_notice reports where the plan still differs from
     * the module. */
    uint32_t as_written;

    /* Optional: bounds for the named dimensions to which the text gives none, as in the StableHLO
     * of jax.export. dotrt chooses the others. Other names are ignored. */
    const dotrt_size *bounds;
    size_t bound_count;
} dotrt_selection;

/* These two read the same formats as dotrt_program_parse and dotrt_program_load. */
DOTRT_API dotrt_error *dotrt_module_parse(const char *text, size_t size, const char *source,
                                          dotrt_module **module);
DOTRT_API dotrt_error *dotrt_module_load(const char *path, dotrt_module **module);

/* Returns the name of a dot or a cuBLAS custom call in any computation, or NULL if `index` is past
 * the last of them. The name lives as long as the module. */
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

/* The two operations that a contraction uses as its addition and its multiplication. */
typedef enum dotrt_semiring {
    DOTRT_PLUS_TIMES,
    DOTRT_MIN_PLUS, /* the minimum over k of a + b */
    DOTRT_PLUS_MIN  /* the sum over k of min(a, b) */
} dotrt_semiring;

/* result = activation(alpha * dot(lhs, rhs) + beta * addend + bias)
 *
 * This is computed in the accumulator type and rounded once. The accumulator has the result's kind
 * (integer, real or complex), which must be no lower than either operand's. It has 32 bits, or 64
 * if an operand or the result has 64. As in BLAS, a term whose factor is zero is left out, even if
 * the term holds NaNs. */
typedef struct dotrt_contraction {
    size_t size;
    dotrt_shape lhs, rhs;
    /* Its dimensions are the batch dimensions, then the free ones of lhs, then those of rhs. */
    dotrt_shape result;
    dotrt_pairs batch, contracting;

    const dotrt_scalar *alpha, *beta; /* NULL for 1 */
    const dotrt_shape *addend;        /* optional; it has the result's dimensions */
    const dotrt_shape *bias;          /* optional; it is broadcast as in NumPy */
    const dotrt_shape *auxiliary;     /* optional; a second result: the activation's input */
    const char *algorithm;            /* optional; HLO's name, such as "dot_tf32_tf32_f32" */
    dotrt_activation activation;
    uint32_t flags; /* dotrt_contraction_flags */

    /* In a semiring with a minimum, alpha multiplies both operands, the addend is combined by the
     * semiring's addition, and DOTRT_DEVICE_SCALARS is not allowed. */
    dotrt_semiring semiring;
} dotrt_contraction;

/* The program's parameters are lhs, rhs, addend, bias, alpha and beta, in that order, leaving out
 * any that the contraction lacks. Alpha and beta are scalars of the accumulator type, which their
 * ports show. */
DOTRT_API dotrt_error *dotrt_program_from_contraction(const dotrt_contraction *contraction,
                                                      dotrt_program **program);

/* ---- Building programs ----------------------------------------------------------------------- */

/* One thread at a time may use a builder. It stays usable after a failed call, unless memory ran
 * out. */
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

    /* An alternative to `shape`, spelled as in the JSON format. It can hold named dimensions, as in
     * "f16[tokens<=512,768]", or a custom call's tuple. A parameter may also give `strides`, which
     * stay the same at every size. */
    const char *shape_text;
    const int64_t *strides;
} dotrt_instruction;

DOTRT_API dotrt_error *dotrt_builder_create(const char *name, dotrt_builder **builder);

/* Sets HLO's replica_count and num_partitions, which are 1 by default. Call this before adding any
 * collective. */
DOTRT_API dotrt_error *dotrt_builder_ranks(dotrt_builder *builder, uint32_t replicas,
                                           uint32_t partitions);

/* Verifies and appends an instruction. Parameters are numbered in the order they are added. The
 * results of a custom call with a tuple are `*value`, `*value + 1` and so on. */
DOTRT_API dotrt_error *dotrt_builder_add(dotrt_builder *builder,
                                         const dotrt_instruction *instruction, dotrt_value *value);

/* Appends a result. `shape` gives the result's strides; NULL keeps the value's own layout. `alias`
 * is the number of the parameter that the result overwrites, or -1. */
DOTRT_API dotrt_error *dotrt_builder_result(dotrt_builder *builder, dotrt_value value,
                                            const dotrt_shape *shape, int32_t alias);

/* Like dotrt_builder_result, with strides that stay the same at every size of the named dimensions.
 * A dense `shape` there gives only the order of the dimensions, so its strides follow the sizes. */
DOTRT_API dotrt_error *dotrt_builder_strided_result(dotrt_builder *builder, dotrt_value value,
                                                    const int64_t *strides, int32_t alias);

/* Hands over the program. After that, the builder can only be released. */
DOTRT_API dotrt_error *dotrt_builder_finish(dotrt_builder *builder, dotrt_program **program);

DOTRT_API void dotrt_builder_release(dotrt_builder *builder);

/* ---- Plans ----------------------------------------------------------------------------------- */

/* A compiled program: a list of thunks (library calls and kernel launches), each with the solver
 * that implements it, its place in the schedule and its memory offsets. A plan needs no device and
 * never changes, so threads may share it. It shows named dimensions at their bounds. */
typedef struct dotrt_plan dotrt_plan;

/* The CPU, or one GPU. Threads may share it. */
typedef struct dotrt_device dotrt_device;

typedef struct dotrt_plan_options {
    size_t size;
    /* With no device: "cpu" (the default), "cuda" for an H100, or a GPU target, which is one of
     * "sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100" and "sm_120". */
    const char *target;
    /* A solver to use for every thunk that it supports. NAME:CHOICE also picks a tile config, by
     * name or number, or a library's algorithm by number. */
    const char *solver;
    const char *disable_passes; /* pass names, separated by commas */
    const char *dump_after;     /* pass names, separated by commas */
    void (*dump)(void *user, const char *pass, const char *text);
    void *dump_user;
    uint32_t max_branches; /* the most steps that may run concurrently; the default is 8 */
    uint32_t allow_tf32;   /* nonzero: f32 dots below the highest precision may use TF32 */
    uint32_t reassociate;  /* nonzero: a chain of dots may be multiplied in a cheaper order */
    uint32_t use_tuning;   /* nonzero: the device's tuning results take the place of estimates */

    /* A limit on dotrt_executable_workspace_bytes. To meet it, the plan gives up concurrent
     * branches and faster algorithms. If the limit cannot be met, the error is DOTRT_OUT_OF_MEMORY
     * and gives the size that is needed. */
    size_t max_workspace_bytes;

    /* The numbers of the parameters that keep their values between executions, such as a model's
     * weights. Whatever depends only on them is computed once, and kept in the binding's
     * dotrt_weights. */
    const int32_t *constants;
    size_t constant_count;

    /* Nonzero: cuBLASLt may reduce a split-K GEMM in place in the result, with atomic counters to
     * order the partial sums. */
    uint32_t allow_atomics;

    /* Nonzero: fp8 dots at the default precision may use fast, less precise accumulation, as they
     * do in XLA. */
    uint32_t allow_fast_fp8;

    /* The bytes a second that one rank can send, for the cost model of collectives. The default is
     * 450e9 for a GPU, and 10e9 for the CPU. */
    double link_bandwidth;

    /* Nonzero: only `constants` are constant, whatever the program or a saved plan marks. */
    uint64_t ignore_marked_constants;
} dotrt_plan_options;

typedef enum dotrt_explanation {
    DOTRT_EXPLAIN_TEXT,
    DOTRT_EXPLAIN_JSON
} dotrt_explanation;

/* Compiles the program for `device`, or for options->target if `device` is NULL. A program that was
 * read from a saved plan brings the saved tuning results and kernels. It also brings the saved
 * options, which fill the fields that are zero in `options`. */
DOTRT_API dotrt_error *dotrt_plan_create(dotrt_program *program, const dotrt_device *device,
                                         const dotrt_plan_options *options, dotrt_plan **plan);

/* Returns NULL, or a note for the user: that the plan was saved on another machine and must be
 * prepared again, or how the plan differs from a module that was to run as written. The text lives
 * as long as the plan. */
DOTRT_API const char *dotrt_plan_notice(const dotrt_plan *plan);

/* The caller frees the text. */
DOTRT_API dotrt_error *dotrt_plan_explain(const dotrt_plan *plan, dotrt_explanation form,
                                          char **text);

/* Gives the plan that an executable of `plan` runs at these sizes, to explain or inspect. The
 * caller releases `specialized`. */
DOTRT_API dotrt_error *dotrt_plan_specialize(const dotrt_plan *plan, const dotrt_size *sizes,
                                             size_t size_count, dotrt_plan **specialized);

/* Gives the shape in which the plan's GEMMs could use a port at full speed, with no copy. The shape
 * has the port's dimensions, but may have another layout and may be padded. Padding along a
 * contracting dimension must hold zeros. A port that already suits the GEMMs, or that no GEMM uses,
 * keeps its shape. */
DOTRT_API dotrt_error *dotrt_plan_preferred_shape(const dotrt_plan *plan, dotrt_side side,
                                                  size_t index, dotrt_shape *shape);

DOTRT_API void dotrt_plan_release(dotrt_plan *plan);

/* ---- Thunks ---------------------------------------------------------------------------------- */

/* A column-major matrix of a GEMM. */
typedef struct dotrt_matrix {
    int32_t access; /* an index for dotrt_plan_access; -1 if there is no such matrix */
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
    const char *reason; /* why the compiler added the thunk, or NULL if the program asks for it */
    double estimated_seconds;
    size_t access_count;
    int32_t branch;
    uint32_t runs_once; /* nonzero: the thunk packs weights at binding, and is not part of a run */

    /* A "gemm" computes D = alpha op(A) op(B) + beta C, where D is m by n, in a loop of `calls`
     * calls. For a "product" (a generated GEMM kernel) or a "contraction", only the sizes are
     * set. */
    dotrt_type accumulator;
    int64_t m, n, k, batch, calls;
    dotrt_scalar alpha, beta;
    dotrt_matrix a, b, c, d;

    /* The operands of a GEMM's epilogue, as indices for dotrt_plan_access, or -1. The epilogue
     * multiplies by A's and B's scales, adds the bias, stores the auxiliary output, applies the
     * activation, and multiplies by D's scale, in that order. In an MXFP8 GEMM, A's and B's scales
     * are f8e8m0fnu, and apply to blocks of the operands. */
    int32_t a_scale, b_scale, bias, auxiliary, d_scale;
    dotrt_activation activation;

    /* These are 0 unless the plan comes from dotrt_time_thunks. They are the thunk's time when it
     * runs alone, and its start in a schedule where every thunk takes its measured time and waits
     * only for its branch and its dependencies. */
    double measured_seconds, start_seconds;
} dotrt_thunk;

typedef enum dotrt_place {
    DOTRT_IN_PARAMETER,
    DOTRT_IN_RESULT,
    DOTRT_IN_WORKSPACE,
    DOTRT_IN_CONSTANT,
    DOTRT_IN_IOTA,   /* an iota is computed, and takes no memory */
    DOTRT_IN_WEIGHTS /* a packed form of constant parameters */
} dotrt_place;

/* Memory that a thunk reads or writes. */
typedef struct dotrt_access {
    size_t size;
    dotrt_place place;
    int32_t port;         /* the number of the parameter or the result; otherwise -1 */
    size_t offset, bytes; /* the byte range in `place`, from the lowest element to the highest */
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

    /* With any of the flags below, or with check_numerics, a launch enqueues its steps one by one
     * and uses no graph. */
    DOTRT_TRACE = 1 << 2,     /* logs each execution, with its buffers */
    DOTRT_REPRODUCE = 1 << 3, /* logs a shell command that times each new program */
    DOTRT_PROFILE = 1 << 4,   /* waits for each step, and logs times as the device is closed */
    DOTRT_NVTX = 1 << 5       /* puts each step in an NVTX range named after its instruction */
} dotrt_device_flags;

/* A check waits for each step, and counts the NaNs, infinities, zeros and denormals in the step's
 * arrays. */
typedef enum dotrt_numerics {
    DOTRT_NUMERICS_OFF,
    DOTRT_NUMERICS_INFO, /* logs every count */
    DOTRT_NUMERICS_WARN, /* logs an execution's first thunk that meets a NaN or an infinity */
    DOTRT_NUMERICS_FAIL  /* ends the execution at that thunk, with DOTRT_MISMATCH */
} dotrt_numerics;

/* The context, stream, callbacks and user pointers must outlive the device and every handle that is
 * made from the device. */
typedef struct dotrt_device_options {
    size_t size;

    /* A CUcontext, which then decides the GPU. The default is the one that CUDA's runtime uses. */
    void *context;

    /* A cudaStream_t to use as the device's own stream. dotrt then creates no stream, and captures
     * its graphs on this one. The stream cannot be a default stream, and the caller must not use or
     * capture it during a call of dotrt. */
    void *stream;

    /* An optional allocator for all the device memory that dotrt itself needs. Give both functions
     * or neither. `allocate` returns memory aligned to 256 bytes, or NULL when it has run out. */
    void *(*allocate)(void *user, size_t bytes);
    void (*free)(void *user, void *memory);
    void *allocator_user;

    /* Optional. Without this callback, dotrt prints to standard error: diagnostics, the messages
     * that $DOTRT_LOG asks for, and a warning when a GPU cannot be used or a step falls back to a
     * slower kernel than its plan names. */
    void (*log)(void *user, dotrt_log_level level, const char *message);
    void *log_user;

    uint64_t flags; /* dotrt_device_flags */

    /* The disk cache of kernels and tuning results. The default directory is $DOTRT_CACHE, or else
     * "dotrt" in $XDG_CACHE_HOME or ~/.cache. The default size limit is 256 MiB. The string is
     * copied. */
    const char *cache_directory;
    size_t cache_bytes;

    /* The number of CPU threads, up to 64. The default is $DOTRT_THREADS, or else the number of
     * processors that the process may use. OpenBLAS runs the large GEMMs that it is given on
     * threads of its own, unless OpenBLAS itself is set to one thread. A GPU compiles its kernels
     * on up to 16 of these threads, or on the calling thread alone if `run_tasks` is given. */
    uint32_t threads;

    /* Optional: the caller's thread pool, in place of dotrt's. `run_tasks` calls `task` for each
     * index below `count`, in any order and on any threads, and returns when all the tasks have
     * returned. No task waits for another. */
    void (*run_tasks)(void *user, void (*task)(void *context, size_t index), void *context,
                      size_t count);
    void *tasks_user;

    dotrt_numerics check_numerics; /* the default is $DOTRT_CHECK_NUMERICS */

    /* Optional: limits planning, tuning and execution on a GPU to this many SMs, rounded up to the
     * driver's granularity. dotrt creates a green context for the limit, so `context`, `stream` and
     * the stream argument of every call must be NULL. Passing your own green context as `context`
     * has the same effect. */
    uint32_t multiprocessors;

    /* Optional: a folder in which the process writes its launches to a capture file, with the
     * contents of their buffers. The defaults are $DOTRT_CAPTURE, $DOTRT_CAPTURE_BYTES or else 4
     * GiB for the file's size, and $DOTRT_CAPTURE_SHAPES. A launch then uses no graph, and waits
     * for its stream unless only shapes are kept. */
    const char *capture_directory;
    size_t capture_bytes;
    uint32_t capture_shapes_only; /* nonzero: no buffer's contents are kept */

    /* Optional: a GPU target, such as "sm_80", whose plans the GPU makes and runs in place of its
     * own. The GPU needs that target's instructions and shared memory. The default is
     * $DOTRT_TARGET. The CPU ignores this field. */
    const char *target;
} dotrt_device_options;

/* `name` is "cpu", "cuda", "cuda:N", or "auto" for the first GPU if there is one. Every call leaves
 * the thread's current CUDA context, and so its current device, as it found them.
 *
 * A GPU target's name, such as "sm_80", opens an offline device, which needs NVRTC but no GPU. Its
 * executables can be prepared and saved, but not run. */
DOTRT_API dotrt_error *dotrt_device_open(const char *name, const dotrt_device_options *options,
                                         dotrt_device **device);

/* "cpu", "cuda:N" or an offline device's target, and a description for people. Both live as long as
 * the device. */
DOTRT_API const char *dotrt_device_name(const dotrt_device *device);
DOTRT_API const char *dotrt_device_description(const dotrt_device *device);

/* The libraries that the device calls, with their versions. The text lives as long as the
 * device. */
DOTRT_API const char *dotrt_device_libraries(const dotrt_device *device);

/* Describes, for people, the devices and libraries that dotrt finds, those that are missing, and
 * what to install. The call opens every GPU in turn. Free the text with dotrt_text_free. */
DOTRT_API dotrt_error *dotrt_devices_describe(char **text);

/* Returns a name for dotrt_plan_options.solver, or NULL if `index` is past the last solver. The
 * name lives as long as the device. */
DOTRT_API const char *dotrt_device_solver(const dotrt_device *device, size_t index);

/* Device memory, aligned to 256 bytes. The caller frees it before the device is released. */
DOTRT_API dotrt_error *dotrt_device_allocate(dotrt_device *device, size_t bytes, void **memory);
DOTRT_API void dotrt_device_free(dotrt_device *device, void *memory);

/* Copies to or from device memory, after the work on the device's own stream, and waits. */
DOTRT_API dotrt_error *dotrt_device_write(dotrt_device *device, void *memory, const void *host,
                                          size_t bytes);
DOTRT_API dotrt_error *dotrt_device_read(dotrt_device *device, void *host, const void *memory,
                                         size_t bytes);

/* Page-locked host memory, with which dotrt_device_copy never waits. The caller frees it before the
 * device is released. */
DOTRT_API dotrt_error *dotrt_device_allocate_host(dotrt_device *device, size_t bytes, void **host);
DOTRT_API void dotrt_device_free_host(dotrt_device *device, void *host);

/* Enqueue a copy or a fill on `stream`, which is as in dotrt_device_wait. Each end of a copy is
 * device or host memory, which the caller leaves alone until the copy has finished. With host
 * memory that is not page-locked, CUDA may make the call wait. On the CPU, the work is done when
 * the call returns. */
DOTRT_API dotrt_error *dotrt_device_copy(dotrt_device *device, void *to, const void *from,
                                         size_t bytes, void *stream);
DOTRT_API dotrt_error *dotrt_device_fill(dotrt_device *device, void *memory, uint8_t byte,
                                         size_t bytes, void *stream);

/* Tells, without waiting, whether every launch, copy and fill on `stream` has finished. */
DOTRT_API dotrt_error *dotrt_device_query(dotrt_device *device, void *stream, bool *has_finished);

/* Waits for `stream`: a cudaStream_t, or NULL for the device's own stream. A stream that dotrt
 * created synchronises with CUDA's legacy default stream. To name the legacy default stream itself,
 * pass cudaStreamLegacy. */
DOTRT_API dotrt_error *dotrt_device_wait(dotrt_device *device, void *stream);

DOTRT_API void dotrt_device_release(dotrt_device *device);

/* ---- Several ranks --------------------------------------------------------------------------- */

/* One rank's handle on the processes or GPUs that run a partitioned program. One thread at a time
 * may use a communicator and its executables. Every rank must create, record, run and release those
 * executables in the same order and at the same sizes. */
typedef struct dotrt_communicator dotrt_communicator;

typedef struct dotrt_rank {
    int32_t number, count;
    /* The rank's number among the ranks on its host. With NCCL, this is the ordinal of its GPU. */
    int32_t local_number;
} dotrt_rank;

/* `comm` is the address of an MPI_Comm, which dotrt duplicates. NULL stands for MPI_COMM_WORLD; if
 * MPI is not initialised yet, dotrt then initialises it, and finalises it when the communicator is
 * released. The communicator serves the CPU or one GPU. For a GPU, dotrt connects the same ranks
 * through NCCL. */
DOTRT_API dotrt_error *dotrt_communicator_from_mpi(const void *comm,
                                                   dotrt_communicator **communicator);

/* `comm` is a blocking ncclComm_t, which must outlive the communicator and every executable that
 * uses the communicator. */
DOTRT_API dotrt_error *dotrt_communicator_from_nccl(void *comm, dotrt_communicator **communicator);

DOTRT_API dotrt_rank dotrt_communicator_rank(const dotrt_communicator *communicator);

/* Call this when a rank cannot go on, so that the other ranks do not wait for it forever. With MPI,
 * the call ends every process, including this one. With NCCL, it aborts the communicators that
 * dotrt has split from the caller's, and nothing may be launched afterwards. Any thread may call it
 * while another thread waits for the stream. */
DOTRT_API void dotrt_communicator_abort(dotrt_communicator *communicator, int status);

DOTRT_API void dotrt_communicator_release(dotrt_communicator *communicator);

/* ---- Executables ----------------------------------------------------------------------------- */

/* A plan that is ready to run on a device, at any sizes: its algorithms are chosen, its kernels
 * compiled and its constants uploaded. Threads may share an executable and run it concurrently,
 * each with a workspace of its own. */
typedef struct dotrt_executable dotrt_executable;

/* An operand or a result of a custom call. It is dense and row-major. */
typedef struct dotrt_tensor {
    void *address;
    const dotrt_shape *shape;
} dotrt_tensor;

/* The arguments of one custom call. The struct is valid until the target's function returns. */
typedef struct dotrt_custom_call {
    size_t size;
    void *stream;       /* a cudaStream_t, or NULL on the CPU */
    const char *config; /* the instruction's backend_config, or "" */
    const dotrt_tensor *operands;
    size_t operand_count;
    const dotrt_tensor *results;
    size_t result_count;
    const char *instruction; /* its name */
} dotrt_custom_call;

/* The caller's implementation of a custom_call_target. The function may read only the operands and
 * write only the results. It returns NULL on success, or else an error message, which dotrt copies.
 *
 * On a GPU the function enqueues its work on the stream, with the device's context current. The
 * stream may be under graph capture, so the function must not synchronise, and a replay does not
 * call it again. On the CPU the function is called at every execution, and finishes its work before
 * it returns. */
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

    /* How many buckets of sizes stay prepared, besides those that dotrt_executable_prepare was
     * asked for. The default is 256. */
    size_t cached_sizes;

    /* A program with collectives between several ranks needs a communicator. Creating the
     * executable then waits for all ranks. Creation fails on every rank if it fails on any, or if
     * the ranks' programs or their optional `agreement` strings differ. */
    dotrt_communicator *communicator;
    const char *agreement;
} dotrt_executable_options;

DOTRT_API dotrt_error *dotrt_executable_create(dotrt_plan *plan, dotrt_device *device,
                                               const dotrt_executable_options *options,
                                               dotrt_executable **executable);

/* The plan lives as long as the executable. */
DOTRT_API const dotrt_plan *dotrt_executable_plan(const dotrt_executable *executable);

/* The scratch memory that one execution needs at any size, for intermediates and the libraries'
 * workspace. Nothing is kept there between executions, so executions that never overlap may share a
 * workspace. */
DOTRT_API size_t dotrt_executable_workspace_bytes(const dotrt_executable *executable);

/* Prepares the buckets of all sizes from `lowest` to `highest`, which would otherwise be prepared
 * at their first use. A binding at those sizes then plans and compiles nothing. Each array has
 * `count` sizes, or is NULL. A name that `lowest` lacks starts at 0, and one that `highest` lacks
 * ends at its bound. `workspace_bytes` is optional, and gets the workspace that suffices for these
 * sizes. */
DOTRT_API dotrt_error *dotrt_executable_prepare(dotrt_executable *executable,
                                                const dotrt_size *lowest, const dotrt_size *highest,
                                                size_t count, size_t *workspace_bytes);

/* Says what a binding at these sizes needs, and prepares their bucket as the binding would. In a
 * prepared bucket, the call only evaluates formulas. Each output is optional: `results` gets a
 * shape for each result, and `bucket` gets the bucket's highest size for each named dimension, in
 * the program's order. */
DOTRT_API dotrt_error *dotrt_executable_measure(dotrt_executable *executable,
                                                const dotrt_size *sizes, size_t size_count,
                                                dotrt_shape *results, size_t *workspace_bytes,
                                                int64_t *bucket);

/* Writes a saved plan: the program, the options, and the tuning results and kernels that have been
 * used so far. With named dimensions, all buckets are prepared first, unless
 * dotrt_executable_prepare has chosen some. dotrt_program_load reads the plan. The file is replaced
 * whole or not at all. */
DOTRT_API dotrt_error *dotrt_executable_save(dotrt_executable *executable, const char *path);

/* The executable's executions must have finished. */
DOTRT_API void dotrt_executable_release(dotrt_executable *executable);

/* ---- Weights --------------------------------------------------------------------------------- */

/* Holds what is precomputed from constant parameters, such as a matrix repacked for a GEMM. Each
 * such array is called a packed form.
 *
 * Running or recording a binding packs each form that the executable or the command buffer has not
 * used before. Packing runs on the device's own stream and is waited for, so the constant
 * parameters must hold their values by then.
 *
 * A form is stale once dotrt has allocated or written its parameter, also as a result or by a copy.
 * The next run or launch that needs the form waits for its stream, and packs the form again. dotrt
 * cannot see the writes of your own code or of your own CUDA graphs, nor memory that you free and
 * allocate again: call dotrt_weights_refresh after those.
 *
 * Executables that pack the same memory in the same way share one form. Threads may share the
 * weights: their bindings are serialised by a lock, which a launch of recorded commands takes only
 * if a form has been packed or has become stale since the last launch. */
typedef struct dotrt_weights dotrt_weights;

DOTRT_API dotrt_error *dotrt_weights_create(dotrt_device *device, dotrt_weights **weights);

/* The device memory that the forms take. */
DOTRT_API size_t dotrt_weights_bytes(dotrt_weights *weights);

/* Packs every form again, after the parameters have changed in place. The memory of all those
 * parameters must still be valid. `stream` is as in dotrt_run. Recordings stay valid. */
DOTRT_API dotrt_error *dotrt_weights_refresh(dotrt_weights *weights, void *stream);

/* The executions that use the weights must have finished. */
DOTRT_API void dotrt_weights_release(dotrt_weights *weights);

/* ---- Running --------------------------------------------------------------------------------- */

/* Memory that the device can access. It must stay valid until the executions have finished. */
typedef struct dotrt_buffer {
    void *address; /* aligned to its element; 16 bytes or more is faster */
    size_t bytes;
} dotrt_buffer;

typedef enum dotrt_action {
    DOTRT_EXECUTE,
    DOTRT_COPY /* copies each parameter's bytes to the result at its index; takes no executable */
} dotrt_action;

/* An executable with its buffers. A buffer that is too small, that the device cannot access, or
 * that overlaps a written buffer is refused before anything runs. */
typedef struct dotrt_binding {
    size_t size;
    dotrt_executable *executable;
    const dotrt_buffer *parameters;
    size_t parameter_count;
    /* A result that aliases a parameter repeats that parameter's buffer. */
    const dotrt_buffer *results;
    size_t result_count;
    const dotrt_size *sizes; /* a value for every named dimension; other names are ignored */
    size_t size_count;
    /* Aligned to 256 bytes. If a recorded binding has no workspace, the command buffer allocates
     * one. */
    dotrt_buffer workspace;
    dotrt_action action;
    dotrt_weights *weights; /* needed if the plan has constant parameters */
} dotrt_binding;

/* Enqueues the thunks one by one on `stream`: a cudaStream_t, or NULL for the device's own stream.
 * On the CPU the call returns when the results are ready. The caller may be capturing the stream
 * into a graph, and may even create the executable during that capture. Sizes and buffer alignments
 * that were not used recently are planned and prepared first, as they are for a recording. */
DOTRT_API dotrt_error *dotrt_run(const dotrt_binding *binding, void *stream);

/* Has the effect of one dotrt_run on the device's own stream, and waits for the run. It also times
 * each thunk in isolation by repeating the thunk for a few milliseconds, so custom calls are made
 * many times. No other thread should use the device meanwhile, or that thread's work is timed too.
 *
 * `timed` is the plan that ran, at the binding's sizes, and the caller releases it.
 * dotrt_plan_thunk and dotrt_plan_explain report its times. Thunks that only pack weights are not
 * timed. */
DOTRT_API dotrt_error *dotrt_time_thunks(const dotrt_binding *binding, dotrt_plan **timed);

/* A command buffer: a list of bindings that is recorded once, as a CUDA graph on a GPU, and
 * replayed in order. One thread at a time may use a command buffer, and the caller must keep its
 * launches from overlapping. */
typedef struct dotrt_commands dotrt_commands;

typedef struct dotrt_commands_options {
    size_t size;

    /* How many recent recordings are kept; the default is 8. Up to 128 more are kept for plans with
     * named dimensions, one for each bucket. */
    size_t cached_recordings;
} dotrt_commands_options;

DOTRT_API dotrt_error *dotrt_commands_create(dotrt_device *device,
                                             const dotrt_commands_options *options,
                                             dotrt_commands **commands);

/* Records the bindings that later launches replay; earlier launches are not affected. Bindings that
 * were recorded recently are only looked up. Other bindings update an instantiated graph in place
 * where CUDA allows. After a failure there is nothing to launch.
 *
 * The call may evict an old recording, which may hold the last reference to an executable. So the
 * launches of any executable that the caller has already released must have finished. */
DOTRT_API dotrt_error *dotrt_commands_record(dotrt_commands *commands,
                                             const dotrt_binding *bindings, size_t count);

/* Replays the recording on `stream`, which is as in dotrt_run. On a GPU the call never compiles,
 * and it allocates and waits only to pack stale weights. If the caller is capturing the stream, the
 * recording is added to the capture, and the command buffer and its executables must outlive the
 * caller's graph. */
DOTRT_API dotrt_error *dotrt_commands_launch(dotrt_commands *commands, void *stream);

/* Gives the recording as a cudaGraph_t for cudaGraphAddChildGraphNode, which copies the graph. The
 * graph lives until the next dotrt_commands_record. On the CPU the error is DOTRT_UNSUPPORTED. */
DOTRT_API dotrt_error *dotrt_commands_graph(const dotrt_commands *commands, void **graph);

/* Launches the recording once on the device's own stream, waits, and saves that launch as a capture
 * file. The file is replaced whole or not at all, and only its owner may read it. */
DOTRT_API dotrt_error *dotrt_commands_save(dotrt_commands *commands, const char *path);

/* The launches must have finished. */
DOTRT_API void dotrt_commands_release(dotrt_commands *commands);

/* ---- Models ---------------------------------------------------------------------------------- */

/* The values of some of a program's parameters, in memory that a device can read. On the CPU, a
 * row-major tensor is mapped and not copied, so its file must not be rewritten in place meanwhile.
 * Writing to a buffer never changes a file. Threads may share a checkpoint. */
typedef struct dotrt_checkpoint dotrt_checkpoint;

/* Loads the parameters that the paths name, as in dotrt_arrays_read, and the other tied parameters.
 * If there are paths, every parameter that the program marks constant must get a value. */
DOTRT_API dotrt_error *dotrt_checkpoint_load(dotrt_program *program, dotrt_device *device,
                                             const char *const *paths, size_t path_count,
                                             dotrt_checkpoint **checkpoint);

/* The address is NULL for a parameter that got no value. The memory lives as long as the
 * checkpoint. */
DOTRT_API dotrt_buffer dotrt_checkpoint_buffer(const dotrt_checkpoint *checkpoint,
                                               size_t parameter);

/* The executions that use the buffers must have finished. */
DOTRT_API void dotrt_checkpoint_release(dotrt_checkpoint *checkpoint);

/* An executable with a checkpoint, a buffer for each other port, packed weights and a command
 * buffer. One thread at a time may use a model, and must keep its launches from overlapping. */
typedef struct dotrt_model dotrt_model;

typedef struct dotrt_model_options {
    size_t size;
    const char *const *paths; /* as in dotrt_checkpoint_load */
    size_t path_count;
    const dotrt_plan_options *plan;
    const dotrt_executable_options *executable;
} dotrt_model_options;

DOTRT_API dotrt_error *dotrt_model_create(dotrt_program *program, dotrt_device *device,
                                          const dotrt_model_options *options, dotrt_model **model);

/* Gives a port's device memory, which suffices for every size and lives as long as the model. The
 * caller writes each parameter that no file has supplied. */
DOTRT_API dotrt_error *dotrt_model_buffer(const dotrt_model *model, dotrt_side side,
                                          const char *name, dotrt_buffer *buffer);

/* The binding has no sizes and no workspace, and lives as long as the model. */
DOTRT_API const dotrt_binding *dotrt_model_binding(const dotrt_model *model);

/* Has the effect of dotrt_commands_record, at these sizes, and dotrt_commands_launch. */
DOTRT_API dotrt_error *dotrt_model_launch(dotrt_model *model, const dotrt_size *sizes,
                                          size_t size_count, void *stream);

/* The launches must have finished. */
DOTRT_API void dotrt_model_release(dotrt_model *model);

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
    DOTRT_ADJOINT /* the conjugate transpose */
} dotrt_op;

/* A matrix or a vector, or one for each member of a batch. */
typedef struct dotrt_operand {
    dotrt_type type;
    dotrt_op op;
    const void *address;
    int64_t ld; /* the leading dimension; or the increment, which may be negative as in BLAS */

    /* There are three ways to locate member i of a batch: at `address` plus `i * stride` elements,
     * at `address` plus `indices[i] * stride` elements, or at `addresses[i]`. Both arrays are on
     * the host, and are read during the call. A batch in which no operand sets any of these fields
     * is refused, and so is a DOTRT_BATCH with a beta of 0 whose C sets none. */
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

/* A BLAS call, in any types that a dotrt_contraction takes. A term whose factor is zero is left
 * out. C may be interleaved with the columns of A or B, but must share no element with them. */
typedef struct dotrt_call {
    size_t size;
    dotrt_routine routine;
    uint32_t flags; /* dotrt_call_flags */
    int64_t m, n, k, batch;
    dotrt_operand a, b, c;

    /* NULL for an alpha of 1, and for a beta of 0. Each new value makes a new plan. */
    const dotrt_scalar *alpha, *beta;

    /* An alternative to `alpha` and `beta`: scalars of the accumulator type in device memory. Give
     * all the scalars that the routine has, or none. */
    const void *device_alpha, *device_beta;

    const char *algorithm; /* optional; the compute type, as in dotrt_contraction */
    const char *pinned;    /* optional; forces an algorithm that dotrt_blas_list_algorithms names */
    dotrt_semiring semiring; /* of a gemm or a gemv, as in dotrt_contraction */
} dotrt_call;

/* Makes a program of the call, to plan, tune or record. The call's addresses are not used, and a
 * batch must be strided. The parameters are A, B, C, alpha and beta, in that order, leaving out any
 * that the call does not read; A and B are empty if alpha is 0. The result is C. A call with
 * `pinned` is refused: give that name as the plan's `solver` instead. */
DOTRT_API dotrt_error *dotrt_program_from_call(const dotrt_call *call, dotrt_program **program);

/* A handle for direct calls, which caches the executables of recent calls. One thread at a time may
 * use a handle. Its calls share a workspace, so the caller must keep them from overlapping. */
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

/* Enqueues the calls in order on `stream`, which is as in dotrt_run. A call that matches none of
 * the last few hundred is planned and prepared first. If a call fails, the calls before it have
 * been enqueued. */
DOTRT_API dotrt_error *dotrt_blas_run(dotrt_blas *blas, const dotrt_call *calls, size_t count,
                                      void *stream);

/* The workspace with which a call runs at full speed. */
DOTRT_API dotrt_error *dotrt_blas_workspace_bytes(dotrt_blas *blas, const dotrt_call *call,
                                                  size_t *bytes);

/* Plans and prepares the call as its first run would, but does not run it. DOTRT_UNSUPPORTED means
 * that the pinned algorithm does not support the call. */
DOTRT_API dotrt_error *dotrt_blas_validate(dotrt_blas *blas, const dotrt_call *call, void *stream);

/* Lists the names that the call can give as `pinned`, fastest first by the cost model. The names
 * live until the next listing or the handle's release. The list is empty for a scal, and for a
 * semiring with a minimum. */
DOTRT_API dotrt_error *dotrt_blas_list_algorithms(dotrt_blas *blas, const dotrt_call *call,
                                                  const char *const **names, size_t *count);

/* Times the call by running it many times on a copy of C, and waits for the stream. If the call is
 * refused, the time is infinite, and the handle and the stream stay usable. */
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
    /* The time budget; the default is 4 seconds. A later call resumes the decisions that did not
     * fit in the budget. */
    double seconds;

    /* Optional. Called as the tuner starts on each decision, and at the end with a NULL subject. */
    void (*progress)(void *user, double fraction, const char *subject);
    void *progress_user;
};

/* Autotunes the binding's program: times it with each candidate pass, solver, number of branches
 * and algorithm, and keeps the fastest candidates that give the same values. The tuning results go
 * to the device and its disk cache, and decisions that are already there are not timed again.
 * `tuned` is a new executable that uses the results.
 *
 * The parameters should hold realistic values. The tuner reads them, and writes only to memory of
 * its own. */
DOTRT_API dotrt_error *dotrt_tune(const dotrt_binding *binding, const dotrt_tuning_options *options,
                                  dotrt_executable **tuned);

/* These two write and read a JSON file of the tuning results that the device has measured, used or
 * imported. Results from other machines are kept, but never used. Plans use results only with
 * `use_tuning`. An export merges with the results already in the file, and refuses to overwrite a
 * file that holds anything else. */
DOTRT_API dotrt_error *dotrt_device_export_tuning(dotrt_device *device, const char *path);
DOTRT_API dotrt_error *dotrt_device_import_tuning(dotrt_device *device, const char *path);

/* ---- Host arrays and checks ------------------------------------------------------------------ */

/* Host memory for all of a program's parameters or results, each laid out by its port's strides.
 * Threads may share it while none of them changes it. */
typedef struct dotrt_arrays dotrt_arrays;

/* The arrays start as zeros. */
DOTRT_API dotrt_error *dotrt_arrays_create(dotrt_program *program, dotrt_side side,
                                           dotrt_arrays **arrays);

/* Returns NULL if `index` is past the last array. The memory lives as long as the arrays. */
DOTRT_API void *dotrt_arrays_data(const dotrt_arrays *arrays, size_t index);

/* Fills every array from files; after an error, no array has changed. The tensors of a .safetensors
 * file are matched by name or by position, and the file may hold more parameters than are needed.
 * So may a sharded checkpoint, given as its index.json or its folder. A .npy file fills the array
 * that it is named after, or else the next array that is not tied. A tied parameter that no path
 * supplies is read from its own file. With no paths, only the tied parameters are filled. */
DOTRT_API dotrt_error *dotrt_arrays_read(dotrt_arrays *arrays, const char *const *paths,
                                         size_t path_count);

/* Completes `sizes`, which has a value for each of the program's named dimensions, in order. A
 * negative value is found from the shapes in the parameters' files, which are matched as in
 * dotrt_arrays_read; or else from the sizes that it must agree with; or else is the bound, or a
 * small size where dotrt chose the bound. Sizes that disagree with the files are refused, but a
 * size may pass its bound. */
DOTRT_API dotrt_error *dotrt_program_find_sizes(dotrt_program *program, const char *const *paths,
                                                size_t path_count, int64_t *sizes);

/* Writes one .npy file for each array, matched as in dotrt_arrays_read, or one .safetensors file
 * for all arrays, keyed by their labels or else by position. Either every file is written, or none.
 */
DOTRT_API dotrt_error *dotrt_arrays_write(const dotrt_arrays *arrays, const char *const *paths,
                                          size_t path_count);

/* Refuses the paths that dotrt_arrays_write would refuse, so that a caller can fail before it
 * computes the arrays. */
DOTRT_API dotrt_error *dotrt_arrays_verify_paths(const dotrt_arrays *arrays,
                                                 const char *const *paths, size_t path_count);

/* Refuses output paths that cannot be written, or that would overwrite each other or an input, even
 * through a link. An input may be any file, or any path that dotrt_arrays_read takes. */
DOTRT_API dotrt_error *dotrt_files_verify(const char *const *outputs, size_t output_count,
                                          const char *const *inputs, size_t input_count);

/* Writes each text to its path atomically, as dotrt writes all files: either every file is written
 * whole, or none. The calling thread blocks signals while a temporary file is visible in the file
 * system. */
DOTRT_API dotrt_error *dotrt_files_write(const char *const *paths, const char *const *texts,
                                         size_t count);

/* Fills parameters with normally distributed values. `scale` is the standard deviation of each
 * floating parameter after the first; 0 chooses scales that keep deep programs finite. */
DOTRT_API dotrt_error *dotrt_arrays_randomize(dotrt_arrays *arrays, uint64_t seed, double scale);

/* Returns DOTRT_MISMATCH unless integers are equal, and other elements differ by at most
 * `tolerance` times the array's scale. The scale is the largest expected magnitude, leaving out
 * masks, outliers, and rows or columns of a far larger magnitude. A negative tolerance selects a
 * default for each array's type. */
DOTRT_API dotrt_error *dotrt_arrays_compare(const dotrt_arrays *actual,
                                            const dotrt_arrays *expected, double tolerance);

/* Like dotrt_arrays_compare, but stricter for small elements beside large ones. The parameters from
 * which the results were computed tell whether such an element is the residue of a cancellation. */
DOTRT_API dotrt_error *dotrt_arrays_compare_results(const dotrt_arrays *parameters,
                                                    const dotrt_arrays *results,
                                                    const dotrt_arrays *expected, double tolerance);

/* How many elements are NaN or infinite. */
DOTRT_API uint64_t dotrt_arrays_count_nonfinite(const dotrt_arrays *arrays);

/* A line for each array: its name, its shape, and its first and last elements. The caller frees
 * the text. */
DOTRT_API dotrt_error *dotrt_arrays_print(const dotrt_arrays *arrays, char **text);

DOTRT_API void dotrt_arrays_release(dotrt_arrays *arrays);

typedef struct dotrt_check_report {
    size_t size;
    /* Instructions that were compared directly. The rest are checked through their users. */
    uint64_t instructions;
    uint64_t sampled;   /* how many of those were too large to compare whole */
    uint64_t elements;  /* compared in all */
    uint64_t undecided; /* elements with no finite bound, such as a comparison of near-equals */
    double worst_ratio; /* the largest error, as a fraction of its bound */

    /* Names that live as long as the program, or NULL. */
    /* The first instruction whose elements were nearly all undecided. */
    const char *overflow;
    const char *unproven; /* the first whose elements were nearly all undecided */

    uint64_t unchecked; /* collectives of a large program, whose results were trusted */
} dotrt_check_report;

/* Compares `results`, which a launch computed from `parameters`, with the reference evaluator. The
 * check runs the executable again step by step, and recomputes each instruction from the operands
 * that the device gave it. With named dimensions, the arrays may belong to a specialized program.
 * DOTRT_MISMATCH names the first instruction that differs. The results of custom calls are trusted.
 * If the launch had buffers that are not aligned to 256 bytes, bind no others that are not before
 * the check, or else the two runs may add in different orders. `report` may be NULL. */
DOTRT_API dotrt_error *dotrt_check(dotrt_executable *executable, const dotrt_arrays *parameters,
                                   const dotrt_arrays *results, dotrt_check_report *report);

/* ---- Replaying a capture file ---------------------------------------------------------------- */

/* A capture file, opened for one device. The file holds no machine code. One thread at a time may
 * use a replay. */
typedef struct dotrt_replay dotrt_replay;

/* A captured launch, ready to run. It belongs to the replay, and lives until the next launch is
 * loaded or checked. Custom calls give their captured results. */
typedef struct dotrt_launch {
    dotrt_commands *commands; /* has recorded the bindings */
    const dotrt_binding *bindings;
    size_t binding_count;
    size_t like;       /* the number of the first launch with the same programs and sizes */
    bool has_values;   /* otherwise the parameters are random, and no results were captured */
    bool was_in_graph; /* the application added it to a CUDA graph of its own */
} dotrt_launch;

/* `options` override the captured options as they do a saved plan's. What they point to must
 * outlive the replay. */
DOTRT_API dotrt_error *dotrt_replay_open(const char *path, dotrt_device *device,
                                         const dotrt_plan_options *options, dotrt_replay **replay);

DOTRT_API size_t dotrt_replay_launch_count(const dotrt_replay *replay);

/* Returns NULL, or why the capture ends early. The text lives as long as the replay. */
DOTRT_API const char *dotrt_replay_notice(const dotrt_replay *replay);

/* Prepares a launch, and gives its buffers their captured contents. Launches may be loaded in any
 * order. The call waits for the device's own stream, and work on other streams must have finished.
 */
DOTRT_API dotrt_error *dotrt_replay_load(dotrt_replay *replay, size_t number,
                                         const dotrt_launch **launch);

/* Gives the captured values of one binding of the loaded launch. The caller releases them. */
DOTRT_API dotrt_error *dotrt_replay_arrays(dotrt_replay *replay, size_t binding, dotrt_side side,
                                           dotrt_arrays **arrays);

/* Runs each binding of a launch on its captured parameters, and compares with its captured results
 * as dotrt_arrays_compare_results does, but the default tolerance is that of the coarsest precision
 * in which the program computes. DOTRT_MISMATCH names the first binding and instruction that
 * differ. `is_identical` tells whether all results have the same bits. */
DOTRT_API dotrt_error *dotrt_replay_check(dotrt_replay *replay, size_t number, double tolerance,
                                          bool *is_identical);

DOTRT_API void dotrt_replay_release(dotrt_replay *replay);

/* ---- StableHLO's self-checking files --------------------------------------------------------- */

/* The cases of one file. It never changes, so threads may share it. */
typedef struct dotrt_suite dotrt_suite;

/* One function of the file, as a test case. The function's constants have become parameters, and
 * the values that it checks have become results. The suite owns the program and the arrays. */
typedef struct dotrt_case {
    dotrt_program *program; /* named after the function */
    const dotrt_arrays *parameters;
    size_t check_count;
} dotrt_case;

/* Refuses a file in which a case has no checks. The path "-" is standard input. */
DOTRT_API dotrt_error *dotrt_suite_load(const char *path, dotrt_suite **suite);

/* Returns NULL if `index` is past the last case. The case lives as long as the suite. */
DOTRT_API const dotrt_case *dotrt_suite_case(const dotrt_suite *suite, size_t index);

/* Applies a case's checks to the results of its program. DOTRT_MISMATCH names the first check that
 * fails. `by_bound` counts the checks that passed only within the rounding error bound of a dot or
 * a triangular solve. */
DOTRT_API dotrt_error *dotrt_suite_judge(const dotrt_suite *suite, size_t index,
                                         const dotrt_arrays *results, size_t *by_bound);

DOTRT_API void dotrt_suite_release(dotrt_suite *suite);

#ifdef __cplusplus
}
#endif

#endif
