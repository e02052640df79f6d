/* Parses the command line. One table of options drives both parsing and --help. */
#include "command.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum form {
    FLAG,    /* bool */
    WORD,    /* const char * */
    WORDS,   /* struct words; the option may repeat */
    NATURAL, /* uint64_t */
    AMOUNT,  /* double, not negative */
};

enum rule {
    ONCE = 1 << 0,     /* may not repeat, since a second value would silently drop the first */
    NOT_ZERO = 1 << 1, /* the library would take 0 to mean its default */
};

struct option {
    const char *name, *value;
    unsigned group; /* 0 for every command */
    enum form form;
    size_t offset;
    const char *help;
    unsigned rules;
};

#define AT(field) offsetof(struct arguments, field)

static const struct option options[] = {
    {"--device", "NAME", 0, WORD, AT(device), "auto (the default), cpu, cuda or cuda:N"},
    {"--target", "GPU", TAKES_COMPILING, WORD, AT(target),
     "plan for sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 or sm_120", ONCE},
    {"--multiprocessors", "N", TAKES_INPUTS, NATURAL, AT(multiprocessors),
     "plan, tune and run on N of the GPU's SMs", NOT_ZERO},
    {"--to", "FORMAT", TAKES_FORMAT, WORD, AT(format), "json or hlo"},
    {"--json", "", TAKES_JSON, FLAG, AT(json), "print JSON"},
    {"--html", "FILE", TAKES_HTML, WORD, AT(page_output), "write a page with pictures of the plan",
     ONCE},
    {"--trace", "FILE", TAKES_TRACE, WORD, AT(trace_output),
     "write the thunks' times as a trace for Perfetto", ONCE},
    {"--only", "NAME", TAKES_ONLY, WORD, AT(only), "take one instruction as the program", ONCE},
    {"--as-written", "", TAKES_AS_WRITTEN, FLAG, AT(as_written),
     "keep XLA's precision and algorithms, and rewrite no dot"},
    {"--dump-value", "NAME[=FILE]", TAKES_DUMP_VALUE, WORDS, AT(dumped_values),
     "write an instruction's value too; to NAME.safetensors by default"},
    {"--all-solvers", "", TAKES_ALL_SOLVERS, FLAG, AT(all_solvers),
     "time each solver that can run a dot of the program"},
    {"--from-log", "FILE", TAKES_LOG, WORD, AT(log),
     "time the GEMMs in a log of cuBLASLt, TunableOp or ROCm", ONCE},
    {"--input", "FILE", TAKES_INPUTS, WORDS, AT(inputs),
     "parameters: .npy, .safetensors or a checkpoint's folder"},
    {"--output", "FILE", TAKES_RESULTS, WORDS, AT(outputs), "where to write the results"},
    {"--output", "PLAN", TAKES_PLAN_OUTPUT, WORD, AT(plan_output), "where to write the plan", ONCE},
    {"--expect", "FILE", TAKES_RESULTS, WORDS, AT(expects), "results to compare with"},
    {"--tolerance", "X", TAKES_RESULTS, AMOUNT, AT(tolerance),
     "for --expect, as a fraction of the values' scale"},
    {"--check", "", TAKES_RUNNING, FLAG, AT(check), "compare with the reference evaluator"},
    {"--check", "", TAKES_REPLAYING, FLAG, AT(check), "compare with the captured results"},
    {"--tolerance", "X", TAKES_REPLAYING, AMOUNT, AT(tolerance),
     "for --check, as a fraction of the values' scale"},
    {"--time", "", TAKES_REPLAYING, FLAG, AT(time), "time the launches"},
    {"--launch", "N[.BINDING]", TAKES_REPLAYING, WORD, AT(launch), "replay only this launch", ONCE},
    {"--extract", "STEM", TAKES_REPLAYING, WORD, AT(extract),
     "write the launch's plan, inputs and results", ONCE},
    {"--seed", "N", TAKES_INPUTS, NATURAL, AT(seed), "the seed of random inputs"},
    {"--input-scale", "X", TAKES_INPUTS, AMOUNT, AT(input_scale),
     "the standard deviation of random inputs after the first", NOT_ZERO},
    {"--no-graph", "", TAKES_RUNNING, FLAG, AT(no_graph),
     "launch the steps directly, and record no CUDA graph"},
    {"--tune", "", TAKES_INPUTS | TAKES_REPLAYING, FLAG, AT(tune),
     "autotune: time candidates, and use the fastest"},
    {"--tune-seconds", "X", TAKES_INPUTS | TAKES_REPLAYING, AMOUNT, AT(tune_seconds),
     "the time budget of --tune; 4 by default", NOT_ZERO},
    {"--export-tuning", "FILE", TAKES_INPUTS | TAKES_REPLAYING, WORD, AT(tuning_export),
     "write the tuning results that were used", ONCE},
    {"--import-tuning", "FILE", TAKES_COMPILING | TAKES_REPLAYING, WORDS, AT(tuning_imports),
     "use the tuning results of a file, and of the cache"},
    {"--use-tuning", "", TAKES_COMPILING | TAKES_REPLAYING, FLAG, AT(use_tuning),
     "use the tuning results in the cache, and time nothing"},
    {"--size", "NAME=N", TAKES_COMPILING, WORDS, AT(sizes),
     "the size of a named dimension that no --input gives"},
    {"--allow-tf32", "", TAKES_COMPILING, FLAG, AT(allow_tf32), "let f32 dots use TF32"},
    {"--allow-fast-fp8", "", TAKES_COMPILING, FLAG, AT(allow_fast_fp8),
     "let fp8 dots use fast accumulation, as XLA does"},
    {"--allow-atomics", "", TAKES_COMPILING, FLAG, AT(allow_atomics),
     "let cuBLASLt reduce split-K GEMMs in place"},
    {"--reassociate", "", TAKES_COMPILING, FLAG, AT(reassociate),
     "let chains of dots change their order"},
    {"--constant", "PARAMETER", TAKES_COMPILING, WORDS, AT(constants),
     "pack a weight once; a name, a number or FIRST-LAST"},
    {"--memory-limit", "BYTES", TAKES_COMPILING, NATURAL, AT(memory_limit),
     "the most workspace to use", NOT_ZERO},
    {"--branches", "N", TAKES_COMPILING, NATURAL, AT(branches),
     "run at most N steps concurrently; 8 by default", NOT_ZERO},
    {"--link-speed", "GB/S", TAKES_COMPILING, AMOUNT, AT(link_speed),
     "a rank's bandwidth, for the cost of collectives", NOT_ZERO},
    {"--solver", "NAME", TAKES_COMPILING | TAKES_REPLAYING, WORD, AT(solver),
     "force a solver; NAME:CHOICE picks its tile config or algorithm"},
    {"--disable-pass", "NAME", TAKES_COMPILING, WORDS, AT(disabled_passes), "skip a pass"},
    {"--dump-after", "NAME", TAKES_COMPILING, WORDS, AT(dumped_passes),
     "print the program or the plan after a pass"},
    {"--help", "", 0, FLAG, AT(help), "print this help"},
};

