/* dotrt compiles programs of dots into GEMM thunks, and replays them as CUDA graphs.
 *
 *     program --plan--> plan --prepare--> executable --bind--> commands --launch--> results
 *
 * Errors. A function that can fail returns a dotrt_error, which is NULL on success and which the
 * caller frees. After a failure, a handle that the call would have created is NULL.
 *
 * Ownership. Every handle is released once by the caller, in any order: a handle keeps alive what
 * it was made from. Releasing NULL does nothing. Other arguments are borrowed for the call.
 *
 * Threads. Programs, plans, devices and executables may be shared between threads. A builder, a set
 * of arrays or a command buffer belongs to one thread at a time.
 *
 * Option structs start with their size, so that they can grow: set `.size = sizeof options`. A
 * zeroed field means the default, and so does passing NULL for the whole struct.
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

typedef struct dotrt_error dotrt_error;

typedef enum dotrt_code {
    DOTRT_OK,
    DOTRT_INVALID,       /* the input or the call is wrong */
    DOTRT_UNSUPPORTED,   /* the input is valid, but outside dotrt's scope or limits */
    DOTRT_UNAVAILABLE,   /* a device or a library is missing */
    DOTRT_OUT_OF_MEMORY, /* on the host or on the device */
    DOTRT_IO,            /* a file could not be read or written */
    DOTRT_MISMATCH,      /* a comparison of values failed */
    DOTRT_DEVICE         /* the driver or a library reported a failure */
} dotrt_code;

DOTRT_API dotrt_code dotrt_error_code(const dotrt_error *error);

/* The message lives as long as the error. */
DOTRT_API const char *dotrt_error_message(const dotrt_error *error);

DOTRT_API void dotrt_error_free(dotrt_error *error);

/* ---- Shapes ---------------------------------------------------------------------------------- */

/* HLO's element types. A pred takes a byte. The 4-bit types are packed, low half first. */
typedef enum dotrt_type {
    DOTRT_PRED,
    DOTRT_S4,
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
    DOTRT_C128
} dotrt_type;

#define DOTRT_MAX_RANK 16

/* Strides count elements and are never negative. A stride of 0 repeats a parameter's elements. */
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

/* ---- Programs -------------------------------------------------------------------------------- */

/* A verified program. It never changes. */
typedef struct dotrt_program dotrt_program;

typedef enum dotrt_side {
    DOTRT_PARAMETERS,
    DOTRT_RESULTS
} dotrt_side;

/* A parameter or a result. */
typedef struct dotrt_port {
    const char *name;
    dotrt_shape shape;
    int32_t alias; /* for a result, the parameter whose buffer it shares; otherwise -1 */
} dotrt_port;

typedef enum dotrt_format {
    DOTRT_FORMAT_JSON,
    DOTRT_FORMAT_HLO
} dotrt_format;

/* Reads JSON, HLO text or StableHLO text, told apart by content. `source` names it in errors. */
DOTRT_API dotrt_error *dotrt_program_parse(const char *text, size_t size, const char *source,
                                           dotrt_program **program);

/* The same, from a file. The path "-" is standard input. */
DOTRT_API dotrt_error *dotrt_program_load(const char *path, dotrt_program **program);

DOTRT_API dotrt_error *dotrt_program_print(const dotrt_program *program, dotrt_format format,
                                           char **text);

DOTRT_API const char *dotrt_program_name(const dotrt_program *program);
DOTRT_API size_t dotrt_program_port_count(const dotrt_program *program, dotrt_side side);

/* NULL past the last one. The port lives as long as the program. */
DOTRT_API const dotrt_port *dotrt_program_port(const dotrt_program *program, dotrt_side side,
                                               size_t index);

DOTRT_API void dotrt_program_release(dotrt_program *program);

/* ---- Building programs ----------------------------------------------------------------------- */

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
} dotrt_instruction;

DOTRT_API dotrt_error *dotrt_builder_create(const char *name, dotrt_builder **builder);

/* Verifies and appends an instruction. Parameters are numbered in the order they are added. */
DOTRT_API dotrt_error *dotrt_builder_add(dotrt_builder *builder,
                                         const dotrt_instruction *instruction, dotrt_value *value);

