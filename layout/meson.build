sources += files('assign.c', 'mixed_radix.c', 'gemm.c', 'match.c', 'nest.c', 'offsets.c', 'tiling.c', 'view.c')
