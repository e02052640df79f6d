"""The benchmark's models at small sizes, and its order of measuring."""

import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

from compare import Dotrt, time_cases
from compare_models import TOLERANCE, largest_error, reference_results

from model_runners import RUNNERS
from models import MODELS, Sizes
from workloads import WORKLOADS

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
    first, _ = time_cases([(dotrt, workload) for workload in WORKLOADS[:2]], times_readiness=True)

    assert calls == 4 * [workload.name for workload in WORKLOADS[:2]]
    figures = [first[key] for key in ("untuned_us", "cold_s", "tune_s", "warm_s", "us")]
    assert figures == [1, 1, 3, 5, 7]
