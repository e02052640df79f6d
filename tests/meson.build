criterion = dependency(
    'criterion',
    required: get_option('tests').require(openblas.found(), error_message: 'they need OpenBLAS'),
)
if not criterion.found()
    subdir_done()
endif

test_args = library_args + [
    '-DTESTS_DIR="@0@"'.format(meson.current_source_dir()),
    '-DCOMMAND_PATH="@0@"'.format(command.full_path()),
]
if has_cuda
    test_args += '-DHAS_CUDA'
endif
if get_option('b_sanitize') != 'none'
    test_args += '-DDOTRT_SANITIZED'
endif
test_dependencies = [criterion, internal_dep]

wrap_allocations = '-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=free'

# Several test programs link each of these files. Some files define the same names, so a program
# picks its objects, and does not link the whole library.
helpers = static_library(
    'test_helpers',
    'data/support.c',
    'formats/support.c',
    'support/allocations.c',
    'support/trial.c',
    'thunks/support.c',
    c_args: test_args,
    dependencies: test_dependencies,
)
allocation_hooks = helpers.extract_objects('support/allocations.c')
data_support = helpers.extract_objects('data/support.c')
formats_support = helpers.extract_objects('formats/support.c')
thunks_support = helpers.extract_objects('thunks/support.c')
trial = helpers.extract_objects('support/trial.c')

# Meson starts the suites by priority. The longest go first, so that no core is idle at the end.
subdir('formats')
subdir('data')
subdir('blas')
subdir('command')

# The emulator's machine, which the emulated kernels link with too. It switches stacks, which no
# sanitizer can follow.
machine = shared_library(
    'machine',
    files('emulator/hopper.c', 'emulator/machine.c', 'emulator/memory.c'),
    c_args: '-fno-sanitize=all',
    dependencies: cc.find_library('m'),
    include_directories: private_includes,
)

support = static_library(
    'test_support',
    files(
        'support/callers_kernels.c',
        'support/emulator.c',
        'support/every_operation.c',
        'support/harness.c',
        'support/journal.c',
        'support/mimic.c',
        'support/named_program.c',
        'support/random_control.c',
        'support/random_dots.c',
        'support/random_indexing.c',
        'support/random_layers.c',
        'support/random_operations.c',
        'support/random_products.c',
        'support/random_program.c',
        'support/random_values.c',
    ),
    objects: trial,
    c_args: test_args + '-DMACHINE_PATH="@0@"'.format(machine.full_path()),
    link_with: machine,
    dependencies: test_dependencies,
)

subdir('ranks')

executable('soak', 'soak/soak.c', link_with: support, dependencies: internal_dep)

stress = executable('stress', 'soak/stress.c', c_args: test_args, dependencies: internal_dep)
test('threads', stress, args: ['auto', '3'], timeout: 120)

test_sources = files(
    'ir/buckets_test.c',
    'ir/check_test.c',
    'ir/einsum_test.c',
    'ir/restride_test.c',
    'ir/symint_test.c',
    'ir/types_test.c',
    'ops/cases_test.c',
    'ops/contraction_test.c',
    'ops/control_test.c',
    'ops/fp4_test.c',
    'ops/indexing_test.c',
    'ops/operations_test.c',
    'ops/precision_test.c',
    'ops/random_test.c',
    'ops/rounding_test.c',
    'ops/scale_test.c',
    'ops/semantics_test.c',
    'runtime/algorithms_test.c',
    'runtime/calls_test.c',
    'runtime/commands_test.c',
    'runtime/cpu_test.c',
    'runtime/custom_test.c',
    'runtime/interface_test.c',
    'runtime/model_test.c',
    'runtime/replay_test.c',
    'runtime/sizes_test.c',
    'runtime/streams_test.c',
    'runtime/timing_test.c',
    'runtime/zeroed_fields_test.c',
    'thunks/cache_test.c',
    'thunks/collectives_test.c',
    'thunks/epilogues_test.c',
    'thunks/fusion_test.c',
    'thunks/passes_test.c',
    'thunks/plan_test.c',
    'thunks/tuner_test.c',
    'thunks/weights_test.c',
)
if has_cuda
    test_sources += files(
        'kernels/nvrtc_test.c',
        'kernels/targets_nvrtc_test.c',
        'runtime/capture_test.c',
        'runtime/releases_test.c',
    )
endif

library_tests = executable(
    'library_tests',
    test_sources,
    objects: [data_support, thunks_support],
    c_args: test_args,
    link_with: support,
    dependencies: test_dependencies,
)
test(
    'library',
    library_tests,
    args: ['--filter', '!(random|nvrtc)/*'],
    depends: command,
    priority: 1,
    timeout: 900,
)
if has_cuda
    test('nvrtc', library_tests, args: ['--filter', 'nvrtc/*'], suite: 'slow', timeout: 900)
endif
test(
    'random programs',
    library_tests,
    args: ['--filter', 'random/*'],
    suite: 'slow',
    priority: 1,
    timeout: 900,
)

kernel_tests = executable(
    'kernel_tests',
    files(
        'kernels/attention_forms_test.c',
        'kernels/attention_test.c',
        'kernels/cost_model_test.c',
        'kernels/families_test.c',
        'kernels/fusion_test.c',
        'kernels/pointwise_test.c',
        'kernels/scatter_sort_test.c',
        'kernels/machine_test.c',
        'kernels/layers_test.c',
        'kernels/lookups_test.c',
        'kernels/mxfp8_test.c',
        'kernels/pdl_test.c',
        'kernels/split_test.c',
        'kernels/targets_test.c',
        'kernels/tile_check.c',
        'kernels/quantised_test.c',
        'kernels/repack_test.c',
        'kernels/tiles_test.c',
    ),
    objects: thunks_support,
    c_args: test_args,
    link_with: [support, machine],
    dependencies: test_dependencies,
)
test('kernels', kernel_tests, args: ['--filter', '!(families)/*'], priority: 2, timeout: 900)
test(
    'random kernels',
    kernel_tests,
    args: ['--filter', 'families/*'],
    suite: 'slow',
    priority: 1,
    timeout: 900,
)

# This program has its own copy of the arena, with tiny blocks, and intercepts the library's
# allocations.
memory_tests = executable(
    'memory_tests',
    files('../base/arena.c', 'runtime/memory_test.c'),
    objects: [allocation_hooks, data_support],
    c_args: test_args + '-DARENA_BLOCK_BYTES=16',
    link_with: support,
    link_args: wrap_allocations,
    dependencies: test_dependencies,
)
test('memory', memory_tests, suite: 'slow', priority: 1, timeout: 600)

# Each test is a process, in which OpenBLAS's idle threads would spin for a tenth of a second.
quiet_openblas = {'OPENBLAS_THREAD_TIMEOUT': '4'}

add_test_setup('quick', exclude_suites: ['slow'], env: quiet_openblas, is_default: true)
add_test_setup('all', env: quiet_openblas)
