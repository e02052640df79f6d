command_tests = executable(
    'command_tests',
    files(
        '../data/support.c',
        'conformance_test.c',
        'options_test.c',
        'run_test.c',
        'samples_test.c',
        'shell.c',
        'suite_test.c',
    ),
    c_args: test_args + '-DREPLAY_PATH="@0@"'.format(replay_sample.full_path()),
    dependencies: test_dependencies,
)
test('command', command_tests, args: '--verbose', depends: [command, replay_sample], timeout: 300)
