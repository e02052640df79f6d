/* Selects the vector instruction set when the library is loaded. */
#pragma once

/* Compiles a static function, with all that it calls, once for each vector width. No FMA is used,
 * so all versions give the same bits. The choice is made by an ifunc resolver, which runs before
 * ThreadSanitizer has started, so that build has only one version. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) &&                            \
    !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((flatten, target_clones("default", "avx2", "avx512f")))
#else
#define VECTORISED
#endif
