/* The emulator must detect races, stray accesses and missing waits. These kernels have such faults
 * on purpose. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/emulator/parts.h"

static _Alignas(16) char memory[64];

static void expect_outcome(void (*kernel)(void **arguments), const char *words) {
    const struct memory_region regions[] = {
        {memory, memory + 16, .is_read_only = true},
        {memory + 32, memory + 48, .is_written = true},
    };
    const char *failure =
        machine_run(&(struct machine_launch){kernel, NULL, 2, 64, 256, true, regions, 2});

    cr_expect(words ? failure && strstr(failure, words) : !failure, "expected '%s', but got '%s'",
              words ? words : "", failure ? failure : "");
}

static void swap_through_shared_memory(bool has_barrier) {
    unsigned char *shared = machine_shared_memory();

    machine_pdl_wait();
    check_access(&shared[threadIdx.x], 1, true);
    if (has_barrier)
        machine_syncthreads();
    check_access(&shared[63 - threadIdx.x], 1, false);
}

static void swap_safely(void **arguments) {
    (void)arguments;
    swap_through_shared_memory(true);
}

static void swap_in_a_race(void **arguments) {
    (void)arguments;
    swap_through_shared_memory(false);
}

Test(machine, finds_a_missing_barrier) {
    expect_outcome(swap_safely, NULL);
    expect_outcome(swap_in_a_race, "races");
}

static void read_past_the_end(void **arguments) {
    (void)arguments;
    check_access(memory + 14, 4, false);
}

static void write_an_operand(void **arguments) {
    (void)arguments;
    check_access(memory, 4, true);
}

static void overrun_shared_memory(void **arguments) {
    (void)arguments;
    check_access(machine_shared_memory() + 254, 4, false);
}

Test(machine, finds_accesses_out_of_bounds) {
    expect_outcome(read_past_the_end, "reads where it may not");
    expect_outcome(write_an_operand, "writes where it may not");
    expect_outcome(overrun_shared_memory, "outside its shared memory");
}

static void read_a_result_early(void **arguments) {
    (void)arguments;
    check_access(memory, 4, false);
    check_access(memory + 32, 4, false);
}

static void leave_a_warp_waiting(void **arguments) {
    (void)arguments;
    machine_pdl_wait();
    if (threadIdx.x > 0)
        machine_syncwarp();
}

Test(machine, finds_waits_that_are_missing_or_endless) {
    expect_outcome(read_a_result_early, "before griddepcontrol.wait");
    expect_outcome(leave_a_warp_waiting, "wait for each other");
}

static void copy_and_look(void **arguments) {
    unsigned char *own = machine_shared_memory() + (size_t)4 * threadIdx.x;
    (void)arguments;

    machine_pdl_wait();
    machine_cp_async(own, memory, 4, true);
    machine_cp_async_commit();

    machine_cp_async_wait(1);
    memory[32] |= (char)(*own != POISON);
    machine_cp_async_wait(0);
    memory[33] |= (char)(*own != 7);
}

Test(machine, completes_cp_async_only_at_its_wait) {
    memory[0] = 7;
    expect_outcome(copy_and_look, NULL);
    cr_expect(!memory[32] && !memory[33]);
}
