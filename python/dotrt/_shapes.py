"""Element types, and the ports of a program."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from . import _native
from .errors import UnavailableError, UnsupportedError

Dims = tuple[int, ...]
Sizes = dict[str, int]  # of named dimensions


class Element(NamedTuple):
    hlo: str
    name: str  # the name that NumPy, JAX and PyTorch share
    bits: int


# In the order of dotrt_type, which counts from 1.
_IN_ORDER = (
    *(Element(f"s{bits}", f"int{bits}", bits) for bits in (4, 8, 16, 32, 64)),
    *(Element(f"u{bits}", f"uint{bits}", bits) for bits in (4, 8, 16, 32, 64)),
    *(
        Element(f"f8{form}", f"float8_{form}", 8)
        for form in ("e4m3fn", "e5m2", "e4m3", "e3m4", "e4m3fnuz", "e5m2fnuz", "e4m3b11fnuz")
    ),
    Element("f8e8m0fnu", "float8_e8m0fnu", 8),
    Element("f16", "float16", 16),
    Element("bf16", "bfloat16", 16),
    Element("f32", "float32", 32),
    Element("f64", "float64", 64),
    Element("c64", "complex64", 64),
    Element("c128", "complex128", 128),
    Element("pred", "bool", 8),
    Element("f4e2m1fn", "float4_e2m1fn", 4),
)
ELEMENTS = dict(enumerate(_IN_ORDER, 1))
NUMBERS = {element.name: number for number, element in ELEMENTS.items()}
PACKED = {element.name for element in _IN_ORDER if element.bits == 4}  # two to a byte


def element_number(dtype: str) -> int:
    if dtype not in NUMBERS:
        raise UnsupportedError(f"dotrt has no type {dtype}")
    return NUMBERS[dtype]


def numpy_dtype(dtype: str) -> Any:
    if hasattr(np, dtype):
        return np.dtype(dtype)

    try:
        import ml_dtypes
    except ImportError:
        raise UnavailableError(f"NumPy needs the package ml_dtypes for {dtype}") from None
    return np.dtype(getattr(ml_dtypes, dtype))


def hlo_layout(minor_to_major: Iterable[int], rank: int) -> str:
    """The dimensions that are not listed become the most major."""
    order = dict.fromkeys([*minor_to_major, *reversed(range(rank))])
    return f"{{{','.join(map(str, order))}}}"


def hlo_shape(dtype: str, shape: Iterable[int | str]) -> str:
    return f"{ELEMENTS[element_number(dtype)].hlo}[{','.join(map(str, shape))}]"


def row_major(shape: Dims) -> Dims:
    return tuple(math.prod(shape[d + 1 :]) for d in range(len(shape)))


class Port(NamedTuple):
    """A parameter or a result. Its strides count elements."""

    name: str
    dtype: str
    shape: Dims
    strides: Dims
    alias: int | None = None
    """For a result, the parameter that it overwrites."""


def ports_of(program: _native.Program) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    parameters, results = (
        tuple(
            Port(name, ELEMENTS[number].name, shape, strides, alias if alias >= 0 else None)
            for name, number, shape, strides, alias in side
        )
        for side in _native.ports(program)
    )
    return parameters, results
