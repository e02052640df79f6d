"""Composite operators in terms of those that operators.py translates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

aten = torch.ops.aten
Tensor = Any


# ---- Attention ----


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A dot, a softmax and a dot, with narrow operands: the form that becomes one kernel."""
    if is_causal and attn_mask is not None:
        raise ValueError("attention takes a mask or is_causal, and not both")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))

    scores = query @ key.transpose(-2, -1)
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    scores = scores * (query.size(-1) ** -0.5 if scale is None else scale)

    # A row with nothing to attend to gives zeros. Its mask is lifted, to keep NaNs out.
    is_live = None
    if is_causal:
        rows, columns = (torch.arange(size, device=query.device) for size in scores.shape[-2:])
        scores = torch.where(rows[:, None] >= columns, scores, -math.inf)
    elif attn_mask is not None and attn_mask.dtype == torch.bool:
        is_live = attn_mask.any(-1, keepdim=True)
        scores = torch.where(attn_mask | ~is_live, scores, -math.inf)
    elif attn_mask is not None:
        is_live = (attn_mask != -math.inf).any(-1, keepdim=True)
        scores = scores + torch.where(is_live, attn_mask, 0)

    weights = torch.softmax(scores, -1)
    if dropout_p > 0:
        weights = torch.dropout(weights, dropout_p, train=True)

    result = weights.to(value.dtype) @ value
    return result if is_live is None else torch.where(is_live, result, 0)


def spell_out_attention(graph: Any) -> None:
    """It has to happen in Dynamo's graph: ATen's already names one device's fused kernel."""
    fused = torch.nn.functional.scaled_dot_product_attention

    for node in graph.graph.find_nodes(op="call_function", target=fused):
        replacement = _laid_out_like(node.meta["example_value"])
        with graph.graph.inserting_before(node):
            spelled = graph.graph.call_function(replacement, node.args, node.kwargs)

        spelled.meta.update(node.meta)
        node.replace_all_uses_with(spelled)
        graph.graph.erase_node(node)
    graph.recompile()


def _laid_out_like(example: Tensor) -> Any:
    """A view that follows may rely on the layout of the fused kernel's result."""
    order = example.dim_order()
    back = [order.index(d) for d in range(len(order))]

    def attention(*args: Any, **kwargs: Any) -> Tensor:
        return _attention(*args, **kwargs).permute(order).contiguous().permute(back)

    return attention


# ---- Operators with several results ----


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
