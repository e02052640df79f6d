/* A 128-bit fingerprint, for keys and checksums. It tells accidents apart, not forgeries. Saved
 * files hold it, so it can never change. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Start with `{0}`. */
struct digest {
    uint64_t low, high;
};

void digest_number(struct digest *digest, int64_t number);

/* These take in the length too, so two pieces never pass for one. */
void digest_bytes(struct digest *digest, const void *bytes, size_t size);
void digest_string(struct digest *digest, const char *string);
void digest_numbers(struct digest *digest, const int64_t *numbers, int count);

struct digest_text {
    char string[33];
};

struct digest_text digest_text(struct digest digest);

/* The same for one piece. */
struct digest_text digest_of(const void *bytes, size_t size);
