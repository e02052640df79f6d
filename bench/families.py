"""The families of programs that the sweep draws from. This module needs no framework.

Each kind of program is a function that writes one, and returns a line about its shapes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import TypeVar

from .case import Input
from .hlo_writer import Value, Writer

MAX_BYTES = 1e9  # half of 2 GB, since a plan may copy each operand
MAX_FLOOR_SECONDS = 1.5e-3  # half of 3 ms, since few plans are near the floor

HALVES = ("bf16", "f16")
SINGLES = (*HALVES, "f32")
WEIGHT_ORDERS = ("nk", "kn")

T = TypeVar("T")


@dataclass(frozen=True)
class Program:
    name: str
    shapes: str
    text: str
    inputs: list[Input]


@dataclass(frozen=True)
class Draw:
    """A program that is too large gets new sizes but the same choices. Otherwise wide types and
    many axes would be rare."""

    choices: Random
    sizes: Random

    def pick(self, items: Sequence[T]) -> T:
        return self.choices.choice(items)

    def shuffled(self, letters: str) -> str:
        return "".join(self.choices.sample(letters, len(letters)))

    def log_uniform(self, low: int, high: int) -> float:
        return math.exp(self.sizes.uniform(math.log(low), math.log(high)))

    def count(self, low: int, high: int) -> int:
        return int(self.log_uniform(low, high + 1))

    def odd(self, low: int, high: int) -> int:
        return int(self.log_uniform(low, high)) | 1

    def extent(self, low: int, high: int) -> int:
        """Half are odd. The rest are multiples of 8, unless they are small: a library is at its
        best on those, and chance alone would seldom align a whole program."""
        if self.sizes.random() < 0.5:
            return self.odd(low, high)

        value = self.log_uniform(low, high)
        step = 8 if value >= 32 else 2
        return step * max(1, round(value / step))


def linear(w: Writer, x: Value, n: int, order: str, stored_as: str | None = None) -> Value:
    weights = w.tensor(stored_as or x.type, order, n=n, k=x.dims[1])
    if stored_as:
        scale = w.parameter(x.type, n)
        w.scale_input(scale, x.dims[1] ** -0.5 / w.inputs[weights].deviation)
        scales = w.broadcast(scale, weights, order.index("n"))
        weights = w.apply("multiply", w.convert(weights, x.type), scales)
    return w.dot(f"mk,{order}->mn", x, weights)


def gate(w: Writer, gates: Value, values: Value) -> Value:
    return w.apply("multiply", w.apply("multiply", gates, w.apply("logistic", gates)), values)


# ---- Skinny and large products -------------------------------------------------------------------


def skinny(d: Draw, w: Writer, quantized: bool = False) -> str:
    element, order = d.pick(SINGLES), d.pick(WEIGHT_ORDERS)
    stored_as = d.pick(("s4", "s8", "f8e4m3fn")) if quantized else None
    form = d.pick(("single", "single", "single", "siblings", "gated"))

    m, k = d.extent(1, 16), d.extent(256, 32768)
    widths = [d.extent(256, 32768) for _ in range(d.pick((2, 3)) if form == "siblings" else 1)]
    x = w.parameter(element, m, k)

    for n in widths:
        y = linear(w, x, n, order, stored_as)
        w.results.append(gate(w, y, linear(w, x, n, order, stored_as)) if form == "gated" else y)

    ns = "+".join(map(str, widths))
    return f"{form} {element} m={m} n={ns} k={k}, weights {stored_as or element} {order}"


def gated_pair(d: Draw, w: Writer) -> str:
    element, order = d.pick(HALVES), d.pick(WEIGHT_ORDERS)
    m, n, k = d.extent(512, 16384), d.extent(512, 16384), d.extent(256, 8192)
    x = w.parameter(element, m, k)

    w.results.append(gate(w, linear(w, x, n, order), linear(w, x, n, order)))
    return f"gated {element} m={m} n={n} k={k}, weights {order}"


def odd_width(d: Draw, w: Writer) -> str:
    """The weights are stored as nk, so that the width leaves only the result unaligned."""
    element = d.pick(HALVES)
    m, n, k = d.extent(512, 16384), d.odd(512, 16384), d.extent(256, 8192)

    w.results.append(linear(w, w.parameter(element, m, k), n, "nk"))
    return f"odd width {element} m={m} n={n} k={k}, weights nk"


# ---- Small matrices and tensors ------------------------------------------------------------------


def small(d: Draw, w: Writer, result: str = "bmn", shared: bool = False) -> str:
    element = d.pick((*SINGLES, "f64", "c64", "c128"))
    left = d.pick(("bmk", "bkm"))
    extents = {"b": d.extent(1000, 1_000_000), **{axis: d.extent(2, 32) for axis in "mnk"}}

    # What shares an operand may be one matrix for the whole batch, as in spectral elements.
    right = (d.pick(("b", "")) if shared else "b") + d.pick(WEIGHT_ORDERS)
    count = d.pick((2, 3)) if shared else 1
    form = f"{left},{right}->{result}"

    x = w.tensor(element, left, **extents)
    w.results += [w.dot(form, x, w.tensor(element, right, **extents)) for _ in range(count)]
    return f"{f'{count} of ' if shared else ''}{element} {form} {spelled(extents)}"


def contraction(d: Draw, w: Writer) -> str:
    element = d.pick(("f64", "f32", "bf16"))
    m, n, k = (letters[: d.pick((1, 2, 3))] for letters in ("abc", "pqr", "xyz"))
    left, right, result = d.shuffled(m + k), d.shuffled(k + n), d.shuffled(m + n)
    extents = {axis: d.extent(8, 512) for axis in m + n + k}
    form = f"{left},{right}->{result}"

    lhs, rhs = w.tensor(element, left, **extents), w.tensor(element, right, **extents)
    w.results.append(w.dot(form, lhs, rhs))
    return f"{element} {form} {spelled(extents)}"


def spelled(extents: dict[str, int]) -> str:
    return " ".join(f"{axis}={extent}" for axis, extent in extents.items())


# ---- Groups --------------------------------------------------------------------------------------


def independent(d: Draw, w: Writer) -> str:
    element, order = d.pick(HALVES), d.pick(WEIGHT_ORDERS)
    n, k = d.extent(64, 4096), d.extent(64, 4096)
    rows = [d.extent(1, 256) for _ in range(d.count(4, 64))]

    w.results += [linear(w, w.parameter(element, m, k), n, order) for m in rows]
    return f"{len(rows)} products {element} m={min(rows)}..{max(rows)} n={n} k={k}, weights {order}"


def ragged(d: Draw, w: Writer) -> str:
    element, order = d.pick(HALVES), "g" + d.pick(WEIGHT_ORDERS)
    groups, n, k = d.count(4, 128), d.extent(64, 4096), d.extent(64, 4096)
    m = sum(d.extent(1, 256) for _ in range(groups))

    x = w.parameter(element, m, k)
    w.results.append(w.ragged_dot(x, w.tensor(element, order, g=groups, n=n, k=k), order))
    return f"ragged {element} groups={groups} m={m} n={n} k={k}, weights {order}"


# ---- Chains --------------------------------------------------------------------------------------


def adapter(d: Draw, w: Writer) -> str:
    element, order = d.pick(HALVES), d.pick(WEIGHT_ORDERS)
    rows, width, rank = d.extent(1, 4096), d.extent(256, 8192), d.extent(4, 64)

    narrow = linear(w, w.parameter(element, rows, width), rank, order)
    w.results.append(linear(w, narrow, width, order))
    return f"adapter {element} rows={rows} width={width} rank={rank}, weights {order}"


def network(d: Draw, w: Writer) -> str:
    element, order = d.pick(SINGLES), d.pick(WEIGHT_ORDERS)
    rows = d.extent(1, 65536)
    widths = [d.extent(16, 256) for _ in range(1 + d.pick(range(2, 7)))]

    x = w.parameter(element, rows, widths[0])
    for width in widths[1:]:
        x = linear(w, x, width, order)
        x = w.apply("add", x, w.broadcast(w.parameter(element, width), x, 1))
        x = w.apply("maximum", x, w.filled(0, x))

    w.results.append(x)
    return f"network {element} rows={rows} widths={','.join(map(str, widths))}, weights {order}"


def recurrence(d: Draw, w: Writer) -> str:
    element, order = d.pick(SINGLES), d.pick(WEIGHT_ORDERS)
    rows, width, steps = d.extent(1, 256), d.extent(16, 256), d.count(10, 200)

    state, weights = w.parameter(element, rows, width), w.parameter(element, width, width)
    bias = w.broadcast(w.parameter(element, width), state, 1)
    for _ in range(steps):
        state = w.apply("tanh", w.apply("add", w.dot(f"mk,{order}->mn", state, weights), bias))

    w.results.append(state)
    return f"recurrence {element} rows={rows} width={width} steps={steps}, weights {order}"


def mask_later_keys(w: Writer, scores: Value) -> Value:
    query, key = (w.add("iota", "s32", scores.dims, iota_dimension=axis) for axis in (1, 2))
    is_seen = w.add("compare", "pred", scores.dims, key, query, direction="LE")
    return w.apply("select", is_seen, scores, w.filled(-math.inf, scores))


def softmax(w: Writer, x: Value) -> Value:
    raised = w.apply("exponential", w.apply("subtract", x, w.reduce_rows("maximum", -math.inf, x)))
    return w.apply("divide", raised, w.reduce_rows("add", 0, raised))


def attention(d: Draw, w: Writer) -> str:
    element, is_causal = d.pick(HALVES), d.pick((False, True))
    heads, size = d.extent(1, 256), d.extent(32, 128)
    queries, keys = d.extent(32, 2048), d.extent(32, 2048)
    q, k, v = (w.parameter(element, heads, length, size) for length in (queries, keys, keys))

    scores = w.convert(w.dot("hqd,hkd->hqk", q, k), "f32")
    scores = w.apply("multiply", scores, w.filled(size**-0.5, scores))
    weights = softmax(w, mask_later_keys(w, scores) if is_causal else scores)
    w.results.append(w.dot("hqk,hkd->hqd", w.convert(weights, element), v))

    title = "causal attention" if is_causal else "attention"
    return f"{title} {element} heads={heads} queries={queries} keys={keys} size={size}"


# ---- Drawing -------------------------------------------------------------------------------------

# A family's kinds take turns, so that a few programs already cover them all.
FAMILIES: dict[str, list[Callable[[Draw, Writer], str]]] = {
    "skinny": [skinny, partial(skinny, quantized=True), skinny],
    "small": [small, partial(small, result="mn"), partial(small, shared=True), small, small],
    "strided": [contraction],
    "grouped": [independent, ragged, independent],
    "chains": [adapter, network, recurrence, attention],
    "hopper": [gated_pair, odd_width],
}


def draw_program(family: str, seed: int, index: int) -> Program:
    """A program depends only on these arguments, so a longer sweep extends a shorter one."""
    kinds = FAMILIES[family]
    key = f"{family} {seed} {index}"
    sizes = Random(f"sizes of {key}")

    while True:
        writer = Writer()
        shapes = kinds[index % len(kinds)](Draw(Random(key), sizes), writer)
        if writer.stored_bytes <= MAX_BYTES and writer.floor_seconds() <= MAX_FLOOR_SECONDS:
            inputs = list(writer.inputs.values())
            return Program(f"{family}_{index:02}", shapes, writer.text(shapes), inputs)


def draw_programs(seed: int, count: int = 40) -> list[Program]:
    """`count` programs of each family."""
    return [draw_program(family, seed, index) for family in FAMILIES for index in range(count)]
