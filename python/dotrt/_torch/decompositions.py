"""Composite operators in terms of those that operators.py translates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

aten = torch.ops.aten
Tensor = Any


def _var_mean(
    x: Tensor,
    dim: Sequence[int] | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> Any:
    if x.is_complex() or x.ndim == 0:
        return NotImplemented

    dims = list(dim or range(x.ndim))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(dims, keepdim=True)
    deviation = wide - mean

    count = math.prod(x.size(d) for d in dims) - (1 if correction is None else correction)
    variance = (deviation * deviation).sum(dims, keepdim=keepdim) / torch.sym_max(count, 0)
    return variance.to(x.dtype), (mean if keepdim else mean.squeeze(dims)).to(x.dtype)


def _var(*args: Any, **kwargs: Any) -> Any:
    both = _var_mean(*args, **kwargs)
    return both if both is NotImplemented else both[0]


def _max(x: Tensor, dim: int, keepdim: bool = False) -> Any:
    return (
        NotImplemented if x.dtype == torch.bool else (x.amax(dim, keepdim), x.argmax(dim, keepdim))
    )


def _min(x: Tensor, dim: int, keepdim: bool = False) -> Any:
    return (
        NotImplemented if x.dtype == torch.bool else (x.amin(dim, keepdim), x.argmin(dim, keepdim))
    )


def _split(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    pieces, start = [], 0
    for size in sizes:
        pieces.append(aten.slice(x, dim, start, start + size))
        start = start + size
    return pieces


DECOMPOSITIONS = {
    **core_aten_decompositions(),
    **get_decompositions(
        [
            aten._batch_norm_with_update_functional,
            aten._log_softmax,
            aten._native_batch_norm_legit,
            aten._native_batch_norm_legit_functional,
            aten._native_batch_norm_legit_no_training,
            aten._softmax,
            aten.elu,
            aten.gelu,
            aten.hardtanh,
            aten.leaky_relu,
            aten.linalg_vector_norm,
            aten.native_batch_norm_backward,
            aten.native_dropout,
            aten.native_group_norm,
            aten.native_layer_norm,
            aten.native_layer_norm_backward,
        ]
    ),
    aten.max.dim: _max,
    aten.min.dim: _min,
    aten.split_with_sizes.default: _split,
    aten.var.correction: _var,
    aten.var_mean.correction: _var_mean,
}
