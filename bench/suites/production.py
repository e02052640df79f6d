"""The steps that serving and training spend their time in, each beside the specialist kernels that
PyTorch ships for it. The first runner of a case gives the expected values."""

import importlib.util
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import dotrt

from ..case import Array, Case, Input, Runners, Step, roofline_us
from ..runners import dotrt_runners, random_tensor, torch_runners
from . import Suite
from .attention import Attention, fixed_case, paged_case
from .torch_models import Gpt2, Llama, LlamaSizes

NT = "lhs_contracting_dims={1}, rhs_contracting_dims={1}"


def make_case(
    runners: Runners, floor_us: float | None, *best: str, tolerance: float = 0.03
) -> Case:
    return Case(runners, tolerance, floor_us, best, joins_results=True)


def normal(*shape: int, scale: float = 1.0) -> Array:
    return (torch.randn(shape) * scale).bfloat16()


def compilers(
    function: Any, *inputs: Array, peers: Sequence[str] = ("eager", "inductor")
) -> Runners:
    return torch_runners(function, lambda compiled: partial(compiled, *inputs), peers)


def program(lines: list[str], *inputs: Array) -> Runners:
    text = "HloModule step\nENTRY main {\n" + "\n".join(lines[:-1]) + f"\nROOT {lines[-1]}\n}}"

    def prepare(**options: Any) -> Step:
        return partial(dotrt.compile(text, options=dotrt.Options(**options)), *inputs)

    return dotrt_runners(prepare)


# ---- One plain product ----


def plain(equation: str, kind: torch.dtype, repeats: int = 1, **sizes: int) -> Case:
    """An einsum at the default precision. Repeats use the same operands, which then stay in L2 as
    the weights of a recurrent network do, so such a case has no floor."""
    terms, result = equation.split("->")
    inputs = [torch.randn([sizes[x] for x in term], dtype=kind) for term in terms.split(",")]

    def step(einsum: Any) -> Any:
        return [einsum(equation, *inputs) for _ in range(repeats)]

    def ours(**options: Any) -> Step:
        return partial(step, partial(dotrt.einsum, options=dotrt.Options(**options)))

    operations = (8 if kind.is_complex else 2) * math.prod(sizes.values())
    moved = sum(x.nbytes for x in inputs) + kind.itemsize * math.prod(sizes[x] for x in result)
    floor = roofline_us(operations, moved, "f32") if repeats == 1 else None

    peers: Runners = {"eager": lambda: partial(step, torch.einsum)}
    return make_case(
        peers | dotrt_runners(ours), floor, tolerance=2e-3 if kind.itemsize == 2 else 1e-5
    )


# ---- Quantised weights and experts ----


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
        return lambda: fold(lambda y, layer: layer(y), x, layers)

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
    return make_case(peers | program(lines, *inputs), floor)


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
    return make_case({"cublaslt": cublaslt, **program(lines, a, b, a_scales, b_scales)}, floor)


def experts(rows: int, count: int, width: int, hidden: int) -> Case:
    """The gated products of a mixture of experts, on rows that are already sorted by expert."""
    sizes = random_tensor(Input("s32", (count,), total=rows))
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
    runners = compilers(layer, x, gate, up, down, ends) | program(lines, x, gate, up, down, sizes)
    moved = 6 * int((sizes > 0).sum()) * width * hidden + 2 * x.nbytes
    return make_case(runners, roofline_us(6 * rows * width * hidden, moved), "inductor")


# ---- Whole models, through torch.compile ----


