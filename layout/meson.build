sources += files('assign.c', 'gemm.c', 'match.c', 'nest.c', 'offsets.c', 'tiling.c', 'view.c')
