formats_test = executable(
    'formats_test',
    'batch_norm_test.c',
    'builder_test.c',
    'collectives_test.c',
    'custom_call_test.c',
    'hlo_test.c',
    'indexing_test.c',
    'json_shorthand_test.c',
    'json_test.c',
    'labels_test.c',
    'limits_test.c',
    'literal_test.c',
    'mlir_test.c',
    'named_test.c',
    'parts_test.c',
    'producers_test.c',
    'regions_test.c',
    'running.c',
    'writer_test.c',
    objects: [formats_support, trial],
    c_args: test_args,
    dependencies: test_dependencies,
)

# One test needs a locale with a decimal comma, which few machines have installed. glibc leaks
# memory when LOCPATH is set, so sanitized builds do without.
localedef = find_program('localedef', required: false)
locales = []
locale_path = {}
if localedef.found() and fs.exists('/usr/share/i18n/locales/de_DE') and get_option('b_sanitize') == 'none'
    locales = custom_target(
        output: 'de_DE',
        command: [localedef, '--inputfile=de_DE', '--charmap=ISO-8859-1', '@OUTPUT@'],
    )
    locale_path = {'LOCPATH': meson.current_build_dir()}
endif
test('formats', formats_test, args: '--verbose', depends: locales, env: locale_path, timeout: 300)

formats_memory_test = executable(
    'formats_memory_test',
    'memory_test.c',
    objects: [allocation_hooks, formats_support],
    c_args: test_args,
    link_args: wrap_allocations,
    dependencies: test_dependencies,
)
test('formats memory', formats_memory_test, timeout: 300)

# Debian's packages are for Debian's Python, which need not be the first on the path.
foreach name : ['/usr/bin/python3', 'python3']
    validator = find_program(name, required: false)
    if validator.found() and run_command(
        validator, '-c', 'from jsonschema import Draft202012Validator', check: false,
    ).returncode() == 0
        test('schema', validator, args: [files('schema_test.py'), command], timeout: 120)
        break
    endif
endforeach

subdir('fuzz')
