"""Decomposes the negative log-likelihood so that a cross entropy fuses with its softmax.

PyTorch's decompositions gather from the log-probabilities, and scatter into their gradient. Both
arrays would then reach memory, in f32. Comparing each class with the target fuses instead."""

from __future__ import annotations

from typing import Any

import torch
from torch._decomp import decomposition_table

aten = torch.ops.aten
Tensor = Any

_MEAN = 1  # of at::Reduction


def _at_targets(x: Tensor, target: Tensor, values: Tensor) -> Tensor:
    """Keeps the values at each row's target. The forward pass checks the targets' range."""
    classes = torch.arange(x.size(1), dtype=torch.int32, device=x.device)
    return torch.where(classes == target.to(torch.int32)[:, None], values, 0)


def _forward(x: Tensor, target: Tensor, weight: Tensor | None, *settings: int) -> Any:
    if x.ndim == 2 and weight is None:
        x = _at_targets(x, target, x).sum(1, keepdim=True).expand(x.shape)
    return decomposition_table[aten.nll_loss_forward.default](x, target, weight, *settings)


def _backward(gradient: Tensor, x: Tensor, target: Tensor, *settings: Any) -> Any:
    weight, reduction, ignored, total_weight = settings
    if x.ndim != 2 or weight is not None:
        return decomposition_table[aten.nll_loss_backward.default](gradient, x, target, *settings)

    slopes = -gradient / total_weight if reduction == _MEAN else -gradient
    return _at_targets(x, target, torch.where(target != ignored, slopes, 0)[:, None])


LOSSES = {aten.nll_loss_forward.default: _forward, aten.nll_loss_backward.default: _backward}
