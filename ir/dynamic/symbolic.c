/* Infers the symbolic dimensions of an instruction, and guards what its shape rule demands. */
#include "ir/dynamic/symbolic.h"

#include "ir/rules/collective.h"
#include "ir/rules/dot.h"
#include "ir/rules/index_rules.h"

struct sym_dims sym_dims_of(const dotrt_shape *shape, const symint *dims) {
    struct sym_dims result = {shape->rank};
    for (int d = 0; d < shape->rank; d++)
        result.at[d] = dims ? dims[d] : sym(shape->dims[d]);
    return result;
}

symint sym_dims_elements(const struct sym_dims *dims) {
    symint elements = sym(1);
    for (int d = 0; d < dims->rank; d++)
        elements = sym_multiply(elements, dims->at[d]);
    return elements;
}

dotrt_error *sym_dims_shape(dotrt_type type, const struct sym_dims *dims, dotrt_shape *shape) {
    int64_t values[MAX_RANK];
    for (int d = 0; d < dims->rank; d++)
        values[d] = dims->at[d].value;
    return shape_make(type, dims->rank, values, shape);
}

/* A dimension that is negative throughout needs no guard, since every size is refused. */
void sym_dims_guard(const struct sym_dims *dims) {
    for (const symint *dim = dims->at; dim < dims->at + dims->rank; dim++) {
        if (sym_highest(*dim) >= 0 && (sym_lowest(*dim) < 2 || sym_highest(*dim) > dim->value))
            sym_narrow(*dim);
    }
}

struct int_list *request_entries(const struct request *request) {
    return attribute_field(&request->attributes, request->op == OP_SLICE ? ATTRIBUTE_SLICE
                                                 : request->op == OP_PAD ? ATTRIBUTE_PADDING
                                                                         : ATTRIBUTE_SLICE_SIZES);
}

void request_set_entries(struct request *request, struct entries *entries, int count) {
    for (int i = 0; i < count; i++)
        entries->values[i] = entries->at[i].value;

    *request_entries(request) = (struct int_list){entries->values, count};
    request->entries = entries->at;
}

/* ---- Rules ----------------------------------------------------------------------------------- */

struct inference {
    const dotrt_program *program;
    const struct request *request;
    struct sym_dims *result;
};

static int rank_of(const struct inference *at, int operand) {
    return program_shape(at->program, at->request->operands[operand])->rank;
}

static symint dim_of(const struct inference *at, int operand, int64_t dimension) {
    return instruction_dim(program_at(at->program, at->request->operands[operand]), (int)dimension);
}

static symint entry(const struct inference *at, int index) {
    const struct request *request = at->request;
    return request->entries ? request->entries[index] : sym(request_entries(request)->items[index]);
}

static void append(const struct inference *at, symint dim) {
    at->result->at[at->result->rank++] = dim;
}

static void append_all(const struct inference *at, int operand) {
    for (int d = 0; d < rank_of(at, operand); d++)
        append(at, dim_of(at, operand, d));
}

static symint divide_exactly(symint a, symint b) {
    symint quotient = sym_guard_quotient(a, b);
    sym_guard_equal(sym_multiply(quotient, b), a);
    return quotient;
}

static void pair_up(const struct inference *at, struct int_list of_first,
                    struct int_list of_second) {
    for (int i = 0; i < of_first.count; i++)
        sym_guard_equal(dim_of(at, 0, of_first.items[i]), dim_of(at, 1, of_second.items[i]));
}

/* An operand of rank 0 is a select's predicate or a clamp's limit. */
static void follow_elementwise(const struct inference *at) {
    for (int i = 0; i < at->request->operand_count; i++) {
        if (at->result->rank == 0)
            append_all(at, i);
        for (int d = 0; d < rank_of(at, i); d++)
            sym_guard_equal(at->result->at[d], dim_of(at, i, d));
    }
}

