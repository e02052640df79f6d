/* A thunk is one piece of work in a plan, as in XLA's runtime: a GEMM, a fused kernel or a
 * collective. Lowering makes thunks from a program, the passes rewrite them, and a solver finally
 * says how each one runs.
 *
 * Thunks are plain data that name buffers by number and hold no address, so planning needs no
 * device. Every thunk but a sequence is a leaf with a loop nest (layout/nest.h). The nest's
 * accesses declare all that the leaf reads and writes, and dependencies and memory reuse derive
 * from the accesses alone. */
#pragma once

#include "base/digest.h"
#include "ir/control/control.h"
#include "layout/gemm.h"
#include "thunks/expression.h"

enum buffer_kind {
    BUFFER_PARAMETER,
    BUFFER_RESULT,
    BUFFER_CONSTANT,
    BUFFER_TEMPORARY,
    BUFFER_PACKED,         /* computed once from constant parameters, and kept with the weights */
    BUFFER_ALIASED_RESULT, /* a result, until it may overwrite the parameter that it aliases */
    BUFFER_WINDOW,         /* a range of another buffer, which is a port of a loop's body */
};

struct buffer {
    enum buffer_kind kind;
    const char *name;
    symint bytes;
    int port;            /* the number of the parameter or the result */
    const void *literal; /* a constant's bytes: the given program's own, or a small copy */
    bool is_constant;    /* a parameter that the user marked constant, or a packed buffer */
    bool is_kept;        /* fusion must not remove it: a collective's result, or --as-written */
    bool has_disjoint_writers; /* so the writers may run in any order */
    int storage; /* the buffer whose memory this one uses: itself, unless written in place */

    /* The offset in the workspace's arena. It is 0 for a constant or a packed buffer that is read,
     * and -1 for a buffer that needs no place. */
    int64_t offset;

    /* In iteration i of its region, a window starts `start + step * i` bytes into `whole`. */
    int whole;
    symint start, step;
};

/* True if fusing the buffer's writer with its readers may remove the buffer. */
static inline bool buffer_can_vanish(const struct buffer *buffer) {
    return buffer->kind == BUFFER_TEMPORARY && !buffer->is_kept;
}

static inline bool buffer_is_in_arena(const struct buffer *buffer) {
    return buffer->kind == BUFFER_TEMPORARY || buffer->kind == BUFFER_ALIASED_RESULT;
}

/* The keys of tuning results depend on these numbers, so a new kind goes at the end. */
enum thunk_kind {
    THUNK_SEQUENCE,    /* other thunks, in order */
    THUNK_EXPRESSION,  /* an elementwise and reduction fusion; see expression.h */
    THUNK_CONTRACTION, /* a dot with any axes and strides, as lowering writes it */
    THUNK_RAGGED,      /* a ragged dot, as in a mixture of experts */
    THUNK_SOLVE,       /* a triangular solve */
    THUNK_INDEXED,     /* a gather, a dynamic slice or a dynamic update */
    THUNK_CUSTOM,
    THUNK_COLLECTIVE,

    /* These four kinds exist only where one generated kernel can run them. */
    THUNK_PRODUCT,   /* a GEMM with fused prologue and epilogue; see product.h */
    THUNK_GROUP,     /* horizontal fusion of independent products (a grouped GEMM) */
    THUNK_CHAIN,     /* back-to-back GEMMs and row reductions */
    THUNK_ATTENTION, /* flash attention: Q·Kᵀ, an optional softmax, and P·V */

    /* A library's solver turns a contraction into a GEMM thunk, which has column-major
     * descriptors. */
    THUNK_GEMM,

    THUNK_SCATTER,
    THUNK_SCAN, /* a cumulative reduction, such as a prefix sum */
    THUNK_SORT, /* an argsort, or a top-k */

    THUNK_CONTROL, /* a loop or a conditional, and later the start or the end of one region */
};

