# Planning for a GPU and writing its kernels need no toolkit.
sources += files(
    'codegen/arguments.c',
    'codegen/contraction_source.c',
    'codegen/expression_source.c',
    'codegen/kernel.c',
    'codegen/members.c',
    'codegen/pdl_prefetch.c',
    'codegen/product_source.c',
    'codegen/score_source.c',
    'codegen/share_kernels.c',
    'codegen/slots.c',
    'cost/architectures.c',
    'cost/cost_model.c',
    'cost/geometry.c',
    'cost/gpu_model.c',
    'cost/problem.c',
    'cost/target.c',
    'cost/tensor_cores.c',
    'solvers/attention.c',
    'solvers/attention_sm80.c',
    'solvers/attention_sm90.c',
    'solvers/chain.c',
    'solvers/columns.c',
    'solvers/cublaslt.c',
    'solvers/cublaslt_blocks.c',
    'solvers/cublaslt_epilogues.c',
    'solvers/family.c',
    'solvers/hopper.c',
    'solvers/hopper_dequant.c',
    'solvers/hopper_fp8.c',
    'solvers/hopper_gemm.c',
    'solvers/hopper_tma.c',
    'solvers/indexed.c',
    'solvers/map.c',
    'solvers/plain.c',
    'solvers/rows.c',
    'solvers/scan.c',
    'solvers/scatter.c',
    'solvers/skinny.c',
    'solvers/skinny_tile.c',
    'solvers/small.c',
    'solvers/sort.c',
    'solvers/strided.c',
    'solvers/tiled.c',
    'solvers/trsm.c',
)

subdir('kernels')

# Only the toolkit's headers are used here. Its libraries are loaded at run time.
toolkit = get_option('toolkit_path')
if toolkit == ''
    nvcc = find_program('nvcc', required: false)
    toolkit = '/usr/local/cuda'
    if nvcc.found() and fs.exists(fs.parent(fs.parent(nvcc.full_path())) / 'include/cuda.h')
        toolkit = fs.parent(fs.parent(nvcc.full_path()))
    endif
endif

# pip installs the headers that pyproject.toml names, so the Python package needs no toolkit. A build
# without pip's isolation may lack some of those headers.
header_folders = [toolkit / 'include']
if get_option('python')
    wheels = run_command(
        import('python').find_installation(),
        '-c',
        'import importlib.metadata as m; print(m.distribution("nvidia-cuda-crt").locate_file("nvidia"))',
        check: false,
    )
    if wheels.returncode() == 0
        header_folders = [wheels.stdout().strip() / 'cu13/include'] + header_folders
    endif
endif

foreach folder : header_folders
    cuda_args = ['-isystem', folder]
    has_headers = cc.compiles(
        '''#include <cublasLt.h>
           #include <cuda.h>
           #include <nvrtc.h>
           #include <nvtx3/nvToolsExt.h>
           _Static_assert(CUDA_VERSION >= 12040 && CUDA_VERSION < 14000, "");''',
        args: cuda_args,
        name: 'CUDA in ' + folder,
    )
    if has_headers
        break
    endif
endforeach

has_cuda = get_option('cuda').require(
    has_headers,
    error_message: 'no headers of CUDA 12.4 to 13 in ' + toolkit + '; set -Dtoolkit_path',
).allowed()

if not has_cuda
    sources += files('driver/absent.c')
    subdir_done()
endif

dependencies += declare_dependency(compile_args: cuda_args)
library_args += '-DDOTRT_CUDA_LIBRARY_DIR="@0@"'.format(toolkit / 'lib64')

sources += files(
    'cublas/algorithms.c',
    'cublas/gemm_hooks.c',
    'cublas/matmul.c',
    'cublas/matmul_epilogue.c',
    'cublas/releases.c',
    'cublas/trsm.c',
    'driver/capture.c',
        'driver/conditional.c',
    'driver/context.c',
    'driver/context_guard.c',
    'driver/device.c',
    'driver/graph.c',
    'driver/kernel_cache.c',
    'driver/launch.c',
    'driver/libraries.c',
    'driver/nvrtc.c',
    'driver/nvtx.c',
    'driver/patch.c',
    'driver/prepare.c',
    'driver/survey.c',
)
