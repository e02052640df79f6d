/* No output destroys another file, and nothing leaves a stray one. */
#include "base/numbers.h"
#include "tests/command/shell.h"

static void save_files(void) {
    enter_scratch_folder();
    save_text("p.hlo", "x = f32[8,8] parameter(0)\n"
                       "y = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n");
    cr_assert_eq(
        shell("cp p.hlo other.hlo && dotrt convert p.hlo --to json >p.json &&"
              "dotrt run p.hlo --output w.npy --dump-value x --tune --export-tuning t.json &&"
              "dotrt compile p.hlo --output p.plan && rm -r cache &&"
              "ln w.npy hard.npy && ln -s w.npy soft.npy && ln t.json t.html &&"
              "ln -s new.npy dangling.npy")
            .status,
        0);
}

TestSuite(files, .init = save_files, .fini = remove_scratch_folder);

static struct outcome contents(void) {
    return shell("rm -rf cache; ls -A; cksum *");
}

Test(files, no_output_replaces_another_file) {
    static const char *const cases[][2] = {
        {"run p.hlo --export-tuning p.hlo", "would replace an input"},
        {"run - --export-tuning p.hlo <p.hlo", "the file on standard input"},
        {"run p.hlo --input w.npy --output ./w.npy", "would replace an input"},
        {"run p.hlo --input w.npy --output hard.npy", "would replace an input"},
        {"run p.hlo --input soft.npy --output w.npy", "would replace an input"},
        {"run p.hlo --input w.npy --output /dev/stdout >>w.npy", "would replace an input"},
        {"run p.hlo --expect w.npy --output soft.npy", "would replace an input"},
        {"run p.hlo --input x.safetensors --dump-value x", "would replace an input"},
        {"run p.hlo --input . --output x.safetensors", "would replace an input"},
        {"einsum 'ij->ji' 'f32[8,8]' --input w.npy --output w.npy", "would replace an input"},
        {"compile p.hlo --tune --input w.npy --output w.npy", "would replace an input"},
        {"compile p.plan --output p.plan", "would replace an input"},
        {"bench p.hlo --import-tuning t.json --html t.html", "would replace an input"},
        {"run p.hlo --output q.npy --dump-value x=q.npy", "are the same file"},
        {"run p.hlo --output new.npy --dump-value x=dangling.npy", "are the same file"},
        {"run p.hlo --output w.npy --dump-value x=hard.npy", "are the same file"},
        {"compile p.hlo --output q --export-tuning q", "are the same file"},
        {"bench --html other.hlo p.hlo", "which is not a page"},
        {"bench --trace p.json p.hlo", "which is not a trace"},
        {"compile --output other.hlo p.hlo", "which is not a saved plan"},
        {"run --export-tuning p.json p.hlo --output q.npy", "cannot be added to this file"},
        {"run --export-tuning w.npy p.hlo", "cannot be added to this file"},
        {"run p.hlo --dump-value y=q.npy --dump-value absent", "absent"},
        {"run p.hlo --dump-value y=q.npy --dump-value x=q.txt", "must end in .npy"},
    };
    struct outcome before = contents();

    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct outcome outcome = shell("dotrt %s", cases[i][0]);
        cr_expect_eq(outcome.status, 2, "%s", cases[i][0]);
        expect_words(outcome.err, cases[i][1]);
        cr_assert_str_eq(contents().out, before.out, "%s changed the files", cases[i][0]);
    }
}

Test(files, an_output_replaces_one_of_its_own_kind) {
    expect_out("for i in 1 2; do dotrt bench p.hlo --html page --trace trace.json &&"
               "dotrt compile p.hlo --output saved || exit; done; echo done",
               0, "done");
}

Test(files, an_export_keeps_the_results_in_its_file) {
    save_text("t.json", "{\"format\": \"dotrt.tuning/1\", \"results\": {\"elsewhere: a\": \"b\"}}");

    expect_out("dotrt run p.hlo --export-tuning t.json && cat t.json", 0,
               "\"elsewhere: a\": \"b\"");
    struct outcome tuned = shell("dotrt run p.hlo --tune --export-tuning t.json >&2; cat t.json");
    expect_words(tuned.out, "\"elsewhere: a\": \"b\"");
    expect_words(tuned.out, "solver of");

    cr_expect_str_eq(shell("dotrt run p.hlo --export-tuning t.json >&2; cat t.json").out,
                     tuned.out);
    expect_out("dotrt run p.hlo --import-tuning t.json --export-tuning t.json", 0, "y = ");
}

/* The pipe is written after the file, and its reader takes only the first byte. */
Test(files, a_signal_leaves_no_file) {
    static const char *const signals[] = {"INT", "TERM", "HUP", "KILL"};
    save_text("two.hlo", "x = f32[1000000] parameter(0)\n t = tuple(x, x)");
    cr_assert_eq(shell("mkfifo .pipe").status, 0);
    struct outcome before = contents();

    for (int i = 0; i < COUNT_OF(signals); i++) {
        struct outcome outcome =
            shell("env --default-signal \"$command\" run two.hlo --output w.npy --output .pipe &"
                  "exec 3<.pipe; head -c 1 <&3; kill -%s $!; wait $!",
                  signals[i]);
        cr_expect_gt(outcome.status, 128, "%s: %s", signals[i], outcome.err);
        cr_expect_str_eq(contents().out, before.out, "SIG%s changed the files", signals[i]);
    }
}
