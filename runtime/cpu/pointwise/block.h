/* A block holds one value of an expression at up to BLOCK_SIZE points. Operations are loops over
 * whole blocks, which the compiler vectorises. */
#pragma once

#include "base/complex.h"
#include "runtime/backend.h"
#include "runtime/cpu/isa.h"

enum {
    BLOCK_SIZE = 256
};

/* The C type in which a block holds an element type. */
enum holder {
    HOLDS_INTEGERS, /* and pred; extended to 64 bits */
    HOLDS_FLOATS,   /* f32 and every narrower floating type */
    HOLDS_DOUBLES,
    HOLDS_COMPLEX, /* c64 too */
};

struct block {
    union {
        uint64_t integers[BLOCK_SIZE];
        float floats[BLOCK_SIZE];
        double doubles[BLOCK_SIZE];
        double complex complexes[BLOCK_SIZE];
    };
    char stagger[64]; /* padding that keeps consecutive blocks out of the same cache sets */
};

static inline enum holder holder_of(dotrt_type type) {
    if (type_is_exact(type))
        return HOLDS_INTEGERS;
    if (type_kind(type) == KIND_COMPLEX)
        return HOLDS_COMPLEX;
    return type == DOTRT_F64 ? HOLDS_DOUBLES : HOLDS_FLOATS;
}

static inline size_t holder_bytes(enum holder holder) {
    static const size_t sizes[] = {
        [HOLDS_INTEGERS] = sizeof(uint64_t),
        [HOLDS_FLOATS] = sizeof(float),
        [HOLDS_DOUBLES] = sizeof(double),
        [HOLDS_COMPLEX] = sizeof(double complex),
    };
    return sizes[holder];
}

/* Points of a nest: `count` row-major positions among the axes of one role, from `first` on. */
struct span {
    const struct nest *nest;
    enum role role;
    int64_t first;
    int count;
};

/* These load and store the span's points, with `shift` elements added to every offset. */
void block_load(struct block *block, const struct addresses *addresses, const struct access *access,
                struct span span, int64_t shift);
void block_store(const struct block *block, const struct addresses *addresses,
                 const struct access *access, struct span span, int64_t shift);

struct scalar block_get(const struct block *block, dotrt_type type, int index);
void block_set(struct block *block, dotrt_type type, int index, struct scalar value);

/* Copies `count` values, from index `first` on, to the start of another block. */
void block_move_down(struct block *to, const struct block *from, dotrt_type type, int first,
                     int count);

/* Broadcasts the first value to `count` values. */
void block_spread(struct block *result, dotrt_type type, int count);

/* The operands of an elementwise operation. The result may be the same block as `a`. */
struct block_operands {
    const struct block *a, *b, *c;
    dotrt_type type; /* the type of `a`; for a select, the type of `b` and `c` */
    int count;
};

void block_convert(struct block *result, dotrt_type type, struct block_operands in);
void block_apply(struct block *result, const struct node *node, struct block_operands operands);

/* The implementations of block_apply, one for each holder. */
void apply_to_integers(struct block *result, const struct node *node, struct block_operands in);
void apply_to_floats(struct block *result, const struct node *node, struct block_operands in);
void apply_to_doubles(struct block *result, const struct node *node, struct block_operands in);
void apply_to_complexes(struct block *result, const struct node *node, struct block_operands in);

/* The unary operations that are one call of libm, or of a function like libm's. A NULL entry is
 * computed inline, or does not exist for that holder. */
struct math_function {
    float (*floats)(float);
    double (*doubles)(double);
    double complex (*complexes)(double complex);
};

extern const struct math_function math_functions[OP_COUNT];

/* Evaluates a comparison from the order of its operands. For a NaN, all three flags are false. */
static inline bool comparison_holds(enum direction direction, bool less, bool equal, bool greater) {
    switch (direction) {
    case DIRECTION_EQ:
        return equal;
    case DIRECTION_NE:
        return !equal;
    case DIRECTION_GE:
        return greater || equal;
    case DIRECTION_GT:
        return greater;
    case DIRECTION_LE:
        return less || equal;
    default:
        return less;
    }
}

/* The body of a case that computes `result->field[i]` from the variable `i`, and leaves the switch.
 */
#define EACH(field, ...)                                                                           \
    for (int i = 0; i < in.count; i++)                                                             \
        result->field[i] = (__VA_ARGS__);                                                          \
    break
