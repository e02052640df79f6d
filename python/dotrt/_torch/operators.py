"""Translates ATen operators to dotrt instructions.

A translation takes the writer, the result's type and shape, and the operator's arguments. The value
that it returns is converted to that type and reshaped to that shape. Any size or scalar may be
Symbolic. An operator with several results gets the first one's type and shape, and returns a tuple.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch

from ..errors import UnsupportedError
from .checks import DIVISOR
from .probes import mean_narrows_its_terms
from .symbols import Size, Symbolic, evaluate, product
from .writer import DType, Number, Operand, Value, Writer, is_integer

Tensor = Any
Translation = Callable[..., Value | tuple[Value, ...]]
Registered = TypeVar("Registered", bound=Translation)

# By name and overload, or by name alone for all of an operator's overloads.
TRANSLATIONS: dict[str, Translation] = {}


def translates(*names: str) -> Callable[[Registered], Registered]:
    def register(translation: Registered) -> Registered:
        TRANSLATIONS.update(
            {name if "::" in name else f"aten::{name}": translation for name in names}
        )
        return translation

    return register


def _widened(dtype: DType) -> DType:
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


# ---- Dots ----


def _dot(w: Writer, out: Tensor, a: Value, b: Value, dtype: DType) -> Value:
    # Operands that were widened from 16 bits give the same products unwidened, on tensor cores.
    if a.narrow and b.narrow and a.narrow.dtype == b.narrow.dtype:
        a, b = a.narrow, b.narrow

    batch = list(range(a.rank - 2))
    return w.emit(
        "dot",
        [a, b],
        dtype,
        out.shape,
        lhs_batch_dims=batch,
        rhs_batch_dims=batch,
        lhs_contracting_dims=[a.rank - 1],
        rhs_contracting_dims=[len(batch)],
    )


@translates("mm", "bmm", "_int_mm")
def _product(w: Writer, out: Tensor, a: Value, b: Value, out_dtype: DType = None) -> Value:
    return _dot(w, out, a, b, out.dtype)


@translates("addmm.default")
def _addmm(
    w: Writer, out: Tensor, c: Value, a: Value, b: Value, beta: Number = 1, alpha: Number = 1
) -> Value:
    if isinstance(alpha, Symbolic) or isinstance(beta, Symbolic):
        raise UnsupportedError("its alpha or beta changes, and a 0 would leave NaNs out")
    if alpha == 0:
        raise UnsupportedError("its alpha is 0, and PyTorch's kernel decides if NaNs are left out")

    scaled = _scaled(w, _dot(w, out, a, b, _arithmetic_type(out.dtype, alpha, beta)), alpha)
    if beta == 0:
        return scaled
    return w.map("add", scaled, _scaled(w, w.convert(c, scaled.dtype), beta))


# ---- Elementwise ----


def _is_exact(number: Number, dtype: DType) -> bool:
    """Whether the 16-bit float type holds the number exactly."""
    if isinstance(number, Symbolic):
        return False
    if not math.isfinite(number.real):
        return True
    if abs(number) > torch.finfo(dtype).max:
        return False

    form = "e" if dtype == torch.float16 else "f"
    packed = struct.pack(f">{form}", number)
    return bool(struct.unpack(f">{form}", packed)[0] == number and not any(packed[2:]))


def _arithmetic_type(dtype: DType, *operands: Operand) -> DType:
    """Returns the type to compute in. PyTorch does not round a Python number or a wider scalar
    tensor to the type of a 16-bit tensor."""
    is_narrow = dtype != _widened(dtype)
    for x in operands if is_narrow else ():
        if (x.rank == 0 and x.dtype != dtype) if isinstance(x, Value) else not _is_exact(x, dtype):
            return torch.float32
    return dtype


def _scaled(w: Writer, x: Value, factor: Number) -> Value:
    return x if factor == 1 else w.map("multiply", x, factor)


def _elementwise(op: str, w: Writer, out: Tensor, x: Operand, *others: Operand) -> Value:
    return w.map(op, w.cast(x, out.dtype, out.shape), *others)


def _promoted(w: Writer, out: Tensor, dtype: DType, x: Operand) -> Value:
    """Casts an operand for arithmetic in `dtype`. Unless it is a scalar, it takes out's type
    first."""
    is_array = isinstance(x, Value) and x.rank > 0
    return w.cast(w.cast(x, out.dtype, out.shape) if is_array else x, dtype, out.shape)


def _product_of_two(op: str, w: Writer, out: Tensor, x: Operand, y: Operand) -> Value:
    dtype = _arithmetic_type(out.dtype, x, y)
    return w.map(op, _promoted(w, out, dtype, x), _promoted(w, out, dtype, y))


def _sum_of_two(
    op: str, w: Writer, out: Tensor, x: Operand, y: Operand, alpha: Number = 1
) -> Value:
    dtype = _arithmetic_type(out.dtype, x, y, alpha)
    return w.map(op, _promoted(w, out, dtype, x), _scaled(w, _promoted(w, out, dtype, y), alpha))


def _logical(op: str, w: Writer, out: Tensor, x: Value, *others: Value) -> Value:
    return w.map(op, w.cast(x, torch.bool, out.shape), *others)


def _comparison(direction: str, w: Writer, out: Tensor, x: Value, y: Operand) -> Value:
    metas = [
        torch.empty([1] * z.rank, dtype=z.dtype, device="meta")
        if isinstance(z, Value)
        else evaluate(z, w.values)
        for z in (x, y)
    ]
    return w.compare(direction, w.cast(x, torch.result_type(*metas), out.shape), y)


_SAME_NAME = "acos acosh asin asinh atan atan2 atanh ceil cosh erf erfc floor lgamma maximum"
_SAME_NAME += " minimum rsqrt sinh sqrt tan tanh"
_ELEMENTWISE = {name: name for name in _SAME_NAME.split()} | {
    "__lshift__": "shift-left",
    "bitwise_and": "and",
    "bitwise_left_shift": "shift-left",
    "bitwise_not": "not",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "cos": "cosine",
    "exp": "exponential",
    "expm1": "exponential-minus-one",
    "log": "log",
    "log1p": "log-plus-one",
    "neg": "negate",
    "round.default": "round-nearest-even",
    "sigmoid": "logistic",
    "sin": "sine",
}

for _name, _op in _ELEMENTWISE.items():
    translates(_name)(functools.partial(_elementwise, _op))
for _name, _op in {"add": "add", "sub": "subtract"}.items():
    translates(_name)(functools.partial(_sum_of_two, _op))
for _name, _op in {"mul": "multiply", "div.Scalar": "divide", "div.Tensor": "divide"}.items():
    translates(_name)(functools.partial(_product_of_two, _op))
for _op in ("and", "or", "xor", "not"):
    translates(f"logical_{_op}")(functools.partial(_logical, _op))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    translates(_name)(functools.partial(_comparison, _name.upper()))


@translates("bitwise_right_shift", "__rshift__")
def _right_shift(w: Writer, out: Tensor, x: Operand, y: Operand) -> Value:
    kind = "arithmetic" if out.dtype.is_signed else "logical"
    return _elementwise(f"shift-right-{kind}", w, out, x, y)


@translates("abs")
def _abs(w: Writer, out: Tensor, x: Value) -> Value:
    return w.emit("abs", [x], out.dtype, x.shape)


@translates("sign")
def _sign(w: Writer, out: Tensor, x: Value) -> Value:
    above, below = (w.convert(w.compare(way, x, 0), x.dtype) for way in ("GT", "LT"))
    return w.map("subtract", above, below)


def _is_rounded_up(w: Writer, remainder: Value, divisor: Value) -> Value:
    """Whether a quotient that was rounded toward zero lies above the exact quotient."""
    signs_differ = w.map("xor", w.compare("LT", remainder, 0), w.compare("LT", divisor, 0))
    return w.map("and", w.compare("NE", remainder, 0), signs_differ)


def _division(w: Writer, out: Tensor, x: Operand, y: Operand) -> tuple[Value, Value]:
    """Returns the dividend and the divisor. Only on the CPU does PyTorch refuse an integer zero."""
    divisor = w.cast(y, out.dtype, y.shape if isinstance(y, Value) else ())
    if (
        is_integer(out.dtype)
        and w.device.type == "cpu"
        and (isinstance(y, Value | Symbolic) or y == 0)
    ):
        w.require(DIVISOR, w.compare("NE", divisor, 0))
    return w.cast(x, out.dtype, out.shape), w.broadcast(divisor, out.shape)


@translates("fmod")
def _truncated_modulo(w: Writer, out: Tensor, x: Operand, y: Operand) -> Value:
    return w.map("remainder", *_division(w, out, x, y))


@translates("remainder")
def _modulo(w: Writer, out: Tensor, x: Operand, y: Operand) -> Value:
    dividend, divisor = _division(w, out, x, y)
    remainder = w.map("remainder", dividend, divisor)
    shifted = w.map("add", remainder, divisor)
    return w.select(_is_rounded_up(w, remainder, divisor), shifted, remainder)


@translates("div.Tensor_mode", "div.Scalar_mode")
def _quotient(w: Writer, out: Tensor, x: Operand, y: Operand, rounding_mode: str | None) -> Value:
    if rounding_mode and out.dtype.is_floating_point:
        raise UnsupportedError("it rounds a quotient of floats")
    if not rounding_mode:
        return _product_of_two("divide", w, out, x, y)

    dividend, divisor = _division(w, out, x, y)
    if dividend.limit is not None and isinstance(y, int) and 0 < y < 2**31:
        limit = -(-dividend.limit // y) if isinstance(dividend.limit, int) else dividend.limit
        return replace(w.map("divide", dividend, divisor), limit=limit)
    if rounding_mode == "trunc":
        return w.map("divide", dividend, divisor)

    is_high = _is_rounded_up(w, w.map("remainder", dividend, divisor), divisor)
    return w.map("subtract", w.map("divide", dividend, divisor), is_high)


@translates("reciprocal")
def _reciprocal(w: Writer, out: Tensor, x: Value) -> Value:
    return _elementwise("divide", w, out, 1, x)


@translates("relu")
def _relu(w: Writer, out: Tensor, x: Value) -> Value:
    return w.map("maximum", x, 0)


@translates("pow")
def _power(w: Writer, out: Tensor, x: Operand, exponent: Operand) -> Value:
    if isinstance(exponent, Symbolic):
        raise UnsupportedError("its exponent changes, and some exponents have rules of their own")
    if is_integer(out.dtype) and isinstance(exponent, int) and exponent < 0:
        raise UnsupportedError("it raises integers to a negative power, which PyTorch refuses")
    if exponent in (2, 3):
        base = w.cast(x, out.dtype, out.shape)
        square = w.map("multiply", base, base)
        return square if exponent == 2 else w.map("multiply", square, base)

    # sqrt and rsqrt differ from a power at -0 and at minus infinity.
    if exponent in (0.5, -0.5):
        return _elementwise("sqrt" if exponent == 0.5 else "rsqrt", w, out, x)
    return _elementwise("power", w, out, x, exponent)


@translates("clamp")
def _clamp(
    w: Writer, out: Tensor, x: Value, low: Operand | None = None, high: Operand | None = None
) -> Value:
    x = w.cast(x, out.dtype, out.shape)
    x = x if low is None else w.map("maximum", x, low)
    return x if high is None else w.map("minimum", x, high)


@translates("isnan")
def _is_nan(w: Writer, out: Tensor, x: Value) -> Value:
    return w.compare("NE", x, x)


@translates("where.self")
def _where(w: Writer, out: Tensor, condition: Value, x: Operand, y: Operand) -> Value:
    choices = (w.cast(z, out.dtype, out.shape) for z in (x, y))
    return w.select(w.cast(condition, torch.bool, out.shape), *choices)


# ---- Reductions ----


def _dimensions(x: Value, dim: int | Sequence[int] | None) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(d % x.rank for d in given) if x.rank else []


def extremes(dtype: DType) -> tuple[Number, Number]:
    if dtype == torch.bool:
        return False, True
    if dtype.is_floating_point:
        return -math.inf, math.inf
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


@translates("sum")
def _sum(w: Writer, out: Tensor, x: Value, dim: Any = None, *_: Any, **__: Any) -> Value:
    terms = w.convert(w.convert(x, out.dtype), _widened(out.dtype))
    return w.reduce("add", terms, _dimensions(x, dim), 0)


@translates("mean")
def _mean(w: Writer, out: Tensor, x: Value, dim: Any = None, *_: Any, **__: Any) -> Value:
    if x.dtype != out.dtype and mean_narrows_its_terms(w.device):
        x = w.convert(x, out.dtype)

    dims = _dimensions(x, dim)
    total = w.reduce("add", w.convert(x, _widened(out.dtype)), dims, 0)
    return w.map("divide", total, product(x.shape[d] for d in dims))


@translates("amax", "max.default")
def _largest(w: Writer, out: Tensor, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    return w.reduce("maximum", x, _dimensions(x, dim), extremes(x.dtype)[0])


@translates("amin", "min.default")
def _smallest(w: Writer, out: Tensor, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    return w.reduce("minimum", x, _dimensions(x, dim), extremes(x.dtype)[1])


@translates("any")
def _any(w: Writer, out: Tensor, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    # Unlike the other reductions, `any` reduces nothing when the list is empty.
    dims = [] if dim == [] else _dimensions(x, dim)
    return w.reduce("or", w.convert(x, torch.bool), dims, False)


def _arg_extreme(
    op: str, w: Writer, out: Tensor, x: Value, dim: int | None = None, keepdim: bool = False
) -> Value:
    if dim is None or x.rank == 0:
        x, dim = w.reshape(x, [x.elements]), 0

    dim %= x.rank
    return w.emit(op, [x], out.dtype, x.shape[:dim] + x.shape[dim + 1 :], dimensions=[dim])


for _op in ("argmax", "argmin"):
    translates(_op)(functools.partial(_arg_extreme, _op))


# ---- Views and moves ----


@translates(
    *("alias", "clone", "detach", "lift_fresh_copy", "_to_copy", "prims::convert_element_type"),
    *("view.default", "_unsafe_view", "squeeze", "unsqueeze"),
)
def _same_elements(w: Writer, out: Tensor, x: Value, *_: Any, **__: Any) -> Value:
    return x


@translates("expand")
def _expand(w: Writer, out: Tensor, x: Value, *_: Any, **__: Any) -> Value:
    return w.broadcast(x, out.shape)


@translates("copy.default")
def _copy(w: Writer, out: Tensor, old: Value, new: Value, non_blocking: bool = False) -> Value:
    new = w.cast(new, out.dtype, out.shape)
    has_passed = w.guard()
    return w.select(w.broadcast(has_passed, out.shape), new, old) if has_passed else new


@translates("prims::broadcast_in_dim")
def _broadcast(w: Writer, out: Tensor, x: Value, shape: Any, dims: Sequence[int]) -> Value:
    return w.emit("broadcast", [x], x.dtype, out.shape, dimensions=list(dims))


@translates("permute")
def _permute(w: Writer, out: Tensor, x: Value, dims: Sequence[int]) -> Value:
    return w.emit("transpose", [x], x.dtype, out.shape, dimensions=[d % x.rank for d in dims])


@translates("flip")
def _flip(w: Writer, out: Tensor, x: Value, dims: Sequence[int]) -> Value:
    return w.emit("reverse", [x], x.dtype, x.shape, dimensions=_dimensions(x, dims)) if dims else x


def from_start(w: Writer, index: Size, size: Size) -> Size:
    return index + size if w.is_negative(index) else index


def _clipped_start(w: Writer, start: Size | None, size: Size) -> Size:
    first = 0 if start is None else from_start(w, start, size)
    return 0 if w.is_negative(first) else size if w.is_negative(size - first) else first


@translates("slice.Tensor")
def _slice(
    w: Writer,
    out: Tensor,
    x: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: int = 1,
) -> Value:
    return w.slice(x, dim % x.rank, _clipped_start(w, start, x.shape[dim]), out.shape[dim], step)


@translates("slice_scatter")
def _replace_slice(
    w: Writer,
    out: Tensor,
    x: Value,
    update: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: int = 1,
) -> Value:
    if step != 1:
        raise UnsupportedError("its slice has a step")
    if update.shape == x.shape:
        return update

    first = _clipped_start(w, start, x.shape[dim])
    starts = [w.cast(first if d == dim % x.rank else 0, torch.int64, ()) for d in range(x.rank)]
    operands = [x, w.convert(update, x.dtype), *starts]
    return w.emit("dynamic-update-slice", operands, x.dtype, x.shape)


@translates("slice_backward")
def _slice_gradient(
    w: Writer, out: Tensor, x: Value, sizes: Any, dim: int, start: Size, end: Size, step: int
) -> Value:
    """The pads of slices that cover an array add up to a concatenation, which dotrt fuses."""
    low = _clipped_start(w, start, out.shape[dim])
    high = out.shape[dim] - low - (x.shape[dim] - 1) * step - 1

    padding = [[low, high, step - 1] if d == dim % x.rank else [0, 0, 0] for d in range(x.rank)]
    return w.emit("pad", [x, w.cast(0, x.dtype, ())], x.dtype, out.shape, padding=padding)


@translates("cat")
def _concatenate(w: Writer, out: Tensor, pieces: Sequence[Value], dim: int = 0) -> Value:
    operands = [w.convert(piece, out.dtype) for piece in pieces]
    if len(operands) == 1:
        return operands[0]
    return w.emit("concatenate", operands, out.dtype, out.shape, dimensions=[dim % out.ndim])


@translates("constant_pad_nd")
def _pad(w: Writer, out: Tensor, x: Value, edges: Sequence[int], value: Number = 0) -> Value:
    last_first = [[low, high, 0] for low, high in zip(edges[::2], edges[1::2], strict=True)]
    padding = [[0, 0, 0]] * (x.rank - len(last_first)) + last_first[::-1]
    return w.emit("pad", [x, w.cast(value, x.dtype, ())], x.dtype, out.shape, padding=padding)


@translates("repeat")
def _repeat(w: Writer, out: Tensor, x: Value, counts: Sequence[int]) -> Value:
    sizes = (1,) * (len(counts) - x.rank) + x.shape
    paired = [size for pair in zip(counts, sizes, strict=True) for size in pair]
    inner = list(range(1, len(paired), 2))
    return w.emit("broadcast", [w.reshape(x, sizes)], x.dtype, paired, dimensions=inner)


# ---- Sources ----


@translates("scalar_tensor")
def _scalar(w: Writer, out: Tensor, number: Number, **_: Any) -> Value:
    return w.cast(number, out.dtype, ())


@translates("full", "full_like")
def _full(w: Writer, out: Tensor, like: Any, number: Number, **_: Any) -> Value:
    return w.cast(number, out.dtype, out.shape)


@translates("empty.memory_format", "empty_permuted.default", "empty_strided.default")
def _uninitialised(w: Writer, out: Tensor, *_: Any, **__: Any) -> Value:
    return w.cast(0, out.dtype, out.shape)


def _progression(w: Writer, out: Tensor, start: Number, step: Number) -> Value:
    is_whole = all(isinstance(evaluate(x, w.values), int) for x in (start, step))
    if not is_whole and not out.dtype.is_floating_point:
        raise UnsupportedError("it counts in fractions, and gives integers")

    counts = w.emit("iota", [], torch.int64, out.shape, iota_dimension=0)
    steps = _scaled(w, counts if is_whole else w.convert(counts, torch.float64), step)
    return w.map("add", steps, start) if start != 0 else steps


@translates("dotrt::vector")
def _list(w: Writer, out: Tensor, numbers: list[int], **_: Any) -> Value:
    return w.emit("constant", [], out.dtype, out.shape, literal=list(numbers))


@translates("arange.start_step")
def _arange(
    w: Writer, out: Tensor, start: Number, end: Number, step: Number = 1, **_: Any
) -> Value:
    return _progression(w, out, start, step)


@translates("prims::iota")
def _iota(w: Writer, out: Tensor, length: int, *, start: int, step: int, **_: Any) -> Value:
    return _progression(w, out, start, step)
