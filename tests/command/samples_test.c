/* The samples do what they say. */
#include "tests/command/shell.h"

COMMAND_SUITE(samples);

Test(samples, every_program_passes_its_check) {
    expect_err("for program in '" TESTS_DIR "'/../samples/*.json '" TESTS_DIR
               "'/../samples/*.hlo '" TESTS_DIR
               "'/../samples/*.mlir; do dotrt run \"$program\" --check || exit; done",
               0, "check passed");
}

Test(samples, the_c_program_adds_the_product_three_times) {
    expect_out("'" REPLAY_PATH "'", 0, "57 66\n129 150\n");
}
