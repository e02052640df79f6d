data_tests = executable(
    'data_tests',
    files(
        'compare_test.c',
        'memory_test.c',
        'names_test.c',
        'npy_test.c',
        'randomize_test.c',
        'safetensors_test.c',
        'write_test.c',
    ),
    objects: [allocation_hooks, data_support],
    c_args: test_args,
    dependencies: test_dependencies,
    link_args: wrap_allocations,
)
test('data', data_tests, timeout: 300)

subdir('fuzz')
