/* Instruction sets, chosen as the library is loaded. */
#pragma once

/* Compiles a static function, with all that it calls, once for each width of vectors. No product is
 * fused with a sum, so all give the same bits. ThreadSanitizer starts too late for the choice. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) &&                            \
    !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((flatten, target_clones("default", "avx2", "avx512f")))
#else
#define VECTORISED
#endif
