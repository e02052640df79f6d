sources += files('bounds.c', 'dots.c', 'exact.c', 'reference.c', 'special.c', 'sums.c')
