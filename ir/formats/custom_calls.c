/* The custom calls that stand for something that dotrt has. */
#include "ir/formats/syntax.h"

#include <string.h>

#include "base/numbers.h"

/* What JAX turns a triangular solve into when it lowers for the CPU. */
static const char *const trsm_targets[] = {
    "lapack_strsm_ffi",
    "lapack_dtrsm_ffi",
    "lapack_ctrsm_ffi",
    "lapack_ztrsm_ffi",
};

static bool is_trsm(const char *target) {
    for (int i = 0; i < COUNT_OF(trsm_targets); i++) {
        if (strcmp(trsm_targets[i], target) == 0)
            return true;
    }
    return false;
}

/* "side = 76 : ui8", where the number is the code of one of BLAS's letters. */
static dotrt_error *read_letter(struct scanner *scanner, const char *name, const char *letters,
                                int *choice) {
    int64_t code = 0;
    if (!scan_keyword(scanner, name))
        return scan_unexpected(scanner, name);

    TRY(scan_expect(scanner, "="));
    TRY(scan_integer(scanner, &code));
    TRY(scan_expect(scanner, ":"));
    scan_word(scanner);
    scan_accept(scanner, ",");

    for (*choice = 0; letters[*choice]; ++*choice) {
        if (letters[*choice] == code)
            return NULL;
    }
    return INVALID("%s is not the code of one of the letters %s", name, letters);
}

/* MLIR prints the entries of a dictionary in alphabetical order. */
static dotrt_error *read_trsm(struct statement *statement) {
    if (!statement->configuration)
        return INVALID("the custom call has no backend_config to say which solve it is");

    struct scanner scanner = *statement->configuration;
    int unit_diagonal = 0, left_side = 0, transpose = 0, lower = 0;

    TRY(scan_expect(&scanner, "{"));
    TRY(read_letter(&scanner, "diag", "NU", &unit_diagonal));
    TRY(read_letter(&scanner, "side", "RL", &left_side));
    TRY(read_letter(&scanner, "trans_x", "NTC", &transpose));
    TRY(read_letter(&scanner, "uplo", "UL", &lower));

    statement->kind = STATEMENT_OPERATION;
    statement->op = OP_TRIANGULAR_SOLVE;
    statement->attributes = (struct attributes){.left_side = left_side,
                                                .lower = lower,
                                                .unit_diagonal = unit_diagonal,
                                                .transpose_a = transpose};
    return scan_expect(&scanner, "}");
}

void statement_note_configuration(struct statement *statement, struct scanner *scanner) {
    if (scan_peek(scanner) == '{')
        statement->configuration = arena_copy(scanner->arena, scanner, 1, sizeof *scanner);
}

dotrt_error *statement_set_target(struct arena *arena, struct statement *statement,
                                  const char *target) {
    if (!target)
        return INVALID("the custom call names no target");

    if (strcmp(target, "Sharding") == 0) {
        statement->kind = STATEMENT_IDENTITY;
        return NULL;
    }
    if (is_trsm(target))
        return read_trsm(statement);
    if (strncmp(target, "check.", strlen("check.")) != 0)
        return UNSUPPORTED("the custom call '%s' is outside dotrt's scope", target);

    struct check check = {target, .is_custom_call = true, .tolerance = -1, .min_ulp_difference = -1,
                          .max_ulp_difference = -1};
    statement->kind = STATEMENT_CHECK;
    statement->check = arena_copy(arena, &check, 1, sizeof check);
    return NULL;
}
