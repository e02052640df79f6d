/* Loads blocks from memory, and stores them. */
#include "runtime/cpu/pointwise/block.h"

#include "base/numbers.h"
#include "runtime/cpu/gemm/widening.h"
#include "runtime/cpu/pointwise/halves.h"

/* Points that are evenly spaced in memory, with their position in the block. */
struct run {
    int64_t offset, stride;
    int start, count;
};

/* Runs that follow each other in the block, and are evenly spaced in memory too. */
struct runs {
    struct run first;
    int64_t pitch;
    int count;
};

/* Returns the most points of the span, from index `start` of the block on, that are such runs. */
static struct runs runs_at(const struct access *access, struct span span, int64_t shift,
                           int start) {
    const struct nest *nest = span.nest;
    struct runs runs = {{access->offset.value + shift, 0, start, 1}, .count = 1};
    int64_t position = span.first + start, left = span.count - start;
    bool is_whole = false;

    for (int axis = nest->rank - 1, depth = 0; axis >= 0; axis--) {
        if (nest->roles[axis] != span.role)
            continue;

        int64_t extent = nest->extents[axis].value, stride = access->strides[axis].value;
        int64_t index = position < extent ? position : position % extent;
        position = position < extent ? 0 : position / extent;
        runs.first.offset += index * stride;

        if (depth == 0) {
            runs.first.stride = stride;
            runs.first.count = (int)min64(left, extent - index);
            is_whole = index == 0 && 2 * extent <= left;
        } else if (depth == 1 && is_whole) {
            runs.pitch = stride;
            runs.count = (int)min64((int)left / runs.first.count, extent - index);
        }
        depth++;
    }

    if (runs.pitch == runs.first.count * runs.first.stride) {
        runs.first.count *= runs.count;
        runs.count = 1;
    }
    return runs;
}

static inline struct run run_of(const struct runs *runs, int index) {
    struct run run = runs->first;
    run.offset += index * runs->pitch;
    run.start += index * run.count;
    return run;
}

/* A unit stride and a broadcast get loops of their own, which vectorise. */
#define LOAD(stored, field, widen)                                                                 \
    if (run.stride == 1) {                                                                         \
        for (int i = 0; i < run.count; i++)                                                        \
            block->field[run.start + i] = widen(((const stored *)data)[run.offset + i]);           \
    } else if (run.stride == 0) {                                                                  \
        stored value = ((const stored *)data)[run.offset];                                         \
        for (int i = 0; i < run.count; i++)                                                        \
            block->field[run.start + i] = widen(value);                                            \
    } else {                                                                                       \
        for (int i = 0; i < run.count; i++)                                                        \
            block->field[run.start + i] =                                                          \
                widen(((const stored *)data)[run.offset + i * run.stride]);                        \
    }                                                                                              \
    return

#define STORE(stored, field, narrow)                                                               \
    if (run.stride == 1) {                                                                         \
        for (int i = 0; i < run.count; i++)                                                        \
            ((stored *)data)[run.offset + i] = narrow(block->field[run.start + i]);                \
    } else {                                                                                       \
        for (int i = 0; i < run.count; i++)                                                        \
            ((stored *)data)[run.offset + i * run.stride] = narrow(block->field[run.start + i]);   \
    }                                                                                              \
    return

static void load_run(struct block *block, dotrt_type type, const void *data, struct run run) {
    if (type_is_fp8(type) && can_widen(type) && run.stride == 1) {
        widen_run(block->floats + run.start, type, (const uint8_t *)data + run.offset, run.count);
        return;
    }

    switch (type) {
    case DOTRT_PRED:
        LOAD(uint8_t, integers, (bool));
    case DOTRT_S8:
        LOAD(int8_t, integers, (int64_t));
    case DOTRT_S16:
        LOAD(int16_t, integers, (int64_t));
    case DOTRT_S32:
        LOAD(int32_t, integers, (int64_t));
    case DOTRT_U8:
        LOAD(uint8_t, integers, (uint64_t));
    case DOTRT_U16:
        LOAD(uint16_t, integers, (uint64_t));
    case DOTRT_U32:
        LOAD(uint32_t, integers, (uint64_t));
    case DOTRT_S64:
    case DOTRT_U64:
        LOAD(uint64_t, integers, (uint64_t));
    case DOTRT_F16:
        LOAD(uint16_t, floats, float_from_f16);
    case DOTRT_BF16:
        LOAD(uint16_t, floats, float_from_bf16);
    case DOTRT_F32:
        LOAD(float, floats, (float));
    case DOTRT_F64:
        LOAD(double, doubles, (double));
    case DOTRT_C64:
        LOAD(float complex, complexes, (double complex));
    case DOTRT_C128:
        LOAD(double complex, complexes, (double complex));
    default:
        for (int i = 0; i < run.count; i++)
            block_set(block, type, run.start + i,
                      element_load(type, data, run.offset + i * run.stride));
    }
}

