/* The attribute table: each attribute's name, type and field. */
#include "ir/attributes.h"

#include <string.h>

static const char *const precisions[] = {"default", "high", "highest", NULL};

static const char *const algorithms[] = {
    [ALGORITHM_UNSET] = "unset",
    [ALGORITHM_F8_F32] = "dot_any_f8_any_f8_f32",
    [ALGORITHM_F8_F32_FAST] = "dot_any_f8_any_f8_f32_fast_accum",
    [ALGORITHM_F16_F16] = "dot_f16_f16_f16",
    [ALGORITHM_F16_F32] = "dot_f16_f16_f32",
    [ALGORITHM_BF16_BF16] = "dot_bf16_bf16_bf16",
    [ALGORITHM_BF16_F32] = "dot_bf16_bf16_f32",
    [ALGORITHM_BF16_X3] = "dot_bf16_bf16_f32_x3",
    [ALGORITHM_BF16_X6] = "dot_bf16_bf16_f32_x6",
    [ALGORITHM_BF16_X9] = "dot_bf16_bf16_f32_x9",
    [ALGORITHM_TF32] = "dot_tf32_tf32_f32",
    [ALGORITHM_TF32_X3] = "dot_tf32_tf32_f32_x3",
    [ALGORITHM_F32] = "dot_f32_f32_f32",
    [ALGORITHM_F64] = "dot_f64_f64_f64",
    NULL,
};

