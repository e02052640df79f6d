"""Rewrites scaled_dot_product_attention as dots and elementwise operations, in the pattern that
dotrt fuses into a flash attention kernel."""

from __future__ import annotations

import functools
import math
import types
from typing import Any

import torch

from .templates import template

Tensor = Any
Order = tuple[int, ...] | None  # of the dimensions in memory, the outermost first


def _lay_out(x: Tensor, order: Order) -> Tensor:
    if order is None:
        return x
    return x.permute(order).contiguous().permute([order.index(d) for d in range(x.ndim)])


def _f32_matmul(left: Tensor, right: Tensor) -> Tensor:
    """Returns left @ right.mT in f32 or wider, because unscaled scores may overflow 16 bits."""
    wide = torch.promote_types(left.dtype, torch.float32)
    return left.to(wide) @ right.to(wide).mT


def _weigh_values(weights: Tensor, values: Tensor, keep_rate: float) -> Tensor:
    """Computes P @ V. The weights are rounded to the values' type for the tensor cores. In f16, the
    weights of a long row would be subnormal, so they are scaled up first. No weight exceeds 1 /
    `keep_rate`."""
    if values.dtype != torch.float16:
        return weights.to(values.dtype) @ values

    scale = 2.0 ** math.floor(math.log2(torch.finfo(values.dtype).max * keep_rate))
    scaled = _f32_matmul((weights * scale).to(values.dtype), values.mT)
    return (scaled * (1 / scale)).to(values.dtype)


def _logits(scores: Tensor, scale: float, mask: Tensor | None) -> Tensor:
    if mask is None:
        return scores * scale
    if mask.dtype == torch.bool:
        return torch.where(mask, scores * scale, -math.inf)
    return scores * scale + mask


_OPERANDS = "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? dropout"
_SAVED = "Tensor result, Tensor maxima, Tensor sums"


@template(f"{_OPERANDS}, float keep_rate, float scale, int[]? order")
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: Tensor | None,
    keep_rate: float,
    scale: float,
    order: Order,
) -> list[Tensor]:
    """Also returns each row's maximum and sum. `dropout` holds a factor for each weight.

    A row whose keys are all masked gives zeros, since its maximum is raised to a finite number and
    its sum to 1. Every other row has a sum of at least 1 already."""
    with torch.autocast(query.device.type, enabled=False):
        logits = _logits(_f32_matmul(query, key), scale, mask)
        maxima = logits.amax(-1, keepdim=True).clamp_min(torch.finfo(logits.dtype).min)
        powers = (logits - maxima).exp()
        sums = powers.sum(-1, keepdim=True).clamp_min(1)

        weights = powers / sums if dropout is None else powers / sums * dropout
        return [_lay_out(_weigh_values(weights, value, keep_rate), order), maxima, sums]


