#include "runtime/cuda/kernel.h"

#include <inttypes.h>

/* Leaves room for a position to run a block or a tile past the end. */
#define LARGEST_SHORT_INDEX (INT32_MAX - (1 << 20))

int64_t kernel_pointer_offset(const struct access *access) {
    return type_bits(access->type) == 4 ? access->offset / 2
                                        : access->offset * type_bytes(access->type);
}

int64_t kernel_start(const struct access *access) {
    if (access->buffer == INDEX_BUFFER)
        return access->offset;
    return type_bits(access->type) == 4 ? access->offset % 2 : 0;
}

/* Reading in place goes through the pointer that writes, so that each pointer can be restricted. */
static int pointer_owner(const struct kernel *kernel, int access) {
    return plan_writing_access(kernel->conditions->plan, kernel->step, access);
}

const char *kernel_pointer(const struct kernel *kernel, int access) {
    if (thunk_access(kernel->step, access)->buffer == INDEX_BUFFER)
        return "indices{}";
    return arena_printf(kernel->body.arena, "p%d", pointer_owner(kernel, access));
}

void print_offset(struct text *text, const struct nest *nest, const struct access *access,
                  enum role role, const char *position) {
    int64_t inside = 1;
    int terms = 0;

    for (int axis = nest->rank - 1; axis >= 0; axis--) {
        if (nest->roles[axis] != role)
            continue;

        int64_t stride = access->strides[axis];
        int64_t extent = nest->extents[axis];
        while (axis > 0 && nest->roles[axis - 1] == role &&
               access_folds(nest, access, axis - 1, axis))
            extent *= nest->extents[--axis];

        if (stride != 0) {
            text_printf(text, "%soffset((%s) / %" PRId64 "u", terms++ > 0 ? " + " : "", position,
                        inside);
            if (inside * extent < nest_size(nest, role))
                text_printf(text, " %% %" PRId64 "u", extent);
            text_printf(text, ") * %" PRId64, stride);
        }
        inside *= extent;
    }

    if (terms == 0)
        text_add(text, "offset(0)");
}

/* As bits, which no locale and no rounding can change. */
void print_constant(struct text *text, dotrt_type type, struct scalar value) {
    uint64_t real = float_encode(DOTRT_F64, (double)value.real);
    uint64_t imag = float_encode(DOTRT_F64, (double)value.imag);

    if (type_is_exact(type))
        text_printf(text, "math<%s>::held(0x%" PRIx64 "ull)", type_name(type), value.integer);
    else if (type_kind(type) == KIND_COMPLEX)
        text_printf(text,
                    "c128{double_from_bits(0x%" PRIx64 "ull), double_from_bits(0x%" PRIx64 "ull)}",
                    real, imag);
    else if (type == DOTRT_F64)
        text_printf(text, "double_from_bits(0x%" PRIx64 "ull)", real);
    else
        text_printf(text, "float_from_bits(0x%" PRIx64 "u)",
                    float_encode(DOTRT_F32, (double)value.real));
}

static bool needs_long_indices(const struct nest *nest) {
    for (enum role role = ROLE_OUTER; role <= ROLE_K; role++) {
        if (nest_size(nest, role) > LARGEST_SHORT_INDEX)
            return true;
    }

    for (int i = 0; i < nest->accesses.count; i++) {
        const struct access *access = &nest->accesses.items[i];
        int64_t lowest, highest;
        access_range(nest, access, &lowest, &highest);

        if (highest - lowest + kernel_start(access) > LARGEST_SHORT_INDEX)
            return true;
    }
    return false;
}

static bool uses_complex_numbers(const struct thunk *step) {
    bool uses = false;
    for (int i = 0; i < step->nest.accesses.count; i++)
        uses |= type_kind(thunk_access(step, i)->type) == KIND_COMPLEX;
    for (int i = 0; step->kind == THUNK_EXPRESSION && i < step->expression.nodes.count; i++)
        uses |= type_kind(step->expression.nodes.items[i].type) == KIND_COMPLEX;
    return uses;
}

static bool uses_series(const struct thunk *step) {
    for (int i = 0; step->kind == THUNK_EXPRESSION && i < step->expression.nodes.count; i++) {
        enum op op = step->expression.nodes.items[i].op;
        if (op == OP_DIGAMMA || op == OP_BESSEL_I1E || op == OP_POLYGAMMA || op == OP_ZETA)
            return true;
    }
    return false;
}

static void include(struct kernel_module *module, const char *header) {
    if (table_find(&module->known, header) >= 0)
        return;

    table_set(module->arena, &module->known, header, 0);
    text_printf(&module->includes, "#include \"%s\"\n", header);
}

static void print_parameters(struct text *text, struct kernel *kernel) {
    struct kernel_launch *launch = &kernel->launch;

    for (int i = 0; i < kernel->step->nest.accesses.count; i++) {
        const struct access *access = thunk_access(kernel->step, i);
        if (access->buffer == INDEX_BUFFER || pointer_owner(kernel, i) != i)
            continue;

        text_printf(text, "%s%s%s *__restrict__ p%d", launch->argument_count > 0 ? ", " : "",
                    access->writes ? "" : "const ", type_name(access->type), i);
        launch->arguments[launch->argument_count++] = i;
    }

    if (kernel->takes_workspace) {
        text_add(text, ", void *workspace");
        launch->arguments[launch->argument_count++] = WORKSPACE_ARGUMENT;
    }
}

struct kernel_launch kernel_module_add(struct kernel_module *module,
                                       const struct conditions *conditions,
                                       const struct thunk *step, kernel_writer *write) {
    struct arena *arena = module->arena;
    struct kernel kernel = {conditions, step, .declarations.arena = arena, .body.arena = arena};
    int bits = needs_long_indices(&step->nest) ? 64 : 32;

    text_printf(&kernel.declarations, "using index = u%d;\nusing offset = s%d;\n", bits, bits);
    write(&kernel);

    /* All but the name, which is given only if the kernel is new. */
    struct text text = {.arena = arena};
    text_printf(&text, "%sextern \"C\" __global__ void __launch_bounds__(%u) KERNEL(",
                text_string(&kernel.declarations), kernel.launch.threads);
    print_parameters(&text, &kernel);
    text_printf(&text, ") {\n%s}\n", text_string(&kernel.body));

    kernel.launch.function = table_find(&module->known, text.bytes);
    if (kernel.launch.function >= 0)
        return kernel.launch;

    module->includes.arena = module->kernels.arena = arena;
    include(module, uses_complex_numbers(step) ? "complex.cuh" : "math.cuh");
    include(module, "memory.cuh");
    include(module, kernel.header);
    if (uses_series(step))
        include(module, "series.h");

    int number = kernel.launch.function = module->count++;
    table_set(arena, &module->known, text.bytes, number);
    text_printf(&module->kernels,
                "\n#define KERNEL kernel_%d\nnamespace scope_%d {\n%s}\n#undef KERNEL\n", number,
                number, text.bytes);
    return kernel.launch;
}

const char *kernel_module_source(const struct kernel_module *module) {
    return arena_printf(module->arena, "%s%s", text_string(&module->includes),
                        text_string(&module->kernels));
}
