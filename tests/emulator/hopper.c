/* Emulates mbarriers, TMA and wgmma. A TMA load's destination is poisoned until a thread waits on
 * its mbarrier, and a wgmma reads its operands only when the thread waits for it. So a pipeline
 * stage that is used too early, or released too soon, gives wrong values. */
#include "tests/emulator/parts.h"

#include <math.h>
#include <string.h>

enum {
    MAX_BOXES = 256,
    MAX_BARRIERS = 64,
    MAX_WGMMAS = 64, /* of one thread */
    ROW_BYTES = 128,
    SWIZZLE_BYTES = 1024,
    DEPTH_BYTES = 32, /* of k, in one wgmma */
};

struct box {
    size_t to;
    struct machine_map map; /* a copy, since the thread that has it on its stack may exit first */
    struct machine_mbarrier *done;
    int corner[3];
};

struct wgmmas {
    struct machine_wgmma items[MAX_WGMMAS];
    int groups[MAX_WGMMAS];
    int first, end, committed;
};

/* The logical time at which each thread last passed a wait on an mbarrier, and those of its last
 * two arrivals, since a producer may be a phase ahead. */
struct handover {
    const struct machine_mbarrier *barrier;
    unsigned arrived[MAX_THREADS][2], passed[MAX_THREADS];
};

static struct handover handovers[MAX_BARRIERS];
static int handover_count;
static unsigned arrivals_so_far;

static struct box boxes[MAX_BOXES];
static int box_count;
static struct wgmmas wgmmas[MAX_THREADS];

void begin_block_on_hopper(void) {
    box_count = handover_count = 0;
    for (unsigned thread = 0; thread < running->threads; thread++)
        wgmmas[thread].first = wgmmas[thread].end = 0;
}

/* The swizzle: an address's bits from 7 up permute the 16-byte pieces within a row. */
static unsigned char *swizzled(size_t address, size_t row_bytes) {
    if (address >= running->shared_bytes)
        fault("reaches outside its shared memory");
    return machine_shared_memory() + (address ^ (address >> 7) % (row_bytes / 16) << 4);
}

/* ---- mbarriers and TMA ----------------------------------------------------------------------- */

static struct handover *handover_of(const struct machine_mbarrier *barrier) {
    for (int i = 0; i < handover_count; i++) {
        if (handovers[i].barrier == barrier)
            return &handovers[i];
    }
    fault("uses an mbarrier that has not been initialised");
}

unsigned arrivals_passed(void) {
    return arrivals_so_far;
}

bool has_handed_over(unsigned thread, unsigned arrivals) {
    for (int i = 0; i < 2 * handover_count; i++) {
        unsigned arrived = handovers[i / 2].arrived[thread][i % 2];
        if (arrived > arrivals && arrived <= handovers[i / 2].passed[threadIdx.x])
            return true;
    }
    return false;
}

static void note_arrival(const struct machine_mbarrier *barrier, unsigned thread) {
    unsigned *times = handover_of(barrier)->arrived[thread];

    times[1] = times[0] == arrivals_so_far ? times[1] : times[0];
    times[0] = arrivals_so_far;
}

static void advance_phase_if_complete(struct machine_mbarrier *barrier) {
    note_progress();
    if (barrier->missing == 0 && barrier->bytes == 0) {
        barrier->missing = barrier->arrivals;
        barrier->parity ^= 1;
    }
}

void machine_mbarrier_init(struct machine_mbarrier *barrier, unsigned arrivals) {
    if (handover_count == MAX_BARRIERS)
        fault("initialises too many mbarriers");

    check_shared(barrier, sizeof *barrier, true);
    handovers[handover_count++] = (struct handover){barrier};
    *barrier = (struct machine_mbarrier){.arrivals = arrivals, .missing = arrivals};
}

void machine_mbarrier_arrive(struct machine_mbarrier *barrier, unsigned bytes) {
    if (barrier->missing == 0)
        fault("is one arrival too many at an mbarrier");

    arrivals_so_far++;
    note_arrival(barrier, threadIdx.x);
    barrier->bytes += (int)bytes;
    barrier->missing--;
    advance_phase_if_complete(barrier);
}

