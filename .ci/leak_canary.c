/* `./dev sanitize` requires this test to fail, as proof that leaks in the real ones are noticed. */
#include <criterion/criterion.h>
#include <stdlib.h>

static void *volatile latest;

/* Several blocks, since a stale register can keep one of them reachable. */
Test(canary, leaks) {
    for (int i = 0; i < 8; i++)
        latest = malloc(64);
    cr_assert_not_null(latest);
}