def llama(sizes: LlamaSizes, batch: int, tokens: int, context: int) -> Case:
    """A prompt that fills the KV cache, or one token in the middle of the cache."""
    model = Llama(sizes, batch, context).bfloat16()
    words = torch.randint(sizes.words, (batch, tokens))
    positions = torch.arange(tokens) + (context // 2 if tokens == 1 else 0)

    seen = context // 2
    operations = batch * (
        tokens * sizes.layers * (2 * sizes.layer_weights + 4 * seen * sizes.width)
        + 2 * sizes.words * sizes.width
    )
    moved = 2 * (
        sizes.layers * (sizes.layer_weights + 2 * batch * seen * sizes.kv_heads * sizes.head_size)
        + sizes.words * sizes.width
    )
    peers = (
        ("eager", "inductor", "inductor-tuned") if batch * tokens == 1 else ("eager", "inductor")
    )
    runners = compilers(model, words, positions, peers=peers)
    return make_case(runners, roofline_us(operations, moved), peers[-1], tolerance=0.1)


def mixture(tokens: int, count: int, chosen: int, width: int, hidden: int) -> Case:
    """A whole layer of experts: routing, sorting, the products, and the weighted sum."""
    x, router = normal(tokens, width), normal(count, width, scale=width**-0.5).float()
    gate_up, down = (
        normal(count, 2 * hidden, width, scale=width**-0.5),
        normal(count, width, hidden, scale=hidden**-0.5),
    )

    def layer(x: Any, router: Any, gate_up: Any, down: Any) -> Array:
        shares, picks = functional.linear(x.float(), router).softmax(-1).topk(chosen)
        picks, order = picks.flatten().sort(stable=True)
        ends = (picks[:, None] == torch.arange(count, device=x.device)).sum(0).cumsum(0).int()
        gate, up = torch._grouped_mm(x[order // chosen], gate_up.mT, ends).chunk(2, -1)
        rows = torch._grouped_mm(functional.silu(gate) * up, down.mT, ends)
        rows = torch.empty_like(rows).index_copy(0, order, rows).view(tokens, chosen, width)
        return (rows * (shares / shares.sum(-1, keepdim=True))[..., None]).sum(1).bfloat16()

    used = functional.linear(x.float(), router).topk(chosen).indices.unique().numel()
    floor = roofline_us(
        6 * tokens * chosen * width * hidden, 6 * used * width * hidden + 2 * x.nbytes
    )
    return make_case(compilers(layer, x, router, gate_up, down), floor, "inductor")


def gpt2_training(
    batch: int, tokens: int, layers: int = 12, width: int = 768, words: int = 50257
) -> Case:
    """The loss and every gradient."""
    model = Gpt2(layers, width, words, tokens).bfloat16()
    inputs, weights = torch.randint(words, (2, batch, tokens)), list(model.parameters())

    def step(function: Any) -> Any:
        with torch.enable_grad():
            return torch.autograd.grad(function(*inputs), weights)

    operations = (
        batch * tokens * (layers * (72 * width**2 + 7 * tokens * width) + 6 * words * width)
    )
    floor = roofline_us(operations, 3 * sum(w.nbytes for w in weights))
    runners = torch_runners(model, lambda compiled: partial(step, compiled), ("eager", "inductor"))
    return make_case(runners, floor, "inductor", tolerance=0.1)


LLAMA_1B = LlamaSizes()
LLAMA_8B_PART = replace(LLAMA_1B, layers=4, width=4096, hidden=14336, words=32000)


def suite() -> Suite:
    return {
        "plain_f32_4096": partial(plain, "mk,nk->mn", torch.float32, m=4096, n=4096, k=4096),
        "plain_f32_tall": partial(plain, "mk,kn->mn", torch.float32, m=8192, n=3072, k=768),
        "plain_c64": partial(plain, "mk,kn->mn", torch.complex64, m=3072, n=3072, k=3072),
        "plain_thin_3": partial(plain, "mk,kn->mn", torch.float16, 10, m=3, n=7168, k=2304),
        "plain_thin_24": partial(plain, "mk,nk->mn", torch.bfloat16, 10, m=24, n=4608, k=3584),
        "plain_scaling": partial(plain, "m,mn->mn", torch.float32, m=400, n=100000),
        "attention_causal": partial(fixed_case, Attention(2, 32, 8, 4096, 4096, 128, "causal")),
        "attention_full_64": partial(fixed_case, Attention(8, 16, 16, 2048, 2048, 64)),
        "attention_causal_256": partial(fixed_case, Attention(2, 8, 4, 4096, 4096, 256, "causal")),
        "attention_window": partial(
            fixed_case, Attention(1, 32, 8, 8192, 8192, 128, "window", 1024), ["flex"]
        ),
        "attention_training": partial(
            fixed_case, Attention(2, 16, 16, 4096, 4096, 128, "causal"), training=True
        ),
        "attention_decode_32": partial(fixed_case, Attention(32, 32, 8, 1, 4096, 128)),
        "attention_decode_long": partial(fixed_case, Attention(1, 32, 8, 1, 65536, 128)),
        "attention_paged": partial(paged_case, 64, 32, 8, 4096, 128, 16),
        "int4_1": partial(int4_stack, 1, 4096, 14336, 4),
        "int4_16": partial(int4_stack, 16, 4096, 14336, 4),
        "int4_64": partial(int4_stack, 64, 4096, 14336, 4),
        "fp8_blocks_4096": partial(fp8_blocks, 4096, 4096, 7168),
        "fp8_blocks_64": partial(fp8_blocks, 64, 7168, 16384),
        "experts_prefill": partial(experts, 32768, 128, 2048, 768),
        "experts_decode": partial(experts, 512, 128, 2048, 768),
        "mixture_4": partial(mixture, 4, 128, 8, 2048, 768),
        "mixture_4096": partial(mixture, 4096, 128, 8, 2048, 768),
        "llama_1b_decode_1": partial(llama, LLAMA_1B, 1, 1, 2048),
        "llama_1b_decode_32": partial(llama, LLAMA_1B, 32, 1, 2048),
        "llama_8b_decode_128": partial(llama, LLAMA_8B_PART, 128, 1, 1024),
        "llama_1b_prefill": partial(llama, LLAMA_1B, 1, 4096, 4096),
        "gpt2_training": partial(gpt2_training, 8, 1024),
    }
