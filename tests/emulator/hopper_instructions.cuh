// Stands in for the kernels' own hopper_instructions.cuh.
#pragma once

#include "tests/emulator/instructions.cuh"

struct alignas(128) tensor_map {
    union {
        machine_map map;
        unsigned long long opaque[16];
    };
};

struct barrier {
    machine_phases phases;

    void start(unsigned arrivals) {
        machine_start_phases(&phases, arrivals);
    }
    void arrive() {
        machine_arrive(&phases, 0);
    }
    void arrive_and_expect(unsigned bytes) {
        machine_arrive(&phases, bytes);
    }
    void await(unsigned parity) {
        machine_await_phase(&phases, parity);
    }
};

inline unsigned shared_address(const void *pointer) {
    return unsigned(static_cast<const unsigned char *>(pointer) - machine_shared_memory());
}

inline void start_box_copy(void *shared, const tensor_map *map, barrier *done, int inner, int outer,
                           int batch) {
    int corner[] = {inner, outer, batch};
    machine_start_box_copy(shared, &map->map, &done->phases, corner);
}

template <int Registers>
void give_up_registers() {
}

template <int Registers>
void take_registers() {
}

using wide_sums = float[32][4];

template <bool IsBf16, bool RowsAreMinor, bool ColumnsAreMinor>
void start_wide_product(wide_sums &d, unsigned long long rows, unsigned long long columns,
                        bool adds) {
    machine_start_wide_product({d, {rows, columns}, {RowsAreMinor, ColumnsAreMinor}, IsBf16, adds});
}

inline void open_wide_products() {
}

#define close_wide_products machine_close_wide_products

template <int Latest>
void await_wide_products() {
    machine_await_wide_products(Latest);
}

inline void settle_sums(wide_sums &) {
}
