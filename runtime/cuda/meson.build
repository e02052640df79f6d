# Planning for a GPU and writing its kernels need no toolkit.
sources += files(
    'arguments.c',
    'contraction_source.c',
    'effort.c',
    'expression_source.c',
    'family.c',
    'generalise.c',
    'kernel.c',
    'members.c',
    'outlook.c',
    'product_source.c',
    'solvers/attention.c',
    'solvers/chain.c',
    'solvers/columns.c',
    'solvers/cublaslt.c',
    'solvers/cublaslt_epilogues.c',
    'solvers/grouped.c',
    'solvers/hopper.c',
    'solvers/indexed.c',
    'solvers/map.c',
    'solvers/plain.c',
    'solvers/rows.c',
    'solvers/skinny.c',
    'solvers/small.c',
    'solvers/strided.c',
    'solvers/tiled.c',
    'solvers/trsm.c',
    'strip.c',
    'target.c',
    'tensor_cores.c',
)

sources += custom_target(
    'kernel_headers',
    input: files(
        '../series.h',
        'kernels/attention.cuh',
        'kernels/attention_wide.cuh',
        'kernels/chain.cuh',
        'kernels/columns.cuh',
        'kernels/complex.cuh',
        'kernels/contract.cuh',
        'kernels/hopper.cuh',
        'kernels/hopper_instructions.cuh',
        'kernels/hopper_operands.cuh',
        'kernels/hopper_ring.cuh',
        'kernels/hopper_teams.cuh',
        'kernels/hopper_tiles.cuh',
        'kernels/indexed.cuh',
        'kernels/instructions.cuh',
        'kernels/map.cuh',
        'kernels/math.cuh',
        'kernels/memory.cuh',
        'kernels/outlook.cuh',
        'kernels/panel.cuh',
        'kernels/plain.cuh',
        'kernels/pointers.cuh',
        'kernels/product.cuh',
        'kernels/ragged.cuh',
        'kernels/results.cuh',
        'kernels/rows.cuh',
        'kernels/skinny.cuh',
        'kernels/small.cuh',
        'kernels/softmax.cuh',
        'kernels/strided.cuh',
        'kernels/tensor_core.cuh',
        'kernels/tensor_tile.cuh',
        'kernels/tiled.cuh',
        'kernels/types.cuh',
    ),
    output: 'kernel_headers.c',
    command: [find_program('python3'), files('embed.py'), '@OUTPUT@', '@INPUT@'],
)

# Only the toolkit's headers are used here. Its libraries are loaded at run time.
toolkit = get_option('toolkit_path')
if toolkit == ''
    nvcc = find_program('nvcc', required: false)
    toolkit = '/usr/local/cuda'
    if nvcc.found() and fs.exists(fs.parent(fs.parent(nvcc.full_path())) / 'include/cuda.h')
        toolkit = fs.parent(fs.parent(nvcc.full_path()))
    endif
endif

cuda_args = ['-isystem', toolkit / 'include']
has_cuda = get_option('cuda').require(
    cc.compiles(
        '''#include <cublasLt.h>
           #include <cuda.h>
           #include <nvrtc.h>
           _Static_assert(CUDA_VERSION / 1000 == 13, "");''',
        args: cuda_args,
        name: 'CUDA Toolkit 13',
    ),
    error_message: 'no headers of CUDA Toolkit 13 in ' + toolkit + '; set -Dtoolkit_path',
).allowed()

if not has_cuda
    sources += files('absent.c')
    subdir_done()
endif

dependencies += declare_dependency(compile_args: cuda_args)
library_args += '-DDOTRT_CUDA_LIBRARY_DIR="@0@"'.format(toolkit / 'lib64')

sources += files(
    'algorithms.c',
    'capture.c',
    'compiler.c',
    'context.c',
    'device.c',
    'graph.c',
    'launch.c',
    'libraries.c',
    'matmul.c',
    'matmul_epilogue.c',
    'nvtx.c',
    'prepare.c',
    'store.c',
    'trsm.c',
    'visit.c',
)
