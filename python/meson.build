if meson.version().version_compare('>= 1.3')
    python = import('python').find_installation(pure: false)

    # It holds the whole library, and exports only its own entry.
    python.extension_module(
        '_native',
        files(
            'native/arrays.c',
            'native/devices.c',
            'native/module.c',
            'native/programs.c',
            'native/running.c',
        ),
        dependencies: dependencies,
        include_directories: public_includes,
        link_with: internal_library,
        link_args: '-Wl,--exclude-libs,ALL',
        limited_api: '3.10',
        subdir: 'dotrt',
        install: true,
    )
    install_subdir(
        'dotrt',
        install_dir: python.get_install_dir(),
        exclude_directories: ['__pycache__', '_torch/__pycache__'],
    )
else
    error('the Python package needs Meson 1.3')
endif
