#include "runtime/cuda/codegen/kernel.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/cuda/codegen/pdl_prefetch.h"

/* The limit for 32-bit indices. It leaves room for an index to run a block or a tile past the
 * end. */
#define LARGEST_SHORT_INDEX (INT32_MAX - (1 << 20))

/* An in-place read uses the pointer of the write, so that every pointer can be __restrict__. */
static int pointer_owner(const struct kernel *kernel, int access) {
    return plan_writing_access(kernel->conditions->plan, kernel->step, access);
}

const char *kernel_pointer(const struct kernel *kernel, int access) {
    const struct access *own = thunk_access(kernel->step, access);

    if (own->buffer == INDEX_BUFFER)
        return "indices{}";
    if (own->buffer == ON_CHIP_BUFFER)
        return arena_printf(kernel->body.arena, "records::of<%s>()", type_name(own->type));
    return arena_printf(kernel->body.arena, "p%d", pointer_owner(kernel, access));
}

bool kernel_takes_pointer(const struct kernel *kernel, int access) {
    return thunk_access(kernel->step, access)->buffer >= 0 &&
           pointer_owner(kernel, access) == access;
}

int kernel_alignment(const struct kernel *kernel, int access) {
    int buffer = thunk_access(kernel->step, access)->buffer;
    const int *alignments = kernel->conditions->alignments;
    return buffer >= 0 && alignments ? alignments[buffer] : PORT_ALIGNMENT;
}

/* The product of the extents of one role among the axes from `first` up to `end`. */
static const char *extents_text(const struct kernel *kernel, const struct nest *nest,
                                enum role role, int first, int end) {
    struct text factors = {.arena = kernel->body.arena};
    int64_t size = 1;

    for (int axis = first; axis < end; axis++) {
        struct slot_use use = kernel->slots.uses[axis];
        if (nest->roles[axis] != role)
            continue;

        size *= use.factor ? use.factor : nest->extents[axis].value;
        if (use.factor)
            text_printf(&factors, " * nest.at[%d]", use.slot);
    }
    return arena_printf(factors.arena, "index(%" PRId64 "%s)", size, text_string(&factors));
}

const char *kernel_size(const struct kernel *kernel, const struct nest *nest, enum role role) {
    return extents_text(kernel, nest, role, 0, nest->rank);
}

const char *kernel_extent(const struct kernel *kernel, int axis) {
    const struct nest *nest = &kernel->step->nest;
    return extents_text(kernel, nest, nest->roles[axis], axis, axis + 1);
}

static const char *offset_text(const struct kernel *kernel, int place) {
    struct slot_use use = kernel->slots.uses[place];
    if (use.factor)
        return arena_printf(kernel->body.arena, "offset(%" PRId64 " * nest.at[%d])", use.factor,
                            use.slot);
    return arena_printf(kernel->body.arena, "offset(%" PRId64 ")",
                        nest_number(&kernel->step->nest, place).value);
}

const char *kernel_stride(const struct kernel *kernel, int access, int axis) {
    return offset_text(kernel, place_of_start(&kernel->step->nest, access) + 1 + axis);
}

const char *kernel_start(const struct kernel *kernel, int access) {
    return offset_text(kernel, place_of_start(&kernel->step->nest, access));
}

static bool has_role_before(const struct nest *nest, int axis, enum role role) {
    while (--axis >= 0) {
        if (nest->roles[axis] == role)
            return true;
    }
    return false;
}

void print_offset(const struct kernel *kernel, struct text *text, const struct nest *nest,
                  int access, enum role role, const char *position) {
    const struct access *own = &nest->accesses.items[access];
    int terms = 0;

    for (int axis = nest->rank - 1; axis >= 0; axis--) {
        if (nest->roles[axis] != role)
            continue;

        int inner = axis;
        while (axis > 0 && nest->roles[axis - 1] == role && access_folds(nest, own, axis - 1, axis))
            axis--;
        if (own->strides[inner].value == 0)
            continue;

        text_printf(text, "%soffset((%s) / %s", terms++ > 0 ? " + " : "", position,
                    extents_text(kernel, nest, role, inner + 1, nest->rank));
        if (has_role_before(nest, axis, role))
            text_printf(text, " %% %s", extents_text(kernel, nest, role, axis, inner + 1));
        text_printf(text, ") * %s", kernel_stride(kernel, access, inner));
    }

    if (terms == 0)
        text_add(text, "offset(0)");
}

