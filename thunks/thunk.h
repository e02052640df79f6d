/* Thunks are plain data over numbered buffers, and hold no address. A leaf is a nest whose accesses
 * declare all that it reads and writes; dependencies and memory reuse derive from those alone. */
#pragma once

#include "base/digest.h"
#include "layout/gemm.h"
#include "thunks/expression.h"

enum buffer_kind {
    BUFFER_PARAMETER,
    BUFFER_RESULT,
    BUFFER_CONSTANT,
    BUFFER_TEMPORARY,
    BUFFER_PACKED,   /* made once from constant parameters, and kept in the weights */
    BUFFER_STAND_IN, /* holds an aliased result while its parameter is still needed */
};

struct buffer {
    enum buffer_kind kind;
    const char *name;
    int64_t bytes;
    int port;            /* the number of a parameter, or of a result or its stand-in */
    const void *literal; /* of a constant: the given program's own, or a small copy */
    bool is_constant;    /* a parameter that is marked so, or a packed buffer */
    bool is_kept;        /* no fusion removes it: a call runs as written, or a collective gave it */
    bool has_disjoint_writers; /* its writers fill separate parts, and so may run in any order */
    int host; /* the buffer whose memory it uses: itself, unless written in place */

    /* In the arena; 0 for a constant or packed one in use; -1 if it needs no place. */
    int64_t offset;
};

static inline bool buffer_can_vanish(const struct buffer *buffer) {
    return buffer->kind == BUFFER_TEMPORARY && !buffer->is_kept;
}

static inline bool buffer_is_in_arena(const struct buffer *buffer) {
    return buffer->kind == BUFFER_TEMPORARY || buffer->kind == BUFFER_STAND_IN;
}

/* The keys of tuning results depend on these numbers, so a new kind goes at the end. */
enum thunk_kind {
    THUNK_SEQUENCE,
    THUNK_EXPRESSION,
    THUNK_CONTRACTION, /* a dot with any axes and strides, as lowering writes it */
    THUNK_RAGGED,
    THUNK_SOLVE,
    THUNK_INDEXED,
    THUNK_CUSTOM,
    THUNK_COLLECTIVE,

    /* These four exist only where one generated kernel can run them; see thunks/product.h. */
    THUNK_PRODUCT,
    THUNK_GROUP,     /* independent products */
    THUNK_CHAIN,     /* products and reductions that each need only the same row of the others */
    THUNK_ATTENTION, /* scores, perhaps their softmax, and a product that sums along their n */

    /* What a library's solver makes of a contraction: calls with column-major descriptors. */
    THUNK_GEMM,
};

static inline bool kind_is_generated(enum thunk_kind kind) {
    return kind == THUNK_PRODUCT || kind == THUNK_GROUP || kind == THUNK_CHAIN ||
           kind == THUNK_ATTENTION;
}

/* What a contraction may give up for speed. */
enum shortcut {
    SHORTCUT_NONE,
    SHORTCUT_TF32,
    SHORTCUT_FAST_FP8,
};

struct coefficient {
    double real, imag;
};

/* The accesses that a contraction's epilogue may have. A scale or a bias repeats along some axes.
 */
enum extra {
    EXTRA_LHS_SCALE,
    EXTRA_RHS_SCALE,
    EXTRA_BIAS,
    EXTRA_AUXILIARY,
    EXTRA_RESULT_SCALE,
    EXTRA_COUNT,
};

enum {
    MAX_CONTRACTION_ACCESSES = ACCESS_ADDEND + 1 + EXTRA_COUNT
};

/* What a contraction does beyond alpha and beta, all in its accumulator's type. */
struct epilogue {
    int accesses[EXTRA_COUNT]; /* 0 for one that it lacks */
    dotrt_activation activation;
    bool is_coarse; /* the activation is only asked for in 16 bits */
    bool saturates; /* it clamps to the finite values of the result's type */
};

/* auxiliary = alpha * lhs_scale * rhs_scale * (the sum over k of lhs * rhs) + beta * addend + bias,
 * and result = result_scale * activation(auxiliary).
 *
 * A ragged one has neither alpha nor addend. Its group sizes cut the one axis of `ragged_role`, m
 * or k, into consecutive ranges, each of which goes with one index of the group axis. Rows past the
 * last group are zero. Its loop axes are summed over, and may each have sizes of their own. */
