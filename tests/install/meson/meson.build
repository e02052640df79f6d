project('consumer', 'c')

executable('replay', 'replay.c', dependencies: dependency('dotrt', fallback: 'dotrt'))
