sources += files(
    'common.c',
    'constants.c',
    'dead_code.c',
    'effects.c',
    'expand_collectives.c',
    'expand_dots.c',
    'fp8_dots.c',
    'reassociate.c',
    'rewrite.c',
    'scaled_dot.c',
    'siblings.c',
    'split_dot.c',
)
