project(
    'dotrt',
    'c',
    version: '0.1.0',
    license: 'Apache-2.0',
    meson_version: '>= 1.0',
    default_options: ['c_std=c11', 'warning_level=3', 'debug=true', 'optimization=3'],
)

cc = meson.get_compiler('c')
fs = import('fs')

add_project_arguments(
    '-D_DEFAULT_SOURCE',
    '-D_XOPEN_SOURCE=700',
    cc.get_supported_arguments(
        '-Wshadow',
        '-Wstrict-prototypes',
        '-Wmissing-prototypes',
        '-Wvla',
        '-Wno-missing-field-initializers',
        '-fno-math-errno',
    ),
    language: 'c',
)

public_includes = include_directories('include')
private_includes = include_directories('.', 'include')

sources = []
library_args = ['-DDOTRT_VERSION="@0@"'.format(meson.project_version())]
dependencies = [
    cc.find_library('m'),
    dependency('dl'),
    dependency('jansson'),
    dependency('openblas'),
    dependency('threads'),
]

subdir('base')
subdir('ir')
subdir('layout')
subdir('thunks')
subdir('runtime')

# The tests link these objects directly, to reach what the shared library hides.
internal_library = static_library(
    'dotrt_internal',
    sources,
    c_args: library_args,
    dependencies: dependencies,
    include_directories: private_includes,
    gnu_symbol_visibility: 'hidden',
    pic: true,
)
internal_dep = declare_dependency(
    link_with: internal_library,
    dependencies: dependencies,
    include_directories: private_includes,
)

libdotrt = shared_library('dotrt', link_whole: internal_library, dependencies: dependencies)
dotrt_dep = declare_dependency(link_with: libdotrt, include_directories: public_includes)

command = executable(
    'dotrt',
    files(
        'tools/arguments.c',
        'tools/bench.c',
        'tools/job.c',
        'tools/main.c',
        'tools/memory.c',
        'tools/run.c',
        'tools/show.c',
        'tools/test.c',
    ),
    dependencies: [dotrt_dep, cc.find_library('m'), dependency('jansson')],
)

replay_sample = executable('replay', 'samples/replay.c', dependencies: dotrt_dep)

subdir('tests')
