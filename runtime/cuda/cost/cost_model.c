#include "runtime/cuda/cost/cost_model.h"

#include <math.h>

#include "base/numbers.h"
#include "runtime/cuda/solvers/solver.h"

enum {
    VECTOR_BITS = 128,
    MAX_RESULT_VECTOR = 8,
    SECTOR_BYTES = 32,

    COSTLY_OPERATIONS = 12, /* what a library function counts as */
    ADDRESS_OPERATIONS = 8, /* for each vector */
    DIVISION_OPERATIONS = 2,
    CONVERSION_OPERATIONS = 2,

    /* What starting one more costs, in bytes: at the cache, and in memory. */
    REQUEST_BYTES = 36,
    STRADDLING_REQUEST_BYTES = 116,
    STRETCH_BYTES = 14,

    MAX_REGISTERS = 255,      /* of a thread */
    ALL_REGISTERS = 64 << 10, /* these three are a multiprocessor's */
    MAX_THREADS = 1536,
    MAX_RESIDENTS = 16,
};

/* For one multiprocessor in a second: bytes from the cache, and instructions of single threads. */
static const double cache_bandwidth = 64e9, instruction_rate = 65e9;

static const double instruction_seconds = 2.1e-9; /* one after another, in one thread */
static const double most_waste = 2.4;             /* of memory's bytes, for each that is needed */

static void count_nodes(const dotrt_plan *plan, const struct thunk *product, const bool *marks,
                        struct side *side) {
    const struct nest *nest = &product->nest;
    double lead_elements =
        side->lead < 0 ? 1 : (double)access_elements(nest, thunk_access(product, side->lead));

    for (int i = 0; i < product->expression.nodes.count; i++) {
        const struct node *node = &product->expression.nodes.items[i];
        if (marks[i] && node->kind == NODE_APPLY)
            side->operations += op_table[node->op].costly ? COSTLY_OPERATIONS : 1;
        if (!marks[i] || (node->kind != NODE_LOAD && node->kind != NODE_STORE))
            continue;

        side->loads += node->kind == NODE_LOAD;
        side->point_bytes += thunk_access_bytes(product, node->access) / lead_elements;
        side->moves_with_batch |=
            access_moves_along(nest, thunk_access(product, node->access), ROLE_BATCH);
        side->is_read_only &= plan_only_reads(plan, thunk_access(product, node->access));
    }
}

static int vector_of(const struct thunk *product, const int *alignments, int index, enum role along,
                     int limit) {
    const struct access *access = thunk_access(product, index);
    int alignment = alignments && access->buffer >= 0 ? alignments[access->buffer] : PORT_ALIGNMENT;
    return access_vector(&product->nest, access, along, alignment, limit);
}

static void find_values(const struct outline *outline, const int *alignments, int index,
                        struct side *side) {
    const struct thunk *product = outline->product;
    const struct node *nodes = product->expression.nodes.items;

    side->count = index == ACCESS_RHS ? outline->dots.count : 1;
    side->type = nodes[nodes[outline->dots.nodes[0]].operands[index]].type;
    side->is_load = true;

    for (int dot = 0; dot < side->count; dot++) {
        const struct node *value = &nodes[nodes[outline->dots.nodes[dot]].operands[index]];
        side->is_load &= value->kind == NODE_LOAD && value->type == side->type &&
                         thunk_access(product, value->access)->type == side->type &&
                         thunk_access(product, value->access)->buffer != INDEX_BUFFER &&
                         vector_of(product, alignments, value->access, side->along, side->vector) ==
                             side->vector;
    }
}

static struct side outline_side(const dotrt_plan *plan, const struct outline *outline,
                                const int *alignments, int index) {
    const struct thunk *product = outline->product;
    bool marks[MAX_NODES];
    product_mark(product, index, marks);

    struct side side = {product_lead_access(product, marks),
                        index == ACCESS_RESULT ? ROLE_N : ROLE_K, .vector = 1, .usual_vector = 1,
                        .is_read_only = true};
    const struct access *lead = side.lead >= 0 ? thunk_access(product, side.lead) : NULL;
    int minor = lead ? access_minor_axis(&product->nest, lead) : -1;

    if (minor >= 0)
        side.along =
            product->nest.roles[minor] == ROLE_GROUP ? ROLE_BATCH : product->nest.roles[minor];

    /* A group may start anywhere. */
    if (minor >= 0 && side.along != ROLE_BATCH && side.along != product->ragged_role) {
        int limit = VECTOR_BITS / (type_bits(lead->type) == 4 ? 4 : 8 * type_bytes(lead->type));
        if (index == ACCESS_RESULT)
            limit = (int)min64(limit, MAX_RESULT_VECTOR);

        side.vector = vector_of(product, alignments, side.lead, side.along, limit);
        side.usual_vector = vector_of(product, NULL, side.lead, side.along, limit);
    }

    count_nodes(plan, product, marks, &side);
    if (index != ACCESS_RESULT)
        find_values(outline, alignments, index, &side);
    return side;
}

