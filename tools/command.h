/* The dotrt command. It uses the public header and nothing else of the library. */
#pragma once

#include "dotrt.h"

enum status {
    STATUS_SUCCESS = 0,
    STATUS_MISMATCH = 1,
    STATUS_ERROR = 2,
};

/* Returns from the calling function unless `call`, whose value is a status, succeeds. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        enum status status_ = (call);                                                              \
        if (status_ != STATUS_SUCCESS)                                                             \
            return status_;                                                                        \
    } while (0)

/* Prints a message on standard error, and returns STATUS_ERROR. */
enum status fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Makes `fail` write its message into this buffer instead, until a call with NULL. */
void divert_failures(char *buffer, size_t size);

/* Prefixes all later messages with this rank's number. */
void name_rank(int rank);

/* Prints and frees the library's error, if there is one, and returns the status for it. */
enum status report(dotrt_error *error);

static inline enum status worse(enum status a, enum status b) {
    return a > b ? a : b;
}

/* Returns the plural ending for a noun that follows this count. */
static inline const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

struct words {
    const char **items;
    size_t count;
};

enum status add_word(struct words *words, const char *word);

/* The command line, after the command's name. */
struct arguments {
    struct words operands, sizes, inputs, outputs, expects, disabled_passes, dumped_passes;
    struct words constants, tuning_imports, dumped_values;
    const char *device, *target, *solver, *format, *tuning_export, *plan_output, *only;
    const char *page_output, *trace_output, *launch, *extract, *log;
    uint64_t seed, branches, memory_limit, multiprocessors;
    double input_scale, tolerance, tune_seconds, link_speed;
    bool check, json, no_graph, allow_tf32, allow_fast_fp8, allow_atomics, reassociate, tune,
        use_tuning, help;
    bool as_written, all_solvers, time, is_offline;
};

/* The groups of options that a command takes. */
enum {
    TAKES_COMPILING = 1 << 0,
    TAKES_RUNNING = 1 << 1,
    TAKES_RESULTS = 1 << 2,
    TAKES_JSON = 1 << 3,
    TAKES_FORMAT = 1 << 4,
    TAKES_INPUTS = 1 << 5, /* and the tuning options, which need inputs */
    TAKES_PLAN_OUTPUT = 1 << 6,
    TAKES_ONLY = 1 << 7,
    TAKES_AS_WRITTEN = 1 << 8,
    TAKES_DUMP_VALUE = 1 << 9,
    TAKES_ALL_SOLVERS = 1 << 10,
    TAKES_HTML = 1 << 11,
    TAKES_TRACE = 1 << 12,
    TAKES_REPLAYING = 1 << 13,
    TAKES_LOG = 1 << 14,
    TAKES_OFFLINE = 1 << 15, /* --target takes the place of the device */

    TAKES_SELECTION = TAKES_ONLY | TAKES_AS_WRITTEN,
};

struct command {
    const char *name, *operands, *summary;
    size_t least_operands, most_operands;
    unsigned takes;
    enum status (*run)(const struct arguments *arguments);
};

enum status arguments_parse(struct arguments *arguments, const struct command *command, int count,
                            char **words);
void arguments_release(struct arguments *arguments);
void print_options(const struct command *command);

/* Refuses, before any work, outputs that cannot be written or that would destroy a file. `dumps`
 * are the files of --dump-value. */
enum status files_verify(const struct arguments *arguments, struct words dumps);

/* Refuses an output that would replace a file to which the program ties a parameter. */
enum status files_spare_weights(const dotrt_program *program, struct words outputs);

/* Installs the handlers for terminating signals; call it from the main thread. The message is
 * printed at SIGTERM. It may be NULL, and must live as long as the process. */
void signals_handle(const char *sigterm_message);

/* Times the GEMMs of --from-log. */
enum status bench_log(const struct arguments *arguments, dotrt_device *device);

enum status command_run(const struct arguments *arguments);
enum status command_einsum(const struct arguments *arguments);
enum status command_explain(const struct arguments *arguments);
enum status command_bench(const struct arguments *arguments);
enum status command_compile(const struct arguments *arguments);
enum status command_convert(const struct arguments *arguments);
enum status command_devices(const struct arguments *arguments);
enum status command_schema(const struct arguments *arguments);
enum status command_replay(const struct arguments *arguments);
enum status command_test(const struct arguments *arguments);
