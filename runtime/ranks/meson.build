sources += files('agreement.c', 'communicator.c', 'links.c', 'mpi.c', 'peers.c')

# Only NCCL's header is used here. Its library is loaded at run time.
has_nccl = get_option('nccl').require(
    has_cuda and cc.has_header_symbol('nccl.h', 'ncclCommSplit', args: cuda_args),
    error_message: 'it needs the CUDA back end, and the header of NCCL 2.18 or later',
).allowed()
sources += files(has_nccl ? 'nccl.c' : 'nccl_absent.c')

mpi = dependency('mpi', language: 'c', required: get_option('mpi'))
mpi_module_source = files('mpi_module.c')