static inline bool kind_is_generated(enum thunk_kind kind) {
    return kind == THUNK_PRODUCT || kind == THUNK_GROUP || kind == THUNK_CHAIN ||
           kind == THUNK_ATTENTION;
}

/* The precision that a contraction may give up for speed. */
enum shortcut {
    SHORTCUT_NONE,
    SHORTCUT_TF32,
    SHORTCUT_FAST_FP8,
};

/* The extra arrays that a library's epilogue may read or write. A scale or a bias is broadcast
 * along some axes. The auxiliary output is the value before the activation. */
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

enum block_scales {
    BLOCKS_NONE,
    BLOCKS_MX,       /* MXFP8's; see lower/mxfp8.c */
    BLOCKS_OF_LINES, /* an f32 for each 128 k of a row or a column; see solvers/cublaslt_blocks.c */
    BLOCKS_SQUARE,   /* the same, but 128 columns share one */
};

/* An epilogue in the fixed form that cuBLASLt takes, computed in the accumulator's type:
 *
 *     auxiliary = alpha * lhs_scale * rhs_scale * dot + beta * addend + bias
 *     result = result_scale * activation(auxiliary)
 *
 * Only match_epilogue makes this form, and only a solver's offer and steps hold it. The exception
 * is an MXFP8 dot, which is a GEMM thunk from the start. */
struct epilogue {
    struct coefficient alpha, beta;
    bool has_addend;           /* the addend is ACCESS_ADDEND */
    int accesses[EXTRA_COUNT]; /* the index in the nest; 0 if the extra is absent */
    dotrt_activation activation;
    bool saturates; /* the result is clamped to its type's finite range */

    /* With block scales, the two scales apply to the operands. No strides describe their layouts,
     * so each scale has a group axis of its own that covers it whole. */
    enum block_scales block_scales;
};

/* A contraction computes a dot, which is the sum over k of lhs * rhs, and then an epilogue. Until a
 * solver takes the contraction, the epilogue is the thunk's expression. The expression starts from
 * a dot node without operands, and ends in the store of ACCESS_RESULT. It has no converts: a load
 * widens to the accumulator's type, and a store rounds. Its constants are c128, so that folding
 * several factors into one rounds only once, when a kernel or a library gets the constant.
 *
 * A ragged contraction (a mixture-of-experts GEMM) has an empty epilogue. Its group sizes
 * cut the one axis of `ragged_role`, m or k, into consecutive ranges, one for each index of the
 * group axis. Rows past the last group are zero. Its loop axes are summed over, and each may have
 * group sizes of its own. */
struct contraction {
    dotrt_type accumulator;
    enum shortcut shortcut;
    int bf16_products; /* see dot_bf16_products; 0 unless the accumulator is f32 or c64 */

    /* If not 0, one cuBLASLt call runs, with this candidate of the heuristic. */
    int pinned_algorithm;

    bool allows_fp8;      /* as the dot's attribute says */
    bool is_as_written;   /* the library is called as XLA calls it, despite docs/numerics.md */
    bool holds_integers;  /* integers were converted to floats, so the sums must be exact */
    bool conjugate[2];    /* the left and the right operand */
    bool is_rounded;      /* the epilogue ends in a rounding, so nothing more can be spliced */
    bool has_coarse_gelu; /* the program computes GELU in 16 bits, so it may be approximate */
    int strip_axis, strip_count; /* see gemm/strips.c; a count of 0 means no strips */
    enum role ragged_role;
    struct epilogue epilogue; /* replaces the nodes, in an offer and its steps */
};

/* A triangular solve overwrites each m by n matrix B with X, where op(A) X = B, or X op(A) = B on
 * the right side. A is the first access and B the second. Both are dense and row-major. */
struct solve {
    bool left_side, lower, unit_diagonal;
    enum solve_transpose transpose;
};

