#include "runtime/cuda/codegen/contraction_source.h"

#include "base/numbers.h"
#include "runtime/cuda/solvers/solver.h"
#include "thunks/explain/explain.h"

static void print_access(struct kernel *kernel, const struct nest *nest, const char *name,
                         int index) {
    static const char *const functions[] = {
        [ROLE_LOOP] = "loop", [ROLE_GROUP] = "group", [ROLE_BATCH] = "batch",
        [ROLE_M] = "m",       [ROLE_N] = "n",         [ROLE_K] = "k",
    };
    const struct access *access = &nest->accesses.items[index];
    struct text *text = &kernel->declarations;
    int minor = access_minor_axis(nest, access);

    text_printf(
        text,
        "struct %s {\nusing type = %s;\nstatic constexpr bool is_present = true, k_is_minor = %d;\n"
        "static offset start(const numbers &nest) { return %s; }\n",
        name, type_name(access->type), minor >= 0 && nest->roles[minor] == ROLE_K,
        kernel_start(kernel, index));

    for (enum role role = ROLE_LOOP; role <= ROLE_K; role++) {
        text_printf(text, "static offset %s(const numbers &nest, index i) { return ",
                    functions[role]);
        print_offset(kernel, text, nest, index, role, "i");
        text_add(text, "; }\n");
    }
    text_add(text, "};\n");
}

static void print_coefficient(struct text *text, const char *name, dotrt_type type,
                              struct coefficient value) {
    text_printf(text, "static auto %s() { return ", name);
    print_constant(text, type, (struct scalar){.real = value.real, .imag = value.imag});
    text_add(text, "; }\n");
}

/* The access of the addend or of the group sizes. A step with neither repeats its result. */
static int third_operand(const struct thunk *step) {
    return thunk_has_addend(step) || step->kind == THUNK_RAGGED ? ACCESS_ADDEND : ACCESS_RESULT;
}

static void print_epilogue(struct kernel *kernel, const struct nest *nest) {
    const struct contraction *contraction = &kernel->step->contraction;
    const struct epilogue *epilogue = &contraction->epilogue;
    struct text *text = &kernel->declarations;

    text_printf(text,
                "static constexpr bool relu = %d, gelu = %d, saturates = %d, has_block_scales = "
                "%d, has_mx_scales = %d, has_square_blocks = %d;\n",
                epilogue->activation == DOTRT_RELU, epilogue->activation == DOTRT_GELU,
                epilogue->saturates, epilogue->block_scales != BLOCKS_NONE,
                epilogue->block_scales == BLOCKS_MX, epilogue->block_scales == BLOCKS_SQUARE);
    if (epilogue->saturates)
        print_coefficient(
            text, "largest", contraction->accumulator,
            (struct coefficient){type_largest(thunk_access(kernel->step, ACCESS_RESULT)->type), 0});

    for (enum extra extra = 0; extra < EXTRA_COUNT; extra++) {
        if (epilogue->accesses[extra] > 0)
            print_access(kernel, nest, explain_extra(extra), epilogue->accesses[extra]);
        else
            text_printf(text, "using %s = absent;\n", explain_extra(extra));
    }
}

static void print_problem(struct kernel *kernel, const struct nest *nest) {
    const struct contraction *contraction = &kernel->step->contraction;
    struct text *text = &kernel->declarations;

    text_printf(text,
                "using index_type = index;\nusing offset_type = offset;\n"
                "using numbers_type = numbers;\nstruct problem {\nusing index = index_type;\n"
                "using offset = offset_type;\nusing numbers = numbers_type;\n"
                "using accumulator = %s;\n",
                type_name(contraction->accumulator));
    text_printf(text,
                "static constexpr bool conjugate_lhs = %d, conjugate_rhs = %d, has_alpha = %d, "
                "has_addend = %d;\n",
                contraction->conjugate[0], contraction->conjugate[1],
                contraction->epilogue.alpha.real != 1 || contraction->epilogue.alpha.imag != 0,
                thunk_has_addend(kernel->step));

    print_coefficient(text, "alpha", contraction->accumulator, contraction->epilogue.alpha);
    print_coefficient(text, "beta", contraction->accumulator, contraction->epilogue.beta);
    print_access(kernel, nest, "lhs", ACCESS_LHS);
    print_access(kernel, nest, "rhs", ACCESS_RHS);
    print_access(kernel, nest, "result", ACCESS_RESULT);
    print_access(kernel, nest, "extra", third_operand(kernel->step));
    print_epilogue(kernel, nest);
    text_add(text, "};\n");
}

/* If there are more tiles than a grid can have blocks, a block loops over several tiles. */
void print_contraction(struct kernel *kernel, const struct nest *nest, const char *function,
                       symint blocks) {
    kernel->launch.threads = CONTRACTION_THREADS;
    kernel->launch.blocks = sym_min(blocks, sym(MAX_BLOCKS));

    print_problem(kernel, nest);
    text_printf(&kernel->body, "%s(contraction<problem>{%s, %s, %s, %s, nest, {", function,
                kernel_pointer(kernel, ACCESS_LHS), kernel_pointer(kernel, ACCESS_RHS),
                kernel_pointer(kernel, ACCESS_RESULT),
                kernel_pointer(kernel, third_operand(kernel->step)));

    for (enum role role = ROLE_LOOP; role <= ROLE_K; role++)
        text_printf(&kernel->body, "%s%s", kernel_size(kernel, nest, role),
                    role < ROLE_K ? ", " : "}");

    for (enum extra extra = 0; extra < EXTRA_COUNT; extra++) {
        int access = kernel->step->contraction.epilogue.accesses[extra];
        text_printf(&kernel->body, ", %s", access > 0 ? kernel_pointer(kernel, access) : "nullptr");
    }
    text_add(&kernel->body, "});\n");
}

void print_tiled_contraction(struct kernel *kernel, const struct nest *nest, const char *tile,
                             int rows, int columns) {
    symint slots = sym_divide_up(nest_extent(nest, ROLE_M), rows);
    symint groups = nest_extent(nest, ROLE_GROUP);
    const char *method = "whole";

    if (kernel->step->kind == THUNK_RAGGED) {
        bool by_rows = kernel->step->contraction.ragged_role == ROLE_M;
        method = by_rows ? "ragged_rows" : "ragged_depth";
        slots = by_rows ? sym_add(slots, groups) : sym_multiply(slots, groups);
    }

    symint for_each_slot = sym_multiply(nest_extent(nest, ROLE_BATCH),
                                        sym_divide_up(nest_extent(nest, ROLE_N), columns));
    print_contraction(kernel, nest,
                      arena_printf(kernel->body.arena, "tiling<%s, problem>::%s", tile, method),
                      sym_multiply(slots, for_each_slot));
}
