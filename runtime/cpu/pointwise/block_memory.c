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

/* Returns the longest run of the span that begins at index `start` of the block. */
static struct run run_at(const struct access *access, struct span span, int64_t shift, int start) {
    int inner = nest_find(span.nest, span.role);
    int64_t extent = inner < 0 ? 1 : span.nest->extents[inner].value;
    int64_t position = span.first + start;

    return (struct run){
        .offset =
            access->offset.value + shift + access_offset(span.nest, access, span.role, position),
        .stride = inner < 0 ? 0 : access->strides[inner].value,
        .start = start,
        .count = (int)min64(span.count - start, extent - position % extent),
    };
}

/* A unit stride gets a loop of its own, which vectorises. */
#define LOAD(stored, field, widen)                                                                 \
    if (run.stride == 1) {                                                                         \
        for (int i = 0; i < run.count; i++)                                                        \
            block->field[run.start + i] = widen(((const stored *)data)[run.offset + i]);           \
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

VECTORISED static void load_run(struct block *block, dotrt_type type, const void *data,
                                struct run run) {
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

VECTORISED static void store_run(const struct block *block, dotrt_type type, void *data,
                                 struct run run) {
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

void block_load(struct block *block, const struct addresses *addresses, const struct access *access,
                struct span span, int64_t shift) {
    for (int start = 0; start < span.count;) {
        struct run run = run_at(access, span, shift, start);
        start += run.count;

        if (access->buffer != INDEX_BUFFER) {
            load_run(block, access->type, addresses->buffers[access->buffer], run);
            continue;
        }

        for (int i = 0; i < run.count; i++)
            block->integers[run.start + i] = run.offset + i * run.stride;
    }
}

void block_store(const struct block *block, const struct addresses *addresses,
                 const struct access *access, struct span span, int64_t shift) {
    for (int start = 0; start < span.count;) {
        struct run run = run_at(access, span, shift, start);
        store_run(block, access->type, addresses->buffers[access->buffer], run);
        start += run.count;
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

void block_set(struct block *block, dotrt_type type, int index, struct scalar value) {
    switch (holder_of(type)) {
    case HOLDS_INTEGERS:
        block->integers[index] = value.integer;
        break;
    case HOLDS_FLOATS:
        block->floats[index] = (float)value.real;
        break;
    case HOLDS_DOUBLES:
        block->doubles[index] = (double)value.real;
        break;
    default:
        block->complexes[index] = make_complex((double)value.real, (double)value.imag);
    }
}

void block_move_down(struct block *to, const struct block *from, dotrt_type type, int first,
                     int count) {
    size_t size = holder_bytes(holder_of(type));
    memcpy(to, (const char *)from + first * size, count * size);
}

VECTORISED static void spread(struct block *result, dotrt_type type, int count) {
    struct block_operands in = {.count = count};

    switch (holder_of(type)) {
    case HOLDS_INTEGERS:
        EACH(integers, result->integers[0]);
    case HOLDS_FLOATS:
        EACH(floats, result->floats[0]);
    case HOLDS_DOUBLES:
        EACH(doubles, result->doubles[0]);
    default:
        EACH(complexes, result->complexes[0]);
    }
}

void block_spread(struct block *result, dotrt_type type, int count) {
    spread(result, type, count);
}
