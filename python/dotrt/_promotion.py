"""Type promotion for einsum, by the rules of each framework's own einsum.

None means that the framework has no common type for the operands, as with two kinds of fp8. The
rules of dotrt's dot then apply.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._shapes import Dims, numpy_dtype


def numpy_type(dtypes: Sequence[str]) -> str | None:
    if len(set(dtypes)) == 1:
        return dtypes[0]

    try:
        return str(np.result_type(*map(numpy_dtype, dtypes)).name)
    except np.exceptions.DTypePromotionError:
        return None


def torch_type(equation: str, dtypes: Sequence[str], shapes: Sequence[Dims]) -> str | None:
    torch = sys.modules["torch"]
    try:
        common = functools.reduce(torch.promote_types, (getattr(torch, name) for name in dtypes))

        # PyTorch widens integers wherever it sums without a matmul. Running the equation on tiny
        # arrays shows whether it has such a sum.
        if not (common.is_floating_point or common.is_complex):
            common = _torch_integer_type(torch, equation, common, shapes)
    except RuntimeError:
        return None
    return str(common).removeprefix("torch.")


def _torch_integer_type(torch: Any, equation: str, common: Any, shapes: Sequence[Dims]) -> Any:
    zero = torch.zeros((), dtype=common, device="cpu")
    probes = [zero.expand([min(size, 2) for size in shape]) for shape in shapes]
    try:
        return torch.einsum(equation, *probes).dtype
    except RuntimeError:  # PyTorch has no kernel, as for a matrix product of bools
        return common


def jax_type(arrays: Sequence[Any]) -> tuple[str | None, bool]:
    """Returns the type, and whether it is weak. Both depend on the arrays' weak types and on JAX's
    settings."""
    jax = sys.modules["jax"]
    try:
        dtype, is_weak = jax.dtypes.result_type(*arrays, return_weak_type_flag=True)
    except ValueError:
        if jax.config.jax_numpy_dtype_promotion == "strict":
            raise
        return None, False
    return dtype.name, is_weak
