// Stands in for the kernels' own arch/sm90.cuh.
#pragma once

#include "tests/emulator/sm80.cuh"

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
    template <int Blocks>
    void arrive_in_cluster() {
        if (threadIdx.x % 32 < Blocks)
            arrive();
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

// Blocks run one at a time, so each does the work of its whole cluster for itself.
template <int Blocks, int BoxRows>
void start_shared_copy(unsigned char *shared, const tensor_map *map, barrier *done, int inner,
                       int outer, int batch) {
    for (int top = 0; top < Blocks * BoxRows; top += BoxRows)
        start_box_copy(shared + top * 128, map, done, inner, outer + top, batch);
}

template <int Blocks>
void join_cluster() {
}

inline unsigned first_of_warp() {
    return threadIdx.x / 32 * 32;
}

inline unsigned current_cycle() {
    return 0;
}

inline void idle_for(unsigned, unsigned) {
}

template <int Count>
void give_up_registers() {
}

template <int Count>
void take_registers() {
}

inline void prefetch_map(const tensor_map *) {
}

template <class Sum, int Columns>
using wide_sums = Sum[Columns / 8][4];

template <int Columns, int ElementBytes, bool IsBf16, bool RowsAreMinor, bool ColumnsAreMinor,
          class Sum>
void start_wide_product(wide_sums<Sum, Columns> &d, unsigned long long rows,
                        unsigned long long columns, bool adds) {
    static_assert(ElementBytes == 2 || !(RowsAreMinor || ColumnsAreMinor));
    machine_start_wide_product({d,
                                Columns,
                                {rows, columns},
                                {RowsAreMinor, ColumnsAreMinor},
                                ElementBytes == 1,
                                IsBf16,
                                adds});
}

template <int Columns, bool IsBf16, bool ColumnsAreMinor>
void start_held_product(wide_sums<float, Columns> &d, slice top, slice bottom,
                        unsigned long long columns, bool adds) {
    const unsigned words[4] = {top.low, top.high, bottom.low, bottom.high};
    machine_start_held_product(
        {d, Columns, {0, columns}, {false, ColumnsAreMinor}, false, IsBf16, adds}, words);
}

inline void publish_to_wide_products() {
}

inline void settle_slice(slice &) {
}

inline void open_wide_products() {
}

#define close_wide_products machine_close_wide_products

template <int Latest>
void await_wide_products() {
    machine_await_wide_products(Latest);
}

template <int Columns, class Sum>
void settle_sums(wide_sums<Sum, Columns> &) {
}
