sources += files(
    'blas/algorithms.c',
    'blas/blas.c',
    'blas/cache.c',
    'cpu/backend.c',
    'cpu/gemm/blocked.c',
    'cpu/gemm/gemm.c',
    'cpu/gemm/loops.c',
    'cpu/gemm/microkernel.c',
    'cpu/gemm/ragged.c',
    'cpu/gemm/widening.c',
    'cpu/jit.c',
    'cpu/pointwise/apply_complex.c',
    'cpu/pointwise/apply_integer.c',
    'cpu/pointwise/apply_real.c',
    'cpu/pointwise/block_convert.c',
    'cpu/pointwise/block_memory.c',
    'cpu/pointwise/block_reduce.c',
    'cpu/pointwise/blocks.c',
    'cpu/pointwise/combine.c',
    'cpu/pointwise/indexed.c',
    'cpu/pointwise/scan.c',
    'cpu/pointwise/scatter.c',
    'cpu/pointwise/sort.c',
    'cpu/pointwise/tape.c',
    'cpu/pointwise/tiled_copy.c',
    'cpu/schedule.c',
    'control_flow.c',
    'custom_calls.c',
    'device.c',
    'device_memory.c',
    'device_services.c',
    'diagnostics/check.c',
    'diagnostics/descriptions.c',
    'diagnostics/diagnostics.c',
    'diagnostics/numerics.c',
    'diagnostics/observe.c',
    'diagnostics/options.c',
    'diagnostics/timing.c',
    'diagnostics/unchain.c',
    'executable/binding.c',
    'executable/buffer_checks.c',
    'executable/commands.c',
    'executable/constants.c',
    'executable/executable.c',
    'executable/plans.c',
    'executable/prepare_buckets.c',
    'executable/recording.c',
    'executable/variants.c',
    'executable/weights.c',
    'model/checkpoint.c',
    'model/model.c',
    'replay/compare.c',
    'replay/format.c',
    'replay/launches.c',
    'replay/reader.c',
    'replay/replay.c',
    'replay/writer.c',
    'stopwatch.c',
    'survey.c',
    'tuner/compare.c',
    'tuner/harness.c',
    'tuner/results_file.c',
    'tuner/tune.c',
    'workers.c',
)

if openblas.found()
    sources += files(
        'cpu/gemm/openblas.c',
        'cpu/gemm/openblas_library.c',
        'cpu/gemm/openblas_ragged.c',
        'cpu/gemm/openblas_trsm.c',
        'cpu/gemm/panels.c',
    )

    # The Python package reaches OpenBLAS through packaging/openblas_link.c.
    library_args += '-DOPENBLAS_FILE="@0@"'.format(
        get_option('python') ? '$ORIGIN/libdotrt_openblas.so' : 'libopenblas.so.0',
    )
else
    sources += files('cpu/gemm/openblas_absent.c')
    library_args += '-DDOTRT_WITHOUT_OPENBLAS'
endif

# Version 2 has another interface.
xsmm = dependency(
    'libxsmm',
    version: ['>= 1.17', '< 2'],
    required: get_option('libxsmm').require(openblas.found(), error_message: 'it needs OpenBLAS'),
)
if xsmm.found()
    sources += files('cpu/gemm/xsmm.c')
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

if has_cuda
    sources += files('shared_library.c')
endif
