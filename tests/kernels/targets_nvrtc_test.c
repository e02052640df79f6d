/* Compiling for a named target, which needs NVRTC but no GPU. */
#include "tests/support/harness.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/driver/gpu.h"
#include "tests/data/support.h"
#include "tests/support/guard.h"
#include "tests/support/random_program.h"

enum {
    SEEDS = 40,
    RESERVED_BYTES = 1024, /* of shared memory, which a cubin counts as static from sm_90 on */
};

static dotrt_device *open_offline(const char *name) {
    dotrt_device *device;
    dotrt_error *error = dotrt_device_open(
        name, &(dotrt_device_options){sizeof(dotrt_device_options), .flags = DOTRT_NO_CACHE},
        &device);

    if (error && !getenv("DOTRT_REQUIRE_NVRTC")) {
        dotrt_error_free(error);
        cr_skip_test("no NVRTC");
    }
    ASSERT_OK(error);
    return device;
}

/* ---- Every family of kernels ----------------------------------------------------------------- */

static const struct family {
    const char *header;
    enum gpu_capability needs;
    const char *text; /* optional: what only this family's kernels contain */
} families[] = {
    {"pointwise/map.cuh"},
    {"pointwise/tiled.cuh"},
    {"pointwise/rows.cuh"},
    {"pointwise/columns.cuh"},
    {"pointwise/indexed.cuh"},
    {"pointwise/scatter.cuh"},
    {"pointwise/scan.cuh"},
    {"pointwise/sort.cuh"},
    {"pointwise/pointers.cuh"},
    {"gemm/plain.cuh"},
    {"gemm/skinny.cuh", GPU_MMA},
    {"gemm/small.cuh", GPU_MMA},
    {"gemm/strided.cuh", GPU_MMA},
    {"gemm/chain.cuh", GPU_MMA},
    {"attention/flash.cuh", GPU_MMA},
    {"gemm/hopper.cuh", GPU_WGMMA},
    {"gemm/skinny.cuh", GPU_MMA, "dequantize_interleaved"},
    {"gemm/hopper.cuh", GPU_WGMMA, "dequant_mainloop"},
    {"gemm/hopper.cuh", GPU_WGMMA, "dequant_mma_mainloop"},
    {"gemm/hopper.cuh", GPU_WGMMA, "<stream_k>"},
    {"gemm/hopper.cuh", GPU_WGMMA, "fp8_mainloop"},
    {"attention/flash_wgmma.cuh", GPU_WGMMA},
    {"attention/hopper.cuh", GPU_WGMMA},
};

/* For the families that the random programs do not reach, and the sort with the most static shared
 * memory. */
static const char other_families[] =
    "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"
    "ENTRY e {\nx = f32[512,256] parameter(0)\nzero = f32[] constant(0)\n"
    "columns = f32[256] reduce(x, zero), dimensions={0}, to_apply=sum\n"
    "turned = f32[256,512] transpose(x), dimensions={1,0}\n"
    "a = f32[64,4,4] parameter(1)\n"
    "solved = f32[64,4,4] triangular-solve(a, a), left_side=true, lower=true\n"
    "t = f16[600,64] parameter(2)\nw = f16[3,64,50] parameter(3)\nsizes = s32[3] parameter(4)\n"
    "ragged = f16[600,50] ragged-dot(t, w, sizes), " BY_ROWS
    ", lhs_ragged_dims={0}, rhs_group_dims={0}\n"
    "keys = f32[64,4096] parameter(5)\nsorted = sort(keys), dimensions={1}\n"
    "ROOT all = tuple(columns, turned, solved, ragged, sorted)\n}";

static const char large_attention[] =
    "q = bf16[32,4096,128] parameter(0)\nk = bf16[32,4096,128] parameter(1)\n"
    "s = einsum(q, k), equation=\"bmd,bnd->bmn\"\np = logistic(s)\n"
    "out = einsum(p, k), equation=\"bmn,bnd->bmd\"";

static const char quantised[] =
    "x = bf16[8,4096] parameter(0)\nq = s4[4096,4096] parameter(1)\n"
    "y = bf16[8,4096] dot(x, q), " BY_ROWS "\n"
    "a = f8e4m3fn[200,512] parameter(2)\nz = bf16[200,200] dot(a, a), " BY_ROWS "\n"
    "many = bf16[600,4096] parameter(3)\nr = s4[6400,4096] parameter(4)\n"
    "w = bf16[600,6400] dot(many, r), " BY_ROWS "\nROOT all = tuple(y, z, w)";

struct selection {
    const struct target *target;
    struct arena arena;
    struct written_kernel kernels[COUNT_OF(families)];
};

static bool includes(const struct written_kernel *kernel, const char *header) {
    for (int i = 0; i < MAX_HEADERS; i++) {
        if (kernel->headers[i] && strcmp(kernel->headers[i], header) == 0)
            return true;
    }
    return false;
}

/* Keeps each family's kernel with the most dynamic shared memory. Takes ownership of the
 * program. */
