wrapped = executable(
    'collected',
    'collected.c',
    include_directories: public_includes,
    link_with: libdotrt_blas,
    link_args: '-Wl,--wrap=dgemm_,--wrap=cblas_dgemm_batch_strided',
)

# A sanitizer's runtime would have to be preloaded first.
if get_option('b_sanitize') == 'none'
    test('blas', find_program('run'), args: [libdotrt_blas, wrapped], timeout: 300)
else
    test('blas', wrapped, env: {'DOTRT_BLAS_REPEATS': '0'})
endif
