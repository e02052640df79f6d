/* The public functions that read and print programs. */
#include <stdlib.h>

#include "ir/formats/elaborate.h"
#include "ir/formats/hlo_reader.h"
#include "ir/formats/hlo_writer.h"
#include "ir/formats/json_format.h"
#include "ir/formats/mlir_reader.h"
#include "ir/formats/saved.h"
#include "ir/formats/source.h"

/* Everything that a reading owns, so that it can be freed after a jump to the guard. */
struct reading {
    const char *source;
    char *text;
    size_t saved_size; /* 0 unless the text is a saved plan */
    struct records saved;
    struct arena scratch;
    json_t *document;
    dotrt_program *program;
};

static dotrt_error *read_module(struct reading *reading, struct module *module) {
    struct source_parts parts = {reading->text, .line = 1};
    if (reading->saved_size > 0)
        TRY_IN(saved_read(&reading->scratch, reading->text, reading->saved_size, &reading->saved,
                          &parts.rest),
               "%s", reading->source);

    struct scanner scanner = {&reading->scratch, reading->source};

    if (!source_next_part(&parts, &scanner))
        return INVALID("%s: the text is empty", reading->source);

    switch (source_format(scanner)) {
    case SOURCE_JSON:
        return json_read(&scanner, &reading->document, module);
    case SOURCE_HLO:
        return hlo_read(&scanner, module);
    case SOURCE_MLIR:
        return mlir_read(&scanner, module);
    case SOURCE_TEXT_PROTO:
        break;
    }
    return UNSUPPORTED("%s: this is an HLO proto in text form, but dotrt reads HLO text; dump it "
                       "with XLA_FLAGS=--xla_dump_hlo_as_text",
                       reading->source);
}

static dotrt_error *build_program(struct reading *reading) {
    struct module module = {0};
    TRY(read_module(reading, &module));
    if (!module.entry)
        return INVALID("%s: there is no function @main, and no single public one to take its place",
                       reading->source);

    TRY(program_create(module.name ? module.name : module.entry->name, &reading->program));
    reading->program->arena.guard = reading->scratch.guard;
    saved_attach(reading->program, &reading->saved);
    return elaborate(&reading->scratch, &module, module.entry, reading->program);
}

static dotrt_error *build_guarded(struct reading *reading) {
    ARENA_GUARD(&reading->scratch);
    return build_program(reading);
}

/* `failure` is what getting the text returned. */
static dotrt_error *finish_reading(struct reading *reading, dotrt_error *failure,
                                   dotrt_program **program) {
    dotrt_error *error =
        failure ? error_wrap(failure, "%s", reading->source) : build_guarded(reading);

    json_decref(reading->document);
    arena_release(&reading->scratch);
    free(reading->text);

    if (error)
        dotrt_program_release(reading->program);
    else
        *program = reading->program;
    return error;
}

dotrt_error *dotrt_program_parse(const char *text, size_t size, const char *source,
                                 dotrt_program **program) {
    REQUIRE(program);
    *program = NULL;
    REQUIRE(text);

    struct reading reading = {.source = source ? source : "<text>"};
    return finish_reading(&reading, source_copy(text, size, &reading.text, &reading.saved_size),
                          program);
}

dotrt_error *dotrt_program_load(const char *path, dotrt_program **program) {
    REQUIRE(program);
    *program = NULL;
    REQUIRE(path);

    struct reading reading = {.source = source_name(path)};
    return finish_reading(&reading, source_load(path, &reading.text, &reading.saved_size), program);
}

static dotrt_error *write_program(struct text *text, const dotrt_program *program,
                                  dotrt_format format) {
    if (format == DOTRT_FORMAT_JSON) {
        json_write(text, program);
        return NULL;
    }
    if (format != DOTRT_FORMAT_HLO)
        return INVALID("%d is not a format", (int)format);

    TRY(hlo_verify_ports(program));
    hlo_write(text, program);
    return NULL;
}

static dotrt_error *print_guarded(struct text *text, const dotrt_program *program,
                                  dotrt_format format, char **copy) {
    ARENA_GUARD(text->arena);
    TRY(write_program(text, program, format));
    return text_export(text, copy);
}

dotrt_error *dotrt_program_print(const dotrt_program *program, dotrt_format format, char **text) {
    REQUIRE(text);
    *text = NULL;
    REQUIRE(program);

    struct arena scratch = {0};
    dotrt_error *error = print_guarded(&(struct text){&scratch}, program, format, text);
    arena_release(&scratch);
    return error;
}
