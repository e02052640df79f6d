/* A block holds one value of an expression at many points. Operations are loops over whole blocks,
 * which the compiler vectorises. */
#pragma once

#include "base/complex.h"
#include "runtime/backend.h"
#include "runtime/cpu/isa.h"

enum {
    BLOCK_BYTES = 4096,
    BLOCK_SIZE = BLOCK_BYTES / sizeof(double complex), /* so many values fit, of any type */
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
        uint64_t integers[BLOCK_BYTES / sizeof(uint64_t)];
        float floats[BLOCK_BYTES / sizeof(float)];
        double doubles[BLOCK_BYTES / sizeof(double)];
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

/* These load and store the span's points, with `shift` elements added to every offset. block_load
 * returns the address of the points if they are contiguous in memory, and otherwise NULL. */
const char *block_load(struct block *block, const struct addresses *addresses,
                       const struct access *access, struct span span, int64_t shift);
void block_store(const struct block *block, const struct addresses *addresses,
                 const struct access *access, struct span span, int64_t shift);

/* One value, as a block holds it. */
union held {
    uint64_t integer;
    float single;
    double real;
    double complex pair;
};

union held hold(dotrt_type type, struct scalar value);

struct scalar block_get(const struct block *block, dotrt_type type, int index);
void block_set(struct block *block, dotrt_type type, int index, struct scalar value);

/* Copies `count` values, from index `first` on, to the start of another block. */
void block_move_down(struct block *to, const struct block *from, dotrt_type type, int first,
                     int count);

/* Repeats each of `rows` values `columns` times. The values are held as in a block. A single value
 * may be the result's own first. */
void block_spread(struct block *result, const void *values, dotrt_type type, int rows, int columns);

/* The type of a reduction's partial results. A long f32 sum stops growing once its terms fall below
 * an ulp, so floats are summed as doubles. */
dotrt_type partials_type(const struct node *node);

/* Combines each row of `values` into its partial result. */
void block_reduce(struct block *partials, const struct node *node, const struct block *values,
                  int rows, int columns);

/* True if block_reduce has a vectorised loop for the node, and so is quick on short rows too. */
bool reduces_in_vectors(const struct node *node);

/* The operands of an elementwise operation. The result may be the same block as `a`. */
struct block_operands {
    const struct block *a, *b, *c;
    dotrt_type type; /* the type of `a`; for a select, the type of `b` and `c` */
    int count;
};

void block_convert(struct block *result, dotrt_type type, struct block_operands in);
void block_apply(struct block *result, const struct node *node, struct block_operands operands);

/* The implementations of block_apply, one for each holder. A copy of the operands would wait for
 * the narrower stores that have just written them, and take longer than a short block does. */
typedef void block_operation(struct block *result, const struct node *node,
                             const struct block_operands *operands);
block_operation apply_to_integers, apply_to_floats, apply_to_doubles, apply_to_complexes;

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
