/* Threads, __syncthreads, and the warp-wide instructions: shfl, ldmatrix and mma. */
#include "tests/emulator/parts.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum {
    STACK_BYTES = 128 << 10,
};

struct coroutine {
    ucontext_t context;
    void *jump[5]; /* as __builtin_setjmp needs */
    bool can_jump;
};

struct thread {
    struct coroutine coroutine;
    bool is_done, has_awaited;
    unsigned meetings, joins;
};

/* The lanes exchange data through two buffers, since one lane can reach the next warp-wide
 * instruction before another lane has read the last exchange. */
struct warp {
    alignas(8) lane_bytes brought[2][LANES];
    unsigned arrivals;
};

static struct {
    struct coroutine scheduler;
    struct thread threads[MAX_THREADS];
    struct warp warps[MAX_THREADS / LANES];
    unsigned alive, at_barrier, barriers;
    unsigned long progress;
    char message[160];
} block;

static alignas(16) char stacks[MAX_THREADS][STACK_BYTES];

const struct machine_launch *running;
struct machine_index threadIdx, blockIdx, blockDim, gridDim;

void note_progress(void) {
    block.progress++;
}

#ifdef __x86_64__
/* __builtin_longjmp may not be in the function that has the __builtin_setjmp. */
__attribute__((noinline)) static void jump_to(struct coroutine *to) {
    __builtin_longjmp(to->jump, 1);
}
#endif

/* swapcontext makes a system call, which would be a third of the emulator's time. So where every
 * compiler has the built-in jumps, swapcontext only starts a thread. */
static void switch_to(struct coroutine *from, struct coroutine *to) {
#ifdef __x86_64__
    if (__builtin_setjmp(from->jump))
        return;

    from->can_jump = true;
    if (to->can_jump)
        jump_to(to);
#endif
    if (swapcontext(&from->context, &to->context) != 0)
        abort();
}

void yield(void) {
    switch_to(&block.threads[threadIdx.x].coroutine, &block.scheduler);
}

_Noreturn void fault(const char *what) {
    snprintf(block.message, sizeof block.message, "thread %u of block %u %s", threadIdx.x,
             blockIdx.x, what);
    yield();
    abort();
}

bool is_on_stack(const void *address) {
    return (size_t)((const char *)address - stacks[threadIdx.x]) < STACK_BYTES;
}

bool has_passed_pdl_wait(void) {
    return !running->uses_pdl || block.threads[threadIdx.x].has_awaited;
}

void machine_pdl_wait(void) {
    block.threads[threadIdx.x].has_awaited = true;
}

void machine_fault_if(bool is_wrong, const char *what) {
    if (is_wrong)
        fault(what);
}

unsigned syncthreads_passed(void) {
    return block.barriers;
}

static void open_barrier_if_full(void) {
    block.progress++;
    if (block.at_barrier == block.alive) {
        block.at_barrier = 0;
        block.barriers++;
    }
}

void machine_syncthreads(void) {
    unsigned passed = block.barriers;
    block.at_barrier++;
    open_barrier_if_full();

    while (block.barriers == passed)
        yield();
}

lane_bytes *meet_warp(const void *own, size_t bytes) {
    struct warp *warp = &block.warps[threadIdx.x / LANES];
    unsigned meeting = block.threads[threadIdx.x].meetings++;

    memcpy(warp->brought[meeting % 2][threadIdx.x % LANES], own, bytes);
    warp->arrivals++;
    block.progress++;

    while (warp->arrivals < (meeting + 1) * LANES)
        yield();
    return warp->brought[meeting % 2];
}

void machine_syncwarp(void) {
    meet_warp(&threadIdx, sizeof threadIdx);
    block.threads[threadIdx.x].joins++;
}

unsigned syncwarps_passed(void) {
    return block.threads[threadIdx.x].joins;
}

unsigned machine_shuffle(unsigned word, unsigned lane) {
    memcpy(&word, meet_warp(&word, sizeof word)[lane % LANES], sizeof word);
    return word;
}

void machine_ldmatrix(unsigned words[4], const void *row, bool is_transposed) {
    size_t g = threadIdx.x % LANES / 4, t = threadIdx.x % 4;
    if ((size_t)row % 16 != 0)
        fault("gives ldmatrix a row that is not aligned");

    check_shared(row, 16, false);
    lane_bytes *rows = meet_warp(row, 16);

    for (size_t i = 0; i < 4; i++) {
        for (size_t half = 0; half < 2; half++)
            memcpy((char *)&words[i] + 2 * half,
                   is_transposed ? &rows[8 * i + 2 * t + half][2 * g]
                                 : &rows[8 * i + g][4 * t + 2 * half],
                   2);
    }
}

void machine_mma(double sums[4], const double *top, const double *bottom, const double *column,
                 int depth) {
    unsigned g = threadIdx.x % LANES / 4, t = threadIdx.x % 4;
    double own[3][LANE_BYTES / 3 / sizeof(double)], rows[3][8], columns[3][8];

    memcpy(own[0], top, depth * sizeof *top);
    memcpy(own[1], bottom, depth * sizeof *top);
    memcpy(own[2], column, depth * sizeof *top);
    lane_bytes *all = meet_warp(own, sizeof own);

    for (unsigned part = 0; part < 4; part++) {
        for (unsigned holder = 0; holder < 4; holder++) {
            memcpy(rows, all[4 * g + holder], sizeof rows);
            memcpy(columns, all[4 * (2 * t + part % 2) + holder], sizeof columns);

            for (int k = 0; k < depth; k++)
                sums[part] += rows[part / 2][k] * columns[2][k];
        }
    }
}

static void run_thread(void) {
    running->kernel(running->arguments);
    if (!has_passed_pdl_wait())
        fault("exits without griddepcontrol.wait");

    block.threads[threadIdx.x].is_done = true;
    block.alive--;
    open_barrier_if_full();
    yield();
}

static void start_thread(unsigned index) {
    ucontext_t *context = &block.threads[index].coroutine.context;
    block.threads[index] = (struct thread){0};
    if (getcontext(context) != 0)
        abort();

    context->uc_stack = (stack_t){.ss_sp = stacks[index], .ss_size = STACK_BYTES};
    makecontext(context, run_thread, 0);
}

static const char *run_block(void) {
    block.alive = blockDim.x;
    block.at_barrier = 0;
    block.barriers = 1;
    begin_block_memory();
    begin_block_on_hopper();

    for (unsigned index = 0; index < blockDim.x; index++) {
        block.warps[index / LANES].arrivals = 0;
        start_thread(index);
    }

    while (block.alive > 0) {
        unsigned long progress = block.progress;

        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
            struct thread *thread = &block.threads[threadIdx.x];
            if (!thread->is_done)
                switch_to(&block.scheduler, &thread->coroutine);
            if (block.message[0])
                return block.message;
        }
        if (block.progress == progress)
            return "the threads of a block wait for each other";
    }
    return NULL;
}

/* The blocks run in reverse order unless they wait for each other, since a kernel may not otherwise
 * depend on their order. */
const char *machine_run(const struct machine_launch *launch) {
    const char *failure = NULL;
    if (launch->threads > MAX_THREADS || launch->shared_bytes > MAX_SHARED_BYTES ||
        launch->blocks == 0)
        return "the launch is beyond the device's limits";

    running = launch;
    blockDim.x = launch->threads;
    gridDim.x = launch->blocks;
    block.message[0] = '\0';

    for (unsigned i = 0; !failure && i < launch->blocks; i++) {
        blockIdx.x = launch->waits_for_blocks ? i : launch->blocks - 1 - i;
        failure = run_block();
    }
    return failure;
}
