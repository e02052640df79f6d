criterion = dependency('criterion', required: get_option('tests'))
if not criterion.found()
    subdir_done()
endif

test_args = ['-DTESTS_DIR="@0@"'.format(meson.current_source_dir())]
test_dependencies = [criterion, internal_dep]

subdir('formats')
subdir('data')
