/* A dense buffer's offsets, written in mixed radix. The digits are a nest with two accesses: where
 * each element is now, and where it would be in another layout. */
#pragma once

#include "layout/nest.h"

enum {
    DIGITS_OLD,
    DIGITS_NEW,
};

/* The strides at which the users of a buffer divide it. Start with `{0}`. */
struct cuts {
    int64_t strides[MAX_AXES]; /* rising; each divides the next */
    int count;
    struct access sample;
    bool has_sample, has_mixed_types;
};

/* Adds the cuts of the nest's accesses to the buffer, as far as they agree with the earlier ones.
 */
void cuts_add(struct cuts *cuts, const struct nest *nest, int buffer);

/* False if the buffer is not an array of one type. */
bool digits_from_cuts(struct arena *arena, const struct cuts *cuts, int64_t bytes,
                      struct nest *digits);

/* A digit goes inside those of a lower group. In its own it goes by falling stride, with 0 for the
 * outermost, and otherwise stays in order. */
struct digit_place {
    int group;
    int64_t stride;
};

/* The digits in that order, with the innermost group padded to `alignment` bytes. */
struct nest digits_arrange(struct arena *arena, const struct nest *digits,
                           const struct digit_place *places, int alignment);

/* The bytes of the new layout. */
int64_t digits_span(const struct nest *digits);

/* Moves an access into the new layout, which may split axes. False if it has no strides there. */
bool digits_move_access(const struct nest *digits, struct nest *nest, int access);

/* The same for a view; NULL if it has none. */
const struct view *digits_move_view(struct arena *arena, const struct nest *digits,
                                    const struct view *view);
