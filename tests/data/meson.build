data_tests = executable(
    'data_tests',
    files(
        '../support/allocations.c',
        'compare_test.c',
        'memory_test.c',
        'names_test.c',
        'npy_test.c',
        'randomize_test.c',
        'safetensors_test.c',
        'support.c',
        'write_test.c',
    ),
    c_args: test_args,
    dependencies: test_dependencies,
    link_args: wrap_allocations,
)
test('data', data_tests, timeout: 300)

subdir('fuzz')