void machine_mbarrier_arrive_for_warp(struct machine_mbarrier *barrier) {
    machine_mbarrier_arrive(barrier, 0);
    for (unsigned lane = 0; lane < LANES; lane++)
        note_arrival(barrier, threadIdx.x / LANES * LANES + lane);
}

/* Returns NULL for an element outside the tensor. */
static const char *element_of(const struct machine_map *map, const int corner[3], int row, int i) {
    long long inner = corner[0] + i, outer = corner[1] + row;
    if (inner >= map->extents[0] || outer >= map->extents[1] || corner[2] >= map->extents[2])
        return NULL;
    return map->start +
           (map->element_bytes * inner + outer * map->strides[0] + corner[2] * map->strides[1]);
}

void machine_tma_load(void *shared, const struct machine_map *map, struct machine_mbarrier *done,
                      const int corner[3]) {
    size_t to = (size_t)((unsigned char *)shared - machine_shared_memory());
    size_t width = (size_t)map->box[0] * (size_t)map->element_bytes;
    if (to % SWIZZLE_BYTES != 0 || (width != 32 && width != 64 && width != ROW_BYTES) ||
        box_count == MAX_BOXES)
        fault("starts a TMA load of a box that the hardware cannot copy");

    if (element_of(map, corner, 0, 0))
        check_access(element_of(map, corner, 0, 0), (size_t)map->element_bytes, false);
    for (size_t i = 0; i < (size_t)map->box[1] * width; i++)
        *swizzled(to + i, width) = POISON;
    boxes[box_count++] = (struct box){to, *map, done, {corner[0], corner[1], corner[2]}};
    note_progress();
}

/* It is the thread that started the load that has to be past the PDL wait, and not this one. */
static void land(const struct box *box) {
    const struct machine_map *map = &box->map;
    int bytes = map->element_bytes, width = map->box[0] * bytes;

    for (int row = 0; row < map->box[1]; row++) {
        for (int i = 0; i < map->box[0]; i++) {
            const char *from = element_of(map, box->corner, row, i);
            if (from)
                find_region(from, (size_t)bytes, false);
            memcpy(swizzled(box->to + (size_t)(row * width + bytes * i), (size_t)width),
                   from ? from : (char[8]){0}, (size_t)bytes);
        }
    }

    box->done->bytes -= map->box[1] * width;
    advance_phase_if_complete(box->done);
}

void machine_mbarrier_wait(struct machine_mbarrier *barrier, unsigned parity) {
    while (barrier->parity == parity) {
        for (int i = box_count - 1; i >= 0; i--) {
            if (boxes[i].done == barrier) {
                land(&boxes[i]);
                boxes[i] = boxes[--box_count];
            }
        }
        if (barrier->parity == parity)
            yield();
    }
    handover_of(barrier)->passed[threadIdx.x] = arrivals_so_far;
}

/* ---- wgmma ----------------------------------------------------------------------------------- */

static double decode(unsigned short bits, enum machine_element element) {
    static const struct {
        int mantissa_bits, bias, sign;
    } formats[] = {[MACHINE_F16] = {10, 15, 0x8000},
                   [MACHINE_BF16] = {7, 127, 0x8000},
                   [MACHINE_E4M3] = {3, 7, 0x80},
                   [MACHINE_E5M2] = {2, 15, 0x80}};
    if (element == MACHINE_S8)
        return (signed char)bits;

    int mantissa_bits = formats[element].mantissa_bits, bias = formats[element].bias;
    int rest = bits & (formats[element].sign - 1);
    int exponent = rest >> mantissa_bits, mantissa = bits & ((1 << mantissa_bits) - 1);
    double magnitude = ldexp(mantissa + (exponent > 0 ? 1 << mantissa_bits : 0),
                             (exponent > 0 ? exponent : 1) - bias - mantissa_bits);

    if (element == MACHINE_E4M3 ? rest == 0x7f : exponent == 2 * bias + 1)
        magnitude = mantissa > 0 ? NAN : INFINITY;
    return bits > rest ? -magnitude : magnitude;
}

static size_t element_bytes(const struct machine_wgmma *wgmma) {
    return wgmma->elements[0] <= MACHINE_BF16 ? 2 : 1;
}

