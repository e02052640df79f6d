sources += files(
    'attributes.c',
    'contraction.c',
    'custom_call.c',
    'dot.c',
    'dot_rules.c',
    'dynamic.c',
    'einsum.c',
    'einsum_order.c',
    'einsum_parse.c',
    'elementwise_rules.c',
    'expand.c',
    'ops.c',
    'program.c',
    'scalar.c',
    'shape.c',
    'shape_rules.c',
    'sized.c',
    'sizing.c',
    'specialize.c',
    'types.c',
)

subdir('passes')
subdir('reference')
subdir('formats')
subdir('data')
subdir('suite')
