"""Decomposes composite operators into the operators that operators.py translates."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._prims_common import suggest_memory_format

from .losses import LOSSES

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


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    """Follows PyTorch's CPU kernel, which gives eager's strides and needs no index tensor."""
    if x.numel() == 0 or len(shifts) != max(len(dims), 1) or (dims and x.ndim == 0):
        return NotImplemented
    if not dims:
        return _roll(x.flatten(), shifts, [0]).view(x.shape)

    for shift, dim in zip(shifts, dims, strict=True):
        start = -shift % x.size(dim)
        if start == 0:
            x = x.clone(memory_format=torch.contiguous_format)
        else:
            x = torch.cat([aten.slice(x, dim, start), aten.slice(x, dim, 0, start)], dim)
    return x if x.is_cpu else x.contiguous()


def _split(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    pieces, start = [], 0
    for size in sizes:
        pieces.append(aten.slice(x, dim, start, start + size))
        start = start + size
    return pieces


def _is_empty(x: Tensor) -> bool:
    return any(isinstance(size, int) and size == 0 for size in x.shape)


def _concatenate(pieces: Sequence[Tensor], dim: int = 0) -> Any:
    """A program has no empty tensors, so empty pieces are left out. They still take part in
    choosing the result's type and memory format."""
    kept = [x for x in pieces if not _is_empty(x)]
    if len(kept) in (0, len(pieces)):
        return NotImplemented

    dtype = functools.reduce(torch.promote_types, (x.dtype for x in pieces))
    formats = set(map(suggest_memory_format, pieces))
    chosen = formats.pop() if len(formats) == 1 else torch.contiguous_format
    return torch.cat(kept, dim).to(dtype).contiguous(memory_format=chosen)


_CORE = core_aten_decompositions()


def _slice_gradient(gradient: Tensor, sizes: Sequence[int], *_: Any) -> Any:
    if _is_empty(gradient):
        return torch.zeros(sizes, dtype=gradient.dtype, device=gradient.device)
    return NotImplemented


def _scaled_product(operator: Any, *args: Any, alpha: Any = 1, **kwargs: Any) -> Any:
    """With an alpha of 0, PyTorch's kernel may skip the product and its NaNs, so the kernel
    stays."""
    if alpha == 0:
        return NotImplemented
    return _CORE[operator](*args, alpha=alpha, **kwargs)


def _embedding_gradient(*args: Any) -> Any:
    """The plain gradient is one scatter. Only `scale_grad_by_freq` needs the decomposition."""
    return _CORE[aten.embedding_dense_backward.default](*args) if args[-1] else NotImplemented


def _in_format(x: Tensor, like: Tensor | None) -> Tensor:
    chosen = torch.contiguous_format if like is None else suggest_memory_format(like)
    return x.contiguous(memory_format=chosen)


def _with_eager_layout(rule: Any, follows_input: bool, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Gives the first result the strides that PyTorch's kernel would: row-major, or on the CPU
    channels-last if the input is."""
    results = rule(x, *args, **kwargs)
    if results is NotImplemented or (follows_input and not x.is_cpu):
        return results

    like = x if follows_input else None
    if isinstance(results, torch.Tensor):
        return _in_format(results, like)
    return _in_format(results[0], like), *results[1:]


# PyTorch's decompositions of these operators differ from its kernels: in the indices that they
# refuse, in the storage that they keep, or in their infinities.
_KEPT_WHOLE = {
    aten._embedding_bag,
    aten.index_add,
    aten.index_copy,
    aten.index_fill,
    aten.max_unpool2d,
    aten.max_unpool3d,
    aten.multi_margin_loss,
    aten.multilabel_margin_loss_forward,
    aten.select_scatter,
}

DECOMPOSITIONS = {
    **{op: rule for op, rule in _CORE.items() if op.overloadpacket not in _KEPT_WHOLE},
    **LOSSES,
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
    **{
        op: functools.partial(_scaled_product, op)
        for op in (aten.addr.default, aten.baddbmm.default)
    },
    aten.cat.default: _concatenate,
    aten.embedding_dense_backward.default: _embedding_gradient,
    aten.max.dim: _max,
    aten.min.dim: _min,
    aten.roll.default: _roll,
    aten.slice_backward.default: _slice_gradient,
    aten.split_with_sizes.default: _split,
    aten.var.correction: _var,
    aten.var_mean.correction: _var_mean,
}

# The decompositions of these operators give other strides than the kernels do, and a later view may
# rely on the strides. Each value says whether the result follows the input's memory format.
_RELAID = {
    aten._batch_norm_with_update_functional.default: True,
    aten._native_batch_norm_legit.no_stats: True,
    aten._native_batch_norm_legit_functional.default: True,
    aten._native_batch_norm_legit_no_training.default: True,
    aten.baddbmm.default: False,
    aten.nll_loss2d_forward.default: False,
    aten.reflection_pad2d.default: True,
    aten.replication_pad2d.default: True,
}

for _op, _follows_input in _RELAID.items():
    DECOMPOSITIONS[_op] = functools.partial(_with_eager_layout, DECOMPOSITIONS[_op], _follows_input)