static void read_line(const struct machine_wgmma *wgmma, int operand, size_t line, double *values) {
    unsigned long long descriptor = wgmma->descriptors[operand];
    size_t start = (descriptor & 0x3fff) << 4, leading = (descriptor >> 16 & 0x3fff) << 4;
    size_t stride = (descriptor >> 32 & 0x3fff) << 4;
    if (descriptor >> 62 != 1)
        fault("has a descriptor of another swizzle");

    size_t bytes = element_bytes(wgmma);
    for (size_t k = 0; k < DEPTH_BYTES / bytes; k++) {
        size_t place =
            wgmma->is_transposed[operand]
                ? line / 64 * leading + line % 64 * 2 + k / 8 * stride + k % 8 * ROW_BYTES
                : line / 8 * stride + line % 8 * ROW_BYTES + bytes * k;
        unsigned short bits = 0;

        memcpy(&bits, swizzled(start + place, ROW_BYTES), bytes);
        values[k] = decode(bits, wgmma->elements[operand]);
    }
}

static void read_register_row(const struct machine_wgmma *wgmma, size_t half, double *values) {
    unsigned short elements[DEPTH_BYTES / 2];
    memcpy(elements, wgmma->a_rows[half], sizeof elements);

    for (size_t k = 0; k < DEPTH_BYTES / 2; k++)
        values[k] = decode(elements[k], wgmma->elements[0]);
}

static void accumulate(const struct machine_wgmma *wgmma, size_t index, double term) {
    unsigned *integer = (unsigned *)wgmma->sums + index;
    float *real = (float *)wgmma->sums + index;

    if (wgmma->elements[0] == MACHINE_S8)
        *integer = (wgmma->adds ? *integer : 0) + (unsigned)(int)term;
    else
        *real = (float)((wgmma->adds ? *real : 0) + term);
}

static void multiply(const struct machine_wgmma *wgmma) {
    size_t top = threadIdx.x / LANES % 4 * 16 + threadIdx.x % LANES / 4, t = threadIdx.x % 4;
    int depth = DEPTH_BYTES / (int)element_bytes(wgmma);
    double rows[2][DEPTH_BYTES] = {{0}}, column[DEPTH_BYTES] = {0};

    for (size_t half = 0; half < 2; half++) {
        if (wgmma->a_is_in_registers)
            read_register_row(wgmma, half, rows[half]);
        else
            read_line(wgmma, 0, top + 8 * half, rows[half]);
    }

    for (size_t i = 0; i < wgmma->columns / 4; i++) {
        read_line(wgmma, 1, i / 2 * 8 + 2 * t + i % 2, column);

        for (size_t half = 0; half < 2; half++) {
            double term = 0;

            for (int k = 0; k < depth; k++)
                term += rows[half][k] * column[k];
            accumulate(wgmma, i / 2 * 4 + 2 * half + i % 2, term);
        }
    }
}

void machine_wgmma_ss(struct machine_wgmma wgmma) {
    struct wgmmas *own = &wgmmas[threadIdx.x];
    if (own->end - own->first == MAX_WGMMAS)
        fault("has too many wgmmas in flight");

    own->items[own->end % MAX_WGMMAS] = wgmma;
    own->groups[own->end++ % MAX_WGMMAS] = own->committed;
}

void machine_wgmma_rs(struct machine_wgmma wgmma, const unsigned words[4]) {
    lane_bytes *all = meet_warp(words, 4 * sizeof *words);
    size_t first = threadIdx.x % LANES / 4 * 4;

    for (size_t t = 0; t < 4; t++) {
        for (size_t i = 0; i < 4; i++)
            memcpy(&wgmma.a_rows[i / 2][t + i % 2 * 4], all[first + t] + i * sizeof *words,
                   sizeof *words);
    }

    wgmma.a_is_in_registers = true;
    machine_wgmma_ss(wgmma);
}

void machine_wgmma_commit(void) {
    wgmmas[threadIdx.x].committed++;
}

void machine_wgmma_wait(int latest) {
    struct wgmmas *own = &wgmmas[threadIdx.x];

    while (own->first < own->end && own->groups[own->first % MAX_WGMMAS] < own->committed - latest)
        multiply(&own->items[own->first++ % MAX_WGMMAS]);
    meet_warp(&latest, sizeof latest);
}