@template(f"{_OPERANDS}, {_SAVED}, Tensor gradient, float keep_rate, float scale")
def _attention_gradients(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: Tensor | None,
    result: Tensor,
    maxima: Tensor,
    sums: Tensor,
    gradient: Tensor,
    keep_rate: float,
    scale: float,
) -> list[Tensor]:
    """Returns the gradients of the query, the key, the value and the mask."""
    with torch.autocast(query.device.type, enabled=False):
        # The operands are swapped to defeat CSE: if PyTorch found the forward pass's matmul here,
        # it would save the scores.
        logits = _logits(_f32_matmul(key, query).mT, scale, mask)
        weights = (logits - maxima).exp() * sums.reciprocal()
        d_weights = _f32_matmul(value, gradient).mT

        mean = (gradient.to(sums.dtype) * result).sum(-1, keepdim=True)
        d_logits = weights * ((d_weights if dropout is None else d_weights * dropout) - mean)

        # PyTorch's fused kernels round here too, so that the next matmuls use tensor cores.
        d_scores = (d_logits * scale).to(query.dtype)

        # d_value comes first, so that both roundings precede every matmul and form one fusion.
        kept = weights if dropout is None else weights * dropout
        d_value = _weigh_values(kept.mT, gradient, keep_rate)
        return [d_scores @ key, d_scores.mT @ query, d_value, d_logits]


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    """As in flash attention, the forward pass saves only each row's maximum and sum, and the
    backward pass recomputes the weights. The arguments are those of `_attend`."""

    @staticmethod
    def forward(context: Any, *arguments: Any) -> Tensor:
        *operands, context.keep_rate, context.scale, _ = arguments
        results = _attend(*arguments)
        context.save_for_backward(*operands, *results)
        return results[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved = context.saved_tensors
        *gradients, d_mask = _attention_gradients(
            *saved, gradient, context.keep_rate, context.scale
        )
        return *gradients, d_mask if context.needs_input_grad[3] else None, None, None, None, None


def _autocast(x: Tensor) -> Tensor:
    if torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64:
        return x.to(torch.get_autocast_dtype(x.device.type))
    return x


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    order: Order = None,
) -> Tensor:
    if is_causal and attn_mask is not None:
        raise ValueError("attention takes a mask or is_causal, and not both")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))

    query, key, value = map(_autocast, (query, key, value))
    rows, columns = query.size(-2), key.size(-2)
    if columns == 0:
        return _lay_out(query @ key.mT @ value, order)

    if is_causal:
        query_at, key_at = (torch.arange(size, device=query.device) for size in (rows, columns))
        attn_mask = query_at[:, None] >= key_at

    dropout = None
    if dropout_p > 0:
        batch = torch.broadcast_shapes(query.shape[:-2], key.shape[:-2])
        wide = torch.promote_types(query.dtype, torch.float32)
        ones = query.new_ones((*batch, rows, columns), dtype=wide)
        dropout = torch.dropout(ones, dropout_p, train=True)

    keep_rate = 1 - dropout_p if dropout_p < 1 else 1
    scale = query.size(-1) ** -0.5 if scale is None else scale
    return _Attention.apply(query, key, value, attn_mask, dropout, keep_rate, scale, order)


def _laid_out_like(example: Tensor) -> Any:
    """A view that follows may rely on the layout of the fused kernel's result."""
    in_order = functools.partial(_attention, order=example.dim_order())
    is_changed_later = example._version > 0

    def attention(*args: Any, **kwargs: Any) -> Tensor:
        result = in_order(*args, **kwargs)
        return result.clone() if is_changed_later else result  # backward needs the original

    return attention


def _with_own_attention(function: Any) -> Any:
    """Dynamo does not trace into this PyTorch function, so a copy of the function is made that
    calls dotrt's attention."""
    names = function.__globals__ | {"scaled_dot_product_attention": _attention}
    copy = types.FunctionType(function.__code__, names, argdefs=function.__defaults__)
    names[function.__name__] = copy  # the function passes itself, by name, to __torch_function__

    def attention_layer(*args: Any, **kwargs: Any) -> Any:
        return copy(*args, **kwargs)

    return attention_layer


def _retarget(graph: Any, node: Any, target: Any) -> None:
    with graph.inserting_before(node):
        replacement = graph.call_function(target, node.args, node.kwargs)

    replacement.meta.update(node.meta)
    node.replace_all_uses_with(replacement)
    graph.erase_node(node)


def decompose_attention(module: Any) -> None:
    """Rewrites Dynamo's graph, because the ATen graph already names one device's fused kernel."""
    graph, functional = module.graph, torch.nn.functional
    fused, layer = functional.scaled_dot_product_attention, functional.multi_head_attention_forward

    for node in graph.find_nodes(op="call_function", target=fused):
        _retarget(graph, node, _laid_out_like(node.meta["example_value"]))
    for node in graph.find_nodes(op="call_function", target=layer):
        _retarget(graph, node, _with_own_attention(layer))
    module.recompile()
