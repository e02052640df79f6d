/* Times the candidates of one decision against each other. A device under load changes its clock
 * frequency, so the candidates run in interleaved rounds, and each is measured relative to the
 * baseline (the best choice so far) in the same round. */
#include "runtime/tuner/tuner.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "runtime/stopwatch.h"

enum {
    MAX_CANDIDATES = 32,
    LEAST_ROUNDS = 3,
    MOST_ROUNDS = 15,
};

/* A burst is long enough to make the final synchronisation negligible. */
static const double burst_seconds = 1e-3;

/* A candidate is dropped once it trails the best by this fraction, divided by the square root of
 * the rounds so far. */
static const double elimination_gap = 0.06;

/* To replace the baseline, a candidate must gain this fraction of the time, and be faster in this
 * share of the rounds. */
static const double least_gain = 0.002, least_share_of_wins = 0.75;

struct timed_candidate {
    struct runner runner;
    bool is_active;
    double ratios[MOST_ROUNDS]; /* to the baseline's time, by round */
};

struct timings {
    const struct candidate_comparison *comparison;
    struct timed_candidate candidates[MAX_CANDIDATES]; /* the first is the baseline */
    int count, rounds;
    int burst;
};

static dotrt_error *make_ready(const struct candidate_comparison *comparison, int candidate,
                               struct runner *runner) {
    const struct decision *decision = comparison->decision;
    dotrt_plan *plan = comparison->plan;
    TRY(tuning_store(comparison->trial, decision->key, decision->candidates.items[candidate]));

    if (decision->kind == DECISION_ALGORITHM)
        references_add(&plan->references);
    else
        TRY(plan_retune(comparison->plan, comparison->trial, &plan));

    TRY(runner_open(comparison->harness, plan, runner));
    return runner_check(comparison->harness, runner);
}

/* A candidate that fails is only dropped, but a failure of the baseline is an error. If a candidate
 * has left the device unusable, the baseline fails next. */
static dotrt_error *drop_if_failed(struct timings *timings, int candidate, dotrt_error *error) {
    const struct candidate_comparison *comparison = timings->comparison;
    timings->candidates[candidate].is_active = !error;
    if (!error || candidate == 0)
        return error;

    device_log(comparison->harness->device, DOTRT_LOG_WARNING, "tuning '%s' passes over '%s': %s",
               comparison->decision->source, comparison->decision->candidates.items[candidate].text,
               dotrt_error_message(error));
    dotrt_error_free(error);
    return NULL;
}

/* Prepares as many candidates as fit: preparing may take half the time, and the other half must
 * suffice for a few rounds. */
static dotrt_error *prepare_candidates(struct timings *timings) {
    const struct candidate_comparison *comparison = timings->comparison;
    double halfway = (clock_seconds() + comparison->deadline) / 2, seconds = 0;
    int most = (int)min64(comparison->decision->candidates.count, MAX_CANDIDATES);

    while (timings->count < most) {
        int candidate = timings->count++;
        struct runner *runner = &timings->candidates[candidate].runner;
        TRY(drop_if_failed(timings, candidate, make_ready(comparison, candidate, runner)));

        if (candidate == 0)
            TRY(runner_time(comparison->harness, runner, 1, &seconds));
        timings->burst = (int)ceil(burst_seconds / fmax(seconds, burst_seconds / 256));

        double rounds_take = LEAST_ROUNDS * (timings->count + 1) * timings->burst * seconds;
        if (candidate > 0 &&
            (clock_seconds() > halfway || clock_seconds() + rounds_take > comparison->deadline))
            break;
    }
    return NULL;
}

/* Returns a quantile of the candidate's ratios over the rounds so far. */
static double quantile(const struct timings *timings, int candidate, double share) {
    double ratios[MOST_ROUNDS];
    memcpy(ratios, timings->candidates[candidate].ratios, sizeof ratios);
    sort_doubles(ratios, timings->rounds);
    return ratios[(int)ceil(share * timings->rounds) - 1];
}

static int fastest(const struct timings *timings) {
    int best = 0;
    for (int i = 1; i < timings->count; i++) {
        if (timings->candidates[i].is_active &&
            quantile(timings, i, 0.5) < quantile(timings, best, 0.5))
            best = i;
    }
    return best;
}

/* Every other round runs in reverse order, so that a drifting clock favours no candidate. */
static dotrt_error *run_round(struct timings *timings) {
    double seconds[MAX_CANDIDATES] = {0};

    for (int turn = 0; turn < timings->count; turn++) {
        int i = timings->rounds % 2 ? timings->count - 1 - turn : turn;
        if (timings->candidates[i].is_active)
            TRY(drop_if_failed(timings, i,
                               runner_time(timings->comparison->harness,
                                           &timings->candidates[i].runner, timings->burst,
                                           &seconds[i])));
    }

    for (int i = 0; i < timings->count; i++)
        timings->candidates[i].ratios[timings->rounds] = seconds[i] / seconds[0];
    timings->rounds++;
    return NULL;
}

/* Drops the candidates that are far behind, and returns how many remain beside the baseline. */
static int drop_slow_candidates(struct timings *timings) {
    double bar =
        quantile(timings, fastest(timings), 0.5) * (1 + elimination_gap / sqrt(timings->rounds));
    int left = 0;

    for (int i = 1; i < timings->count; i++) {
        timings->candidates[i].is_active &= timings->rounds < 2 || quantile(timings, i, 0.5) <= bar;
        left += timings->candidates[i].is_active;
    }
    return left;
}

static dotrt_error *run_rounds(struct timings *timings, struct verdict *verdict) {
    TRY(prepare_candidates(timings));

    for (double took = 0; timings->rounds < MOST_ROUNDS;) {
        double start = clock_seconds();
        if (timings->rounds >= LEAST_ROUNDS && start + took > timings->comparison->deadline)
            break;
        if (start + took > timings->comparison->last_deadline)
            return NULL;

        TRY(run_round(timings));
        took = clock_seconds() - start;
        if (drop_slow_candidates(timings) == 0)
            break;
    }

    int best = fastest(timings);
    bool is_clear = quantile(timings, best, 0.5) < 1 - least_gain &&
                    quantile(timings, best, least_share_of_wins) < 1;
    *verdict = (struct verdict){is_clear ? best : 0, timings->count};

    device_log(timings->comparison->harness->device, DOTRT_LOG_INFO,
               "tuned '%s': candidate %d of %d takes %.3f of the time, in %d rounds",
               timings->comparison->decision->source, verdict->winner + 1, timings->count,
               quantile(timings, verdict->winner, 0.5), timings->rounds);
    return NULL;
}

dotrt_error *compare_candidates(const struct candidate_comparison *comparison,
                                struct verdict *verdict) {
    struct timings timings = {.comparison = comparison};
    *verdict = (struct verdict){0};
    dotrt_error *error = run_rounds(&timings, verdict);

    for (int i = 0; i < timings.count; i++)
        runner_release(comparison->harness, &timings.candidates[i].runner);
    return error;
}