struct contraction {
    dotrt_type accumulator;
    enum shortcut shortcut;
    int pinned_algorithm; /* if not 0, it is to be one call of cuBLASLt, with this candidate */
    bool is_as_written;   /* the library runs it as it would for XLA, against the numerical rules */
    bool holds_integers;  /* its floats stand for integers, so the sums have to be exact */
    bool conjugate[2];    /* the left and the right operand */
    struct coefficient alpha, beta;
    bool has_addend;
    bool is_rounded;   /* its store stands for a convert, so nothing more can be folded in */
    bool has_named[2]; /* a named dimension is part of m, and of n */
    bool operand_varies[2];
    struct epilogue epilogue;
    int strip_axis, strip_count; /* a solver that packs does it in this many parts, if not 0 */
    enum role ragged_role;
};

/* Overwrites each m by n matrix B with X, where op(A) X = B, or X op(A) = B on the right side. A is
 * the first access and B the second; both are dense and row-major. */
struct solve {
    bool left_side, lower, unit_diagonal;
    enum solve_transpose transpose;
};

/* An indexed thunk copies an element at each point of its outer axes. Its group axes follow those,
 * and only one side of the copy moves along them. Each has an access whose integers say where on it
 * a point is; they are clamped to the axis. */
enum {
    INDEXED_TO,
    INDEXED_FROM,
    INDEXED_FIRST_INDEX,
};

/* It joins or splits the first dimension of its arrays. */
struct collective {
    enum op op;
    enum reducer reducer;
    struct int_list groups; /* of ranks, or pairs of them */
    struct digest groups_digest;
    int members; /* of the largest group */
};

/* A function of the caller's, or a collective. Its nest has no axes: each access is a whole dense
 * array, the operands and then the results. An empty one has no buffer. */
struct call {
    const dotrt_shape *shapes; /* for each access */
    int operand_count;

    const char *target, *config;
    const struct collective *collective;
};

/* What stands between the scores and the mixing of an attention. If the program needs each row's
 * maximum or sum, the scores have a store for that, whose `op` says which it is. */
struct softmax {
    bool exists;
    dotrt_type sum_type; /* the sum of the exponentials is rounded to it */
    bool rounds_weights; /* a convert follows the division, which therefore cannot wait */
    int weight_exponent; /* the weights are multiplied by 2 to this power before that convert */
};

struct thunk {
    enum thunk_kind kind;
    const char *source;       /* the instruction that it computes */
    LIST(const char *) fused; /* the instructions that it took in */
    const char *reason;       /* why it exists, if the program did not ask for it */
    struct nest nest;
    bool varies;        /* a named dimension is among its axes */
    bool has_fixed_row; /* its length is the same whatever the named dimensions are */

    union {
        /* The nest of a group, a chain or an attention has no axes, and names whole buffers. */
        struct {
            LIST(struct thunk *) members;
            int64_t row_bytes; /* of a chain: what each row takes on chip */
            struct softmax softmax;
        };
        struct {
            struct expression expression;

            /* Of a product, if not 0: each index of the innermost batch axis takes this much of k.
             */
            int64_t split_k_depth;
            enum role ragged_role; /* of a product: m or k if it is ragged */
        };
        struct {
            struct contraction contraction; /* of a GEMM and of a ragged dot too */
            struct gemm gemm;               /* the descriptors of a THUNK_GEMM */
        };
        struct solve solve;
        struct call call;
    };

    struct thunk *unfused; /* the sequence that runs instead, if no kernel is better */

    const struct solver *solver;
    const struct tile_config *config; /* if its solver has any */
    double seconds;                   /* its solver's estimate */
};

struct thunk *thunk_new(struct arena *arena, enum thunk_kind kind, const char *source);

/* A copy whose nest and names can be changed. It shares the nodes of an expression. */
struct thunk *thunk_clone(struct arena *arena, const struct thunk *thunk);

