/* Imports custom calls: the targets that stand for one of dotrt's operations, and the user's own
 * targets. */
#include "ir/formats/mlir/parser.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "ir/expand/expand.h"
#include "ir/formats/hlo/reader.h"
#include "ir/formats/import/xla_gemm.h"
#include "ir/formats/text/names.h"

enum meaning {
    MEANS_CALLERS_FUNCTION,
    MEANS_HINT,        /* a hint about sharding, layout or memory, which changes no value */
    MEANS_MANUAL_EDGE, /* the boundary of a shard_map */
    MEANS_ZEROS,
    MEANS_ELEMENTWISE, /* an operation that some version of StableHLO lacks */
    MEANS_LAPACK_SOLVE,
    MEANS_CUBLAS_SOLVE,
    MEANS_GEMM,
    MEANS_TOP_K,
    MEANS_DYNAMIC_WINDOW,
    MEANS_CHECK,
};

static const struct {
    const char *target;
    enum meaning meaning;
} known_targets[] = {
    {"Sharding", MEANS_HINT},
    {"LayoutConstraint", MEANS_HINT},
    {"MoveToDevice", MEANS_HINT},
    {"MoveToHost", MEANS_HINT},
    {"annotate_device_placement", MEANS_HINT},
    {"xla_mark_tensor", MEANS_HINT},
    {"tt.mark_argument", MEANS_HINT},
    {"xla.sdy.FuncResultSharding", MEANS_HINT},
    {"xla.sdy.PropagationBarrier", MEANS_HINT},
    {"SPMDFullToShardShape", MEANS_MANUAL_EDGE},
    {"SPMDShardToFullShape", MEANS_MANUAL_EDGE},
    {"xla.sdy.GlobalToLocalShape", MEANS_MANUAL_EDGE},
    {"xla.sdy.LocalToGlobalShape", MEANS_MANUAL_EDGE},
    {"xla.sdy.ShardingGroup", MEANS_ZEROS},
    {"AllocateBuffer", MEANS_ZEROS},
    {"lapack_strsm_ffi", MEANS_LAPACK_SOLVE},
    {"lapack_dtrsm_ffi", MEANS_LAPACK_SOLVE},
    {"lapack_ctrsm_ffi", MEANS_LAPACK_SOLVE},
    {"lapack_ztrsm_ffi", MEANS_LAPACK_SOLVE},
    {"__cublas$triangularSolve", MEANS_CUBLAS_SOLVE},
    {"__gpu$TopK", MEANS_TOP_K},
    {"mhlo.topk", MEANS_TOP_K},
    {"stablehlo.dynamic_reduce_window", MEANS_DYNAMIC_WINDOW},
};

/* Sets `op` if the target is an elementwise operation. */
static enum meaning meaning_of(const char *target, enum op *op) {
    for (int i = 0; i < COUNT_OF(known_targets); i++) {
        if (strcmp(known_targets[i].target, target) == 0)
            return known_targets[i].meaning;
    }

    if (mlir_find_elementwise(target, op))
        return MEANS_ELEMENTWISE;
    if (is_xla_gemm(target))
        return MEANS_GEMM;
    return has_prefix(target, "check.") ? MEANS_CHECK : MEANS_CALLERS_FUNCTION;
}

/* Reads "side = 76 : ui8", where the number is the ASCII code of one of BLAS's option letters. */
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

void statement_note_custom_attribute(struct statement *statement, struct span name,
                                     struct scanner *scanner) {
    struct scanner value = *scanner;
    bool is_empty = scan_accept(&value, "\"\"") || scan_accept(&value, "[]") ||
                    scan_accept(&value, "{}") || scan_keyword(&value, "false");
    if (is_empty)
        return;

    if (span_is(name, "backend_config") || span_is(name, "mhlo.backend_config") ||
        span_is(name, "error_message"))
        statement->configuration = arena_copy(scanner->arena, &value, 1, sizeof value);
    if (span_is(name, "output_to_operand_aliasing") || span_is(name, "output_operand_aliases"))
        statement->aliasing = arena_copy(scanner->arena, &value, 1, sizeof value);
    if (span_is(name, "called_computations") || span_is(name, "to_apply"))
        statement->called = arena_copy(scanner->arena, &value, 1, sizeof value);

    statement->has_side_effect |= span_is(name, "has_side_effect") ||
                                  span_is(name, "custom_call_has_side_effect") ||
                                  span_is(name, "called_computations") || span_is(name, "to_apply");
}

/* Reads a backend_config: a string, or the text of a dictionary. */
static dotrt_error *read_config(struct scanner scanner, bool is_mlir, const char **config) {
    if (scan_peek(&scanner) == '"')
        return scan_text(&scanner, is_mlir, config);

    const char *start = scanner.next;
    TRY(scan_skip_group(&scanner, PLAIN_BRACKETS));
    *config = arena_string(scanner.arena, start, (size_t)(scanner.next - start));
    return NULL;
}

