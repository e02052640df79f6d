sources += files(
    'binding.c',
    'check.c',
    'commands.c',
    'cpu/apply_complex.c',
    'cpu/apply_integer.c',
    'cpu/apply_real.c',
    'cpu/backend.c',
    'cpu/block_convert.c',
    'cpu/block_memory.c',
    'cpu/blocks.c',
    'cpu/groups.c',
    'cpu/loops.c',
    'cpu/openblas.c',
    'cpu/openblas_ragged.c',
    'cpu/openblas_trsm.c',
    'cpu/tiled_copy.c',
    'device.c',
    'executable.c',
    'observe.c',
)

subdir('cuda')
