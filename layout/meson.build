sources += files('assign.c', 'digits.c', 'gemm.c', 'match.c', 'nest.c', 'offsets.c', 'tiling.c', 'view.c')