static const struct option *const options_end = options + sizeof options / sizeof options[0];

static bool takes(const struct command *command, const struct option *option) {
    return option->group == 0 || (command->takes & option->group);
}

void print_options(const struct command *command) {
    for (const struct option *option = options; option < options_end; option++) {
        if (takes(command, option))
            printf("  %s %-*s %s\n", option->name, 24 - (int)strlen(option->name), option->value,
                   option->help);
    }
}

enum status add_word(struct words *words, const char *word) {
    const char **items = realloc(words->items, (words->count + 1) * sizeof *items);
    if (!items)
        return fail("out of memory");

    items[words->count++] = word;
    words->items = items;
    return STATUS_SUCCESS;
}

static enum status set_number(const struct option *option, void *field, const char *text) {
    char *end;
    errno = 0;

    if (option->form == NATURAL)
        *(uint64_t *)field = strtoull(text, &end, 10);
    else
        *(double *)field = strtod(text, &end);

    if (errno != 0 || *end != '\0' || !(isdigit((unsigned char)text[0]) || text[0] == '.'))
        return fail("%s takes %s that is not negative, but was given '%s'", option->name,
                    option->form == NATURAL ? "a whole number" : "a number", text);
    if ((option->rules & NOT_ZERO) && strtod(text, NULL) == 0)
        return fail("%s must be above 0", option->name);
    return STATUS_SUCCESS;
}

static enum status set_option(struct arguments *arguments, const struct option *option,
                              const char *value) {
    void *field = (char *)arguments + option->offset;

    if (option->form == FLAG && value)
        return fail("%s takes no value", option->name);
    if (option->form != FLAG && !value)
        return fail("%s needs a value: %s %s", option->name, option->name, option->value);
    if ((option->rules & ONCE) && *(const char **)field)
        return fail("%s takes one %s, but was given '%s' and '%s'", option->name, option->value,
                    *(const char **)field, value);

    if (option->form == FLAG)
        *(bool *)field = true;
    else if (option->form == WORD)
        *(const char **)field = value;
    else
        return option->form == WORDS ? add_word(field, value) : set_number(option, field, value);
    return STATUS_SUCCESS;
}