/* Appends a result. `shape` gives its strides; NULL keeps the value's own layout. `alias` is the
 * number of the parameter that it overwrites, or -1. */
DOTRT_API dotrt_error *dotrt_builder_result(dotrt_builder *builder, dotrt_value value,
                                            const dotrt_shape *shape, int32_t alias);

/* Hands over the program. After that, the builder can only be released. */
DOTRT_API dotrt_error *dotrt_builder_finish(dotrt_builder *builder, dotrt_program **program);

DOTRT_API void dotrt_builder_release(dotrt_builder *builder);

/* ---- Plans ----------------------------------------------------------------------------------- */

/* A compiled program: thunks, solvers, a schedule and memory offsets. It needs no device. */
typedef struct dotrt_plan dotrt_plan;

/* The CPU, or one GPU. */
typedef struct dotrt_device dotrt_device;

typedef struct dotrt_plan_options {
    size_t size;
    const char *target;         /* with no device: "cpu" (the default), or "cuda" for an H100 */
    const char *solver;         /* use this solver for every thunk that it accepts */
    const char *disable_passes; /* pass names, separated by commas */
    const char *dump_after;     /* pass names, separated by commas */
    void (*dump)(void *user, const char *pass, const char *text);
    void *dump_user;
    uint32_t max_branches; /* at most this many steps run side by side; the default is 8 */
    uint32_t allow_tf32;   /* nonzero: f32 dots below the highest precision may use TF32 */
} dotrt_plan_options;

typedef enum dotrt_explanation {
    DOTRT_EXPLAIN_TEXT,
    DOTRT_EXPLAIN_JSON
} dotrt_explanation;

/* Plans for `device`, or for options->target if that is NULL. */
DOTRT_API dotrt_error *dotrt_plan_create(dotrt_program *program, const dotrt_device *device,
                                         const dotrt_plan_options *options, dotrt_plan **plan);

DOTRT_API dotrt_error *dotrt_plan_explain(const dotrt_plan *plan, dotrt_explanation form,
                                          char **text);

DOTRT_API void dotrt_plan_release(dotrt_plan *plan);

/* ---- Devices --------------------------------------------------------------------------------- */

/* `name` is "cpu", "cuda", "cuda:N", or "auto" for the first GPU if there is one. */
DOTRT_API dotrt_error *dotrt_device_open(const char *name, dotrt_device **device);

/* "cpu" or "cuda:N", and a description for people. Both live as long as the device. */
DOTRT_API const char *dotrt_device_name(const dotrt_device *device);
DOTRT_API const char *dotrt_device_description(const dotrt_device *device);

/* Device memory, aligned to 256 bytes, for callers with no allocator of their own. */
DOTRT_API dotrt_error *dotrt_device_allocate(dotrt_device *device, size_t bytes, void **memory);
DOTRT_API void dotrt_device_free(dotrt_device *device, void *memory);

/* Copies to or from device memory, after the work on the device's own stream, and waits. */
DOTRT_API dotrt_error *dotrt_device_write(dotrt_device *device, void *memory, const void *host,
                                          size_t bytes);
DOTRT_API dotrt_error *dotrt_device_read(dotrt_device *device, void *host, const void *memory,
                                         size_t bytes);

/* Waits for `stream`: a cudaStream_t, or NULL for the device's own stream. Work on that one is in
 * order with work on CUDA's legacy default stream. */
DOTRT_API dotrt_error *dotrt_device_wait(dotrt_device *device, void *stream);

DOTRT_API void dotrt_device_release(dotrt_device *device);

/* ---- Running --------------------------------------------------------------------------------- */

/* A plan made ready for a device: algorithms chosen, kernels compiled, constants uploaded. */
typedef struct dotrt_executable dotrt_executable;

/* An executable bound to addresses. */
typedef struct dotrt_commands dotrt_commands;

typedef struct dotrt_buffer {
    void *address; /* device memory, aligned to its element; 16 bytes or more is faster */
    size_t bytes;
} dotrt_buffer;

typedef enum dotrt_launch_mode {
    DOTRT_LAUNCH_GRAPH, /* record a CUDA graph when binding, and replay it */
    DOTRT_LAUNCH_DIRECT /* enqueue the steps one by one at each launch */
} dotrt_launch_mode;