static void follow_bitcast_convert(const struct inference *at) {
    int from = type_bits(program_shape(at->program, at->request->operands[0])->type);
    int to = type_bits(at->request->shape->type);

    append_all(at, 0);
    if (to < from)
        append(at, sym(from / to));
    if (to > from)
        sym_guard_equal(at->result->at[--at->result->rank], sym(to / from));
}

static void guard_scales(const struct inference *at) {
    for (int side = 0; side < 2; side++) {
        for (int d = 0; d < rank_of(at, 2 + side); d++) {
            if (dim_of(at, 2 + side, d).value > 0)
                divide_exactly(dim_of(at, side, d), dim_of(at, 2 + side, d));
        }
    }
}

static void follow_groups(const struct inference *at) {
    const struct attributes *dot = &at->request->attributes;
    int64_t prefix[MAX_RANK];
    int last = rank_of(at, 2) - 1;

    ragged_prefix_dims(dot, rank_of(at, 0), prefix);
    for (int d = 0; d < last; d++)
        sym_guard_equal(dim_of(at, 2, d), dim_of(at, 0, prefix[d]));

    if (ragged_mode(dot) == RAGGED_ROWS)
        sym_guard_equal(dim_of(at, 2, last), dim_of(at, 1, dot->rhs_group_dims.items[0]));
    if (ragged_mode(dot) == RAGGED_CONTRACTING)
        append(at, dim_of(at, 2, last));
}

static void follow_dot(const struct inference *at) {
    const struct attributes *dot = &at->request->attributes;
    pair_up(at, dot->lhs_batch_dims, dot->rhs_batch_dims);
    pair_up(at, dot->lhs_contracting_dims, dot->rhs_contracting_dims);

    if (at->request->op == OP_SCALED_DOT)
        guard_scales(at);
    if (at->request->op == OP_RAGGED_DOT)
        follow_groups(at);

    for (int i = 0; i < dot->lhs_batch_dims.count; i++)
        append(at, dim_of(at, 0, dot->lhs_batch_dims.items[i]));
    for (int side = 0; side < 2; side++) {
        int64_t free_dims[MAX_RANK];
        int count = dot_free_dims(dot, side, rank_of(at, side), free_dims);
        for (int i = 0; i < count; i++)
            append(at, dim_of(at, side, free_dims[i]));
    }
}

static void follow_solve(const struct inference *at) {
    int rank = rank_of(at, 1), order = rank - (at->request->attributes.left_side ? 2 : 1);

    append_all(at, 1);
    for (int d = 0; d < rank; d++)
        sym_guard_equal(dim_of(at, 0, d), dim_of(at, 1, d < rank - 2 ? d : order));
}

static void follow_collective(const struct inference *at) {
    const struct request *request = at->request;
    append_all(at, 0);
    if (request->op == OP_ALL_REDUCE || request->op == OP_COLLECTIVE_PERMUTE)
        return;

    symint members =
        sym(collective_group_size(at->program->grid, request->op, &request->attributes));
    symint *size = &at->result->at[collective_dimension(&request->attributes)];

    if (request->op == OP_ALL_GATHER)
        *size = sym_multiply(*size, members);
    else if (request->op == OP_REDUCE_SCATTER)
        *size = divide_exactly(*size, members);
    else
        divide_exactly(*size, members);
}

static void follow_declared(const struct inference *at) {
    const struct request *request = at->request;
    *at->result = sym_dims_of(request->shape, request->dims);

    if (request->op == OP_RESHAPE) {
        struct sym_dims operand = program_dims(at->program, request->operands[0]);
        sym_guard_equal(sym_dims_elements(&operand), sym_dims_elements(at->result));
    }
    for (int d = 0; request->op == OP_BROADCAST && d < rank_of(at, 0); d++) {
        if (!sym_is(dim_of(at, 0, d), 1))
            sym_guard_equal(dim_of(at, 0, d),
                            at->result->at[request->attributes.dimensions.items[d]]);
    }
}

