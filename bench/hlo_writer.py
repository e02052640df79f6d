"""Writes HLO text an instruction at a time, and keeps count of what the program will cost."""

import math
from dataclasses import dataclass, field, replace

from .case import Dims, Input

# Bytes in an element, and the operations a second that an H100 reaches in a large product.
TYPES = {
    "s4": (0.5, 7e14),
    "s8": (1, 7e14),
    "f8e4m3fn": (1, 7e14),
    "f16": (2, 7e14),
    "bf16": (2, 7e14),
    "s32": (4, 2e13),
    "f32": (4, 3.5e14),  # as TF32
    "f64": (8, 6e13),
    "c64": (8, 5e13 / 4),
    "c128": (16, 6e13 / 4),
}
BYTES_PER_SECOND = 3e12

# The operations whose results are taken to reach memory. All others are taken to be fused.
STORED = ("parameter", "dot", "ragged-dot", "transpose", "convert")

REDUCERS = "".join(
    f"{name} {{\n  a = f32[] parameter(0)\n  b = f32[] parameter(1)\n"
    f"  ROOT c = f32[] {name}(a, b)\n}}\n\n"
    for name in ("add", "maximum")
)


@dataclass(frozen=True)
class Value:
    name: str
    type: str
    dims: Dims

    def __str__(self) -> str:
        return self.name


def listed(items: tuple[object, ...]) -> str:
    return ",".join(map(str, items))


def positions(letters: list[str] | str, axes: list[str] | str) -> Dims:
    return tuple(axes.index(letter) for letter in letters)


@dataclass
class Writer:
    lines: list[str] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    inputs: dict[Value, Input] = field(default_factory=dict)  # by parameter
    stored_bytes: float = 0
    math_seconds: float = 0
    reduces: bool = False

    def floor_seconds(self) -> float:
        return max(self.math_seconds, self.stored_bytes / BYTES_PER_SECOND)

    def text(self, comment: str) -> str:
        body = [*self.lines, f"ROOT results = tuple({listed(tuple(self.results))})"]
        reducers = REDUCERS if self.reduces else ""
        return f"// {comment}\n{reducers}ENTRY main {{\n  " + "\n  ".join(body) + "\n}\n"

    def add(
        self, op: str, element: str, dims: Dims, *operands: object, **attributes: object
    ) -> Value:
        value = Value(f"v{len(self.lines)}", element, dims)
        words = [f"{value} = {element}[{listed(dims)}] {op}({listed(operands)})"]
        for key, item in attributes.items():
            words.append(
                f"{key}={{{listed(item)}}}" if isinstance(item, tuple) else f"{key}={item}"
            )
        self.lines.append(", ".join(words))

        if op in STORED:
            self.stored_bytes += TYPES[element][0] * math.prod(dims)
        return value

    def parameter(self, element: str, *dims: int) -> Value:
        value = self.add("parameter", element, dims, len(self.inputs))
        self.inputs[value] = Input(element, dims, 30 if element == "s8" else 1)
        return value

    def scale_input(self, parameter: Value, deviation: float) -> None:
        self.inputs[parameter] = replace(self.inputs[parameter], deviation=deviation)

    def tensor(self, element: str, axes: str, **extents: int) -> Value:
        """A parameter whose extents are in the order of the letters."""
        return self.parameter(element, *(extents[axis] for axis in axes))

    def apply(self, op: str, *operands: Value) -> Value:
        return self.add(op, operands[-1].type, operands[-1].dims, *operands)

    def convert(self, x: Value, element: str) -> Value:
        return self.add("convert", element, x.dims, x)

    def broadcast(self, x: Value, like: Value, *axes: int) -> Value:
        return self.add("broadcast", x.type, like.dims, x, dimensions=axes)

    def filled(self, number: float, like: Value) -> Value:
        return self.broadcast(self.add("constant", like.type, (), number), like)

    def reduce_rows(self, reducer: str, identity: float, x: Value) -> Value:
        """Reduces the last axis of an f32 array, and spreads the result over it again."""
        self.reduces = True
        last = len(x.dims) - 1
        start = self.add("constant", "f32", (), identity)
        rows = self.add(
            "reduce", "f32", x.dims[:-1], x, start, dimensions=(last,), to_apply=reducer
        )
        return self.broadcast(rows, x, *range(last))

    def dot(self, form: str, lhs: Value, rhs: Value) -> Value:
        """An einsum of two operands, as a framework lowers it: a dot, and perhaps a transpose."""
        left, right, wanted = form.replace("->", ",").split(",")
        extents = dict(zip(left + right, lhs.dims + rhs.dims, strict=True))
        batch = [axis for axis in left if axis in right and axis in wanted]
        summed = [axis for axis in left if axis not in wanted]
        made = batch + [axis for axis in left + right if axis not in batch + summed]

        roles = {
            f"{side}_{role}_dims": positions(letters, axes)
            for role, letters in (("batch", batch), ("contracting", summed))
            for side, axes in (("lhs", left), ("rhs", right))
            if letters
        }
        product = self.add("dot", lhs.type, tuple(extents[a] for a in made), lhs, rhs, **roles)
        self.math_seconds += 2 * math.prod(extents.values()) / TYPES[lhs.type][1]
        if rhs in self.inputs:  # results near 1 keep deep programs from overflowing f16
            self.scale_input(rhs, math.prod(extents[axis] for axis in summed) ** -0.5)
        if made == list(wanted):
            return product

        dims = tuple(extents[axis] for axis in wanted)
        return self.add("transpose", lhs.type, dims, product, dimensions=positions(wanted, made))

    def ragged_dot(self, x: Value, weights: Value, order: str) -> Value:
        """The order is that of the weights' axes: g, k and n."""
        sizes = self.parameter("s32", weights.dims[order.index("g")])
        self.inputs[sizes] = replace(self.inputs[sizes], total=x.dims[0])
        n = weights.dims[order.index("n")]
        roles = {
            "lhs_contracting_dims": (1,),
            "rhs_contracting_dims": positions("k", order),
            "lhs_ragged_dims": (0,),
            "rhs_group_dims": positions("g", order),
        }

        self.math_seconds += 2 * math.prod(x.dims) * n / TYPES[x.type][1]
        return self.add("ragged-dot", x.type, (x.dims[0], n), x, weights, sizes, **roles)