/* Constants are printed as bit patterns, which neither a locale nor rounding can change. */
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
        symint lowest, highest;
        access_range(nest, access, &lowest, &highest);

        int64_t reach = sym_highest(sym_subtract(highest, lowest)) +
                        sym_highest(nest_number(nest, place_of_start(nest, i)));
        if (access->buffer != ON_CHIP_BUFFER && reach > LARGEST_SHORT_INDEX)
            return true;
    }
    return false;
}

static bool uses_complex_numbers(const struct thunk *step) {
    bool uses = false;
    for (int i = 0; i < step->nest.accesses.count; i++)
        uses |= type_kind(thunk_access(step, i)->type) == KIND_COMPLEX;
    for (int i = 0; thunk_has_nodes(step) && i < step->expression.nodes.count; i++)
        uses |= type_kind(step->expression.nodes.items[i].type) == KIND_COMPLEX;
    return uses;
}

static bool uses_special_functions(const struct thunk *step) {
    for (int i = 0; thunk_has_nodes(step) && i < step->expression.nodes.count; i++) {
        enum op op = step->expression.nodes.items[i].op;
        if (op == OP_DIGAMMA || op == OP_BESSEL_I1E || op == OP_POLYGAMMA || op == OP_ZETA)
            return true;
    }
    return false;
}

static void print_bounds(struct text *text, const struct kernel *kernel) {
    const struct kernel_launch *launch = &kernel->launch;

    if (launch->cluster > 1)
        text_printf(text, "__cluster_dims__(%d) ", launch->cluster);

    text_printf(text, "__launch_bounds__(%u", launch->threads);
    if (launch->occupancy > 0)
        text_printf(text, ", %d", launch->occupancy);
    text_add(text, ")");
}

static void print_parameters(struct text *text, struct kernel *kernel) {
    struct kernel_launch *launch = &kernel->launch;

    if (launch->map_count > 0) {
        text_printf(text, "const __grid_constant__ tensor_maps<%d> maps, ", launch->map_count);
        launch->arguments[launch->argument_count++] = MAPS_ARGUMENT;
    }
    if (launch->takes_pdl_hints) {
        text_printf(text, "const __grid_constant__ pdl_hints<%d> hints, ", MAX_PREFETCHES);
        launch->arguments[launch->argument_count++] = PDL_HINTS_ARGUMENT;
    }
    if (launch->takes_workspace) {
        text_add(text, "void *workspace, ");
        launch->arguments[launch->argument_count++] = WORKSPACE_ARGUMENT;
    }
    if (kind_is_generated(kernel->step->kind)) {
        text_add(text, "const __grid_constant__ table members");
        launch->arguments[launch->argument_count++] = TABLE_ARGUMENT;
        return;
    }

    for (int i = 0, count = 0; i < kernel->step->nest.accesses.count; i++) {
        const struct access *access = thunk_access(kernel->step, i);
        if (!kernel_takes_pointer(kernel, i))
            continue;

        /* ptxas would move loads above pdl_wait if their pointer were both const and
         * __restrict__. */
        bool is_restricted = access->writes || !launch->uses_pdl;

        text_printf(text, "%s%s%s *%sp%d", count++ > 0 ? ", " : "", access->writes ? "" : "const ",
                    type_name(access->type), is_restricted ? "__restrict__ " : "", i);
        launch->arguments[launch->argument_count++] = i;
    }

    if (launch->table) {
        text_add(text, ", const __grid_constant__ numbers nest");
        launch->arguments[launch->argument_count++] = TABLE_ARGUMENT;
    }
}

/* Returns the statements that go before the writer's body. They include the PDL wait, unless the
 * body has its own. */