static void select_from(struct selection *selection, dotrt_program *program, const char *solver) {
    dotrt_plan *plan;
    ASSERT_OK(plan_compile(program, selection->target, &(dotrt_plan_options){.solver = solver},
                           NULL, &plan));

    for (int step = 0; step < plan->steps.count; step++) {
        struct written_kernel kernel = write_steps_kernel(&selection->arena, plan, step, true);

        for (int i = 0; kernel.text && i < COUNT_OF(families); i++) {
            struct written_kernel *kept = &selection->kernels[i];
            if (includes(&kernel, families[i].header) &&
                (!families[i].text || strstr(kernel.text, families[i].text)) &&
                (!kept->text || kernel.launch.shared_bytes > kept->launch.shared_bytes))
                *kept = kernel;
        }
    }
    dotrt_plan_release(plan);
    dotrt_program_release(program);
}

static void select_kernels(struct selection *selection) {
    select_from(selection, parse(other_families), "plain");
    select_from(selection, parse(large_attention), "attention");
    select_from(selection, parse(quantised), "skinny");
    select_from(selection, parse(quantised), "dequant");
    select_from(selection, parse(quantised), "fp8");

    for (enum recipe recipe = RECIPE_PROGRAM; recipe < RECIPE_COUNT; recipe++) {
        for (uint64_t seed = 0; seed < SEEDS; seed++) {
            dotrt_program *program;
            ASSERT_OK(random_program(recipe, seed, &program));
            select_from(selection, program, recipe_solver(recipe));
        }
    }
}

/* A cubin has a section for each kernel that has shared memory. */
static uint64_t static_shared_bytes(const char *cubin, const char *section) {
    Elf64_Ehdr file;
    Elf64_Shdr names, own;
    memcpy(&file, cubin, sizeof file);
    memcpy(&names, cubin + file.e_shoff + file.e_shstrndx * sizeof names, sizeof names);

    for (size_t i = 0; i < file.e_shnum; i++) {
        memcpy(&own, cubin + file.e_shoff + i * sizeof own, sizeof own);
        if (strcmp(cubin + names.sh_offset + own.sh_name, section) == 0)
            return own.sh_size;
    }
    return 0;
}

/* `shared_kib` is a block's limit in the CUDA Programming Guide. An NVRTC that does not know the
 * target makes PTX, as it would for that GPU, and then only the dynamic shared memory is known. */
static void compile_each_family(const char *name, uint64_t shared_kib) {
    dotrt_device *device = open_offline(name);
    const struct gpu *gpu = gpu_of(device);
    GUARD_TEST();
    struct selection selection = {&device->target};
    struct kernel_module module = {.arena = &selection.arena};
    struct record image;

    select_kernels(&selection);
    for (int i = 0; i < COUNT_OF(families); i++) {
        bool exists = !families[i].needs || gpu_has(&device->target, families[i].needs);
        cr_assert_eq(selection.kernels[i].text != NULL, exists, "%s", families[i].header);
        if (exists)
            kernel_module_add(&module, &selection.kernels[i]);
    }

    ASSERT_OK(compile_kernels(&gpu->compiler, module.arena, kernel_module_source(&module, 0, 1),
                              gpu->compiler_options, &image));
    bool is_cubin = memcmp(image.bytes, ELFMAG, SELFMAG) == 0;
    cr_assert_eq(is_cubin, compiler_knows(&gpu->compiler, device->target.architecture));

    uint64_t most_static = 0, reserved = device->target.architecture >= 90 ? RESERVED_BYTES : 0;
    for (int i = 0; i < COUNT_OF(families); i++) {
        const struct written_kernel *kernel = &selection.kernels[i];
        if (!kernel->text)
            continue;

        const char *section = arena_printf(module.arena, ".nv.shared.kernel_%d",
                                           table_find(&module.known, kernel->text));
        uint64_t bytes = is_cubin ? static_shared_bytes(image.bytes, section) : 0;
        most_static = bytes > most_static ? bytes : most_static;
        cr_expect_leq(bytes + kernel->launch.shared_bytes, (shared_kib << 10) + reserved, "%s",
                      families[i].header);
    }

    cr_expect(!is_cubin || most_static > reserved, "the cubin's sections were not found");
    arena_release(&selection.arena);
    dotrt_device_release(device);
}

