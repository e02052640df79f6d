sources += files('bounds.c', 'exact.c', 'reference.c', 'sums.c')
