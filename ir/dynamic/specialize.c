/* Specializes a program with dynamic shapes: replays its recorded requests at given sizes. */
#include "ir/dynamic/declare.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "ir/control/regions.h"
#include "ir/dynamic/buckets.h"
#include "ir/dynamic/size_rules.h"
#include "ir/dynamic/symbolic.h"
#include "ir/rules/custom_call.h"

enum {
    MAX_SIZES_SHOWN = 8
};

struct replay {
    dotrt_program *program;
    const symint *sizes;
    int *values; /* maps each value of the general program to its value in the new program */
};

struct shape_text sizes_text(const dotrt_program *general, const int64_t *sizes) {
    struct shape_text text = {""};

    for (int i = 0; i < general->dimensions.count && i <= MAX_SIZES_SHOWN; i++) {
        size_t used = strlen(text.string);
        snprintf(text.string + used, sizeof text.string - used,
                 i == MAX_SIZES_SHOWN ? "%s..." : "%s%s=%" PRId64, i > 0 ? ", " : "",
                 general->dimensions.items[i].name, sizes[i]);
    }
    return text;
}

static dotrt_error *replay_instruction(struct replay *replay, int value,
                                       const struct instruction *declared) {
    dotrt_program *program = replay->program;
    int *operands = NEW_ARRAY(&program->arena, int, declared->operand_count);
    for (int i = 0; i < declared->operand_count; i++)
        operands[i] = replay->values[declared->operands[i]];

    struct request request = request_like(declared, operands);
    const struct instruction *bounded =
        request.operand_count > 0 ? program_at(program->general, declared->operands[0]) : NULL;

    return program_add_at_sizes(program, &request, declared->dynamic, replay->sizes, bounded,
                                &replay->values[value]);
}

/* Returns the bits from a port's first element to its last. */
static symint port_bits(const dotrt_program *program, const struct port *port) {
    const dotrt_shape *shape = &port->declared.shape;
    struct sym_dims dims = program_dims(program, port->value);
    symint span = sym_dims_elements(&dims);

    if (port->keeps_strides && span.value > 0) {
        span = sym(1);
        for (int d = 0; d < dims.rank; d++)
            span = sym_add(span, sym_times(sym_plus(dims.at[d], -1), shape->strides[d]));
    }
    return sym_times(span, type_bits(shape->type));
}

static dotrt_error *replay_result(dotrt_program *program, const int *values, struct port port) {
    dotrt_shape *shape = &port.declared.shape;
    int alias = port.declared.alias;

    port.value = values[port.value];
    TRY(shape_resize(shape, program_shape(program, port.value)->dims, port.keeps_strides));

    /* Whether a 4-bit array fills its last byte, or has gaps, may change with each size. */
    if (type_bits(shape->type) == 4 && port.keeps_strides)
        sym_pin(port_bits(program, &port));
    if (alias >= 0) {
        symint bits = port_bits(program, &program->ports[DOTRT_PARAMETERS].items[alias]);
        sym_guard_equal(sym_divide_up(port_bits(program, &port), 8), sym_divide_up(bits, 8));
    }

    TRY(program_add_result(program, port.value, shape, alias));
    program_last_port(program, DOTRT_RESULTS)->keeps_strides = port.keeps_strides;
    return NULL;
}

dotrt_error *program_begin_replay(dotrt_program *general, dotrt_program **program) {
    TRY(program_create(general->name, program));
    (*program)->grid = general->grid;
    (*program)->annotations = general->annotations;
    (*program)->general = program_retain(general);
    return NULL;
}

dotrt_error *program_replay_requests(dotrt_program *program, const symint *sizes, int *values) {
    const dotrt_program *general = program->general;
    struct replay replay = {program, sizes};
    replay.values = values;

    int64_t *top = NEW_ARRAY(&program->arena, int64_t, general->dimensions.count);
    for (int i = 0; i < general->dimensions.count; i++)
        top[i] = sizes[i].value;
    program->sizes = top;

    for (int value = 0; value < general->instructions.count; value++) {
        const struct instruction *declared = program_declared(general, value);
        if (declared)
            TRY(program_blame(general, declared->name,
                              replay_instruction(&replay, value, declared)));
    }

    return NULL;
}

dotrt_error *program_replay(dotrt_program *program, const symint *sizes) {
    const dotrt_program *general = program->general;
    int *values = NEW_ARRAY(&program->arena, int, general->instructions.count);
    TRY(program_replay_requests(program, sizes, values));

    for (int value = 0; value < program->instructions.count; value++) {
        if (program_at(program, value)->op == OP_CUSTOM_CALL)
            TRY(program_blame(program, program_at(program, value)->name,
                              verify_operand_aliases(program, value)));
    }

    for (int i = 0; i < general->ports[DOTRT_PARAMETERS].count; i++)
        program->ports[DOTRT_PARAMETERS].items[i].keeps_strides =
            general->ports[DOTRT_PARAMETERS].items[i].keeps_strides;
    for (int i = 0; i < general->ports[DOTRT_RESULTS].count; i++)
        TRY(replay_result(program, values, general->ports[DOTRT_RESULTS].items[i]));

    program_inherit_ports(program, general);
    return NULL;
}