/* The accesses of an indexed thunk, which is a gather or a dynamic slice or update. The thunk
 * copies one element at each point of its outer axes. Its group axes come after the outer ones, and
 * only one side of the copy moves along them. Each group axis has an index access, whose integers
 * give the position on that axis and are clamped to its extent. */
enum {
    INDEXED_TO,
    INDEXED_FROM,
    INDEXED_FIRST_INDEX,
};

/* A scatter combines one update into the destination at each point of its outer and row axes.
 * Updates can collide only if they differ in nothing but their row, and are then combined in the
 * order of their rows. Only the destination moves along the group axes, which come last and may
 * have an extent of 1. Each group axis has two accesses: an index, and then an iota that gives the
 * update's place in its window. Their sum is the position on the axis, and an update whose position
 * is out of range is dropped. */
enum {
    SCATTER_TO,
    SCATTER_FROM,
    SCATTER_FIRST_INDEX,
};

enum collisions {
    COLLISIONS_NONE,
    COLLISIONS_SEARCHED, /* the rows are so few that each is compared with all the others */
    COLLISIONS_SORTED, /* a further access lists the rows in an order that makes collisions adjacent
                        */
};

/* A scan and a sort work on each row by itself. A scan has one row axis. A sort writes the s32
 * positions of the row's first keys along its group axis, which is absent if one key is kept. */
enum {
    ROW_TO,
    ROW_FROM,
};

/* How a scatter or a scan combines two values. */
struct combiner {
    enum op op;      /* OP_COPY if a scatter assigns */
    dotrt_type type; /* memory holds a 4-bit type in bytes */
    enum collisions collisions;
};

/* The kinds of step into which a GPU's sort is cut; see runtime/cuda/solvers/sort.c. */
enum sort_stage {
    SORT_TILES,
    SORT_MERGE,
    SORT_COUNT_DIGITS,
    SORT_BY_DIGIT,
};

struct sort {
    bool descending;

    /* The rest describes one step. */
    enum sort_stage stage;
    int64_t span; /* the keys in a tile, or in each run that a merge reads */
    int ways;     /* the runs that a merge makes into one */
    int shift;    /* the digit's place in the key */
    int positions_read, keys_written, counts_read; /* accesses, or 0 */
};

/* A collective that gathers or scatters does so along the first dimension of its arrays. */
struct collective {
    enum op op;
    enum reducer reducer;
    struct int_list groups; /* replica groups, or a permute's source-target pairs */
    struct digest groups_digest;
    int members; /* the number of ranks in the largest group */
};

/* The steps of one body, which lie between two thunks of the kind THUNK_CONTROL. Both have the
 * accesses of the whole call, and so keep its arrays alive. */
struct region {
    enum control_kind kind;
    symint count;             /* of a counted loop; otherwise 1 */
    uint32_t lowest, highest; /* any other body runs if the u32 at access 0 is in this range */
    LIST(int) windows;        /* the buffers that each iteration places */

    /* The body's own plan, and the number here of each buffer there. Diagnostics read these. */
    const dotrt_plan *plan;
    const int *buffers;
};

/* A custom call, a collective or control flow. The nest has no axes: each access is a whole dense
 * array, the operands first and then the results. An empty array has no buffer. */
struct call {
    const struct sym_shape *shapes; /* for each access */
    int operand_count;

    const char *target, *config;
    const struct collective *collective;

    const struct control *control;
    const struct region *region; /* NULL until the pass `bodies` */
    bool ends_region;
};

/* The online softmax between Q·Kᵀ and P·V. If the program also needs each row's maximum or sum, the
 * Q·Kᵀ member has a store for it, whose `op` is OP_MAXIMUM, OP_ADD, or for a reciprocal OP_DIVIDE.
 */
struct softmax {
    bool exists;
    bool divides;        /* by the sum of the exponentials */
    dotrt_type sum_type; /* the sum is rounded to this type */
    int weight_exponent; /* P is multiplied by 2 to this power */

