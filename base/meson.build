sources += files('arena.c', 'error.c', 'table.c', 'text.c', 'version.c')