/* One result that aliases an operand. */
struct alias {
    struct numbers result_path, operand_path;
    int64_t operand;
};

static dotrt_error *add_alias(struct arena *arena, const struct alias *alias,
                              struct int_list *aliases) {
    int64_t result = alias->result_path.count > 0 ? alias->result_path.items[0] : 0;
    if (alias->result_path.count > 1 || alias->operand_path.count > 0)
        return UNSUPPORTED("an alias leads into a tuple, but a custom call takes arrays");
    if (result < 0 || result >= MAX_CUSTOM_RESULTS || alias->operand < 0)
        return INVALID("result %" PRId64 " cannot alias operand %" PRId64, result, alias->operand);

    int count = (int)max64(aliases->count, result + 1);
    int64_t *operands = NEW_ARRAY(arena, int64_t, count);
    for (int i = 0; i < count; i++)
        operands[i] = i < aliases->count ? aliases->items[i] : -1;

    if (operands[result] != -1)
        return INVALID("result %" PRId64 " aliases two operands", result);

    operands[result] = alias->operand;
    *aliases = (struct int_list){operands, count};
    return NULL;
}

dotrt_error *read_operand_aliases(struct scanner *scanner, struct int_list *aliases) {
    FOR_EACH_ITEM(scanner, "{", "}") {
        struct alias alias = {0};
        TRY(scan_list(scanner, "{", "}", &alias.result_path));
        TRY(scan_expect(scanner, ":"));
        TRY(scan_expect(scanner, "("));
        TRY(scan_integer(scanner, &alias.operand));
        TRY(scan_expect(scanner, ","));
        TRY(scan_list(scanner, "{", "}", &alias.operand_path));
        TRY(scan_expect(scanner, ")"));

        TRY(add_alias(scanner->arena, &alias, aliases));
    }
    return NULL;
}

static dotrt_error *read_alias_entry(struct mlir_parser *parser, struct span name, void *context) {
    struct alias *alias = context;

    if (span_is(name, "operand_index"))
        return scan_integer(parser->scanner, &alias->operand);
    return scan_list(parser->scanner, "[", "]",
                     span_is(name, "output_tuple_indices") ? &alias->result_path
                                                           : &alias->operand_path);
}

/* Reads [#stablehlo.output_operand_alias<output_tuple_indices = [0], operand_index = 1, ...>]. */
static dotrt_error *read_mlir_aliases(struct scanner *scanner, struct int_list *aliases) {
    struct mlir_parser parser = {scanner, .arena = scanner->arena};
    FOR_EACH_ITEM(scanner, "[", "]") {
        struct alias alias = {0};
        TRY(mlir_read_record(&parser, read_alias_entry, &alias));
        TRY(add_alias(scanner->arena, &alias, aliases));
    }
    return NULL;
}

/* JAX's message goes on to quote the shapes of all parameters, which a program need not keep. */
static void shorten_assertion(struct statement *statement) {
    const char *message = statement->message = statement->attributes.config;
    statement->type = NULL;
    if (!message || !statement->configuration)
        return;

    const char *end = strstr(message, " Using the following");
    size_t length = end ? (size_t)(end - message) : strlen(message);

    length = length < name_valid_length(message) ? length : name_valid_length(message);
    statement->attributes.config = arena_string(statement->configuration->arena, message, length);
}

static dotrt_error *read_callers_call(struct statement *statement, bool is_mlir) {
    struct attributes *attributes = &statement->attributes;
    bool is_assertion = is_shape_assertion(statement->callee);
    if (statement->has_side_effect && !is_assertion)
        return UNSUPPORTED("the custom call '%s' has side effects or calls a computation, which is "
                           "outside dotrt's scope",
                           statement->callee);

    attributes->target = statement->callee;
    statement->callee = NULL;
    statement->kind = STATEMENT_OPERATION;
    statement->op = OP_CUSTOM_CALL;
    TRY(statement_give(statement, ATTRIBUTE_TARGET));

    if (statement->configuration)
        TRY_IN(read_config(*statement->configuration, is_mlir, &attributes->config),
               "the backend_config of the custom call '%s'", attributes->target);
    if (is_assertion)
        shorten_assertion(statement);
    if (!statement->aliasing)
        return NULL;

    struct scanner scanner = *statement->aliasing;
    return (is_mlir ? read_mlir_aliases : read_operand_aliases)(&scanner,
                                                                &attributes->operand_aliases);
}

static dotrt_error *read_gemm(struct arena *arena, struct statement *statement, bool is_mlir) {
    struct xla_gemm *gemm = NEW(arena, struct xla_gemm);
    const char *config = NULL;

    statement->kind = STATEMENT_GEMM;
    if (!statement->configuration)
        return INVALID("the custom call has no backend_config to say which product it is");

    TRY(read_config(*statement->configuration, is_mlir, &config));
    TRY_IN(xla_gemm_read(arena, statement->callee, config, gemm), "backend_config");
    statement->gemm = gemm;
    return NULL;
}

