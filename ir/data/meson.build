sources += files(
    'arrays.c',
    'compare.c',
    'elements.c',
    'npy.c',
    'print.c',
    'outputs.c',
    'randomize.c',
    'read.c',
    'safetensors.c',
    'spreads.c',
    'stream.c',
    'write.c',
)
