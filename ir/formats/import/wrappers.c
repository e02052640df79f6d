/* Handles the tuples that XLA puts around the result of an asynchronous start, or of a library call
 * with a workspace. A program holds only the result, and the plan decides what overlaps. */
#include "ir/formats/import/elaborator.h"

#include "ir/dynamic/declare.h"

/* all-reduce-start returns the result itself, and not a tuple. */
static bool is_pending(const struct statement *statement) {
    return statement->is_start && statement->op != OP_ALL_REDUCE;
}

static const struct value_type *element_type(const struct value_type *tuple, int index) {
    return tuple && index < tuple->elements.count ? tuple->elements.items[index] : NULL;
}

static const struct value_type *started_type(const struct statement *statement) {
    return is_pending(statement) ? element_type(statement->type, PENDING_RESULT) : statement->type;
}

static bool lists_workspace(const struct statement *statement) {
    return statement->has_workspace && element_type(started_type(statement), 0);
}

bool has_wrapper(const struct statement *statement) {
    return is_pending(statement) || lists_workspace(statement);
}

const struct value_type *unwrapped_type(const struct statement *statement) {
    const struct value_type *type = started_type(statement);
    return lists_workspace(statement) ? element_type(type, 0) : type;
}

dotrt_error *add_zeros(struct elaborator *elaborator, const char *name,
                       const struct value_type *type, struct value *value) {
    static const uint64_t zero[2] = {0};

    if (type && type->shape) {
        struct request constant = {OP_CONSTANT, name, .shape = type->shape,
                                   .attributes = {.literal = zero, .splat = true}};
        *value = array_value(0);
        return program_declare(elaborator->program, &constant, type->dynamic, &value->instruction);
    }

    int count = type ? type->elements.count : 0;
    struct value *elements = NEW_ARRAY(elaborator->scratch, struct value, count);
    for (int i = 0; i < count; i++)
        TRY(add_zeros(elaborator, name, type->elements.items[i], &elements[i]));
    return make_tuple(elements, count, value);
}

/* Fills the elements after the given ones with zeros. XLA keeps its own state there, and no
 * instruction reads that state. */
static dotrt_error *complete_tuple(struct elaborator *elaborator, const struct value_type *type,
                                   const struct value *given, int given_count,
                                   struct value *tuple) {
    int count = element_type(type, given_count) ? type->elements.count : given_count;
    struct value *elements = NEW_ARRAY(elaborator->scratch, struct value, count);

    for (int i = 0; i < count; i++) {
        if (i < given_count)
            elements[i] = given[i];
        else
            TRY(add_zeros(elaborator, "context", type->elements.items[i], &elements[i]));
    }
    return make_tuple(elements, count, tuple);
}

dotrt_error *wrap_result(struct elaborator *elaborator, const struct statement *statement,
                         struct value *operands, struct value *value) {
    if (lists_workspace(statement))
        TRY(complete_tuple(elaborator, started_type(statement), value, 1, value));
    if (!is_pending(statement))
        return NULL;

    /* A copy-start, which is an identity here, has its one operand in the tuple directly, and not
     * in a nested tuple. */
    const struct value_type *first = element_type(statement->type, 0);
    bool lists_operands =
        first && !first->shape && !(statement->kind == STATEMENT_IDENTITY && !statement->callee);
    struct value given[2] = {[PENDING_RESULT] = *value};

    if (lists_operands || statement->operands.count != 1)
        TRY(make_tuple(operands, statement->operands.count, &given[0]));
    else
        given[0] = operands[0];
    return complete_tuple(elaborator, statement->type, given, 2, value);
}