    /* Programs bound both from below, so that a row without a key gives zeros. */
    float least_maximum, least_sum;

    /* Split-KV, unless 0: the innermost batch axis has this many parts, which share the keys. */
    int splits;
};

struct thunk {
    enum thunk_kind kind;
    const char *source;       /* the name of the instruction that the thunk computes */
    LIST(const char *) fused; /* the names of the instructions that were fused in */
    const char *reason;       /* for `explain`, if the program did not ask for this work */
    struct nest nest;

    union {
        /* A sequence runs its members in order. A group, a chain or an attention runs its members
         * as one kernel, and its own nest has no axes and only names whole buffers. */
        struct {
            LIST(struct thunk *) members;
            int64_t row_bytes; /* of a chain: the shared memory that each row takes */
            struct softmax softmax;
        };
        struct {
            struct expression expression;

            /* Split-K of a product, unless 0: each index of the innermost batch axis sums this much
             * of k. */
            int64_t split_k_depth;

            /* Stream-K of a product, unless 0: the workspace through which blocks pass sums. */
            int64_t stream_k_bytes;

            enum role ragged_role; /* of a product: m or k if it is ragged */

            /* The number of accesses, at the end of a product's list, that read the bf16 parts of
             * its right operand. No node refers to these accesses; see pack_operand.h. */
            int part_count;

            struct contraction contraction; /* of a GEMM and of a ragged dot too */
            struct gemm gemm;               /* the descriptors of a THUNK_GEMM */
        };
        struct solve solve;
        struct combiner combiner;
        struct sort sort;
        struct call call;
    };

    struct thunk *unfused; /* the thunks that this fusion replaced, kept so that it can be undone */

    const struct solver *solver;
    const struct tile_config *config; /* if its solver has any */
    double seconds;                   /* the solver's estimate */
};

struct thunk *thunk_new(struct arena *arena, enum thunk_kind kind, const char *source);

/* Returns a copy whose nest and names can be changed. An expression's nodes stay shared. */
struct thunk *thunk_clone(struct arena *arena, const struct thunk *thunk);

/* Returns a clone that covers only this range of one axis. */
struct thunk *thunk_cut(struct arena *arena, const struct thunk *thunk, int axis, symint start,
                        symint extent);

/* Returns a finished expression that converts `from` into `to` over the axes of `axes`. */
struct thunk *thunk_copy(struct arena *arena, const struct thunk *owner, const struct nest *axes,
                         struct access from, struct access to, bool conjugate);

/* Returns a finished expression that fills `to` with zeros. */
struct thunk *thunk_zero(struct arena *arena, const struct thunk *owner, const struct nest *axes,
                         struct access to);

/* Records that `thunk` now does the work of `other` too. */
void thunk_take_names(struct arena *arena, struct thunk *thunk, const struct thunk *other);

/* True if two thunks compute the same function over the same axes with the same solver. Their
 * accesses are not compared. Only expressions, products and contractions can be equal. */
bool thunk_same_work(const struct thunk *a, const struct thunk *b);

/* True if two expressions or products can share one kernel body: they differ at most in their
 * extents, buffers and offsets, and in strides other than 0 and 1. */
bool thunk_same_form(const struct thunk *a, const struct thunk *b);

/* Digests the thunk's work, and its accesses' types and strides. Stored tuning results and packed
 * weights are keyed by this digest, so a new field that affects the values must enter it. A dot's
 * `bf16_products` and `allows_fp8` only limit which solvers make offers, and stay out so that
 * stored keys hold. */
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
    return thunk->kind == THUNK_CUSTOM || thunk->kind == THUNK_COLLECTIVE ||
           thunk->kind == THUNK_CONTROL;
}

/* Returns the region that the thunk starts or ends, or NULL. */
static inline const struct region *thunk_region(const struct thunk *thunk) {
    return thunk->kind == THUNK_CONTROL ? thunk->call.region : NULL;
}

