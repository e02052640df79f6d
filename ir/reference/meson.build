sources += files(
    'bounds.c',
    'collectives.c',
    'dots.c',
    'exact.c',
    'indexed.c',
    'reference.c',
    'special.c',
    'sums.c',
)