static dotrt_error *replay_at(dotrt_program *program, const int64_t *sizes) {
    GUARD_ALLOCATIONS();
    symint *fixed = NEW_ARRAY(&program->arena, symint, program->general->dimensions.count);

    for (int i = 0; i < program->general->dimensions.count; i++)
        fixed[i] = sym(sizes[i]);
    return program_replay(program, fixed);
}

dotrt_error *program_specialize(dotrt_program *general, const int64_t *sizes,
                                dotrt_program **specialized) {
    dotrt_program *program;
    TRY(program_begin_replay(general, &program));

    dotrt_error *error = replay_at(program, sizes);
    if (error) {
        dotrt_program_release(program);
        return error_wrap(error, "with %s", sizes_text(general, sizes).string);
    }

    *specialized = program;
    return NULL;
}

dotrt_error *program_try_sizes(dotrt_program *general, const int64_t *sizes) {
    dotrt_program *specialized = NULL;
    TRY(program_specialize(general, sizes, &specialized));

    dotrt_program_release(specialized);
    return NULL;
}

/* A program need not be valid at every size, since it may cut a dimension into blocks. But a
 * program that is valid neither just below its bounds, nor at half of the bounds, nor at 0, nor
 * a period below its bounds has a number where a named dimension belongs. */
dotrt_error *program_verify_sizes(dotrt_program *program) {
    dotrt_error *first = NULL;
    TRY(verify_regions(program));
    if (program->dimensions.count == 0)
        return NULL;
    TRY(find_size_rules(program));
    if (program->has_chosen_bounds)
        return NULL;

    for (int attempt = 0; attempt < 4; attempt++) {
        int64_t sizes[MAX_DIMENSIONS] = {0};
        for (int i = 0; i < program->dimensions.count; i++) {
            int64_t bound = program->dimensions.items[i].value;
            int64_t step = program->size_rules[i].period;
            sizes[i] = (int64_t[]){bound - 1, bound / 2, 0, bound - step}[attempt];
        }
        if (attempt == 3 && !apply_ties(program, sizes))
            break;

        dotrt_error *error = program_try_sizes(program, sizes);
        if (!error || dotrt_error_code(error) == DOTRT_OUT_OF_MEMORY) {
            dotrt_error_free(first);
            return error;
        }
        first = error_first(first, error);
    }
    return first ? error_wrap(first, "the program holds only at its bounds") : NULL;
}

dotrt_error *program_read_sizes(const dotrt_program *program, const dotrt_size *given, size_t count,
                                int64_t *sizes) {
    const dotrt_size *bounds = program->dimensions.items;
    if (count > 0 && !given)
        return INVALID("the sizes are NULL, but their count is %zu", count);

    for (int i = 0; i < program->dimensions.count; i++)
        sizes[i] = -1;

    for (size_t i = 0; i < count; i++) {
        const char *name = given[i].name ? given[i].name : "";
        bool is_in_order = i < (size_t)program->dimensions.count &&
                           (name == bounds[i].name || strcmp(name, bounds[i].name) == 0);
        int known = is_in_order ? (int)i : program_find_dimension(program, name);

        if (known < 0)
            continue;
        if (sizes[known] >= 0)
            return INVALID("the size of '%s' is given twice", name);
        if (given[i].value < 0 || given[i].value > bounds[known].value)
            return INVALID("'%s' is %" PRId64 ", but must be from 0 to %" PRId64, name,
                           given[i].value, bounds[known].value);
        sizes[known] = given[i].value;
    }

    for (int i = 0; i < program->dimensions.count; i++) {
        if (sizes[i] < 0)
            return INVALID("no size is given for '%s', which may be up to %" PRId64, bounds[i].name,
                           bounds[i].value);
    }
    return NULL;
}

dotrt_error *dotrt_program_specialize(dotrt_program *program, const dotrt_size *sizes,
                                      size_t size_count, dotrt_program **specialized) {
    REQUIRE_OUTPUT(specialized);
    REQUIRE(program);

    int64_t values[MAX_DIMENSIONS] = {0};
    TRY(program_read_sizes(program, sizes, size_count, values));
    TRY(verify_sizes_agree(program, values));
    if (program->dimensions.count > 0)
        return program_specialize(program, values, specialized);

    *specialized = program_retain(program);
    return NULL;
}
