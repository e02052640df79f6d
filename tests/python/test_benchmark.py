"""The benchmark's models, at small sizes."""

import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

from compare_models import TOLERANCE, largest_error, reference_results

from model_runners import RUNNERS
from models import MODELS, Sizes

SIZES = Sizes(2, 2, 128, gpt2_words=99, gpt2_context=48, bert_words=77, batch=2, tokens=32)


@pytest.mark.parametrize("runner", ["dotrt", "dotrt-torch", "xla"])
@pytest.mark.parametrize("name", MODELS)
def test_a_repeated_step_gives_pytorchs_results(name, runner, device):
    torch.compiler.reset()
    step = RUNNERS[runner](MODELS[name], SIZES, device)
    for _ in range(2):
        step.wait(step.launch())

    assert largest_error(step.fetch(), reference_results(MODELS[name], SIZES, device)) <= TOLERANCE
