/* Maps the opcodes of HLO and JSON to the statements of the syntax tree. */
#include "ir/formats/import/syntax.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"

/* The structural opcodes, which the importer resolves, so that no program contains them. */
static const struct opcode_row structural_opcodes[] = {
    {"parameter", STATEMENT_PARAMETER},  {"call", STATEMENT_CALL},
    {"fusion", STATEMENT_CALL},          {"while", STATEMENT_LOOP},
    {"tuple", STATEMENT_TUPLE},          {"get-tuple-element", STATEMENT_ELEMENT},
    {"opt-barrier", STATEMENT_IDENTITY}, {"conditional", STATEMENT_CONDITIONAL},
};

static const struct opcode_row text_opcodes[] = {
    {"custom-call", STATEMENT_IDENTITY}, /* until its target is known */
    {"custom-call-start", STATEMENT_IDENTITY, .is_start = true},
    {"copy-start", STATEMENT_IDENTITY, .is_start = true},
    {"domain", STATEMENT_IDENTITY},
    {"add-dependency", STATEMENT_DEPENDENCY},
    {"after-all", STATEMENT_ZEROS},
    {"batch-norm-inference", STATEMENT_COMPOUND, .compound = COMPOUND_BATCH_NORM_INFERENCE},
    {"batch-norm-training", STATEMENT_COMPOUND, .compound = COMPOUND_BATCH_NORM_TRAINING},
    {"batch-norm-grad", STATEMENT_COMPOUND, .compound = COMPOUND_BATCH_NORM_GRAD},
    {"reduce-window", STATEMENT_COMPOUND, OP_REDUCE, COMPOUND_REDUCE_WINDOW},
    {"topk", STATEMENT_COMPOUND, OP_SORT, COMPOUND_TOP_K},
};

bool statement_set_hlo_opcode(struct statement *statement, const char *opcode) {
    return statement_set_from(statement, opcode, text_opcodes, COUNT_OF(text_opcodes));
}

static bool set_kind(struct statement *statement, const char *opcode) {
    return statement_set_from(statement, opcode, structural_opcodes,
                              COUNT_OF(structural_opcodes)) ||
           op_find(opcode, &statement->op);
}

/* Recognises the asynchronous forms "-start", "-update" and "-done". XLA prints "async-start" for a
 * computation, and "dot-start" if the computation is one dot. */
static bool set_phase(struct statement *statement, const char *opcode) {
    const char *phase = strrchr(opcode, '-');
    if (!phase)
        return false;

    char stem[64]; /* longer than every opcode */
    snprintf(stem, sizeof stem, "%.*s", (int)(phase - opcode), opcode);
    struct statement wrapped = {0};
    if (!set_kind(&wrapped, strcmp(stem, "async") == 0 ? "call" : stem) ||
        wrapped.kind == STATEMENT_PARAMETER)
        return false;

    statement->is_start = strcmp(phase, "-start") == 0;
    statement->is_done = strcmp(phase, "-done") == 0;

    if (statement->is_start) {
        statement->kind = wrapped.kind;
        statement->op = wrapped.op;
        return true;
    }
    if (!statement->is_done && strcmp(phase, "-update") != 0)
        return false;

    /* all-reduce-start returns the result itself and not a tuple, so all-reduce-done is an
     * identity. */
    statement->kind =
        statement->is_done && wrapped.op != OP_ALL_REDUCE ? STATEMENT_DONE : STATEMENT_IDENTITY;
    return true;
}

dotrt_error *statement_set_opcode(struct statement *statement, const char *opcode) {
    statement->opcode = opcode;
    if (set_kind(statement, opcode) || set_phase(statement, opcode))
        return NULL;

    struct suggestion suggestion = {.word = opcode};
    for (int op = 0; op < OP_COUNT; op++) {
        if (strcasecmp(opcode, op_name(op)) == 0)
            suggestion = (struct suggestion){opcode, op_name(op), .distance = 0};
        suggestion_offer(&suggestion, op_name(op));
    }
    for (int i = 0; i < COUNT_OF(structural_opcodes); i++)
        suggestion_offer(&suggestion, structural_opcodes[i].opcode);

    if (statement_set_hlo_opcode(&(struct statement){0}, opcode))
        return UNSUPPORTED("the operation '%s' is read only in HLO and StableHLO text", opcode);

    const char *dialect_end = strrchr(opcode, '.');
    return refuse_opcode(opcode, dialect_end ? dialect_end + 1 : opcode, false, &suggestion);
}
