"""Translates the other forms that a mixture of experts takes in `transformers` to ragged dots."""

from __future__ import annotations

from typing import cast

import torch

from . import products  # noqa: F401 (it adds the translation of _grouped_mm)
from .indexing import Lookup, count_each, gather, inverse
from .operators import TRANSLATIONS, Tensor, translates
from .symbols import evaluate
from .writer import Value, Writer

# Sorting the rows and restoring their order takes as long as a GPU needs to read this much.
LEAST_SAVED_BYTES = 1 << 25

_grouped_product = TRANSLATIONS["aten::_grouped_mm.default"]
_batched_product = TRANSLATIONS["aten::bmm"]

# ---- The operators that stand in for _grouped_mm in types other than bf16 ----

translates("transformers::grouped_mm_fallback")(_grouped_product)


def _transposed(w: Writer, x: Value) -> Value:
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return w.emit("transpose", [x], x.dtype, [x.shape[d] for d in order], dimensions=order)


@translates("transformers::grouped_mm_fallback_backward")
def _grouped_gradients(
    w: Writer, out: Tensor, x: Value, weights: Value, ends: Value, gradient: Value
) -> tuple[Value, ...]:
    d_x = _grouped_product(w, x, gradient, _transposed(w, weights), ends)
    d_weights = _grouped_product(w, weights, _transposed(w, x), gradient, ends)
    return cast("tuple[Value, ...]", (d_x, d_weights))


# ---- A matrix for each vector, as in bmm(weights[experts], x[..., None]) ----


def _repays_sorting(w: Writer, matrices: Value) -> bool:
    """A batched dot reads a matrix for each row, and a ragged dot reads each expert once. The
    estimate assumes that every expert is equally likely."""
    if not (isinstance(matrices.origin, Lookup) and matrices.dtype.is_floating_point):
        return False

    rows, height, width = (evaluate(size, w.values) for size in matrices.shape)
    experts = evaluate(matrices.origin.table.shape[0], w.values)
    repeats = rows - experts * (1 - (1 - 1 / experts) ** rows)
    return bool(repeats * height * width * matrices.dtype.itemsize >= LEAST_SAVED_BYTES)


def _by_expert(w: Writer, out: Tensor, vectors: Value, matrices: Value, contracted: int) -> Value:
    table, experts = matrices.origin
    x = w.reshape(vectors, (*experts.shape, table.shape[contracted]))
    order = w.emit("argsort", [experts], torch.int32, experts.shape, dimensions=[0])

    sorted_rows = w.emit(
        "ragged-dot",
        [gather(w, x, {0: order}, 0), table, count_each(w, experts, table.shape[0])],
        out.dtype,
        (*experts.shape, table.shape[3 - contracted]),
        lhs_contracting_dims=[1],
        rhs_contracting_dims=[contracted],
        lhs_ragged_dims=[0],
        rhs_group_dims=[0],
    )
    return gather(w, sorted_rows, {0: inverse(w, order)}, 0)


@translates("bmm.default")
def _product_with_lookup(w: Writer, out: Tensor, a: Value, b: Value) -> Value | tuple[Value, ...]:
    if a.shape[1] == 1 and _repays_sorting(w, b):
        return _by_expert(w, out, a, b, 1)
    if b.shape[2] == 1 and _repays_sorting(w, a):
        return _by_expert(w, out, b, a, 2)
    return _batched_product(w, out, a, b)
