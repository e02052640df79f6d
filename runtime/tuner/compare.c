/* One decision's candidates. They take turns, since a device under load changes its clock, and each
 * is measured against the incumbent's time in the same round. */
#include "runtime/tuner/tuner.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "runtime/stopwatch.h"

enum {
    MAX_ENTRANTS = 32,
    LEAST_ROUNDS = 3,
    MOST_ROUNDS = 15,
};

/* Long enough for the wait at its end to count little. */
static const double burst_seconds = 1e-3;

/* A candidate leaves once it is this far behind the best, over the root of the rounds so far. */
static const double hopeless_gap = 0.06;

/* What a challenger has to gain, and in what share of the rounds. */
static const double least_gain = 0.002, least_share_of_wins = 0.75;

struct entrant {
    struct runner runner;
    bool is_in;
    double ratios[MOST_ROUNDS]; /* to the incumbent's time */
};

struct field {
    const struct contest *contest;
    struct entrant entrants[MAX_ENTRANTS]; /* the first is the incumbent */
    int count, rounds;
    int burst;
};

static dotrt_error *make_ready(const struct contest *contest, int candidate,
                               struct runner *runner) {
    const struct decision *decision = contest->decision;
    dotrt_plan *plan = contest->plan;
    TRY(tuning_store(contest->trial, decision->key, decision->candidates.items[candidate]));

    if (decision->kind == DECISION_ALGORITHM)
        references_add(&plan->references);
    else
        TRY(plan_retune(contest->plan, contest->trial, &plan));

    TRY(runner_open(contest->stage, plan, runner));
    return runner_check(contest->stage, runner);
}

/* A challenger's failure only puts it out. If it has spoilt the device, the incumbent fails next.
 */
static dotrt_error *settle(struct field *field, int candidate, dotrt_error *error) {
    const struct contest *contest = field->contest;
    field->entrants[candidate].is_in = !error;
    if (!error || candidate == 0)
        return error;

    device_log(contest->stage->device, DOTRT_LOG_WARNING, "tuning '%s' passes over '%s': %s",
               contest->decision->source, contest->decision->candidates.items[candidate].text,
               dotrt_error_message(error));
    dotrt_error_free(error);
    return NULL;
}

/* Half the time may go to preparing, and the other half has to suffice for a few rounds. */
static dotrt_error *admit(struct field *field) {
    const struct contest *contest = field->contest;
    double halfway = (clock_seconds() + contest->deadline) / 2, seconds = 0;
    int most = (int)min64(contest->decision->candidates.count, MAX_ENTRANTS);

    while (field->count < most) {
        int candidate = field->count++;
        struct runner *runner = &field->entrants[candidate].runner;
        TRY(settle(field, candidate, make_ready(contest, candidate, runner)));

        if (candidate == 0)
            TRY(runner_time(contest->stage, runner, 1, &seconds));
        field->burst = (int)ceil(burst_seconds / fmax(seconds, burst_seconds / 256));

        double rounds_take = LEAST_ROUNDS * (field->count + 1) * field->burst * seconds;
        if (candidate > 0 &&
            (clock_seconds() > halfway || clock_seconds() + rounds_take > contest->deadline))
            break;
    }
    return NULL;
}

/* The ratio that this share of the rounds is within. */
static double quantile(const struct field *field, int candidate, double share) {
    double ratios[MOST_ROUNDS];
    memcpy(ratios, field->entrants[candidate].ratios, sizeof ratios);
    sort_doubles(ratios, field->rounds);
    return ratios[(int)ceil(share * field->rounds) - 1];
}

static int leader(const struct field *field) {
    int best = 0;
    for (int i = 1; i < field->count; i++) {
        if (field->entrants[i].is_in && quantile(field, i, 0.5) < quantile(field, best, 0.5))
            best = i;
    }
    return best;
}

/* Every other round goes backwards, so that a drift favours nobody. */
static dotrt_error *run_round(struct field *field) {
    double seconds[MAX_ENTRANTS] = {0};

    for (int turn = 0; turn < field->count; turn++) {
        int i = field->rounds % 2 ? field->count - 1 - turn : turn;
        if (field->entrants[i].is_in)
            TRY(settle(field, i,
                       runner_time(field->contest->stage, &field->entrants[i].runner, field->burst,
                                   &seconds[i])));
    }

    for (int i = 0; i < field->count; i++)
        field->entrants[i].ratios[field->rounds] = seconds[i] / seconds[0];
    field->rounds++;
    return NULL;
}

/* Returns how many challengers are left. */
static int thin_out(struct field *field) {
    double bar = quantile(field, leader(field), 0.5) * (1 + hopeless_gap / sqrt(field->rounds));
    int left = 0;

    for (int i = 1; i < field->count; i++) {
        field->entrants[i].is_in &= field->rounds < 2 || quantile(field, i, 0.5) <= bar;
        left += field->entrants[i].is_in;
    }
    return left;
}

static dotrt_error *compete(struct field *field, struct verdict *verdict) {
    TRY(admit(field));

    for (double took = 0; field->rounds < MOST_ROUNDS;) {
        double start = clock_seconds();
        if (field->rounds >= LEAST_ROUNDS && start + took > field->contest->deadline)
            break;
        if (start + took > field->contest->last_deadline)
            return NULL;

        TRY(run_round(field));
        took = clock_seconds() - start;
        if (thin_out(field) == 0)
            break;
    }

    int best = leader(field);
    bool is_clear = quantile(field, best, 0.5) < 1 - least_gain &&
                    quantile(field, best, least_share_of_wins) < 1;
    *verdict = (struct verdict){is_clear ? best : 0, field->count};

    device_log(field->contest->stage->device, DOTRT_LOG_INFO,
               "tuned '%s': candidate %d of %d takes %.3f of the time, in %d rounds",
               field->contest->decision->source, verdict->winner + 1, field->count,
               quantile(field, verdict->winner, 0.5), field->rounds);
    return NULL;
}

dotrt_error *hold_contest(const struct contest *contest, struct verdict *verdict) {
    struct field field = {.contest = contest};
    *verdict = (struct verdict){0};
    dotrt_error *error = compete(&field, verdict);

    for (int i = 0; i < field.count; i++)
        runner_release(contest->stage, &field.entrants[i].runner);
    return error;
}