static void store_run(const struct block *block, dotrt_type type, void *data, struct run run) {
    switch (type) {
    case DOTRT_PRED:
    case DOTRT_S8:
    case DOTRT_U8:
        STORE(uint8_t, integers, (uint8_t));
    case DOTRT_S16:
    case DOTRT_U16:
        STORE(uint16_t, integers, (uint16_t));
    case DOTRT_S32:
    case DOTRT_U32:
        STORE(uint32_t, integers, (uint32_t));
    case DOTRT_S64:
    case DOTRT_U64:
        STORE(uint64_t, integers, (uint64_t));
    case DOTRT_F16:
        STORE(uint16_t, floats, f16_from_float);
    case DOTRT_BF16:
        STORE(uint16_t, floats, bf16_from_float);
    case DOTRT_F32:
        STORE(float, floats, (float));
    case DOTRT_F64:
        STORE(double, doubles, (double));
    case DOTRT_C64:
        STORE(float complex, complexes, (float complex));
    case DOTRT_C128:
        STORE(double complex, complexes, (double complex));
    default:
        for (int i = 0; i < run.count; i++)
            element_store(type, data, run.offset + i * run.stride,
                          block_get(block, type, run.start + i));
    }
}

static void count_run(struct block *block, struct run run) {
    for (int i = 0; i < run.count; i++)
        block->integers[run.start + i] = run.offset + i * run.stride;
}

VECTORISED static void load_runs(struct block *block, const struct addresses *addresses,
                                 const struct access *access, const struct runs *runs) {
    for (int i = 0; i < runs->count; i++) {
        if (access->buffer == INDEX_BUFFER)
            count_run(block, run_of(runs, i));
        else
            load_run(block, access->type, addresses->buffers[access->buffer], run_of(runs, i));
    }
}

VECTORISED static void store_runs(const struct block *block, dotrt_type type, void *data,
                                  const struct runs *runs) {
    for (int i = 0; i < runs->count; i++)
        store_run(block, type, data, run_of(runs, i));
}

const char *block_load(struct block *block, const struct addresses *addresses,
                       const struct access *access, struct span span, int64_t shift) {
    struct runs runs = {0};

    for (int start = 0; start < span.count; start += runs.count * runs.first.count) {
        runs = runs_at(access, span, shift, start);
        load_runs(block, addresses, access, &runs);
    }

    if (access->buffer == INDEX_BUFFER || runs.first.stride != 1 || runs.first.count < span.count)
        return NULL;
    return (const char *)addresses->buffers[access->buffer] +
           runs.first.offset * type_bits(access->type) / 8;
}

void block_store(const struct block *block, const struct addresses *addresses,
                 const struct access *access, struct span span, int64_t shift) {
    for (int start = 0; start < span.count;) {
        struct runs runs = runs_at(access, span, shift, start);
        store_runs(block, access->type, addresses->buffers[access->buffer], &runs);
        start += runs.count * runs.first.count;
    }
}

struct scalar block_get(const struct block *block, dotrt_type type, int index) {
    switch (holder_of(type)) {
    case HOLDS_INTEGERS:
        return (struct scalar){.integer = block->integers[index]};
    case HOLDS_FLOATS:
        return (struct scalar){.real = block->floats[index]};
    case HOLDS_DOUBLES:
        return (struct scalar){.real = block->doubles[index]};
    default:
        return (struct scalar){.real = creal(block->complexes[index]),
                               .imag = cimag(block->complexes[index])};
    }
}

union held hold(dotrt_type type, struct scalar value) {
    switch (holder_of(type)) {
    case HOLDS_INTEGERS:
        return (union held){.integer = value.integer};
    case HOLDS_FLOATS:
        return (union held){.single = (float)value.real};
    case HOLDS_DOUBLES:
        return (union held){.real = (double)value.real};
    default:
        return (union held){.pair = make_complex((double)value.real, (double)value.imag)};
    }
}

void block_set(struct block *block, dotrt_type type, int index, struct scalar value) {
    union held held = hold(type, value);
    size_t size = holder_bytes(holder_of(type));
    memcpy((char *)block + index * size, &held, size);
}

void block_move_down(struct block *to, const struct block *from, dotrt_type type, int first,
                     int count) {
    size_t size = holder_bytes(holder_of(type));
    memcpy(to, (const char *)from + first * size, count * size);
}

#define SPREAD(held, field)                                                                        \
    for (int row = 0; row < rows; row++) {                                                         \
        held value = ((const held *)values)[row];                                                  \
        for (int i = 0; i < columns; i++)                                                          \
            result->field[row * columns + i] = value;                                              \
    }                                                                                              \
    return

VECTORISED static void spread(struct block *result, const void *values, dotrt_type type, int rows,
                              int columns) {
    switch (holder_of(type)) {
    case HOLDS_INTEGERS:
        SPREAD(uint64_t, integers);
    case HOLDS_FLOATS:
        SPREAD(float, floats);
    case HOLDS_DOUBLES:
        SPREAD(double, doubles);
    default:
        SPREAD(double complex, complexes);
    }
}

void block_spread(struct block *result, const void *values, dotrt_type type, int rows,
                  int columns) {
    spread(result, values, type, rows, columns);
}