/* Only the diagonal of an einsum has a stride that is not fixed. */
static void follow_slice(const struct inference *at) {
    for (int d = 0; d < rank_of(at, 0); d++) {
        symint start = entry(at, 3 * d), limit = entry(at, 3 * d + 1);
        symint stride = entry(at, 3 * d + 2), length = sym_subtract(limit, start);

        if (sym_guard_at_most(sym(0), start) && sym_guard_at_most(start, limit) &&
            sym_guard_at_most(limit, dim_of(at, 0, d)) && !sym_is(stride, 1))
            length = sym_is_fixed(stride)
                         ? sym_divide_up(length, stride.value)
                         : sym_guard_quotient(sym_plus(sym_add(length, stride), -1), stride);
        append(at, length);
    }
}

/* The low and the high padding each keep one sign throughout the bucket, but may reach 0. */
static void follow_pad(const struct inference *at) {
    for (int d = 0; d < rank_of(at, 0); d++) {
        symint size = dim_of(at, 0, d);
        if (size.value > 0)
            size = sym_add(size, sym_times(sym_plus(size, -1), sym_pin(entry(at, 3 * d + 2))));

        for (int end = 0; end < 2; end++) {
            symint padding = entry(at, 3 * d + end);
            if (sym_lowest(padding) < 0 && sym_highest(padding) > 0)
                sym_narrow(padding);
            size = sym_add(size, padding);
        }
        append(at, size);
    }
}

static void follow_concatenate(const struct inference *at) {
    append_all(at, 0);

    for (int i = 1; i < at->request->operand_count; i++) {
        for (int d = 0; d < at->result->rank; d++) {
            if (d == at->request->attributes.dimensions.items[0])
                at->result->at[d] = sym_add(at->result->at[d], dim_of(at, i, d));
            else
                sym_guard_equal(at->result->at[d], dim_of(at, i, d));
        }
    }
}

/* Describes the dimensions of a gather's result or of a scatter's updates, and returns the rank. */
static int follow_indices(const struct inference *at, struct gather_dim *sources) {
    const struct attributes *gather = &at->request->attributes;
    bool has_vectors = gather->index_vector_dim < rank_of(at, 1);
    int rank = gather->offset_dims.count + rank_of(at, 1) - has_vectors;

    pair_up(at, gather->operand_batching_dims, gather->start_indices_batching_dims);
    if (has_vectors)
        sym_guard_equal(dim_of(at, 1, gather->index_vector_dim),
                        sym(gather->start_index_map.count));

    gather_describe(gather, rank, sources);
    return rank;
}

static void follow_gather(const struct inference *at) {
    const struct attributes *gather = &at->request->attributes;
    struct gather_dim sources[MAX_RANK];
    int rank = follow_indices(at, sources);

    for (int d = 0; d < rank_of(at, 0); d++) {
        sym_guard_at_most(entry(at, d), dim_of(at, 0, d));
        if (int_list_find(gather->collapsed_slice_dims, d) >= 0 ||
            int_list_find(gather->operand_batching_dims, d) >= 0)
            sym_pin(entry(at, d));
    }

    for (int d = 0; d < rank; d++)
        append(at, sources[d].of_indices >= 0 ? dim_of(at, 1, sources[d].of_indices)
                                              : entry(at, sources[d].of_operand));
}

static void follow_scatter(const struct inference *at) {
    struct gather_dim sources[MAX_RANK];
    int rank = follow_indices(at, sources);

    append_all(at, 0);
    for (int d = 0; d < rank; d++) {
        if (sources[d].of_indices >= 0)
            sym_guard_equal(dim_of(at, 2, d), dim_of(at, 1, sources[d].of_indices));
        else
            sym_guard_at_most(dim_of(at, 2, d), dim_of(at, 0, sources[d].of_operand));
    }
}

