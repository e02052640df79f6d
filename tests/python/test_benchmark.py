"""The benchmark's models at small sizes, and its order of measuring."""

import itertools
import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

from compare import Dotrt, time_cases
from compare_models import TOLERANCE, largest_error, reference_results

import timing
from model_runners import RUNNERS
from models import MODELS, Sizes
from workloads import select

SIZES = Sizes(2, 2, 128, gpt2_words=99, gpt2_context=48, bert_words=77, batch=2, tokens=32)


@pytest.mark.parametrize("runner", ["dotrt", "dotrt-torch", "xla"])
@pytest.mark.parametrize("name", MODELS)
def test_a_repeated_step_gives_pytorchs_results(name, runner, device):
    torch.compiler.reset()
    step = RUNNERS[runner](MODELS[name], SIZES, device)
    for _ in range(2):
        step.wait(step.launch())

    assert largest_error(step.fetch(), reference_results(MODELS[name], SIZES, device)) <= TOLERANCE


def test_each_stage_takes_all_workloads_and_gives_its_own_figures(monkeypatch):
    calls = []

    def numbered_row(_, workload, *_words):
        calls.append(workload.name)
        return dict.fromkeys(("us", "compile_s", "tune_s"), len(calls))

    monkeypatch.setattr(Dotrt, "bench", numbered_row)
    dotrt = Dotrt("dotrt", Path(), Path(), Path(), tunes=True)
    workloads = select(["decode"])
    first, _ = time_cases([(dotrt, workload) for workload in workloads], times_readiness=True)

    assert calls == 5 * [workload.name for workload in workloads]
    figures = [first[key] for key in ("untuned_us", "cold_s", "tune_s", "warm_s", "us")]
    assert figures == [3, 1, 5, 7, 9]


def test_the_tuned_and_untuned_timings_differ_only_in_the_tuning():
    stages = Dotrt("dotrt", Path(), Path(), Path(), tunes=True).stages(times_readiness=True)

    assert stages["tuned"] == [*stages["untuned"], "--use-tuning"]


@pytest.mark.parametrize(("prefix", "expected"), [("square", [2]), ("bert", [])])
def test_only_a_product_at_the_power_limit_waits_for_an_idle_card(prefix, expected, monkeypatch):
    rests = []
    monkeypatch.setattr(timing.time, "sleep", rests.append)

    timing.rest_before(*select([prefix]))

    assert rests == expected


def test_a_product_at_the_power_limit_gets_a_median_for_each_way_of_running():
    graph_times = [90, 20, 70, 10, 80, 30, 60, 40, 50]
    eager_times = [15, 99, 45, 99, 25, 99, 35, 99, 42]
    rows = (
        {"us": graph, "eager_us": eager, "compile_s": index}
        for index, (graph, eager) in enumerate(zip(graph_times, eager_times, strict=True))
    )

    row = timing.typical_row(*select(["square"]), lambda: next(rows))

    assert row == {"us": 50, "eager_us": 45, "compile_s": 0, "repeats_us": eager_times}


def test_one_failed_repeat_fails_the_row():
    rows = iter([{"us": 1, "compile_s": 1}, {"error": "lost"}])

    assert timing.typical_row(*select(["square"]), lambda: next(rows)) == {"error": "lost"}


def test_only_the_stages_that_give_a_speed_are_repeated(monkeypatch):
    numbers = itertools.count(1)
    monkeypatch.setattr(
        Dotrt, "bench", lambda *_: dict.fromkeys(("us", "compile_s", "tune_s"), next(numbers))
    )
    dotrt = Dotrt("dotrt", Path(), Path(), Path(), tunes=True)
    (row,) = time_cases([(dotrt, *select(["square"]))], times_readiness=True)

    figures = [row[key] for key in ("untuned_us", "cold_s", "tune_s", "warm_s", "us")]
    assert figures == [6, 1, 11, 12, 17]
    assert row["untuned_repeats_us"] == list(range(2, 11))
    assert row["repeats_us"] == list(range(13, 22))
