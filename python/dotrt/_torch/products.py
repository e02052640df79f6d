"""Translates PyTorch's quantised and grouped matrix products."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..errors import UnsupportedError
from .operators import TRANSLATIONS, Tensor, translates
from .symbols import Size
from .writer import DType, RunningSum, Value, Writer

_BLOCK = 128  # the rows or columns that share one of PyTorch's block-wise f32 scales


def _contracting(lhs: int, rhs: int) -> dict[str, Any]:
    return {"lhs_contracting_dims": [lhs], "rhs_contracting_dims": [rhs]}


def _with_whole_blocks(w: Writer, scale: Value, dim: int, size: Size) -> Value:
    """PyTorch's last block may be short, while a scaled-dot's blocks are all of one size. So the
    blocks are then cut into the largest pieces that divide the dimension."""
    blocks = scale.shape[dim]
    if blocks in (1, size) or blocks * _BLOCK == size:
        return scale
    if not isinstance(size, int):
        raise UnsupportedError("a size that changes is divided into blocks")

    piece = math.gcd(size, _BLOCK)
    shape = list(scale.shape)
    cut = [*shape[: dim + 1], _BLOCK // piece, *shape[dim + 1 :]]
    pieces = w.emit("broadcast", [scale], scale.dtype, cut, dimensions=[0, 1 if dim else 2])

    shape[dim] = blocks * (_BLOCK // piece)
    return w.slice(w.reshape(pieces, shape), dim, 0, size // piece)


def _scale_of(w: Writer, operand: Value, scale: Value) -> Value:
    if scale.dtype != torch.float32:
        raise UnsupportedError("its scales are swizzled")
    if scale.elements == 1:
        return w.reshape(scale, ())

    for dim, size in enumerate(operand.shape):
        scale = _with_whole_blocks(w, scale, dim, size)
    return scale


@translates("_scaled_mm.default")
def _scaled_product(
    w: Writer,
    out: Tensor,
    a: Value,
    b: Value,
    scale_a: Value,
    scale_b: Value,
    bias: Value | None = None,
    scale_result: Value | None = None,
    out_dtype: DType = None,
    use_fast_accum: bool = False,
) -> Value:
    if out.dtype.itemsize == 1 or scale_result:
        raise UnsupportedError("PyTorch's kernels differ in how they scale and saturate a result")

    scales = _scale_of(w, a, scale_a), _scale_of(w, b, scale_b)
    keys = _contracting(1, 0)
    if use_fast_accum and scale_a.shape[1:] in ((), (1,)):
        keys["algorithm"] = "dot_any_f8_any_f8_f32_fast_accum"

    dtype = torch.float32 if bias else out.dtype
    product = w.emit("scaled-dot", [a, b, *scales], dtype, out.shape, **keys)
    return w.map("add", product, w.reshape(bias, out.shape[1:])) if bias else product


@translates("_weight_int8pack_mm.default")
def _int8_product(w: Writer, out: Tensor, x: Value, weights: Value, scales: Value) -> Value:
    """The scales apply after the sum, so that no scaled weight is rounded."""
    operands = [x, w.convert(weights, x.dtype)]
    product = w.emit("dot", operands, torch.float32, out.shape, **_contracting(1, 1))
    return w.map("multiply", product, scales)


def _group_sizes(w: Writer, ends: Value) -> Value:
    if isinstance(ends.origin, RunningSum):
        return ends.origin.counts

    operands = [ends, w.cast(0, ends.dtype, ())]
    starts = w.emit("pad", operands, ends.dtype, ends.shape, padding=[[1, -1, 0]])
    return w.map("subtract", ends, starts)


@translates("_grouped_mm.default")
def _grouped_product(
    w: Writer,
    out: Tensor,
    a: Value,
    b: Value,
    offs: Value | None = None,
    bias: None = None,  # PyTorch refuses any other
    out_dtype: DType = None,
) -> Value | tuple[Value, ...]:
    if not offs:
        return TRANSLATIONS["aten::bmm"](w, out, a, b)

    sizes = _group_sizes(w, offs)
    if a.rank == b.rank:
        keys = _contracting(1, 0) | {"lhs_ragged_dims": [1]}
        return w.emit("ragged-dot", [a, b, sizes], out.dtype, out.shape, **keys)
    if a.rank == 2:
        keys = _contracting(1, 1) | {"lhs_ragged_dims": [0], "rhs_group_dims": [0]}
        return w.emit("ragged-dot", [a, b, sizes], out.dtype, out.shape, **keys)

    # The columns are grouped, but only a left operand can be ragged.
    keys = _contracting(0, 2) | {"lhs_ragged_dims": [1], "rhs_group_dims": [0]}
    transposed = w.emit("ragged-dot", [b, a, sizes], out.dtype, out.shape[::-1], **keys)
    return w.emit("transpose", [transposed], out.dtype, out.shape, dimensions=[1, 0])
