"""Writes a program in dotrt's JSON format, from PyTorch's shapes and dtypes."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from .._shapes import hlo_shape
from ..errors import UnsupportedError
from .checks import Check
from .probes import overflow
from .symbols import Shape, Size, Symbolic, Values, evaluate, from_traced, product

DType = Any
Number = bool | int | float | complex | Symbolic


@dataclass(frozen=True)
class Value:
    name: str
    dtype: DType
    shape: Shape
    narrow: Value | None = None  # the 16-bit value that this value was widened from, if any
    origin: Any = field(default=None, compare=False)  # a note from one translation to a later one
    limit: Size | None = field(default=None, compare=False)  # all values lie in range(limit)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def elements(self) -> Size:
        return product(self.shape)


@dataclass(frozen=True)
class Permutation:
    """The origin of a vector that holds each index below its length once."""


@dataclass(frozen=True)
class RunningSum:
    """The origin of a vector of integers that adds up `counts`."""

    counts: Value


Operand = Value | Number

_HALVES = (torch.float16, torch.bfloat16)
_VIEWS = ("broadcast", "reshape", "slice", "transpose")


def is_integer(dtype: DType) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


def _is_fp8(dtype: DType) -> bool:
    return bool(dtype.is_floating_point and dtype.itemsize == 1)


def _real_literal(number: float) -> float | str:
    return number if math.isfinite(number) else str(number)


def _literal(number: complex, dtype: DType) -> Any:
    if dtype.is_complex:
        return [_real_literal(complex(number).real), _real_literal(complex(number).imag)]
    if dtype == torch.bool:
        return bool(number)
    if dtype.is_floating_point:
        return _real_literal(float(number.real))
    return int(number.real) if math.isfinite(number.real) else str(number)


class Writer:
    """Builds a program with static shapes, in which the graph's symbols have these values.
    Instructions are named after `subject`, with a numeric suffix from the second instruction on."""

    def __init__(self, device: Any, values: Values) -> None:
        self.device, self.values = device, values
        self.subject = ""
        self.updates_in_place = False
        self._instructions: list[dict[str, Any]] = []
        self._results: list[dict[str, Any]] = []
        self._uses: dict[str, int] = {}
        self._conditions: dict[Check, list[Value]] = {}

    def number(self, traced: Any) -> Any:
        """Returns a traced size or scalar as the program has it."""
        return evaluate(from_traced(traced), self.values)

    def is_negative(self, x: Size) -> bool:
        return bool(evaluate(x, self.values) < 0)

    def shape_text(self, dtype: DType, shape: Sequence[Any]) -> str:
        return hlo_shape(str(dtype).removeprefix("torch."), shape)

    def layout(self, tensor: Any) -> dict[str, Any]:
        """Returns the keys that give a result the strides of a traced tensor."""
        return {"strides": list(map(self.number, tensor.stride()))} if tensor.ndim else {}

    def append(
        self, op: str, operands: Sequence[Value], dtype: DType, shape: Sequence[Size], **keys: Any
    ) -> Value:
        uses = self._uses[self.subject] = self._uses.get(self.subject, -1) + 1
        value = Value(f"{self.subject}.{uses}" if uses else self.subject, dtype, tuple(shape))

        instruction: dict[str, Any] = {"name": value.name, "op": op}
        instruction["shape"] = self.shape_text(dtype, value.shape)
        if operands:
            instruction["operands"] = [operand.name for operand in operands]
        self._instructions.append(instruction | keys)
        return value

    def emit(
        self, op: str, operands: Sequence[Value], dtype: DType, shape: Sequence[Size], **keys: Any
    ) -> Value:
        value = self.append(op, operands, dtype, shape, **keys)
        if op in _VIEWS or (op == "convert" and dtype in (torch.int32, torch.int64)):
            value = replace(value, limit=operands[0].limit)
        if op in _VIEWS and (narrow := operands[0].narrow):
            return replace(value, narrow=self.emit(op, [narrow], narrow.dtype, shape, **keys))
        return value

    def add_result(self, value: Value, like: Any) -> None:
        """The result gets the strides of the traced tensor `like`, unless that is None."""
        self._results.append({"name": value.name} | ({} if like is None else self.layout(like)))

    def add_update(self, value: Value, parameter: Value) -> None:
        value = self.reshape(value, parameter.shape)
        self._results.append({"name": value.name, "alias": parameter.name})

    def require(self, check: Check, condition: Value) -> None:
        self._conditions.setdefault(check, []).append(condition)

    def _has_passed(self, check: Check) -> Value:
        """Reduces the check's conditions so far to one. Conditions of one size share a reduction,
        and so a kernel."""
        both = functools.partial(self.map, "and")
        by_size: dict[Size, list[Value]] = {}
        for condition in self._conditions[check]:
            size = condition.elements
            by_size.setdefault(size, []).append(self.reshape(condition, [size]))

        merged = (functools.reduce(both, group) for group in by_size.values())
        passed = functools.reduce(both, [self.reduce("and", x, [0], True) for x in merged])
        self._conditions[check] = [passed]
        return passed

    def guard(self) -> Value | None:
        """Returns the condition on which an update may happen, if there is one. On the CPU the
        caller can catch a failed check, and must then find its tensor intact."""
        if not (self.updates_in_place and self._conditions and self.device.type == "cpu"):
            return None
        passed = map(self._has_passed, self._conditions)
        return functools.reduce(functools.partial(self.map, "and"), passed)

    def add_checks(self) -> list[Check]:
        """Adds a result for each kind of check, and returns those kinds."""
        self.subject = "checks.passed"
        for check in self._conditions:
            self.add_result(self._has_passed(check), None)
        return list(self._conditions)

    def text(self, name: str, declarations: Sequence[dict[str, Any]] = ()) -> str:
        return json.dumps(
            {
                "format": "dotrt.program/1",
                "name": name,
                "instructions": [*declarations, *self._instructions],
                "results": self._results,
            }
        )

    # ---- Conversions, as PyTorch's kernels make them ----

    def convert(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        if dtype == torch.bool and x.dtype.is_complex:  # a convert would take the real part
            return self.compare("NE", x, 0)
        if _is_fp8(dtype):
            return self._to_fp8(x, dtype)
        if is_integer(dtype) and (x.dtype.is_floating_point or x.dtype.is_complex):
            return self._to_integer(x, dtype)

        converted = self.emit("convert", [x], dtype, x.shape)
        if isinstance(x.origin, Permutation | RunningSum) and dtype in (torch.int32, torch.int64):
            return replace(converted, origin=x.origin)

        widens = x.dtype in _HALVES and dtype == torch.float32
        return replace(converted, narrow=x) if widens else converted

    def _to_fp8(self, x: Value, dtype: DType) -> Value:
        if torch.finfo(dtype).min >= 0:
            raise UnsupportedError("PyTorch has its own rounding to a power of two")

        largest, wide = torch.finfo(dtype).max, self.convert(x, torch.float32)
        eager = overflow(x.dtype if x.dtype in _HALVES else wide.dtype, dtype, self.device)
        if eager.finite == largest:
            clamped = self.map("minimum", self.map("maximum", wide, -largest), largest)
            if eager.infinite != largest:
                is_finite = self.emit("is-finite", [wide], torch.bool, x.shape)
                clamped = self.select(is_finite, clamped, wide)
            wide = clamped
        return self.emit("convert", [wide], dtype, x.shape)

    def _to_integer(self, x: Value, dtype: DType) -> Value:
        x = self.convert(x, torch.float64 if x.dtype.to_real().itemsize == 8 else torch.float32)
        eager, limits = overflow(x.dtype, dtype, self.device), torch.iinfo(dtype)

        # PyTorch may keep the low bits of a wider integer, where dotrt's convert would saturate.
        wider = torch.int32 if dtype.is_signed else torch.int64
        if dtype.itemsize < wider.itemsize and eager.finite != limits.max:
            return self.convert(self._to_integer(x, wider), dtype)

        result = self.emit("convert", [x], dtype, x.shape)
        if eager.infinite != limits.max:
            is_beyond = self.compare("GE", x, limits.max + 1)
            result = self.select(is_beyond, self.cast(eager.infinite, dtype, x.shape), result)
        if eager.nan != 0:
            is_nan = self.compare("NE", x, x)
            result = self.select(is_nan, self.cast(eager.nan, dtype, x.shape), result)
        return result

    # ---- What changes nothing is left out ----

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        return x if x.shape == tuple(shape) else self.emit("reshape", [x], x.dtype, shape)

    def broadcast(self, x: Value, shape: Sequence[Size]) -> Value:
        if x.shape == tuple(shape):
            return x

        trailing = list(range(len(shape) - x.rank, len(shape)))
        return self.emit("broadcast", [x], x.dtype, shape, dimensions=trailing)

    def cast(self, x: Operand, dtype: DType, shape: Sequence[Size]) -> Value:
        """A value or a number in this type, broadcast as in NumPy."""
        if not isinstance(x, Value):
            written = torch.float32 if _is_fp8(dtype) else dtype
            x = self.emit(
                "constant", [], written, (), literal=_literal(evaluate(x, self.values), written)
            )
        return self.broadcast(self.convert(x, dtype), shape)

    # ---- Operations whose result follows from their first operand ----

    def map(self, op: str, x: Value, *others: Operand) -> Value:
        operands = [x, *(self.cast(other, x.dtype, x.shape) for other in others)]
        return self.emit(op, operands, x.dtype, x.shape)

    def compare(self, direction: str, x: Value, y: Operand) -> Value:
        operands = [x, self.cast(y, x.dtype, x.shape)]
        return self.emit("compare", operands, torch.bool, x.shape, direction=direction)

    def select(self, condition: Value, x: Value, y: Value) -> Value:
        return self.emit("select", [condition, x, y], x.dtype, x.shape)

    def slice(self, x: Value, dim: int, start: Size, count: Size, step: int = 1) -> Value:
        bounds = [[0, size, 1] for size in x.shape]
        bounds[dim] = [start, start + (count - 1) * step + 1, step]

        shape = (*x.shape[:dim], count, *x.shape[dim + 1 :])
        return x if shape == x.shape else self.emit("slice", [x], x.dtype, shape, slice=bounds)

    def reduce(self, reducer: str, x: Value, dims: Sequence[int], initial: Number) -> Value:
        shape = [size for d, size in enumerate(x.shape) if d not in dims]
        operands = [x, self.cast(initial, x.dtype, ())]
        return self.emit("reduce", operands, x.dtype, shape, dimensions=dims, to_apply=reducer)