/* A clone that covers only this range of one axis. */
struct thunk *thunk_cut(struct arena *arena, const struct thunk *thunk, int axis, int64_t start,
                        int64_t extent);

/* A finished expression that converts `from` into `to`. Both walk the axes of `axes`. */
struct thunk *thunk_copy(struct arena *arena, const struct thunk *owner, const struct nest *axes,
                         struct access from, struct access to, bool conjugate);

/* A finished expression that writes zeros. */
struct thunk *thunk_zero(struct arena *arena, const struct thunk *owner, const struct nest *axes,
                         struct access to);

/* Records that `thunk` now does the work of `other` too. */
void thunk_take_names(struct arena *arena, struct thunk *thunk, const struct thunk *other);

/* True if two expressions or contractions compute the same over the same axes, and by the same
 * solver, whatever their accesses are. */
bool thunk_same_work(const struct thunk *a, const struct thunk *b);

/* True if two expressions or products differ at most in their extents, their buffers, and their
 * offsets and strides other than 0 and 1. */
bool thunk_same_form(const struct thunk *a, const struct thunk *b);

/* Takes in all that thunk_same_work compares, and the accesses' types and strides. */
void thunk_digest(struct digest *digest, const struct thunk *thunk);

static inline struct access *thunk_access(const struct thunk *thunk, int index) {
    return &thunk->nest.accesses.items[index];
}

static inline bool thunk_has_members(const struct thunk *thunk) {
    return kind_is_generated(thunk->kind) && thunk->kind != THUNK_PRODUCT;
}

static inline bool thunk_has_contraction(const struct thunk *thunk) {
    return thunk->kind == THUNK_CONTRACTION || thunk->kind == THUNK_RAGGED ||
           thunk->kind == THUNK_GEMM;
}

static inline bool thunk_is_call(const struct thunk *thunk) {
    return thunk->kind == THUNK_CUSTOM || thunk->kind == THUNK_COLLECTIVE;
}

static inline bool thunk_communicates(const struct thunk *thunk) {
    return thunk->kind == THUNK_COLLECTIVE && op_communicates(thunk->call.collective->op);
}

static inline bool thunk_has_nodes(const struct thunk *thunk) {
    return thunk->kind == THUNK_EXPRESSION || thunk->kind == THUNK_PRODUCT;
}

/* The thunks whose nests a kernel walks: its members, or else itself. */
static inline int thunk_part_count(const struct thunk *thunk) {
    return thunk_has_members(thunk) ? thunk->members.count : 1;
}

static inline const struct thunk *thunk_part(const struct thunk *thunk, int index) {
    return thunk_has_members(thunk) ? thunk->members.items[index] : thunk;
}

static inline int indexed_outer_rank(const struct thunk *thunk) {
    return thunk->nest.rank - (thunk->nest.accesses.count - INDEXED_FIRST_INDEX);
}

static inline bool thunk_is_pinned(const struct thunk *thunk) {
    return thunk_has_contraction(thunk) && thunk->contraction.pinned_algorithm > 0;
}

static inline bool thunk_has_addend(const struct thunk *thunk) {
    return thunk_has_contraction(thunk) && thunk->contraction.has_addend;
}

/* NULL if the contraction lacks it. */
static inline struct access *thunk_extra(const struct thunk *thunk, enum extra extra) {
    int index = thunk->contraction.epilogue.accesses[extra];
    return index > 0 ? thunk_access(thunk, index) : NULL;
}

bool thunk_has_epilogue(const struct thunk *thunk);

/* True if it is a contraction whose sums are floating, and so can be scaled and added to. */
bool thunk_takes_coefficients(const struct thunk *thunk);

/* True if it is an expression that only converts between these types, as lowering wrote it. */
bool thunk_converts(const struct thunk *thunk, dotrt_type from, dotrt_type to);

/* The arithmetic of its products, and the bytes that it reads and writes. */
double thunk_bytes(const struct thunk *thunk);
double thunk_access_bytes(const struct thunk *thunk, int index);

/* True if an access of a part reads what the part before it has just touched. */
bool thunk_rereads(const struct thunk *thunk, int part, int index);
