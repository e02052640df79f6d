criterion = dependency('criterion', required: get_option('tests'))
if not criterion.found()
    subdir_done()
endif

test_args = ['-DTESTS_DIR="@0@"'.format(meson.current_source_dir())]
test_dependencies = [criterion, internal_dep]

subdir('formats')
subdir('data')
subdir('command')

support = static_library(
    'test_support',
    files(
        'support/every_operation.c',
        'support/random_dots.c',
        'support/random_glue.c',
        'support/random_program.c',
        'support/random_values.c',
        'support/trial.c',
    ),
    dependencies: internal_dep,
)

executable('soak', 'soak.c', link_with: support, dependencies: internal_dep)

test_sources = files(
    'cases_test.c',
    'check_test.c',
    'einsum_test.c',
    'interface_test.c',
    'operations_test.c',
    'plan_test.c',
    'precision_test.c',
    'semantics_test.c',
    'types_test.c',
    'random_test.c',
    'support/harness.c',
)
if has_cuda
    test_sources += files('nvrtc_test.c')
endif

library_tests = executable(
    'library_tests',
    test_sources,
    c_args: test_args,
    link_with: support,
    dependencies: test_dependencies,
)
test('library', library_tests, timeout: 900)
