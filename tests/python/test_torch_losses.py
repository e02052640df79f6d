"""Cross entropies, which fuse with the softmax and keep no f32 logits."""

from functools import partial

import pytest
import torch
from torch.nn import functional


def loss_and_gradient(function, x, *others):
    x = x.detach().requires_grad_()
    loss = function(x, *others)
    return loss, torch.autograd.grad(loss.sum(), x)[0]


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_cross_entropy_matches_eager(device, reduction, is_weighted):
    def loss(x, target, weight):
        return functional.cross_entropy(x, target, weight, reduction=reduction)

    torch.compiler.reset()
    x = torch.randn(6, 37, device=device)
    x[:, 5] = -torch.inf
    target = torch.tensor([0, 36, -100, 7, 7, -100], device=device)
    inputs = x, target, torch.rand(37, device=device) if is_weighted else None

    torch.testing.assert_close(
        loss_and_gradient(torch.compile(loss, backend="dotrt"), *inputs),
        loss_and_gradient(loss, *inputs),
    )


def test_a_target_out_of_range_is_refused():
    compiled = torch.compile(functional.cross_entropy, backend="dotrt")
    with pytest.raises(IndexError):
        compiled(torch.randn(2, 5), torch.tensor([1, 5]))


def test_only_the_16_bit_logits_are_saved(device):
    def loss(x, weights, target):
        return functional.cross_entropy((x @ weights.T).float(), target)

    rows, words = 160, 8209
    x = torch.randn(rows, 32, device=device).bfloat16()
    others = torch.randn(words, 32, device=device).bfloat16() / 6, torch.arange(rows, device=device)
    saved = []

    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        ours = loss_and_gradient(torch.compile(loss, backend="dotrt"), x, *others)

    (logits,) = (t for t in saved if t.numel() == rows * words)
    assert logits.dtype == torch.bfloat16
    assert logits.stride(0) % 64 == 0
    torch.testing.assert_close(ours, loss_and_gradient(loss, x, *others), rtol=0.02, atol=1e-4)


def test_returned_logits_may_be_overwritten_before_the_backward_pass():
    def step(x, weights, target):
        logits = x @ weights
        return logits, functional.cross_entropy(logits.float(), target)

    def loss(function, *inputs):
        logits, value = function(*inputs)
        logits.detach().mul_(3)
        return value

    inputs = torch.randn(6, 8).bfloat16(), torch.randn(8, 9).bfloat16(), torch.arange(6)
    torch.testing.assert_close(
        loss_and_gradient(partial(loss, torch.compile(step, backend="dotrt")), *inputs),
        loss_and_gradient(partial(loss, step), *inputs),
    )
