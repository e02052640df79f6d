/* Declarations that the emulator's source files share. */
#pragma once

#include "tests/emulator/machine.h"

enum {
    LANES = 32,
    MAX_THREADS = 1024,
    MAX_SHARED_BYTES = 227 << 10,
    POISON = 0xff,
};

/* ---- machine.c ---- */

extern const struct machine_launch *running;

/* Ends the launch. */
_Noreturn void fault(const char *what);

/* Lets the other threads run. The block is deadlocked if no thread calls note_progress. */
void yield(void);
void note_progress(void);

bool is_on_stack(const void *address);
bool has_passed_pdl_wait(void);

/* Faults unless the kernel may access these bytes of global memory. */
const struct memory_region *find_region(const void *address, size_t bytes, bool is_write);

/* How many times the block has passed __syncthreads, counted from 1. */
unsigned syncthreads_passed(void);

/* How many times the thread has passed __syncwarp. */
unsigned syncwarps_passed(void);

/* An all-gather within the warp, of at most LANE_BYTES from each lane. */
enum {
    LANE_BYTES = 192
};

typedef unsigned char lane_bytes[LANE_BYTES];

lane_bytes *meet_warp(const void *own, size_t bytes);

/* ---- memory.c ---- */

void begin_block_memory(void);

void check_access(const void *address, size_t bytes, bool is_write);
void check_shared(const void *address, size_t bytes, bool is_write);

/* ---- hopper.c ---- */

void begin_block_on_hopper(void);

/* The number of mbarrier arrivals so far, by all threads. It serves as a logical clock. */
unsigned arrivals_passed(void);

/* True if an mbarrier orders what `thread` did at the time `arrivals` before the current thread. */
bool has_handed_over(unsigned thread, unsigned arrivals);