#define TARGET_TEST(name, shared_kib)                                                              \
    Test(nvrtc, compiles_each_family_for_##name) {                                                 \
        compile_each_family(#name, shared_kib);                                                    \
    }

TARGET_TEST(sm_75, 64)
TARGET_TEST(sm_80, 163)
TARGET_TEST(sm_86, 99)
TARGET_TEST(sm_89, 99)
TARGET_TEST(sm_90, 227)
TARGET_TEST(sm_100, 227)
TARGET_TEST(sm_120, 99)

Test(nvrtc, makes_the_ptx_of_an_earlier_architecture) {
    dotrt_device *device = open_offline("sm_86");
    GUARD_TEST();
    struct arena arena = {0};
    struct record image;

    ASSERT_OK(compile_kernels(&gpu_of(device)->compiler, &arena, "__global__ void nothing() {}",
                              (struct compiler_options){86, .wants_ptx = true}, &image));
    cr_expect(strstr(image.bytes, "\n.target sm_86\n"));
    arena_release(&arena);
    dotrt_device_release(device);
}

/* ---- Shipping kernels ------------------------------------------------------------------------ */

TestSuite(offline, .init = enter_scratch_folder, .fini = remove_scratch_folder);

/* It has a constant, a library call, and kernels whose source depends on the number of SMs. */
static dotrt_program *shipped_program(void) {
    return parse("x = bf16[200,2048] parameter(0)\nw = bf16[2048,2048] parameter(1)\n"
                 "c = bf16[2] constant({1, 2})\nd = bf16[200,2048] dot(x, w), " BY_COLUMNS "\n"
                 "zero = bf16[] constant(0)\n"
                 "sums = bf16[2048] reduce(d, zero), dimensions={0}, to_apply=add\n"
                 "rows = bf16[200] reduce(d, zero), dimensions={1}, to_apply=add\n"
                 "a = f32[30000,8,8] parameter(2)\np = einsum(a, a), equation=\"bij,bjk->bik\"\n"
                 "ROOT all = tuple(c, sums, rows, p)");
}

/* An offline device plays a GPU of this size on a machine without NVRTC. */
static dotrt_error *prepare_without_nvrtc(dotrt_program *program, int architecture,
                                          int multiprocessors) {
    dotrt_device *device = open_offline(architecture == 80 ? "sm_80" : "sm_86");
    dotrt_executable *executable = NULL;
    dotrt_plan *plan;

    cuda_reported_target(&(struct gpu_report){architecture, multiprocessors, multiprocessors,
                                              (int)device->target.shared_bytes},
                         &device->target);
    device->target.lacks_compiler = true;
    gpu_of(device)->compiler_build = (struct digest_text){0};

    ASSERT_OK(dotrt_plan_create(program, device, NULL, &plan));
    dotrt_error *error = dotrt_executable_create(plan, device, NULL, &executable);
    cr_expect(error || !dotrt_plan_notice(plan));

    dotrt_executable_release(executable);
    dotrt_plan_release(plan);
    dotrt_device_release(device);
    return error;
}

Test(offline, a_saved_plan_serves_any_gpu_of_its_architecture_without_nvrtc) {
    dotrt_device *device = open_offline("sm_80");
    dotrt_program *program = shipped_program(), *saved;
    dotrt_executable *executable;
    dotrt_plan *plan;

    ASSERT_OK(dotrt_plan_create(program, device, NULL, &plan));
    ASSERT_OK(dotrt_executable_create(plan, device, NULL, &executable));
    ASSERT_OK(dotrt_executable_save(executable, "sm_80.plan"));
    ASSERT_OK(dotrt_program_load("sm_80.plan", &saved));

    ASSERT_OK(prepare_without_nvrtc(saved, 80, 108));
    ASSERT_OK(prepare_without_nvrtc(saved, 80, 56));
    expect_error(prepare_without_nvrtc(saved, 86, 72), DOTRT_UNAVAILABLE, "NVRTC");
    expect_error(prepare_without_nvrtc(program, 80, 108), DOTRT_UNAVAILABLE, "NVRTC");

    dotrt_executable_release(executable);
    dotrt_plan_release(plan);
    dotrt_program_release(saved);
    dotrt_program_release(program);
    dotrt_device_release(device);
}

Test(offline, the_device_runs_nothing) {
    static _Alignas(256) float x[8][8], y[8][8];
    dotrt_device *device = open_offline("sm_86");
    dotrt_program *program = parse("x = f32[8,8] parameter(0)\ny = dot(x, x), " BY_COLUMNS);
    dotrt_binding binding = {sizeof binding, .parameters = &(dotrt_buffer){x, sizeof x}, 1,
                             .results = &(dotrt_buffer){y, sizeof y}, 1};
    dotrt_commands *commands;
    dotrt_plan *plan, *for_hopper;
    void *memory;

    ASSERT_OK(dotrt_plan_create(program, device, NULL, &plan));
    ASSERT_OK(dotrt_executable_create(plan, device, NULL, &binding.executable));
    ASSERT_OK(dotrt_commands_create(device, NULL, &commands));

    expect_error(dotrt_device_allocate(device, 16, &memory), DOTRT_UNSUPPORTED, "has no GPU");
    expect_error(dotrt_device_wait(device, NULL), DOTRT_UNSUPPORTED, "has no GPU");
    expect_error(dotrt_run(&binding, NULL), DOTRT_UNSUPPORTED, "has no GPU");
    expect_error(dotrt_commands_record(commands, &binding, 1), DOTRT_UNSUPPORTED, "has no GPU");

    dotrt_commands_release(commands);
    dotrt_executable_release(binding.executable);

    ASSERT_OK(dotrt_plan_create(
        program, NULL, &(dotrt_plan_options){sizeof(dotrt_plan_options), "sm_90"}, &for_hopper));
    expect_error(dotrt_executable_create(for_hopper, device, NULL, &binding.executable),
                 DOTRT_INVALID, "cannot run on sm_86");

    dotrt_plan_release(for_hopper);
    dotrt_plan_release(plan);
    dotrt_program_release(program);
    dotrt_device_release(device);
}