/* The dots of a pair have to agree. */
static bool find_element(struct outline *outline) {
    const struct node *nodes = outline->product->expression.nodes.items;
    const struct dots *dots = &outline->dots;
    dotrt_type elements[MAX_DOTS] = {0};

    for (int dot = 0; dot < dots->count; dot++) {
        const int *operands = nodes[dots->nodes[dot]].operands;
        if (!choose_tensor_core(nodes[operands[ACCESS_LHS]].type, nodes[operands[ACCESS_RHS]].type,
                                dots->accumulator, dots->allows_tf32, &elements[dot]) ||
            elements[dot] != elements[0])
            return false;
    }

    outline->element = elements[0];
    return true;
}

struct outline outline_product(const dotrt_plan *plan, const struct thunk *product,
                               const int *alignments) {
    const struct nest *nest = &product->nest;
    struct outline outline = {
        .product = product,
        .target = &plan->target,
        .dots = product_dots(product),
        .batch = nest_size(nest, ROLE_BATCH),
        .groups = nest_size(nest, ROLE_GROUP),
        .block_matrices = 1,
        .element = DOTRT_F32,
        .m = nest_size(nest, ROLE_M),
        .n = nest_size(nest, ROLE_N),
        .k = product->split_k_depth > 0 ? product->split_k_depth : nest_size(nest, ROLE_K),
    };

    for (int index = ACCESS_LHS; index <= ACCESS_RESULT; index++)
        outline.sides[index] = outline_side(plan, &outline, alignments, index);

    outline.has_core = find_element(&outline);
    return outline;
}

/* ---- Shared memory --------------------------------------------------------------------------- */

int64_t panel_bytes(const struct side *side, dotrt_type element, int64_t lines, int64_t depth) {
    int64_t bytes = type_bytes(element);
    bool k_is_minor = bytes == 1 || (side->along != ROLE_M && side->along != ROLE_N);
    int64_t grain = bytes == 8 || (bytes == 4 && !k_is_minor) ? 32 : 16;
    int64_t pitch = ((k_is_minor ? depth : lines) * bytes / grain | 1) * grain;

    return side->count * (k_is_minor ? lines : depth) * pitch;
}

int64_t staging_registers(const struct outline *outline, int index, int64_t elements, int threads) {
    const struct side *side = &outline->sides[index];
    int64_t vector_bytes = (int64_t)side->vector * type_bytes(outline->element);

    if (side_is_plain(side, outline->element) && vector_bytes >= 4 &&
        (outline->element != DOTRT_S8 || side->along == ROLE_K))
        return 0;
    return side->count * divide_up(elements / side->vector, threads) * divide_up(vector_bytes, 4);
}

int64_t results_bytes(const struct outline *outline, int sum_bytes, int64_t rows, int64_t columns) {
    bool by_rows = outline->sides[ACCESS_RESULT].along != ROLE_M;
    int64_t width = by_rows ? columns : rows;
    int64_t padding = width % 16 > 0 ? 0 : by_rows ? 8 : 16 / sum_bytes;

    return outline->dots.count * (by_rows ? rows : columns) * (width + padding) * sum_bytes;
}

/* ---- Time ------------------------------------------------------------------------------------ */

/* The bytes of a side that lie together: in one request to the cache, and in all that a block and
 * its neighbours soon read. */
struct stretch {
    double request, whole;
};

/* Among `run` positions of the role in which the side is contiguous. */
static struct stretch stretch_of(const struct outline *outline, const struct side *side,
                                 int64_t run) {
    const struct nest *nest = &outline->product->nest;
    const struct access *lead = thunk_access(outline->product, side->lead);
    int minor = access_minor_axis(nest, lead);
    double bytes = type_bits(lead->type) == 4 ? 0.5 : type_bytes(lead->type);

    if (minor < 0)
        return (struct stretch){INFINITY, INFINITY};
    if (abs64(lead->strides[minor]) != 1)
        return (struct stretch){bytes, bytes};

    if (side->along == ROLE_BATCH)
        run = outline->block_matrices;
    for (int inner = minor + 1; inner < nest->rank && nest->roles[inner] == side->along; inner++)
        run = divide_up(run, nest->extents[inner]);

    int64_t extent = nest->extents[minor];
    double own = bytes * (double)min64(run, extent);

    /* A short axis may go on in another. */
    for (int axis = 0; run >= extent && axis < nest->rank; axis++) {
        double both = bytes * (double)(extent * nest->extents[axis]);
        if (abs64(lead->strides[axis]) != extent || axis == minor)
            continue;

        if (nest->roles[axis] == ROLE_BATCH && side->along != ROLE_BATCH)
            return (struct stretch){fmin(own * (double)outline->block_matrices, both), both};
        if (nest->roles[axis] != side->along)
            return (struct stretch){side->along == ROLE_K || outline->batch > 1 ? both : own, both};
        if (axis == minor - 1)
            own = fmin(bytes * (double)run, both);
    }
    return (struct stretch){own, own};
}

