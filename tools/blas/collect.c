/* Defers small GEMMs, and runs them in batches. Each deferred GEMM gets a dependency level above
 * that of every earlier GEMM that it conflicts with. Within a level, GEMMs of the same shape form a
 * strided batch as far as their operands are evenly spaced. */
#include "intercept.h"

#include <stdlib.h>

#include "dotrt_blas.h"

enum {
    LARGEST_SMALL_PRODUCT = 64 * 64 * 64, /* multiplications */
    WINDOW = 64,                          /* the most products that are deferred at once */
    OPERANDS = 3,
    WRITTEN = 2,
};

struct range {
    uintptr_t start, end;
};

struct pending {
    struct product product;
    struct range ranges[OPERANDS];
    int level; /* -1 once the product has run */
};

static _Thread_local struct {
    int depth, count;
    struct pending *items; /* NULL outside dotrt_blas_begin and dotrt_blas_end */
} collection;

static const dotrt_operand *operand_of(const struct product *product, int index) {
    const dotrt_operand *operands[] = {&product->call.a, &product->call.b, &product->call.c};
    return operands[index];
}

static size_t element_bytes(const dotrt_call *call) {
    return call->c.type == DOTRT_F32 ? sizeof(float) : sizeof(double);
}

/* Gives the number of lines (rows, columns or vector elements) that the operand's leading dimension
 * or increment steps over, and the elements in each line. */
static void measure_operand(const dotrt_call *call, int index, int64_t *lines, int64_t *length) {
    bool transposes_a = call->a.op == DOTRT_TRANSPOSE, is_gemm = call->routine == DOTRT_GEMM;
    if (!is_gemm && index > 0) {
        *lines = transposes_a == (index == WRITTEN) ? call->n : call->m;
        *length = 1;
        return;
    }

    int64_t rows = index == 1 ? call->k : call->m;
    int64_t columns = index == 0 && is_gemm ? call->k : call->n;
    bool is_transposed =
        is_gemm && (index == 0 ? transposes_a : index == 1 && call->b.op == DOTRT_TRANSPOSE);
    bool by_rows = is_transposed != ((call->flags & DOTRT_ROW_MAJOR) != 0);

    *lines = by_rows ? rows : columns;
    *length = by_rows ? columns : rows;
}

/* Returns false for an invalid call, which is left for the program's own BLAS to report. */
static bool find_ranges(const struct product *product, struct range *ranges) {
    for (int index = 0; index < OPERANDS; index++) {
        const dotrt_operand *operand = operand_of(product, index);
        bool is_vector = product->call.routine == DOTRT_GEMV && index > 0;
        int64_t ld = is_vector ? llabs(operand->ld) : operand->ld, lines, length;

        measure_operand(&product->call, index, &lines, &length);
        if (lines < 1 || length < 1 || ld < length || !operand->address)
            return false;

        size_t bytes = element_bytes(&product->call);
        uintptr_t start = (uintptr_t)operand->address;
        ranges[index] = (struct range){start, start + (size_t)((lines - 1) * ld + length) * bytes};
    }
    return true;
}

static bool writes_into(const struct pending *writer, const struct pending *other) {
    struct range written = writer->ranges[WRITTEN];

    for (int i = 0; i < OPERANDS; i++) {
        if (written.start < other->ranges[i].end && other->ranges[i].start < written.end)
            return true;
    }
    return false;
}

static bool are_alike(const struct product *a, const struct product *b) {
    const dotrt_call *x = &a->call, *y = &b->call;

    return x->routine == y->routine && x->flags == y->flags && x->m == y->m && x->n == y->n &&
           x->k == y->k && x->c.type == y->c.type && x->a.op == y->a.op && x->b.op == y->b.op &&
           x->a.ld == y->a.ld && x->b.ld == y->b.ld && x->c.ld == y->c.ld && a->alpha == b->alpha &&
           a->beta == b->beta;
}

/* Returns the distance between two operands in elements, or -1 if the second is at a lower address
 * or not a whole number of elements away. */
static int64_t distance(const struct product *first, const struct product *second, int index) {
    uintptr_t from = (uintptr_t)operand_of(first, index)->address;
    uintptr_t to = (uintptr_t)operand_of(second, index)->address;
    size_t bytes = element_bytes(&first->call);

    return to >= from && (to - from) % bytes == 0 ? (int64_t)((to - from) / bytes) : -1;
}

/* How many of the members, from the first on, are evenly spaced. */
static int count_evenly_spaced(const struct product *const *members, int count) {
    for (int even = 1; even < count; even++) {
        for (int i = 0; i < OPERANDS; i++) {
            int64_t step = distance(members[even - 1], members[even], i);
            if (step < 0 || step != distance(members[0], members[1], i))
                return even;
        }
    }
    return count;
}

/* The members run as one execution, so dotrt runs either all of them or none. */
static void run_evenly_spaced(const struct product *const *members, int count) {
    struct product batch = *members[0];

    if (count > 1) {
        batch.call.flags |= DOTRT_BATCH;
        batch.call.batch = count;
        batch.call.a.stride = distance(members[0], members[1], 0);
        batch.call.b.stride = distance(members[0], members[1], 1);
        batch.call.c.stride = distance(members[0], members[1], WRITTEN);
    }

    if (run_product(&batch))
        return;
    for (int i = 0; i < count; i++)
        pass_on(members[i]);
}

static void run_batch(struct pending *first, const struct pending *end) {
    const struct product *members[WINDOW];
    int count = 0, level = first->level;

    for (struct pending *next = first; next < end; next++) {
        if (next == first || (next->level == level && are_alike(&first->product, &next->product))) {
            members[count++] = &next->product;
            next->level = -1;
        }
    }

    for (int done = 0, even; done < count; done += even) {
        even = count_evenly_spaced(members + done, count - done);
        run_evenly_spaced(members + done, even);
    }
}

static void run_collected(void) {
    int count = collection.count;
    collection.count = 0;

    for (int level = 0, found = count; found > 0; level++) {
        found = 0;
        for (int i = 0; i < count; i++) {
            if (collection.items[i].level == level) {
                run_batch(&collection.items[i], collection.items + count);
                found++;
            }
        }
    }
}

static void collect(struct pending pending) {
    if (collection.count == WINDOW)
        run_collected();

    for (int i = 0; i < collection.count; i++) {
        const struct pending *earlier = &collection.items[i];
        if (earlier->level >= pending.level &&
            (writes_into(earlier, &pending) || writes_into(&pending, earlier)))
            pending.level = earlier->level + 1;
    }
    collection.items[collection.count++] = pending;
}

static bool is_small(const dotrt_call *call) {
    double k = call->routine == DOTRT_GEMM ? (double)call->k : 1;
    return (double)call->m * (double)call->n * k <= LARGEST_SMALL_PRODUCT;
}

bool take_product(const struct product *product) {
    struct pending pending = {*product};

    if (!is_small(&product->call) || !find_ranges(product, pending.ranges) || !is_hot(product)) {
        run_collected();
        return false;
    }
    if (!collection.items)
        return run_product(product);

    collect(pending);
    return true;
}

/* If the allocation fails, nothing is deferred and each product runs at once. */
void dotrt_blas_begin(void) {
    if (collection.depth++ == 0)
        collection.items = malloc(WINDOW * sizeof *collection.items);
}

void dotrt_blas_end(void) {
    run_collected();

    if (collection.depth > 0 && --collection.depth == 0) {
        free(collection.items);
        collection.items = NULL;
    }
}