static const struct option *find_option(const struct command *command, const char *word) {
    size_t length = strcspn(word, "=");

    for (const struct option *option = options; option < options_end; option++) {
        if (takes(command, option) && strlen(option->name) == length &&
            strncmp(option->name, word, length) == 0)
            return option;
    }
    return NULL;
}

/* A log has many programs, which have no names, and which say their own precision. */
static bool suits_log(const struct option *option) {
    size_t field = option->offset;
    return !(option->group & (TAKES_SELECTION | TAKES_ALL_SOLVERS | TAKES_HTML | TAKES_TRACE)) &&
           field != AT(inputs) && field != AT(sizes) && field != AT(constants) &&
           field != AT(allow_tf32) && field != AT(allow_fast_fp8) && field != AT(reassociate);
}

/* With --target, `explain` and `compile` use no GPU. */
static bool needs_gpu(size_t field) {
    return field == AT(device) || field == AT(multiprocessors) || field == AT(tune) ||
           field == AT(use_tuning) || field == AT(tuning_imports) || field == AT(tuning_export);
}

/* Refuses an option that would have no effect. `seen` has an entry for each option. */
static enum status verify_effects(const struct arguments *arguments, const struct command *command,
                                  const bool *seen) {
    for (const struct option *option = options; option < options_end; option++) {
        size_t field = option->offset;
        bool is_for_random = field == AT(seed) || field == AT(input_scale);
        if (!seen[option - options])
            continue;

        if (arguments->log && !suits_log(option))
            return fail("%s is for a program, not for --from-log", option->name);
        if (arguments->is_offline && needs_gpu(field))
            return fail("%s --target uses no GPU, so it takes no %s", command->name, option->name);
        if (field == AT(tolerance) && option->group == TAKES_RESULTS &&
            arguments->expects.count == 0)
            return fail("--tolerance needs --expect; --check has bounds of its own");
        if (field == AT(tune_seconds) && !arguments->tune)
            return fail("--tune-seconds needs --tune");
        if ((is_for_random || field == AT(inputs)) && !(command->takes & TAKES_RUNNING) &&
            !arguments->tune)
            return fail("%s needs --tune here: a saved plan holds no values of parameters, so give "
                        "them when it runs",
                        option->name);
        if (is_for_random && arguments->inputs.count > 0)
            return fail(
                "%s is for random inputs, but with --input every parameter comes from a file",
                option->name);
    }
    return STATUS_SUCCESS;
}

enum status arguments_parse(struct arguments *arguments, const struct command *command, int count,
                            char **words) {
    *arguments = (struct arguments){.device = "auto", .tolerance = -1};
    bool options_ended = false, seen[sizeof options / sizeof options[0]] = {false};

    for (int i = 0; i < count; i++) {
        const char *word = strcmp(words[i], "-h") == 0 ? "--help" : words[i];
        if (options_ended || strncmp(word, "--", 2) != 0) {
            TRY(add_word(&arguments->operands, words[i]));
            continue;
        }
        if (strcmp(word, "--") == 0) {
            options_ended = true;
            continue;
        }

        const struct option *option = find_option(command, word);
        if (!option)
            return fail("%s has no option '%s'; 'dotrt %s --help' lists them", command->name, word,
                        command->name);

        const char *value = strchr(word, '=') ? strchr(word, '=') + 1 : NULL;
        if (!value && option->form != FLAG && i + 1 < count)
            value = words[++i];
        TRY(set_option(arguments, option, value));
        seen[option - options] = true;
    }
    if (arguments->help)
        return STATUS_SUCCESS;

    size_t given = arguments->operands.count;
    if (arguments->log && given > 0)
        return fail("--from-log takes one file and no program, but '%s' was given too; "
                    "to read several logs, pipe them into '--from-log -'",
                    arguments->operands.items[0]);
    if (!arguments->log && (given < command->least_operands || given > command->most_operands))
        return fail("%s takes %s, but was given %zu argument%s", command->name,
                    *command->operands ? command->operands : "no argument", given, plural(given));

    arguments->is_offline = arguments->target && command->takes & TAKES_OFFLINE;
    return verify_effects(arguments, command, seen);
}

void arguments_release(struct arguments *arguments) {
    free(arguments->operands.items);

    for (const struct option *option = options; option < options_end; option++) {
        if (option->form == WORDS)
            free(((struct words *)((char *)arguments + option->offset))->items);
    }
}
