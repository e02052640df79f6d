"""Writes a program in the JSON format. Shapes and types are PyTorch's."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from .._shapes import Dims, hlo_shape

DType = Any
Number = bool | int | float | complex


@dataclass(frozen=True)
class Value:
    name: str
    dtype: DType
    shape: Dims
    narrow: Value | None = None  # its equal in 16 bits, if it was widened from those

    @property
    def rank(self) -> int:
        return len(self.shape)


Operand = Value | Number

_VIEWS = ("broadcast", "reshape", "slice", "transpose")


def _shape_text(dtype: DType, shape: Dims) -> str:
    return hlo_shape(str(dtype).removeprefix("torch."), shape)


def _real_literal(number: float) -> float | str:
    return number if math.isfinite(number) else str(number)


def _literal(number: Number, dtype: DType) -> Any:
    if dtype.is_complex:
        return [_real_literal(complex(number).real), _real_literal(complex(number).imag)]
    if dtype == torch.bool:
        return bool(number)
    if dtype.is_floating_point:
        return _real_literal(float(number.real))
    return int(number.real) if math.isfinite(number.real) else str(number)


class Writer:
    """Instructions take the name of their `subject`, with a number from the second on."""

    def __init__(self) -> None:
        self.subject = ""
        self._instructions: list[dict[str, Any]] = []
        self._results: list[dict[str, Any]] = []
        self._uses: dict[str, int] = {}

    def emit(
        self, op: str, operands: Sequence[Value], dtype: DType, shape: Sequence[int], **keys: Any
    ) -> Value:
        uses = self._uses[self.subject] = self._uses.get(self.subject, -1) + 1
        value = Value(f"{self.subject}.{uses}" if uses else self.subject, dtype, tuple(shape))

        instruction: dict[str, Any] = {"name": value.name, "op": op}
        instruction["shape"] = _shape_text(dtype, value.shape)
        if operands:
            instruction["operands"] = [operand.name for operand in operands]
        self._instructions.append(instruction | keys)

        if op in _VIEWS and (narrow := operands[0].narrow):
            return replace(value, narrow=self.emit(op, [narrow], narrow.dtype, shape, **keys))
        return value

    def add_result(self, value: Value, strides: Sequence[int] | None) -> None:
        self._results.append({"name": value.name} | ({"strides": strides} if strides else {}))

    def text(self, name: str) -> str:
        return json.dumps(
            {
                "format": "dotrt.program/1",
                "name": name,
                "instructions": self._instructions,
                "results": self._results,
            }
        )

    # ---- What changes nothing is left out ----

    def convert(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        if dtype == torch.bool and x.dtype.is_complex:  # a convert would take the real part
            return self.compare("NE", x, 0)

        converted = self.emit("convert", [x], dtype, x.shape)
        widens = x.dtype in (torch.float16, torch.bfloat16) and dtype == torch.float32
        return replace(converted, narrow=x) if widens else converted

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return x if x.shape == tuple(shape) else self.emit("reshape", [x], x.dtype, shape)

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        if x.shape == tuple(shape):
            return x

        trailing = list(range(len(shape) - x.rank, len(shape)))
        return self.emit("broadcast", [x], x.dtype, shape, dimensions=trailing)

    def cast(self, x: Operand, dtype: DType, shape: Sequence[int]) -> Value:
        """A value or a number in this type, broadcast as in NumPy."""
        if not isinstance(x, Value):
            x = self.emit("constant", [], dtype, (), literal=_literal(x, dtype))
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

    def slice(self, x: Value, dim: int, start: int, count: int, step: int = 1) -> Value:
        bounds = [[0, size, 1] for size in x.shape]
        bounds[dim] = [start, start + (count - 1) * step + 1, step]

        shape = (*x.shape[:dim], count, *x.shape[dim + 1 :])
        return x if shape == x.shape else self.emit("slice", [x], x.dtype, shape, slice=bounds)

    def reduce(self, reducer: str, x: Value, dims: Sequence[int], initial: Number) -> Value:
        shape = [size for d, size in enumerate(x.shape) if d not in dims]
        operands = [x, self.cast(initial, x.dtype, ())]
        return self.emit("reduce", operands, x.dtype, shape, dimensions=dims, to_apply=reducer)