typedef struct dotrt_binding {
    size_t size;
    const dotrt_buffer *parameters;
    size_t parameter_count;
    const dotrt_buffer *results; /* one that aliases a parameter repeats that parameter's buffer */
    size_t result_count;
    dotrt_buffer workspace; /* aligned to 256 bytes; with no address, the commands own one */
    dotrt_launch_mode mode;
} dotrt_binding;

DOTRT_API dotrt_error *dotrt_executable_create(dotrt_plan *plan, dotrt_device *device,
                                               dotrt_executable **executable);

/* The scratch memory that one execution needs: intermediates and the libraries' workspace. */
DOTRT_API size_t dotrt_executable_workspace_bytes(const dotrt_executable *executable);

DOTRT_API void dotrt_executable_release(dotrt_executable *executable);

/* Checks the buffers and binds them. They must stay valid until the last launch has finished. */
DOTRT_API dotrt_error *dotrt_commands_create(dotrt_executable *executable,
                                             const dotrt_binding *binding,
                                             dotrt_commands **commands);

/* Enqueues one execution on `stream`: a cudaStream_t, or NULL for the device's own stream. On a GPU
 * it never allocates, compiles or waits. On the CPU it returns when the results are ready.
 *
 * The stream may be in a capture of the caller's, also while the executable and the commands are
 * created. The commands must then outlive the launches of the caller's graph. */
DOTRT_API dotrt_error *dotrt_commands_launch(dotrt_commands *commands, void *stream);

/* The launches must have finished. */
DOTRT_API void dotrt_commands_release(dotrt_commands *commands);

/* ---- Host arrays and checks ------------------------------------------------------------------ */

/* Host memory for all of a program's parameters or results, each laid out by its port's strides. */
typedef struct dotrt_arrays dotrt_arrays;

/* The arrays start as zeros. */
DOTRT_API dotrt_error *dotrt_arrays_create(dotrt_program *program, dotrt_side side,
                                           dotrt_arrays **arrays);

/* NULL past the last one. */
DOTRT_API void *dotrt_arrays_data(const dotrt_arrays *arrays, size_t index);

/* Fills every array from files: .npy in order, .safetensors by name or by position. */
DOTRT_API dotrt_error *dotrt_arrays_read(dotrt_arrays *arrays, const char *const *paths,
                                         size_t path_count);

/* Writes one .npy file for each array, or one .safetensors file for all: every file, or none. */
DOTRT_API dotrt_error *dotrt_arrays_write(const dotrt_arrays *arrays, const char *const *paths,
                                          size_t path_count);

/* Refuses the paths that dotrt_arrays_write would, before there is anything to write. */
DOTRT_API dotrt_error *dotrt_arrays_verify_paths(const dotrt_arrays *arrays,
                                                 const char *const *paths, size_t path_count);

/* Fills parameters with normally distributed values. `scale` is the standard deviation of each
 * floating parameter after the first; 0 chooses scales that keep deep programs finite. */
DOTRT_API dotrt_error *dotrt_arrays_randomize(dotrt_arrays *arrays, uint64_t seed, double scale);

/* DOTRT_MISMATCH unless integers are equal, and other elements lie within `tolerance` times their
 * array's largest expected magnitude. A negative tolerance is chosen from each array's type. */
DOTRT_API dotrt_error *dotrt_arrays_compare(const dotrt_arrays *actual,
                                            const dotrt_arrays *expected, double tolerance);

/* A line for each array: its name, its shape, and its first and last elements. */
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
} dotrt_check_report;

/* Compares `results`, which a launch computed from `parameters`, with the reference evaluator. It
 * runs the executable again step by step, to compare each instruction from its actual operands.
 * DOTRT_MISMATCH names the first instruction that differs. `report` may be NULL. */
DOTRT_API dotrt_error *dotrt_check(dotrt_executable *executable, const dotrt_arrays *parameters,
                                   const dotrt_arrays *results, dotrt_check_report *report);

/* ---- StableHLO's self-checking files --------------------------------------------------------- */

/* The cases of one file. It never changes. */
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
