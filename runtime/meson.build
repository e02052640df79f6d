sources += files(
    'binding.c',
    'blas.c',
    'blas_algorithms.c',
    'blas_cache.c',
    'buffer_checks.c',
    'check.c',
    'commands.c',
    'constants.c',
    'cpu/apply_complex.c',
    'cpu/apply_integer.c',
    'cpu/apply_real.c',
    'cpu/backend.c',
    'cpu/block_convert.c',
    'cpu/block_memory.c',
    'cpu/blocks.c',
    'cpu/gemm.c',
    'cpu/groups.c',
    'cpu/indexed.c',
    'cpu/jit.c',
    'cpu/loops.c',
    'cpu/openblas.c',
    'cpu/openblas_buffers.c',
    'cpu/openblas_ragged.c',
    'cpu/openblas_trsm.c',
    'cpu/panels.c',
    'cpu/schedule.c',
    'cpu/tiled_copy.c',
    'cpu/widening.c',
    'cpu/workers.c',
    'custom_calls.c',
    'device.c',
    'diagnostics/descriptions.c',
    'diagnostics/diagnostics.c',
    'diagnostics/numerics.c',
    'diagnostics/options.c',
    'executable.c',
    'observe.c',
    'plans.c',
    'recording.c',
    'rehearsals.c',
    'stopwatch.c',
    'timing.c',
    'tuner/contest.c',
    'tuner/exchange.c',
    'tuner/stage.c',
    'tuner/tune.c',
    'variants.c',
    'weights.c',
)

# Version 2 has another interface.
xsmm = dependency('libxsmm', version: ['>= 1.17', '< 2'], required: get_option('libxsmm'))
if xsmm.found()
    sources += files('cpu/xsmm.c')
    sources += custom_target(
        'libxsmm_object',
        input: xsmm.get_variable('libdir') / 'libxsmmgen.a',
        output: 'libxsmm.o',
        command: [
            find_program('../packaging/isolate.sh'),
            '@OUTPUT@',
            '@INPUT@',
            'libxsmm_cpuid libxsmm_gemm_descriptor_dinit libxsmm_generator_gemm_kernel',
            find_program('objcopy'),
            cc.cmd_array(),
        ],
    )
    dependencies += xsmm.partial_dependency(compile_args: true, includes: true)
    library_args += '-DDOTRT_HAS_XSMM'
endif

subdir('cuda')
subdir('ranks')
