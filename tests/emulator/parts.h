/* What the parts of the machine share. */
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

/* Lets the other threads run. The block is stuck if none of them notes any progress. */
void yield(void);
void note_progress(void);

bool is_on_stack(const void *address);
bool has_awaited_previous_kernel(void);

/* How many barriers the block has passed, counted from 1. */
unsigned barriers_passed(void);

/* How often the thread has joined its warp. */
unsigned joins_passed(void);

/* Gives every lane of a warp what each has brought, of at most LANE_BYTES. */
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

/* How often any thread has arrived at a barrier in shared memory. */
unsigned arrivals_passed(void);

/* True if such a barrier orders what that thread did at that count before this thread. */
bool has_handed_over(unsigned thread, unsigned arrivals);
