#include "tests/thunks/support.h"

#include <stdio.h>
#include <string.h>

#include "thunks/explain/explain.h"

const char *gelu_text(const char *type, const char *dims, const char *bend) {
    static const char *const names[] = {"bend", "root", "one", "half"};
    const char *values[] = {bend, "0.7978845608028654", "1", "0.5"};
    static char text[2048];
    int length = 0;

    for (int i = 0; i < COUNT_OF(names); i++)
        length += snprintf(text + length, sizeof text - (size_t)length,
                           "%s. = %s[] constant(%s)\n%s = %s[%s] broadcast(%s.), dimensions={}\n",
                           names[i], type, values[i], names[i], type, dims, names[i]);

    snprintf(text + length, sizeof text - (size_t)length,
             "square = multiply(in, in)\ncube = multiply(square, in)\nbent = multiply(bend, cube)\n"
             "inner = add(in, bent)\nscaled = multiply(root, inner)\ncurve = tanh(scaled)\n"
             "lifted = add(one, curve)\ngate = multiply(half, lifted)\nout = multiply(in, gate)\n");
    return text;
}

const char *statistics_of(const dotrt_plan *plan, const char *prefix) {
    static char text[1024];
    int length = 0;
    text[0] = '\0';

    for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++) {
        const struct statistic_info *info = &statistic_table[statistic];
        if (plan->statistics.counts[statistic] > 0 &&
            strncmp(info->pass, prefix, strlen(prefix)) == 0)
            length +=
                snprintf(text + length, sizeof text - (size_t)length, "%s%s=%d",
                         length > 0 ? " " : "", info->name, plan->statistics.counts[statistic]);
    }
    return text;
}

dotrt_plan *plan_for_h100(dotrt_program *program, dotrt_plan_options options) {
    dotrt_plan *plan;
    options.size = sizeof options;
    options.target = "cuda";

    ASSERT_OK(dotrt_plan_create(program, NULL, &options, &plan));
    dotrt_program_release(program);
    return plan;
}

static void forbid_warnings(void *user, dotrt_log_level level, const char *message) {
    cr_expect_neq(level, DOTRT_LOG_WARNING, "%s, with %s", message, (const char *)user);
}

void expect_optimised(dotrt_device *device, dotrt_program *program, dotrt_plan_options options,
                      const char *prefix, const char *statistics, int launches) {
    struct trial trial = begin_trial(device, program);
    dotrt_check_report report = {.size = sizeof report};
    char *text;

    trial.options = options;
    device->options.log = forbid_warnings;
    device->options.log_user = (void *)statistics;
    dotrt_error *error = trial_check(&trial, &report);
    device->options.log = NULL;

    cr_assert(trial.plan, "%s", dotrt_error_message(error));
    ASSERT_OK(dotrt_plan_explain(trial.plan, DOTRT_EXPLAIN_TEXT, &text));
    cr_expect(!error, "%s\n%s", dotrt_error_message(error), text);
    cr_expect(error || report.undecided < report.elements / 10, "too much is undecided in\n%s",
              text);

    if (device->target.tensor_cores)
        cr_expect(strcmp(statistics_of(trial.plan, prefix), statistics) == 0 &&
                      explain_totals(trial.plan).launches == launches,
                  "expected '%s' in %d launches, but got\n%s", statistics, launches, text);

    dotrt_error_free(error);
    dotrt_text_free(text);
    trial_release(&trial);
}
