sources += files('dead_code.c', 'expand_dots.c', 'rewrite.c', 'scaled_dot.c', 'split_dot.c')
