/* Imports a scatter whose combiner is a general computation, or that has several operands. */
#include "ir/formats/import/regions.h"

#include "ir/dynamic/declare.h"

struct scattering {
    struct emitter to;
    const struct statement *statement;
    struct region region;
    int count, indices;
    int *arrays;         /* the operands, and then their updates */
    unsigned *reads_old; /* for each step: nonzero if the step depends on an operand's element */
};

/* A result of the form `combiner(old, update)`, where the update is any function of the updates. */
struct simple_form {
    int combiner, update;
    bool is_negated;
};

static bool reads_old(const struct scattering *scattering, int value) {
    int step = value - scattering->region.first;
    return step >= 0 && scattering->reads_old[step];
}

static bool find_simple_form(const struct scattering *scattering, int result,
                             struct simple_form *form) {
    const struct region *region = &scattering->region;
    const struct instruction *root = region_at(region, region->results[result]);
    int old = region->first + result;
    enum reducer reducer;

    *form = (struct simple_form){COMBINER_ASSIGN, region->results[result]};
    if (!reads_old(scattering, form->update))
        return true;

    form->is_negated = root->op == OP_SUBTRACT && root->operands[0] == old;
    if (!find_reducer(form->is_negated ? OP_ADD : root->op, &reducer) ||
        (root->operands[0] != old && root->operands[1] != old))
        return false;

    form->combiner = COMBINER_FIRST_REDUCER + (int)reducer;
    form->update = root->operands[root->operands[0] == old];
    return !reads_old(scattering, form->update);
}

static int scatter_into(struct scattering *scattering, const char *name, int operand, int updates,
                        int combiner) {
    struct request request = {OP_SCATTER, name, (int[]){operand, scattering->indices, updates}, 3,
                              .attributes = scattering->statement->attributes};
    request.attributes.combiner = combiner;
    return declare_part(&scattering->to, request, 0);
}

static int add_simple(struct scattering *scattering, int result, struct simple_form form) {
    struct emitter *to = &scattering->to;
    int count = scattering->count, updates;
    int *arguments = NEW_ARRAY(scattering->region.elaborator->scratch, int, (size_t)2 * count);

    for (int i = 0; i < 2 * count; i++)
        arguments[i] = scattering->arrays[count + i % count];
    region_apply(&scattering->region, to, arguments, &form.update, 1, &updates);

    if (form.is_negated)
        updates =
            declare_part(to, (struct request){OP_NEGATE, NULL, &updates, .operand_count = 1}, 0);
    return scatter_into(scattering, to->name, scattering->arrays[result], updates, form.combiner);
}

static bool may_repeat(const struct scattering *scattering) {
    const struct attributes *scatter = &scattering->statement->attributes;
    const dotrt_shape *indices = program_shape(scattering->to.program, scattering->indices);
    bool has_several = false;

    for (int d = 0; d < indices->rank; d++)
        has_several |= indices->dims[d] > 1 && d != scatter->index_vector_dim &&
                       int_list_find(scatter->start_indices_batching_dims, d) < 0;
    return has_several && !scatter->unique_indices;
}

/* The updates are assigned to copies of the operands, and combined where one has landed. Gathering
 * the old elements instead would go wrong for a window that is partly out of range. */
static dotrt_error *add_general(struct scattering *scattering, int *results) {
    struct emitter *to = &scattering->to;
    int count = scattering->count, *arrays = scattering->arrays;
    if (may_repeat(scattering))
        return UNSUPPORTED("where indices may repeat, a scatter must assign, or combine with one "
                           "add, subtract, multiply, maximum, minimum, and, or, or xor; any other "
                           "combiner needs unique_indices");

    dotrt_shape flag = {.type = DOTRT_PRED};
    int nowhere = declare_filled(to, emit_splat(to, &flag, 0), arrays[0]);
    int everywhere = declare_filled(to, emit_splat(to, &flag, 1), arrays[count]);
    int is_updated = scatter_into(scattering, NULL, nowhere, everywhere, COMBINER_ASSIGN);

    for (int i = 0; i < count; i++)
        arrays[count + i] =
            scatter_into(scattering, NULL, arrays[i], arrays[count + i], COMBINER_ASSIGN);
    region_apply(&scattering->region, to, arrays, scattering->region.results, count, results);

    for (int i = 0; i < count; i++) {
        int choices[] = {is_updated, results[i], arrays[i]};
        results[i] =
            declare_part(to, (struct request){OP_SELECT, to->name, choices, .operand_count = 3}, 0);
    }
    return NULL;
}

dotrt_error *add_scatter(struct elaborator *elaborator, const struct link *link, const char *name,
                         const int *operands, struct value *value) {
    struct arena *arena = elaborator->scratch;
    const struct statement *statement = link->statement;
    int count = statement_array_count(statement);
    if (count == 0 || statement->operands.count - statement->captured_count != 2 * count + 1)
        return INVALID("scatter takes arrays, the indices, and then the updates of each array");

    struct scattering scattering = {{elaborator->program, name},
                                    statement,
                                    .count = count,
                                    .indices = operands[count],
                                    .arrays = NEW_ARRAY(arena, int, (size_t)2 * count)};
    unsigned *is_old = NEW_ARRAY(arena, unsigned, (size_t)2 * count);

    for (int i = 0; i < 2 * count; i++) {
        is_old[i] = i < count;
        scattering.arrays[i] = operands[i + (i >= count)];
    }
    TRY(region_trace(elaborator, link, operands, scattering.arrays, 2 * count, &scattering.region));
    TRY(region_verify_results(&scattering.region, operands, count));
    scattering.reads_old = region_spread(&scattering.region, is_old);

    struct simple_form *forms = NEW_ARRAY(arena, struct simple_form, count);
    int *results = NEW_ARRAY(arena, int, count);
    bool is_simple = true;

    for (int i = 0; i < count; i++)
        is_simple &= find_simple_form(&scattering, i, &forms[i]);
    for (int i = 0; is_simple && i < count && !scattering.to.error; i++)
        results[i] = add_simple(&scattering, i, forms[i]);
    if (!is_simple)
        TRY(add_general(&scattering, results));

    TRY(scattering.to.error);
    return make_results(elaborator, results, count, count > 1, value);
}
