formats_test = executable(
    'formats_test',
    '../support/trial.c',
    'batch_norm_test.c',
    'builder_test.c',
    'collectives_test.c',
    'custom_call_test.c',
    'hlo_test.c',
    'indexing_test.c',
    'json_test.c',
    'labels_test.c',
    'limits_test.c',
    'literal_test.c',
    'mlir_test.c',
    'named_test.c',
    'parts_test.c',
    'producers_test.c',
    'running.c',
    'support.c',
    'writer_test.c',
    c_args: test_args,
    dependencies: test_dependencies,
)
test('formats', formats_test, args: '--verbose', timeout: 300)

formats_memory_test = executable(
    'formats_memory_test',
    '../support/allocations.c',
    'memory_test.c',
    'support.c',
    c_args: test_args,
    link_args: wrap_allocations,
    dependencies: test_dependencies,
)
test('formats memory', formats_memory_test, timeout: 300)

subdir('fuzz')
