/* Computes 128-bit digests. */
#include "base/digest.h"

#include <string.h>

__extension__ typedef unsigned __int128 wide;

/* Each step is a bijection of the state, so a change in one word always changes the result. */
void digest_number(struct digest *digest, int64_t number) {
    const wide multiplier = (wide)0x9e3779b97f4a7c15 << 64 | 0xbf58476d1ce4e5b9;
    wide state = ((wide)digest->high << 64 | (digest->low ^ (uint64_t)number)) * multiplier + 1;

    digest->high = (uint64_t)(state >> 64);
    digest->low = (uint64_t)state ^ digest->high;
}

void digest_bytes(struct digest *digest, const void *bytes, size_t size) {
    digest_number(digest, (int64_t)size);

    for (size_t start = 0; start < size; start += sizeof(int64_t)) {
        int64_t word = 0;
        memcpy(&word, (const char *)bytes + start,
               size - start < sizeof word ? size - start : sizeof word);
        digest_number(digest, word);
    }
}

void digest_string(struct digest *digest, const char *string) {
    digest_bytes(digest, string, string ? strlen(string) : 0);
}

void digest_numbers(struct digest *digest, const int64_t *numbers, int count) {
    digest_number(digest, count);
    for (int i = 0; i < count; i++)
        digest_number(digest, numbers[i]);
}

struct digest_text digest_text(struct digest digest) {
    struct digest_text text = {{0}};
    digest_number(&digest, 0);

    for (int i = 0; i < 32; i++)
        text.string[i] = "0123456789abcdef"[(i < 16 ? digest.high : digest.low) >> i % 16 * 4 & 15];
    return text;
}

struct digest_text digest_of(const void *bytes, size_t size) {
    struct digest digest = {0};
    digest_bytes(&digest, bytes, size);
    return digest_text(digest);
}
