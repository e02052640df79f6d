/* The public functions that read programs, whole or in part. */
#include <stdlib.h>
#include <string.h>

#include "ir/formats/elaborate.h"
#include "ir/formats/extract.h"
#include "ir/formats/hlo_reader.h"
#include "ir/formats/json_format.h"
#include "ir/formats/mlir_reader.h"
#include "ir/formats/saved.h"
#include "ir/formats/source.h"

struct dotrt_module {
    char *text;
    size_t saved_size; /* 0 unless the text is a saved plan */
    struct records saved;
    struct arena arena;
    json_t *document;

    struct module syntax;
    LIST(const char *) dots;
};

/* ---- Reading --------------------------------------------------------------------------------- */

static dotrt_error *read_syntax(dotrt_module *module, const char *source) {
    struct source_parts parts = {module->text, .line = 1};
    if (module->saved_size > 0)
        TRY_IN(saved_read(&module->arena, module->text, module->saved_size, &module->saved,
                          &parts.rest),
               "%s", source);

    struct scanner scanner = {&module->arena, source};
    if (!source_next_part(&parts, &scanner))
        return INVALID("%s: the text is empty", source);

    switch (source_format(scanner)) {
    case SOURCE_JSON:
        return json_read(&scanner, &module->document, &module->syntax);
    case SOURCE_HLO:
        return hlo_read(&scanner, &module->syntax);
    case SOURCE_MLIR:
        return mlir_read(&scanner, &module->syntax);
    case SOURCE_TEXT_PROTO:
        break;
    }
    return UNSUPPORTED("%s: this is an HLO proto in text form, but dotrt reads HLO text; dump it "
                       "with XLA_FLAGS=--xla_dump_hlo_as_text",
                       source);
}

static dotrt_error *read_guarded(dotrt_module *module, const char *source) {
    ARENA_GUARD(&module->arena);
    TRY(read_syntax(module, arena_string(&module->arena, source, strlen(source))));

    for (int i = 0; i < module->syntax.functions.count; i++) {
        const struct function *function = module->syntax.functions.items[i];

        for (int j = 0; j < function->statements.count; j++) {
            if (statement_is_dot(function->statements.items[j]))
                APPEND(&module->arena, &module->dots, function->statements.items[j]->name);
        }
    }
    return NULL;
}

/* From the file at `path`, or from the text if that is NULL. */
static dotrt_error *open_module(const char *path, const char *text, size_t size, const char *source,
                                dotrt_module **result) {
    dotrt_module *module = calloc(1, sizeof *module);
    if (!module)
        return error_out_of_memory();

    dotrt_error *error = path ? source_load(path, &module->text, &module->saved_size)
                              : source_copy(text, size, &module->text, &module->saved_size);
    error = error ? error_wrap(error, "%s", source) : read_guarded(module, source);

    if (error)
        dotrt_module_release(module);
    else
        *result = module;
    return error;
}

dotrt_error *dotrt_module_load(const char *path, dotrt_module **module) {
    REQUIRE(module);
    *module = NULL;
    REQUIRE(path);
    return open_module(path, NULL, 0, source_name(path), module);
}

const char *dotrt_module_dot(const dotrt_module *module, size_t index) {
    return index < (size_t)module->dots.count ? module->dots.items[index] : NULL;
}

void dotrt_module_release(dotrt_module *module) {
    if (!module)
        return;

    json_decref(module->document);
    arena_release(&module->arena);
    free(module->text);
    free(module);
}

/* ---- Making programs ------------------------------------------------------------------------- */

/* Everything that this owns, so that it can be freed after a jump to the guard. */
struct making {
    const dotrt_module *module;
    dotrt_selection selection;
    struct arena scratch;
    dotrt_program *program;
};

static dotrt_error *make(struct making *making, const char *name, const struct function *entry) {
    dotrt_program_release(making->program);
    making->program = NULL;
    TRY(program_create(name, &making->program));

    making->program->arena.guard = making->scratch.guard;
    making->program->grid = making->module->syntax.grid;
    making->program->is_as_written = making->selection.as_written;
    return elaborate(&making->scratch, &making->module->syntax, entry, making->program);
}

