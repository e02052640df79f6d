command_tests = executable(
    'command_tests',
    files(
        '../data/support.c',
        'conformance_test.c',
        'dumps_test.c',
        'options_test.c',
        'plans_test.c',
        'run_test.c',
        'samples_test.c',
        'shell.c',
        'suite_test.c',
    ),
    c_args: test_args + '-DSAMPLES_DIR="@0@"'.format(meson.project_build_root()),
    dependencies: test_dependencies,
)
test('command', command_tests, args: '--verbose', depends: [command, samples], timeout: 300)