static const char *add_pdl_hints(struct kernel *kernel) {
    struct kernel_launch *launch = &kernel->launch;
    if (!step_takes_pdl_hints(kernel->conditions->plan, kernel->step))
        return "";

    bool waits_by_itself = launch->uses_pdl;
    launch->takes_pdl_hints = launch->uses_pdl = true;
    return waits_by_itself ? "hints.apply();\n" : "hints.apply();\npdl_wait();\n";
}

/* The table of a kernel without members has only its slots. */
static void add_slots(struct arena *arena, struct kernel *kernel) {
    LIST(struct word) words = {0};
    kernel->slots = find_slots(arena, &kernel->step, 1, kernel->conditions->is_general);

    for (int i = 0; i < kernel->slots.values.count; i++)
        APPEND(arena, &words, (struct word){.access = -1, *kernel->slots.values.items[i]});
    kernel->launch.table = words.items;
    kernel->launch.table_words = words.count;
}

struct written_kernel kernel_write(struct arena *arena, const struct conditions *conditions,
                                   const struct thunk *step, kernel_writer *write) {
    struct kernel kernel = {conditions, step, .declarations.arena = arena, .body.arena = arena};
    bool is_long = false, is_complex = false, has_special_functions = false;

    for (int i = 0; i < thunk_member_count(step); i++) {
        is_long |= needs_long_indices(&thunk_member(step, i)->nest);
        is_complex |= uses_complex_numbers(thunk_member(step, i));
        has_special_functions |= uses_special_functions(thunk_member(step, i));
    }

    if (!kind_is_generated(step->kind))
        add_slots(arena, &kernel);

    text_printf(&kernel.declarations,
                "using index = u%d;\nusing offset = s%d;\nusing numbers = nest_numbers<%d>;\n",
                is_long ? 64 : 32, is_long ? 64 : 32, (int)max64(1, kernel.launch.table_words));
    write(&kernel);
    const char *start = add_pdl_hints(&kernel);

    /* The function is named by the macro KERNEL, which a module defines, so that equal kernels have
     * equal text. */
    struct text text = {.arena = arena};
    text_printf(&text, "%sextern \"C\" __global__ void ", text_string(&kernel.declarations));
    print_bounds(&text, &kernel);
    text_add(&text, " KERNEL(");
    print_parameters(&text, &kernel);
    text_printf(&text, ") {\n%s%s%s}\n", kernel.slots.values.count > 0 ? "" : "numbers nest;\n",
                start, text_string(&kernel.body));

    return (struct written_kernel){
        text.bytes,
        {is_complex ? "common/complex.cuh" : "common/math.cuh", "common/memory.cuh", kernel.header,
         has_special_functions ? "special_functions.h" : NULL,
         kernel.launch.takes_pdl_hints ? "arch/pdl_prefetch.cuh" : NULL},
        kernel.launch,
        kernel.fallback,
    };
}

static void include(struct kernel_module *module, const char *header) {
    if (!header || table_find(&module->known, header) >= 0)
        return;

    table_set(module->arena, &module->known, header, 0);
    text_printf(&module->includes, "#include \"%s\"\n", header);
}

void kernel_module_add(struct kernel_module *module, const struct written_kernel *kernel) {
    if (table_find(&module->known, kernel->text) >= 0)
        return;

    module->includes.arena = module->arena;
    for (int i = 0; i < MAX_HEADERS; i++)
        include(module, kernel->headers[i]);

    const char *text = arena_string(module->arena, kernel->text, strlen(kernel->text));
    int number = module->texts.count;

    APPEND(module->arena, &module->texts, text);
    table_set(module->arena, &module->known, text, number);
}

const char *kernel_module_source(const struct kernel_module *module, int part, int parts) {
    struct text source = {.arena = module->arena};
    text_add(&source, text_string(&module->includes));

    for (int i = part; i < module->texts.count; i += parts)
        text_printf(&source,
                    "\n#define KERNEL kernel_%d\nnamespace scope_%d {\n%s}\n#undef KERNEL\n", i, i,
                    module->texts.items[i]);
    return text_string(&source);
}
