/* Checks of bounds and of races in shared memory, and cp.async, whose data arrives only when the
 * thread waits for it. */
#include "tests/emulator/parts.h"

#include <stdalign.h>
#include <string.h>

enum {
    MAX_COPIES = 512, /* in flight for one thread */
};

/* The latest reads or writes of one byte of shared memory: which threads made them, and after which
 * __syncthreads, __syncwarp and mbarrier arrival. */
struct touch {
    unsigned barriers, joins, arrivals, thread;
    unsigned warps, first_arrivals; /* a bit for each warp, and the time of the earliest access */
    bool has_other_lanes, has_other_warps;
};

struct copy {
    void *to;
    unsigned char bytes[16];
    int size, batch;
};

struct copies {
    struct copy items[MAX_COPIES];
    int first, end, batches;
};

static alignas(1024) unsigned char shared[MAX_SHARED_BYTES];
static struct touch reads[MAX_SHARED_BYTES], writes[MAX_SHARED_BYTES];
static struct copies copies[MAX_THREADS];

unsigned char *machine_shared_memory(void) {
    return shared;
}

void begin_block_memory(void) {
    memset(shared, POISON, running->shared_bytes);
    memset(reads, 0, running->shared_bytes * sizeof *reads);
    memset(writes, 0, running->shared_bytes * sizeof *writes);

    for (unsigned thread = 0; thread < running->threads; thread++)
        copies[thread].first = copies[thread].end = copies[thread].batches = 0;
}

/* Of several warps, only the first lanes are followed, and only from the earliest access. */
static bool is_handed_over(struct touch touch) {
    if (!touch.has_other_warps && !touch.has_other_lanes)
        return touch.thread != threadIdx.x && has_handed_over(touch.thread, touch.arrivals);

    for (unsigned others = touch.warps; others; others &= others - 1) {
        if (!has_handed_over(LANES * __builtin_ctz(others), touch.first_arrivals))
            return false;
    }
    return true;
}

/* Returns the accesses as the current thread sees them: without those that a barrier has ordered
 * before the thread. */
static struct touch seen_now(struct touch touch) {
    struct touch now = {syncthreads_passed(), syncwarps_passed(),        arrivals_passed(),
                        threadIdx.x,          1u << threadIdx.x / LANES, arrivals_passed()};
    if (touch.barriers != now.barriers || is_handed_over(touch))
        return now;

    now.warps |= touch.warps;
    now.first_arrivals = touch.first_arrivals;
    now.has_other_warps = touch.has_other_warps || touch.thread / LANES != now.thread / LANES;
    now.has_other_lanes =
        touch.joins == now.joins && (touch.has_other_lanes || touch.thread != now.thread);
    return now;
}

static bool is_by_another(struct touch touch) {
    touch = seen_now(touch);
    return touch.has_other_warps || touch.has_other_lanes;
}

void check_shared(const void *address, size_t bytes, bool is_write) {
    size_t start = (size_t)((const unsigned char *)address - shared);
    if (start > running->shared_bytes || bytes > running->shared_bytes - start)
        fault("reaches outside its shared memory");

    for (size_t i = start; i < start + bytes; i++) {
        struct touch *own = is_write ? &writes[i] : &reads[i];
        if (is_by_another(writes[i]) || (is_write && is_by_another(reads[i])))
            fault("races with another in shared memory");

        *own = seen_now(*own);
    }
}

static bool is_index(const void *address) {
    return address == &threadIdx || address == &blockIdx || address == &blockDim ||
           address == &gridDim;
}

const struct memory_region *find_region(const void *address, size_t bytes, bool is_write) {
    const char *start = address;

    for (int i = 0; i < running->region_count; i++) {
        const struct memory_region *region = &running->regions[i];
        if (start >= region->start && start + bytes <= region->end &&
            (!is_write || region->is_written))
            return region;
    }
    fault(is_write ? "writes where it may not" : "reads where it may not");
}

void check_access(const void *address, size_t bytes, bool is_write) {
    if (is_on_stack(address) || is_index(address))
        return;

    if ((size_t)((const unsigned char *)address - shared) < sizeof shared)
        check_shared(address, bytes, is_write);
    else if (!find_region(address, bytes, is_write)->is_read_only && !has_passed_pdl_wait())
        fault("touches the previous kernel's memory before griddepcontrol.wait");
}

void machine_cp_async(void *to, const void *global, int bytes, bool is_read) {
    struct copies *own = &copies[threadIdx.x];
    struct copy *copy = &own->items[own->end++ % MAX_COPIES];

    if ((size_t)to % bytes != 0 || (size_t)global % bytes != 0)
        fault("starts a copy that is not aligned");
    if (own->end - own->first > MAX_COPIES)
        fault("has too many cp.async copies in flight");

    *copy = (struct copy){to, .size = bytes, .batch = own->batches};
    if (is_read) {
        check_access(global, (size_t)bytes, false);
        memcpy(copy->bytes, global, (size_t)bytes);
    }

    check_shared(to, (size_t)bytes, true);
    memset(to, POISON, (size_t)bytes);
}

void machine_cp_async_commit(void) {
    copies[threadIdx.x].batches++;
}

void machine_cp_async_wait(int latest) {
    struct copies *own = &copies[threadIdx.x];

    for (; own->first < own->end; own->first++) {
        const struct copy *copy = &own->items[own->first % MAX_COPIES];
        if (copy->batch >= own->batches - latest)
            break;

        check_shared(copy->to, (size_t)copy->size, true);
        memcpy(copy->to, copy->bytes, (size_t)copy->size);
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the compiler's names */
#define HOOK(name, parameters, bytes, is_write)                                                    \
    void __tsan_##name parameters;                                                                 \
    void __tsan_##name parameters {                                                                \
        check_access(address, bytes, is_write);                                                    \
    }

#define HOOKS(bytes)                                                                               \
    HOOK(read##bytes, (const void *address), bytes, false)                                         \
    HOOK(write##bytes, (const void *address), bytes, true)

HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
HOOK(read_range, (const void *address, size_t bytes), bytes, false)
HOOK(write_range, (const void *address, size_t bytes), bytes, true)

void __tsan_init(void);
void __tsan_init(void) {
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
