/* The fallback solver for expressions: an interpreter that runs a tape (see tape.h) on one batch of
 * rows after another. An expression with no reduction has rows of one point. */
#include "runtime/cpu/solver.h"

#include "base/numbers.h"
#include "runtime/cpu/pointwise/streams.h"
#include "runtime/cpu/pointwise/tape.h"

struct evaluation {
    const struct tape *tape;
    const struct addresses *addresses;
    struct block *blocks;
    const struct nest *nest;
    struct nest points; /* the nest with every axis an outer one, so a span can cover many rows */
    int64_t row_size;
    struct streams streams;
};

/* The points on which a section runs. A block holds them row after row. */
struct patch {
    struct span span;
    int rows, columns;
    int64_t column; /* the position in the row, where the span does not give that */
};

void block_apply(struct block *result, const struct node *node, struct block_operands operands) {
    static block_operation *const by_holder[] = {
        [HOLDS_INTEGERS] = apply_to_integers,
        [HOLDS_FLOATS] = apply_to_floats,
        [HOLDS_DOUBLES] = apply_to_doubles,
        [HOLDS_COMPLEX] = apply_to_complexes,
    };

    if (node->op == OP_CONVERT)
        block_convert(result, node->type, operands);
    else
        by_holder[holder_of(operands.type)](result, node, &operands);
}

static void access_memory(struct evaluation *evaluation, const struct tape_entry *entry,
                          const struct patch *patch) {
    const struct access *access = &evaluation->nest->accesses.items[entry->node.access];
    int64_t shift = access_offset(evaluation->nest, access, ROLE_ROW, patch->column);

    if (entry->action == TAPE_STORE) {
        block_store(&evaluation->blocks[entry->node.operands[0]], evaluation->addresses, access,
                    patch->span, shift);
        return;
    }

    const char *start = block_load(&evaluation->blocks[entry->result], evaluation->addresses,
                                   access, patch->span, shift);
    if (start)
        streams_note(&evaluation->streams, entry->node.access, start,
                     (int64_t)patch->span.count * type_bits(access->type) / 8);
}

static void run_entries(struct evaluation *evaluation, int first, int end,
                        const struct patch *patch) {
    struct block *blocks = evaluation->blocks;

    for (int index = first; index < end; index++) {
        const struct tape_entry *entry = &evaluation->tape->entries.items[index];
        const struct node *node = &entry->node;
        struct block *result = &blocks[entry->result];
        struct block *a = &blocks[node->operands[0]], *b = &blocks[node->operands[1]];

        streams_fetch(&evaluation->streams);
        switch (entry->action) {
        case TAPE_APPLY:
            block_apply(result, node,
                        (struct block_operands){a, b, &blocks[node->operands[2]],
                                                entry->operand_type, patch->span.count});
            break;
        case TAPE_FILL:
            block_spread(result, &entry->constant, node->type, 1, patch->span.count);
            break;
        case TAPE_SPREAD:
            block_spread(result, a, node->type, patch->rows, patch->columns);
            break;
        case TAPE_REDUCE:
            block_reduce(b, node, a, patch->rows, patch->columns);
            break;
        case TAPE_FILL_LANES:
            block_spread(result, &entry->constant, node->type, 1, evaluation->tape->width);
            break;
        case TAPE_REDUCE_LANES:
            block_reduce(b, node, a, patch->span.count, 1);
            break;
        case TAPE_JOIN_LANES:
            block_reduce(b, node, a, 1, evaluation->tape->width);
            break;
        default:
            access_memory(evaluation, entry, patch);
        }
    }
}

static void run_section(struct evaluation *evaluation, const struct tape_section *section,
                        struct span rows) {
    const struct tape *tape = evaluation->tape;
    int64_t row_size = evaluation->row_size;

    bool per_row = section->kind == SECTION_PER_ROW;

    if (per_row || tape->layout == LAYOUT_ACROSS) {
        struct patch patch = {rows, rows.count, 1};
        for (; patch.column < (per_row ? 1 : row_size); patch.column++)
            run_entries(evaluation, section->first, section->end, &patch);
        return;
    }

    for (int64_t column = 0; column < row_size; column += tape->width) {
        int columns = (int)min64(tape->width, row_size - column);
        struct span span = {&evaluation->points, ROLE_OUTER, rows.first * row_size + column,
                            rows.count * columns};

        run_entries(evaluation, section->first, section->end,
                    &(struct patch){span, rows.count, columns});
    }
}

static int rows_at_once(const struct tape *tape, const struct nest *nest) {
    if (tape->layout == LAYOUT_WHOLE_ROWS)
        return tape->width / (int)nest_size(nest, ROLE_ROW);
    return tape->layout == LAYOUT_LONG_ROW ? 1 : tape->width;
}

static int64_t pieces(const struct thunk *step) {
    struct tape tape = tape_begin(step);
    return divide_up(nest_size(&step->nest, ROLE_OUTER), rows_at_once(&tape, &step->nest));
}

static const void *prepare(const struct thunk *step, struct jit *jit) {
    return tape_compile(&jit->arena, step);
}

static void run(const struct thunk *step, const struct share *share) {
    const struct tape *tape = share->prepared;
    const struct nest *nest = &step->nest;
    struct evaluation evaluation = {tape,  share->addresses,         share->workspace, nest,
                                    *nest, nest_size(nest, ROLE_ROW)};
    for (int axis = 0; axis < nest->rank; axis++)
        evaluation.points.roles[axis] = ROLE_OUTER;

    int most = (int)min64(tape->width, nest_size(&evaluation.points, ROLE_OUTER));
    run_entries(&evaluation, 0, tape->constant_count, &(struct patch){.span.count = most});

    int at_once = rows_at_once(tape, nest);
    int inner = nest_find(nest, ROLE_OUTER);
    int64_t row_count = nest_size(nest, ROLE_OUTER);
    int64_t sharing_rows = inner < 0 ? 1 : nest->extents[inner].value, shared_until = 0;
    struct range own = share_of(share, divide_up(row_count, at_once));

    for (int64_t row = own.first * at_once; row < own.end * at_once; row += at_once) {
        struct span rows = {nest, ROLE_OUTER, row, (int)min64(at_once, row_count - row)};
        bool keeps_shared = row + rows.count <= shared_until;

        FOR_EACH(const struct tape_section *, section, tape->sections) {
            if (section->kind != SECTION_SHARED || !keeps_shared)
                run_section(&evaluation, section, rows);
        }
        if (!keeps_shared)
            shared_until = round_up(row + 1, sharing_rows);
    }
}

static size_t workspace_bytes(const struct thunk *step) {
    return tape_most_blocks(step) * sizeof(struct block);
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    offer_own_step(offer, solver, thunk,
                   target_move_seconds(&offer->plan->target, thunk_bytes(thunk), 0.5));
    return true;
}

const struct cpu_solver blocks_solver = {
    {"blocks", THUNK_EXPRESSION, .fallback = true, .offer = offer,
     .workspace_bytes = workspace_bytes},
    run,
    pieces,
    prepare,
};
