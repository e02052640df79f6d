if not cc.has_argument('-fsanitize=fuzzer-no-link')
    subdir_done()
endif

foreach format : ['npy', 'safetensors']
    executable(
        'fuzz_' + format,
        files(format + '_fuzzer.c', 'harness.c'),
        c_args: '-fsanitize=fuzzer',
        link_args: '-fsanitize=fuzzer',
        dependencies: internal_dep,
        build_by_default: false,
    )
endforeach
