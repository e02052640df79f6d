"""Seeded products with 4-bit weights, with block-scaled fp8 and of experts, beside the kernels that
PyTorch ships for them. The suite `production` takes its cases of these kinds from this file too."""

import importlib.util
import json
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

import torch
from torch.nn import functional

import dotrt

from ..case import Array, Case, Method, Runners, Step, roofline_us
from ..families import Draw
from ..runners import compilers, dotrt_runners, normal, with_own_code
from . import Suite

NT = "lhs_contracting_dims={1}, rhs_contracting_dims={1}"
TOLERANCE = 0.03


def program(lines: list[str], *inputs: Array) -> Runners:
    text = "HloModule step\nENTRY main {\n" + "\n".join(lines[:-1]) + f"\nROOT {lines[-1]}\n}}"

    def prepare(**options: Any) -> Step:
        return partial(dotrt.compile(text, options=dotrt.Options(**options)), *inputs)

    return dotrt_runners(prepare)


def int4_stack(rows: int, width: int, hidden: int, pairs: int, group: int = 128) -> Case:
    """Dependent products with 4-bit weights and a scale for each group, too large for L2."""
    shapes = pairs * [(hidden, width), (width, hidden)]
    x = normal(rows, width)
    digits = [torch.randint(-7, 8, shape, dtype=torch.int8) for shape in shapes]
    scales = [((1 + torch.rand(n, k // group)) / (6.5 * k**0.5)).bfloat16() for n, k in shapes]

    def tinygemm() -> Step:
        biased = [(d + 8).to(torch.uint8) for d in digits]
        packed = [torch._convert_weight_to_int4pack(b[:, ::2] << 4 | b[:, 1::2], 8) for b in biased]
        tables = [torch.stack((s.T, torch.zeros_like(s.T)), -1).contiguous() for s in scales]
        return lambda: fold(
            lambda y, w, t: torch._weight_int4pack_mm(y, w, group, t), x, packed, tables
        )

    def humming() -> Step:
        from humming.layer import HummingLayer
        from humming.tune import get_heuristics_config

        layers = []
        for (n, k), d, s in zip(shapes, digits, scales, strict=True):
            biased = (d + 8).to(torch.uint8)
            layers.append(
                HummingLayer(
                    n, k, {"dtype": "int4", "group_size": group}, torch_dtype=torch.bfloat16
                )
            )
            layers[-1].load_from_tensors(
                {
                    "weight": (biased[:, 1::2] << 4 | biased[:, ::2]).view(torch.int32),
                    "weight_scale": s,
                }
            )
            layers[-1].transform()

        # Left to itself, Humming would also compile its kernels for every other number of rows.
        configs = [json.dumps(get_heuristics_config(own.humming_config, rows)) for own in layers]
        return lambda: fold(lambda y, layer, own: layer(y, tuning_config=own), x, layers, configs)

    def unquantised() -> Step:
        weights = [
            d.bfloat16() * s.repeat_interleave(group, 1)
            for d, s in zip(digits, scales, strict=True)
        ]
        return lambda: fold(functional.linear, x, weights)

    lines, inputs = [f"y0 = bf16[{rows},{width}] parameter(0)"], [x]
    for i, ((n, k), d, s) in enumerate(zip(shapes, digits, scales, strict=True)):
        nibbles = d.view(torch.uint8) & 15
        inputs += [nibbles[:, 1::2] << 4 | nibbles[:, ::2], s]
        lines += [
            f"p{i} = u8[{n},{k // 2}] parameter({2 * i + 1})",
            f"s{i} = bf16[{n},{k // group}] parameter({2 * i + 2})",
            f"h{i} = s4[{n},{k // 2},2] bitcast-convert(p{i})",
            f"q{i} = s4[{n},{k // group},{group}] reshape(h{i})",
            f"c{i} = bf16[{n},{k // group},{group}] convert(q{i})",
            f"b{i} = bf16[{n},{k // group},{group}] broadcast(s{i}), dimensions={{0,1}}",
            f"m{i} = bf16[{n},{k // group},{group}] multiply(c{i}, b{i})",
            f"w{i} = bf16[{n},{k}] reshape(m{i})",
            f"y{i + 1} = bf16[{rows},{n}] dot(y{i}, w{i}), {NT}",
        ]

    peers: Runners = {"cublas-bf16": unquantised, "tinygemm": tinygemm}
    if importlib.util.find_spec("humming"):
        peers["humming"] = humming

    floor = roofline_us(2 * rows * width * hidden * len(shapes), sum(t.nbytes for t in inputs))
    return Case(peers | program(lines, *inputs), TOLERANCE, floor)


def fold(layer: Any, x: Array, *weights: list[Array]) -> Array:
    for own in zip(*weights, strict=True):
        x = layer(x, *own)
    return x


def fp8_blocks(m: int, n: int, k: int) -> Case:
    """DeepSeek-V3's recipe: a scale for each 128 activations, and for each 128 by 128 weights."""
    a, b = (torch.randn(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    a_scales, b_scales = 0.5 + torch.rand(m, k // 128), 0.5 + torch.rand(n // 128, k // 128)
    lines = [
        f"a = f8e4m3fn[{m},{k}] parameter(0)",
        f"b = f8e4m3fn[{n},{k}] parameter(1)",
        f"s = f32[{m},{k // 128}] parameter(2)",
        f"t = f32[{n // 128},{k // 128}] parameter(3)",
        f"y = bf16[{m},{n}] scaled-dot(a, b, s, t), {NT}",
    ]

    def cublaslt() -> Step:
        return partial(
            torch._scaled_mm,
            a,
            b.T,
            a_scales.T.contiguous().T,
            b_scales.T,
            out_dtype=torch.bfloat16,
        )

    floor = roofline_us(2 * m * n * k, a.nbytes + b.nbytes + 2 * m * n, "fp8")
    runners = {"cublaslt": cublaslt, **program(lines, a, b, a_scales, b_scales)}
    return Case(runners, TOLERANCE, floor, expected=[scaled(a, a_scales) @ scaled(b, b_scales).T])


def scaled(x: Array, scales: Array) -> Array:
    blocks = x.bfloat16().view(scales.shape[0], -1, scales.shape[1], 128)
    return blocks.mul_(scales[:, None, :, None]).view(x.shape)


def experts(rows: int, count: int, width: int, hidden: int, skew: float = 0) -> Case:
    """The gated products of a mixture of experts, on rows that are already sorted by expert. The
    experts' shares of the rows follow Zipf's law, with the exponent `skew`."""
    shares = (1 + 2 * torch.rand(count)) / torch.arange(1, count + 1) ** skew
    sizes = torch.multinomial(shares, rows, replacement=True).bincount(minlength=count).int()
    sizes = sizes[torch.randperm(count)]
    ends, x = sizes.cumsum(0).int(), normal(rows, width)
    gate, up = (normal(count, hidden, width, scale=width**-0.5) for _ in "gu")
    down = normal(count, width, hidden, scale=hidden**-0.5)

    def layer(x: Any, gate: Any, up: Any, down: Any, ends: Any) -> Array:
        inner = functional.silu(torch._grouped_mm(x, gate.mT, ends)) * torch._grouped_mm(
            x, up.mT, ends
        )
        return torch._grouped_mm(inner, down.mT, ends)

    ragged = "lhs_contracting_dims={1}, rhs_contracting_dims={2}, "
    ragged += "lhs_ragged_dims={0}, rhs_group_dims={0}"
    inner = f"bf16[{rows},{hidden}]"
    lines = [
        f"x = bf16[{rows},{width}] parameter(0)",
        f"g = bf16[{count},{hidden},{width}] parameter(1)",
        f"u = bf16[{count},{hidden},{width}] parameter(2)",
        f"d = bf16[{count},{width},{hidden}] parameter(3)",
        f"n = s32[{count}] parameter(4)",
        f"a = {inner} ragged-dot(x, g, n), {ragged}",
        f"b = {inner} ragged-dot(x, u, n), {ragged}",
        f"l = {inner} logistic(a)",
        f"s = {inner} multiply(a, l)",
        f"h = {inner} multiply(s, b)",
        f"y = bf16[{rows},{width}] ragged-dot(h, d, n), {ragged}",
    ]

    # dotrt gets the same layer as an HLO program.
    runners = compilers(with_own_code(layer), x, gate, up, down, ends)
    runners |= program(lines, x, gate, up, down, sizes)
    moved = 6 * int((sizes > 0).sum()) * width * hidden + 2 * x.nbytes
    return Case(runners, TOLERANCE, roofline_us(6 * rows * width * hidden, moved), ["inductor"])


# ---- Seeded cases --------------------------------------------------------------------------------

DRAWS = 30  # of each family
INT4_WEIGHTS = 150e6  # in a stack, which is then larger than L2; each takes 5 bytes with its copies
MAX_EXPERT_BYTES = 1e9  # half of 2 GB, since weights are drawn in f32
GRAPH_US = 200  # a graph of this length hides the cost of its own launch

Sizes = dict[str, Any]  # the arguments of a family's function


def draw_width(d: Draw, low: int, high: int, multiple: int = 128) -> int:
    return multiple * d.count(low // multiple, high // multiple)


def draw_int4(d: Draw) -> Sizes:
    """The groups are those that tinygemm takes."""
    group = d.pick([32, 64, 128, 128, 256])
    width = draw_width(d, 2048, 8192, max(group, 128))
    hidden = draw_width(d, 4096, 14336, max(group, 128))
    pairs = min(math.ceil(INT4_WEIGHTS / (2 * width * hidden)), 6)
    rows = d.extent(1, 4096)
    return {"rows": rows, "width": width, "hidden": hidden, "pairs": pairs, "group": group}


def draw_fp8(d: Draw) -> Sizes:
    """With block scales, PyTorch needs the rows, and the blocks along k, in multiples of 4."""
    rows = 4 * d.extent(1, 2048)
    return {"m": rows, "n": draw_width(d, 1024, 16384), "k": draw_width(d, 1024, 16384, 512)}


def draw_experts(d: Draw) -> Sizes:
    count, skew = d.pick([8, 16, 32, 64, 128, 256]), d.pick([0, 0.5, 1, 1.5])

    while True:
        width, hidden = draw_width(d, 1024, 7168), draw_width(d, 256, 8192)
        rows = d.extent(1, 16384)
        if 6 * count * width * hidden + 8 * rows * (width + hidden) <= MAX_EXPERT_BYTES:
            return {"rows": rows, "count": count, "width": width, "hidden": hidden, "skew": skew}


FAMILIES: dict[str, tuple[Callable[[Draw], Sizes], Callable[..., Case]]] = {
    "int4": (draw_int4, int4_stack),
    "fp8": (draw_fp8, fp8_blocks),
    "experts": (draw_experts, experts),
}


def draw_sizes(family: str, seed: int, index: int) -> Sizes:
    key = f"{family} {seed} {index}"
    return FAMILIES[family][0](Draw(Random(f"choices {key}"), Random(f"sizes {key}")))


def drawn_case(family: str, sizes: Sizes) -> Case:
    case = FAMILIES[family][1](**sizes)
    cycles = math.ceil(GRAPH_US / max(case.floor_us or 0, 10))

    return replace(
        case,
        best=(),
        has_optional_peers=True,
        description=" ".join(f"{name}={size}" for name, size in sizes.items()),
        method=Method(rounds=5, burst_seconds=0.004, rest_seconds=0.01, graph_cycles=cycles),
    )


def suite(seed: int) -> Suite:
    return {
        f"{family}_{index:02}": partial(drawn_case, family, draw_sizes(family, seed, index))
        for family in FAMILIES
        for index in range(DRAWS)
    }
