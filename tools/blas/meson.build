libdotrt_blas = shared_library(
    'dotrt_blas',
    files('collect.c', 'engine.c', 'repeat_counter.c', 'next.c', 'routines.c'),
    dependencies: [dotrt_dep, dependency('dl'), dependency('threads'), openblas],
    # No symbol of OpenBLAS is named, since next.c looks each one up.
    link_args: [
        '-Wl,--no-as-needed',
        '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    ],
    link_depends: 'exports.map',
    version: meson.project_version(),
    soversion: soversion,
    install: true,
    install_rpath: '$ORIGIN',
)