static inline bool thunk_communicates(const struct thunk *thunk) {
    return thunk->kind == THUNK_COLLECTIVE && op_communicates(thunk->call.collective->op);
}

static inline bool thunk_has_nodes(const struct thunk *thunk) {
    return thunk->kind == THUNK_EXPRESSION || thunk->kind == THUNK_PRODUCT;
}

/* These two list the nests that a kernel runs: the thunk's members, or else the thunk itself. */
static inline int thunk_member_count(const struct thunk *thunk) {
    return thunk_has_members(thunk) ? thunk->members.count : 1;
}

static inline const struct thunk *thunk_member(const struct thunk *thunk, int index) {
    return thunk_has_members(thunk) ? thunk->members.items[index] : thunk;
}

static inline int indexed_outer_rank(const struct thunk *thunk) {
    return thunk->nest.rank - (thunk->nest.accesses.count - INDEXED_FIRST_INDEX);
}

int scatter_group_count(const struct thunk *thunk);

/* Returns the access that holds the index for one of a scatter's group axes. */
static inline int scatter_index(int group) {
    return SCATTER_FIRST_INDEX + 2 * group;
}

/* Returns the access that lists the rows of a scatter with COLLISIONS_SORTED. */
static inline int scatter_order(const struct thunk *thunk) {
    return scatter_index(scatter_group_count(thunk));
}

/* True if a scatter's indices are the same all along this axis. */
bool scatter_shares_indices(const struct thunk *thunk, int axis);

/* True if a scatter assigns rows that fill whole warps, whose lanes can then share the search for
 * collisions. */
bool scatter_shares_search(const struct thunk *thunk);

static inline bool thunk_is_pinned(const struct thunk *thunk) {
    return thunk_has_contraction(thunk) && thunk->contraction.pinned_algorithm > 0;
}

/* Reads a contraction's epilogue in the fixed form: a step's own, or else the match of the nodes.
 * Returns false if the nodes do not fit the form. */
bool match_epilogue(const struct thunk *thunk, struct epilogue *epilogue);

/* The next three functions ask about the fixed form, so they are for offers and steps only. */
static inline bool thunk_has_addend(const struct thunk *thunk) {
    return thunk_has_contraction(thunk) && thunk->contraction.epilogue.has_addend;
}

/* Returns NULL if the contraction's epilogue lacks this extra. */
static inline struct access *thunk_extra(const struct thunk *thunk, enum extra extra) {
    int index = thunk->contraction.epilogue.accesses[extra];
    return index > 0 ? thunk_access(thunk, index) : NULL;
}

/* True if nothing in the thunk depends on a named dimension. */
bool thunk_is_fixed(const struct thunk *thunk);

/* Room for a leaf that has neither members nor a call. */
struct fixed_thunk {
    struct thunk thunk;
    struct access accesses[MAX_ACCESSES];
};

/* Fills `storage` with the leaf at these sizes, and returns its thunk. Allocates nothing. */
const struct thunk *thunk_at_sizes(const struct thunk *leaf, const int64_t *sizes,
                                   struct fixed_thunk *storage);

bool thunk_has_epilogue(const struct thunk *thunk);

/* True if the thunk is a floating-point contraction whose epilogue can still grow. */
bool thunk_takes_epilogue(const struct thunk *thunk);

/* True if the thunk is one unfused convert between these types. The thunk may be NULL. */
bool thunk_converts(const struct thunk *thunk, dotrt_type from, dotrt_type to);

/* The bytes that a thunk, or one of its accesses, moves to and from memory. */
double thunk_bytes(const struct thunk *thunk);
double thunk_access_bytes(const struct thunk *thunk, int index);

/* True if a member's access reads what the previous member has just touched, and so hits L2. */
bool thunk_rereads(const struct thunk *thunk, int member, int index);
