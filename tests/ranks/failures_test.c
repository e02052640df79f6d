/* Whatever goes wrong on one rank, every rank must exit, and a message must say why. */
#include <stdio.h>
#include <string.h>

#include "tests/ranks/launcher.h"

COMMAND_SUITE(failures);

enum {
    TIMED_OUT = 124
};

static void save_gather(const char *path, const char *shape) {
    char text[256];
    snprintf(text, sizeof text,
             "HloModule m, replica_count=2\n"
             "ENTRY main { x = %s parameter(0)  y = all-gather(x), dimensions={0} }",
             shape);
    save_text(path, text);
}

static void expect_end(const char *line, const char *words) {
    save_gather("m.hlo", "f32[n<=4]");
    struct outcome outcome = shell("%s%s", LAUNCHER, line);

    cr_expect(outcome.status != 0 && outcome.status != TIMED_OUT, "%s\nends with %d", line,
              outcome.status);
    expect_words(outcome.err, words);
}

#define TWO(first, second) "launch -n 1 \"$command\" run " first " : -n 1 \"$command\" run " second

Test(failures, a_wrong_rank_count) {
    expect_end("ranks 3 run m.hlo", "the program is for 2 ranks, but 3 are running");
    expect_end("ranks 1 run m.hlo", "the program is for 2 ranks, but 1 is running");
    expect_end("dotrt run m.hlo", "'m' is for 2 ranks, so 'mpirun -n 2 dotrt run' runs it");
    expect_end("ranks 2 einsum i,i 'f32[2]' 'f32[2]'", "the program is for 1 rank, but 2 are");
}

Test(failures, ranks_that_differ) {
    save_gather("other.hlo", "f32[5]");

    expect_end(TWO("m.hlo", "other.hlo"), "rank 1 has another program than rank 0");
    expect_end(TWO("m.hlo", "m.hlo --size n=3"), "rank 1 is to run in another way than rank 0");
    expect_end(TWO("m.hlo", "m.hlo --check"), "rank 1 is to run in another way than rank 0");
}

Test(failures, plans_with_other_collectives) {
    save_text("twice.hlo", "HloModule m, replica_count=2\nENTRY main { x = f32[2] parameter(0)\n"
                           "a = all-gather(x), dimensions={0}  b = all-gather(x), dimensions={0}\n"
                           "y = add(a, b) }");
    expect_end(TWO("twice.hlo", "twice.hlo --disable-pass common"), "rank 1 has other options");
}

Test(failures, a_rank_that_fails) {
    expect_end(TWO("m.hlo", "missing.hlo"), "missing.hlo");
    expect_end(TWO("m.hlo", "m.hlo --solver none"), "rank 1: there is no cpu solver 'none'");
    expect_end(TWO("m.hlo", "m.hlo --input missing.npy"), "rank 1: missing.npy");
    expect_end("ranks 2 run m.hlo --output y.npy", "put {rank} in its name");
}

Test(failures, a_nan_that_only_one_rank_meets) {
    save_text("nan.hlo",
              "HloModule m, replica_count=2\nENTRY main { id = replica-id()\n"
              "x = f32[] convert(id)  ratio = divide(x, x)  row = f32[1] reshape(ratio)\n"
              "y = all-gather(row), dimensions={0} }");
    expect_end("DOTRT_CHECK_NUMERICS=fail; export DOTRT_CHECK_NUMERICS; ranks 2 run nan.hlo",
               "1 NaN");
}

/* The second rank opens the pipe after its handshake with the first rank, which goes on into the
 * collective. */
Test(failures, a_rank_that_dies) {
    expect_end("mkfifo x.npy; timeout 100 sh -c 'exec 3>x.npy; kill -KILL $(cat victim)' &"
               "launch -n 1 \"$command\" run m.hlo :"
               " -n 1 sh -c 'echo $$ >victim; exec \"$0\" run m.hlo --input x.npy' \"$command\"",
               "rank 0: ended from outside");
}

Test(failures, collectives_are_not_timed) {
    expect_end("ranks 2 run m.hlo --tune", "it cannot be tuned");
    expect_end("dotrt bench m.hlo", "take that by itself with --only NAME");
}
