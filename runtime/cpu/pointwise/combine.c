/* Loads, combines and stores blocks of running totals. */
#include "runtime/cpu/pointwise/combine.h"

dotrt_type totals_type(const struct thunk *step) {
    return partials_type(&(struct node){NODE_REDUCE, step->combiner.op, step->combiner.type});
}

static bool widens(const struct thunk *step) {
    return totals_type(step) != step->combiner.type;
}

void totals_load(const struct totals *totals, struct block *block, int access, struct span span,
                 int64_t shift) {
    const struct thunk *step = totals->step;

    block_load(widens(step) ? totals->spare : block, totals->addresses, thunk_access(step, access),
               span, shift);
    if (widens(step))
        block_convert(
            block, DOTRT_F64,
            (struct block_operands){totals->spare, .type = DOTRT_F32, .count = span.count});
}

void totals_store(const struct totals *totals, const struct block *block, int access,
                  struct span span, int64_t shift) {
    const struct thunk *step = totals->step;

    if (widens(step))
        block_convert(totals->spare, DOTRT_F32,
                      (struct block_operands){block, .type = DOTRT_F64, .count = span.count});
    block_store(widens(step) ? totals->spare : block, totals->addresses, thunk_access(step, access),
                span, shift);
}

void totals_combine(const struct totals *totals, struct block *block, const struct block *terms,
                    int count) {
    struct node node = {NODE_APPLY, totals->step->combiner.op, totals_type(totals->step)};
    block_apply(block, &node, (struct block_operands){block, terms, terms, node.type, count});
}