static void follow_argsort(const struct inference *at) {
    const struct attributes *sort = &at->request->attributes;
    symint *length = &at->result->at[sort->dimensions.items[0]];

    append_all(at, 0);
    if (sort->k > 0) {
        sym_guard_at_most(sym(sort->k), *length);
        *length = sym(sort->k);
    }
}

static void follow_window(const struct inference *at) {
    bool updates = at->request->op == OP_DYNAMIC_UPDATE_SLICE;

    for (int d = 0; d < rank_of(at, 0); d++) {
        symint window = updates ? dim_of(at, 1, d) : entry(at, d);
        sym_guard_at_most(window, dim_of(at, 0, d));
        append(at, updates ? dim_of(at, 0, d) : window);
    }
}

static void follow_listed(const struct inference *at) {
    struct int_list listed = at->request->attributes.dimensions;

    for (int d = 0; d < rank_of(at, 0); d++) {
        if (at->request->op == OP_TRANSPOSE)
            append(at, dim_of(at, 0, listed.items[d]));
        else if (at->request->op == OP_REVERSE || int_list_find(listed, d) < 0)
            append(at, dim_of(at, 0, d));
    }
}

static void follow_loop(const struct inference *at) {
    int count = at->request->operand_count / 2;

    for (int i = 1; i <= count; i++) {
        for (int d = 0; d < rank_of(at, i); d++)
            sym_guard_equal(dim_of(at, i, d), dim_of(at, count + i, d));
    }
    append(at, sym(0));
}

static void follow_loop_result(const struct inference *at) {
    append_all(at, 1);
}

typedef void symbolic_rule(const struct inference *at);

/* The operations without a row have their operands' dimensions, or have no dimensions. */
static symbolic_rule *const rules[OP_COUNT] = {
    [OP_PARAMETER] = follow_declared,
    [OP_CONSTANT] = follow_declared,
    [OP_IOTA] = follow_declared,
    [OP_DOT] = follow_dot,
    [OP_SCALED_DOT] = follow_dot,
    [OP_RAGGED_DOT] = follow_dot,
    [OP_TRIANGULAR_SOLVE] = follow_solve,
    [OP_REDUCE] = follow_listed,
    [OP_CUSTOM_CALL] = follow_declared,
    [OP_CUSTOM_RESULT] = follow_declared,
    [OP_ALL_REDUCE] = follow_collective,
    [OP_ALL_GATHER] = follow_collective,
    [OP_REDUCE_SCATTER] = follow_collective,
    [OP_ALL_TO_ALL] = follow_collective,
    [OP_COLLECTIVE_PERMUTE] = follow_collective,
    [OP_TRANSPOSE] = follow_listed,
    [OP_RESHAPE] = follow_declared,
    [OP_BROADCAST] = follow_declared,
    [OP_SLICE] = follow_slice,
    [OP_REVERSE] = follow_listed,
    [OP_CONCATENATE] = follow_concatenate,
    [OP_PAD] = follow_pad,
    [OP_GATHER] = follow_gather,
    [OP_DYNAMIC_SLICE] = follow_window,
    [OP_DYNAMIC_UPDATE_SLICE] = follow_window,
    [OP_ARGMAX] = follow_listed,
    [OP_ARGMIN] = follow_listed,
    [OP_BITCAST_CONVERT] = follow_bitcast_convert,
    [OP_SCATTER] = follow_scatter,
    [OP_ARGSORT] = follow_argsort,
    [OP_LOOP] = follow_loop,
    [OP_LOOP_RESULT] = follow_loop_result,
};

void infer_symbolic(const dotrt_program *program, const struct request *request,
                    struct sym_dims *dims) {
    symbolic_rule *rule = rules[request->op] ? rules[request->op] : follow_elementwise;

    dims->rank = 0;
    rule(&(struct inference){program, request, dims});
    sym_dims_guard(dims);
}