static dotrt_error *read_cublas_solve(struct statement *statement, bool is_mlir) {
    const char *config = NULL;
    if (!statement->configuration)
        return INVALID("the custom call has no backend_config to say which solve it is");

    TRY(read_config(*statement->configuration, is_mlir, &config));
    TRY_IN(xla_solve_read(config, &statement->attributes), "backend_config");

    statement->kind = STATEMENT_OPERATION;
    statement->op = OP_TRIANGULAR_SOLVE;
    statement->has_workspace = true;
    return NULL;
}

static dotrt_error *read_called(struct statement *statement) {
    if (!statement->called)
        return INVALID("the custom call '%s' names no computation to call", statement->callee);

    struct scanner scanner = *statement->called;
    if (scan_accept(&scanner, "["))
        TRY(mlir_read_symbol(&(struct mlir_parser){&scanner, .arena = scanner.arena},
                             &statement->callee));
    else
        TRY(scan_accept(&scanner, "{")
                ? hlo_read_name(&scanner, "a computation's name", &statement->callee)
                : scan_unexpected(&scanner, "a list of computations"));
    return statement_give_region(statement);
}

void statement_set_top_k(struct statement *statement) {
    statement->kind = STATEMENT_COMPOUND;
    statement->compound = COMPOUND_TOP_K;
    statement->op = OP_SORT;
    statement->callee = NULL;
}

/* The exact result is a valid approximation, so the call is a sort that keeps as many elements as
 * the result has. A sort does not need the initial values and shapes that follow the arrays. */
static dotrt_error *read_approximate_top_k(struct statement *statement, bool is_mlir) {
    const char *config = "";
    if (statement->configuration)
        TRY(read_config(*statement->configuration, is_mlir, &config));

    struct scanner scanner = {statement->called->arena, .next = strstr(config, "reduction_dim")};
    int64_t *dimension = NEW(scanner.arena, int64_t);
    if (!scanner.next)
        return INVALID("the backend_config of ApproxTopK has no reduction_dim");

    scan_word(&scanner);
    TRY(scan_expect(&scanner, "="));
    TRY(scan_integer(&scanner, dimension));
    if (!statement_result_size(statement, *dimension, &statement->attributes.k))
        return UNSUPPORTED("the results of ApproxTopK must have a fixed size along reduction_dim");

    statement->kind = STATEMENT_OPERATION;
    statement->op = OP_SORT;
    statement->attributes.dimensions = (struct int_list){dimension, 1};
    statement->operands.count =
        (int)min64(statement->operands.count, statement->type->elements.count);
    return read_called(statement);
}

bool target_is_reserved(const char *target) {
    enum op op;
    return meaning_of(target, &op) != MEANS_CALLERS_FUNCTION;
}

dotrt_error *statement_set_target(struct arena *arena, struct statement *statement, bool is_mlir) {
    if (!statement->callee)
        return INVALID("the custom call names no target");

    /* These two targets are XLA's only with a comparator, and otherwise the user's. XLA makes a
     * TopK only from a comparator that puts the largest first. */
    enum meaning meaning = meaning_of(statement->callee, &statement->op);
    if (statement->called && strcmp(statement->callee, "ApproxTopK") == 0)
        return read_approximate_top_k(statement, is_mlir);
    if (statement->called && strcmp(statement->callee, "TopK") == 0)
        meaning = MEANS_TOP_K;

    switch (meaning) {
    case MEANS_CALLERS_FUNCTION:
        return read_callers_call(statement, is_mlir);
    case MEANS_LAPACK_SOLVE:
        return read_trsm(statement);
    case MEANS_CUBLAS_SOLVE:
        return read_cublas_solve(statement, is_mlir);
    case MEANS_GEMM:
        return read_gemm(arena, statement, is_mlir);
    case MEANS_TOP_K:
        statement_set_top_k(statement);
        break;
    case MEANS_DYNAMIC_WINDOW:
        statement->kind = STATEMENT_COMPOUND;
        statement->compound = COMPOUND_DYNAMIC_WINDOW;
        statement->op = OP_REDUCE;
        return read_called(statement);
    case MEANS_HINT:
    case MEANS_MANUAL_EDGE:
        statement->kind = statement->operands.count == 1 ? STATEMENT_IDENTITY : STATEMENT_TUPLE;
        statement->is_manual = meaning == MEANS_MANUAL_EDGE;
        break;
    case MEANS_ZEROS:
        statement->kind = STATEMENT_ZEROS;
        break;
    case MEANS_ELEMENTWISE:
        if (statement->configuration)
            return INVALID("the custom call '%s' takes no backend_config", statement->callee);
        statement->kind = STATEMENT_OPERATION;
        break;
    case MEANS_CHECK:
        statement_set_check(arena, statement, statement->callee, true);
        break;
    }
    return NULL;
}
