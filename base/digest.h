/* A 128-bit hash for keys and checksums. The hash is not cryptographic. Stored files contain
 * digests, so the function must never change. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Start with `{0}`. */
struct digest {
    uint64_t low, high;
};

void digest_number(struct digest *digest, int64_t number);

/* These functions also hash the length, so two pieces never collide with their concatenation. */
void digest_bytes(struct digest *digest, const void *bytes, size_t size);
void digest_string(struct digest *digest, const char *string);
void digest_numbers(struct digest *digest, const int64_t *numbers, int count);

struct digest_text {
    char string[33];
};

struct digest_text digest_text(struct digest digest);

/* Returns the digest of one run of bytes, in hexadecimal. */
struct digest_text digest_of(const void *bytes, size_t size);
