if mpi.found() and find_program('mpirun', required: get_option('mpi')).found()
    embedder = executable('embedder', 'embedder.c', dependencies: [dotrt_dep, mpi, dependency('threads')])

    ranks_tests = executable(
        'ranks_tests',
        files('failures_test.c', 'values_test.c'),
        objects: data_support,
        c_args: test_args + '-DEMBEDDER="@0@"'.format(embedder.full_path()),
        link_with: shell,
        dependencies: test_dependencies,
    )

    # The ranks mostly wait for mpirun, so they run beside the longest suite.
    test(
        'ranks',
        ranks_tests,
        args: '-j1',
        depends: [command, embedder, mpi_module],
        priority: 3,
        timeout: 300,
    )
endif

# The fake NCCL has NCCL's soname, so it is already loaded when dotrt opens that name.
if has_nccl
    stand_in = shared_library(
        'nccl',
        'nccl_stand_in.c',
        c_args: cuda_args + '-Wno-missing-prototypes', # NCCL's header has two that are not
        include_directories: private_includes,
        soversion: '2',
    )

    nccl_tests = executable(
        'nccl_tests',
        'nccl_calls_test.c',
        c_args: test_args,
        link_with: [support, stand_in],
        dependencies: test_dependencies,
    )
    test('nccl', nccl_tests)
endif
