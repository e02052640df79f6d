sources += files(
    'arena.c',
    'arguments.c',
    'cache.c',
    'digest.c',
    'error.c',
    'lock.c',
    'output.c',
    'records.c',
    'table.c',
    'text.c',
    'version.c',
)