int64_t side_alignment(const struct outline *outline, const struct side *side, int64_t limit) {
    const struct access *lead = thunk_access(outline->product, side->lead);

    for (int axis = 0; axis < outline->product->nest.rank; axis++) {
        if (abs64(lead->strides[axis]) > 1)
            limit = common_alignment(limit, lead->strides[axis] * type_bytes(lead->type));
    }
    return limit;
}

/* How many divisions it takes to find a position of this role. */
static int divisions(const struct nest *nest, const struct access *access, enum role role) {
    int count = 0;

    for (int axis = 1; axis < nest->rank; axis++)
        count += nest->roles[axis] == role && nest->roles[axis - 1] == role &&
                 access->strides[axis] != 0 && !access_folds(nest, access, axis - 1, axis);
    return count;
}

/* An operand's lines are the same in every step, so only k counts there. */
static int address_operations(const struct outline *outline, int index) {
    const struct nest *nest = &outline->product->nest;
    const struct access *lead = thunk_access(outline->product, outline->sides[index].lead);

    return ADDRESS_OPERATIONS +
           (index == ACCESS_RESULT
                ? 2 * DIVISION_OPERATIONS *
                      (divisions(nest, lead, ROLE_M) + divisions(nest, lead, ROLE_N))
                : DIVISION_OPERATIONS * divisions(nest, lead, ROLE_K));
}

void effort_add_side(struct effort *effort, const struct outline *outline, int index, double points,
                     int64_t vector, int64_t run) {
    const struct side *side = &outline->sides[index];
    bool is_plain = index != ACCESS_RESULT && side_is_plain(side, outline->element);
    int converting = is_plain ? 0 : CONVERSION_OPERATIONS * (int)max64(1, side->count);

    effort->instructions += points * (side->operations + converting);
    if (side->lead < 0)
        return;

    struct stretch stretch = stretch_of(outline, side, run);
    bool straddles = side_alignment(outline, side, SECTOR_BYTES) < SECTOR_BYTES;
    double request_bytes = straddles ? STRADDLING_REQUEST_BYTES : REQUEST_BYTES;

    effort->instructions += points * address_operations(outline, index) / (double)vector;
    effort->cache_bytes += points * side->point_bytes * (1 + request_bytes / stretch.request);

    /* A part of a sector that is written has to be read too. */
    effort->wasted_bytes += thunk_access_bytes(outline->product, side->lead) *
                            fmin(most_waste, STRETCH_BYTES / stretch.whole) *
                            (index == ACCESS_RESULT ? 2 : 1);
}

void effort_join(struct effort *effort, const struct effort *other) {
    effort->blocks += other->blocks;
    effort->threads = other->threads;
    effort->residents = other->residents;
    effort->tensor_maps = (int)max64(effort->tensor_maps, other->tensor_maps);
    effort->registers = (int)max64(effort->registers, other->registers);
    effort->shared_bytes = max64(effort->shared_bytes, other->shared_bytes);

    effort->wasted_bytes += other->wasted_bytes;
    effort->cache_bytes += other->cache_bytes;
    effort->instructions += other->instructions;
    effort->math_seconds += other->math_seconds;
    effort->margin = fmax(effort->margin, other->margin);
    effort->lone_seconds = fmax(effort->lone_seconds, other->lone_seconds);
    effort->block_seconds = fmax(effort->block_seconds, other->block_seconds);
}

int effort_residents(const struct effort *effort, const struct target *target) {
    if (effort->registers > MAX_REGISTERS || effort->blocks >= MAX_BLOCKS)
        return 0;

    int64_t by_registers = ALL_REGISTERS / (effort->threads * round_up(effort->registers, 8));
    int64_t by_memory = (target->shared_bytes + RESERVED_SHARED_BYTES) /
                        (effort->shared_bytes + RESERVED_SHARED_BYTES);
    int64_t wanted = effort->residents > 0 ? effort->residents : MAX_RESIDENTS;

    return (int)min64(min64(by_registers, by_memory), min64(wanted, MAX_THREADS / effort->threads));
}

double effort_overlap(double a, double b) {
    return sqrt(hypot(a * a, b * b));
}

double effort_thread_seconds(const struct effort *effort, int threads) {
    return effort->instructions / effort->blocks / threads * instruction_seconds;
}

double effort_seconds(const struct effort *effort, const struct target *target, double bytes) {
    int residents = effort_residents(effort, target);
    if (residents == 0)
        return INFINITY;

    double processors = target->multiprocessors;
    double busiest_share = ceil(effort->blocks / processors) / effort->blocks;
    double waves = ceil(effort->blocks / (processors * residents));

    double computing = effort->math_seconds * processors + effort->instructions / instruction_rate;
    double working =
        busiest_share * effort_overlap(computing, effort->cache_bytes / cache_bandwidth);
    double waiting =
        waves * (effort->block_seconds + effort_thread_seconds(effort, effort->threads));
    double moving = (bytes + effort->wasted_bytes) / target->bandwidth;

    return 1.25 * target->launch_seconds + effort->lone_seconds +
           fmax(1, effort->margin) * effort_overlap(moving, effort_overlap(working, waiting));
}