/* Where the text leaves a shape out, all that comes before has to be worked out to learn it. */
static dotrt_error *infer_type(struct making *making, const struct function *owner,
                               struct statement *parameter) {
    const struct statement *operand;
    TRY(find_statement(&(struct module){.entry = (struct function *)owner}, parameter->name, &owner,
                       &operand));
    if (operand->failure.message)
        return failure_error(&operand->failure);

    TRY(make(making, "operand", cut_function(&making->scratch, owner, operand)));
    if (making->program->ports[DOTRT_RESULTS].count == 1)
        parameter->type = array_type(
            &making->scratch, &dotrt_program_port(making->program, DOTRT_RESULTS, 0)->shape, NULL);
    return NULL;
}

static dotrt_error *select_function(struct making *making, const struct function **function) {
    const struct module *syntax = &making->module->syntax;
    const dotrt_selection *selection = &making->selection;
    const struct statement *statement;
    const struct function *owner;
    *function = syntax->entry;

    if (selection->only) {
        TRY_IN(find_statement(syntax, selection->only, &owner, &statement), "%s", syntax->source);
        struct function *part = extract_statement(&making->scratch, owner, statement);

        for (int i = 0; !part->failure.message && i < part->statements.count; i++) {
            if (part->statements.items[i]->kind == STATEMENT_PARAMETER &&
                !part->statements.items[i]->type)
                TRY(infer_type(making, owner, part->statements.items[i]));
        }
        *function = part;
    }

    if (!*function)
        return INVALID("%s: there is no function @main, and no single public one to take its place",
                       syntax->source);
    if (!selection->until)
        return NULL;

    struct function *entry = (struct function *)*function;
    struct module alone = {.functions = {&entry, 1}};
    TRY_IN(find_statement(&alone, selection->until, &owner, &statement), "%s: in '%s'",
           syntax->source, entry->name);

    *function = cut_function(&making->scratch, entry, statement);
    return NULL;
}

static dotrt_error *make_guarded(struct making *making) {
    ARENA_GUARD(&making->scratch);
    const struct module *syntax = &making->module->syntax;
    const struct function *function;

    TRY(select_function(making, &function));
    TRY(make(making, syntax->name && !making->selection.only ? syntax->name : function->name,
             function));

    /* What was saved with a program is about all of it. */
    if (function == syntax->entry)
        saved_attach(making->program, &making->module->saved);
    return NULL;
}

dotrt_error *dotrt_module_program(const dotrt_module *module, const dotrt_selection *selection,
                                  dotrt_program **program) {
    REQUIRE(program);
    *program = NULL;
    REQUIRE(module);

    struct making making = {module};
    TRY(options_read(&making.selection, sizeof making.selection, selection, "dotrt_selection"));

    dotrt_error *error = make_guarded(&making);
    arena_release(&making.scratch);

    if (error)
        dotrt_program_release(making.program);
    else
        *program = making.program;
    return error;
}

/* Takes the module. */
static dotrt_error *make_whole(dotrt_module *module, dotrt_program **program) {
    dotrt_error *error = dotrt_module_program(module, NULL, program);
    dotrt_module_release(module);
    return error;
}

dotrt_error *dotrt_program_parse(const char *text, size_t size, const char *source,
                                 dotrt_program **program) {
    REQUIRE(program);
    *program = NULL;
    REQUIRE(text);

    dotrt_module *module = NULL;
    TRY(open_module(NULL, text, size, source ? source : "<text>", &module));
    return make_whole(module, program);
}

dotrt_error *dotrt_program_load(const char *path, dotrt_program **program) {
    REQUIRE(program);
    *program = NULL;

    dotrt_module *module = NULL;
    TRY(dotrt_module_load(path, &module));
    return make_whole(module, program);
}