static const char *const semirings[] = {"plus_times", "min_plus", "plus_min", NULL};
static const char *const directions[] = {"EQ", "NE", "GE", "GT", "LE", "LT", NULL};
static const char *const comparisons[] = {"FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED", NULL};
static const char *const transposes[] = {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT", NULL};

static const char *const reducers[] = {
    "add", "multiply", "maximum", "minimum", "and", "or", "xor", NULL,
};

static const char *const combiners[] = {
    "assign", "add", "multiply", "maximum", "minimum", "and", "or", "xor", NULL,
};

#define AT(field) .offset = offsetof(struct attributes, field)

const struct attribute_info attribute_table[ATTRIBUTE_COUNT] = {
    [ATTRIBUTE_DIMENSIONS] = {"dimensions", FORM_LIST, AT(dimensions)},
    [ATTRIBUTE_LHS_BATCH_DIMS] = {"lhs_batch_dims", FORM_LIST, AT(lhs_batch_dims)},
    [ATTRIBUTE_LHS_CONTRACTING_DIMS] = {"lhs_contracting_dims", FORM_LIST,
                                        AT(lhs_contracting_dims)},
    [ATTRIBUTE_RHS_BATCH_DIMS] = {"rhs_batch_dims", FORM_LIST, AT(rhs_batch_dims)},
    [ATTRIBUTE_RHS_CONTRACTING_DIMS] = {"rhs_contracting_dims", FORM_LIST,
                                        AT(rhs_contracting_dims)},
    [ATTRIBUTE_LHS_RAGGED_DIMS] = {"lhs_ragged_dims", FORM_LIST, AT(lhs_ragged_dims)},
    [ATTRIBUTE_RHS_GROUP_DIMS] = {"rhs_group_dims", FORM_LIST, AT(rhs_group_dims)},
    [ATTRIBUTE_SLICE] = {"slice", FORM_TRIPLES, AT(slice)},
    [ATTRIBUTE_PADDING] = {"padding", FORM_TRIPLES, AT(padding)},
    [ATTRIBUTE_IOTA_DIMENSION] = {"iota_dimension", FORM_INTEGER, AT(iota_dimension)},
    [ATTRIBUTE_EXPONENT_BITS] = {"exponent_bits", FORM_INTEGER, AT(exponent_bits)},
    [ATTRIBUTE_MANTISSA_BITS] = {"mantissa_bits", FORM_INTEGER, AT(mantissa_bits)},
    [ATTRIBUTE_PRECISION] = {"operand_precision", FORM_CHOICE, AT(precision), precisions},
    [ATTRIBUTE_ALGORITHM] = {"algorithm", FORM_CHOICE, AT(algorithm), algorithms},
    [ATTRIBUTE_PINNED_ALGORITHM] = {"pinned_algorithm", FORM_INTEGER, AT(pinned_algorithm)},
    [ATTRIBUTE_SEMIRING] = {"semiring", FORM_CHOICE, AT(semiring), semirings},
    [ATTRIBUTE_DIRECTION] = {"direction", FORM_CHOICE, AT(direction), directions},
    [ATTRIBUTE_COMPARISON] = {"type", FORM_CHOICE, AT(comparison), comparisons},
    [ATTRIBUTE_REDUCER] = {"to_apply", FORM_CHOICE, AT(reducer), reducers},
    [ATTRIBUTE_TRANSPOSE_A] = {"transpose_a", FORM_CHOICE, AT(transpose_a), transposes},
    [ATTRIBUTE_LEFT_SIDE] = {"left_side", FORM_FLAG, AT(left_side)},
    [ATTRIBUTE_LOWER] = {"lower", FORM_FLAG, AT(lower)},
    [ATTRIBUTE_UNIT_DIAGONAL] = {"unit_diagonal", FORM_FLAG, AT(unit_diagonal)},
    [ATTRIBUTE_EQUATION] = {"equation", FORM_STRING, AT(equation)},
    [ATTRIBUTE_TARGET] = {"custom_call_target", FORM_STRING, AT(target)},
    [ATTRIBUTE_CONFIG] = {"backend_config", FORM_STRING, AT(config)},
    [ATTRIBUTE_OPERAND_ALIASES] = {"output_to_operand_aliasing", FORM_LIST, AT(operand_aliases)},
    [ATTRIBUTE_OFFSET_DIMS] = {"offset_dims", FORM_LIST, AT(offset_dims)},
    [ATTRIBUTE_COLLAPSED_SLICE_DIMS] = {"collapsed_slice_dims", FORM_LIST,
                                        AT(collapsed_slice_dims)},
    [ATTRIBUTE_START_INDEX_MAP] = {"start_index_map", FORM_LIST, AT(start_index_map)},
    [ATTRIBUTE_OPERAND_BATCHING_DIMS] = {"operand_batching_dims", FORM_LIST,
                                         AT(operand_batching_dims)},
    [ATTRIBUTE_INDICES_BATCHING_DIMS] = {"start_indices_batching_dims", FORM_LIST,
                                         AT(start_indices_batching_dims)},
    [ATTRIBUTE_INDEX_VECTOR_DIM] = {"index_vector_dim", FORM_INTEGER, AT(index_vector_dim)},
    [ATTRIBUTE_SLICE_SIZES] = {"slice_sizes", FORM_LIST, AT(slice_sizes)},
    [ATTRIBUTE_DYNAMIC_SLICE_SIZES] = {"dynamic_slice_sizes", FORM_LIST, AT(slice_sizes)},
    [ATTRIBUTE_CHANNEL] = {"channel_id", FORM_INTEGER, AT(channel)},
    [ATTRIBUTE_GROUPS] = {"replica_groups", FORM_GROUPS, AT(groups)},
    [ATTRIBUTE_PAIRS] = {"source_target_pairs", FORM_GROUPS, AT(groups)},
    [ATTRIBUTE_GLOBAL_IDS] = {"use_global_device_ids", FORM_FLAG, AT(uses_global_ids)},
    [ATTRIBUTE_UPDATE_WINDOW_DIMS] = {"update_window_dims", FORM_LIST, AT(offset_dims)},
    [ATTRIBUTE_INSERTED_WINDOW_DIMS] = {"inserted_window_dims", FORM_LIST,
                                        AT(collapsed_slice_dims)},
    [ATTRIBUTE_SCATTER_INDEX_MAP] = {"scatter_dims_to_operand_dims", FORM_LIST,
                                     AT(start_index_map)},
    [ATTRIBUTE_INPUT_BATCHING_DIMS] = {"input_batching_dims", FORM_LIST, AT(operand_batching_dims)},
    [ATTRIBUTE_SCATTER_BATCHING_DIMS] = {"scatter_indices_batching_dims", FORM_LIST,
                                         AT(start_indices_batching_dims)},
    [ATTRIBUTE_UNIQUE_INDICES] = {"unique_indices", FORM_FLAG, AT(unique_indices)},
    [ATTRIBUTE_COMBINER] = {"to_apply", FORM_CHOICE, AT(combiner), combiners},
    [ATTRIBUTE_DESCENDING] = {"descending", FORM_FLAG, AT(descending)},
    [ATTRIBUTE_K] = {"k", FORM_INTEGER, AT(k)},
};

struct attributes attributes_copy(struct arena *arena, const struct attributes *attributes) {
    struct attributes copy = *attributes;

    for (int attribute = 0; attribute < ATTRIBUTE_COUNT; attribute++) {
        enum attribute_form form = attribute_table[attribute].form;
        struct int_list *list = attribute_field(&copy, attribute);
        const char **string = attribute_field(&copy, attribute);

        if ((form == FORM_LIST || form == FORM_TRIPLES || form == FORM_GROUPS) && list->count > 0)
            list->items = arena_copy(arena, list->items, list->count, sizeof *list->items);
        if (form == FORM_STRING && *string)
            *string = arena_string(arena, *string, strlen(*string));
    }
    return copy;
}

int int_list_find(struct int_list list, int64_t value) {
    for (int i = 0; i < list.count; i++) {
        if (list.items[i] == value)
            return i;
    }
    return -1;
}
