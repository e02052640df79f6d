"""PyTorch's attention, as a dot, a softmax and a dot: the form that becomes one kernel."""

from __future__ import annotations

import math
import types
from typing import Any

import torch

Tensor = Any


class _Scores(torch.autograd.Function):  # type: ignore[misc]
    """Unscaled scores may overflow 16 bits, so they stay in f32. The gradient is narrowed, as in
    PyTorch's fused kernels, which keeps its dots on tensor cores."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor) -> Tensor:
        context.save_for_backward(query, key)
        wide = torch.promote_types(query.dtype, torch.float32)

        with torch.autocast(query.device.type, enabled=False):
            return query.to(wide) @ key.to(wide).mT

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        query, key = context.saved_tensors
        gradient = gradient.to(query.dtype)
        return gradient @ key, gradient.mT @ query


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
) -> Tensor:
    if is_causal and attn_mask is not None:
        raise ValueError("attention takes a mask or is_causal, and not both")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))

    scores = _Scores.apply(_autocast(query), _autocast(key))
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


def _laid_out_like(example: Tensor) -> Any:
    """A view that follows may rely on the layout of the fused kernel's result."""
    order = example.dim_order()
    back = [order.index(d) for d in range(len(order))]

    def attention(*args: Any, **kwargs: Any) -> Tensor:
        return _attention(*args, **kwargs).permute(order).contiguous().permute(back)

    return attention


def _with_own_attention(function: Any) -> Any:
    """Dynamo does not open this function of PyTorch's, so a copy of it calls ours."""
    names = function.__globals__ | {"scaled_dot_product_attention": _attention}
    copy = types.FunctionType(function.__code__, names, argdefs=function.__defaults__)
    names[function.__name__] = copy  # it names itself to __torch_function__

    def attention_layer(*args: Any, **kwargs: Any) -> Any:
        return copy(*args, **kwargs)

    return attention_layer


def _retarget(graph: Any, node: Any, target: Any) -> None:
    with graph.inserting_before(node):
        replacement = graph.call_function(target, node.args, node.kwargs)

    replacement.meta.update(node.meta)
    node.replace_all_uses_with(replacement)
    graph.erase_node(node)


def spell_out_attention(module: Any) -> None:
    """It has to happen in Dynamo's graph: ATen's already names one device's fused kernel."""
    graph, functional = module.graph, torch.nn.functional
    fused, layer = functional.scaled_dot_product_attention, functional.multi_head_attention_forward

    for node in graph.find_nodes(op="call_function", target=fused):
        _retarget(graph, node, _laid_out_like(node.meta["example_value"]))
    for node in graph.find_nodes(op="call_function", target=layer):
        _retarget(graph, node, _with_own_attention(layer))
    module.recompile()
