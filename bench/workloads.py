"""The benchmark suite: each workload is one function that JAX and PyTorch both run.

`xp` is the small adapter defined in peers.py. `peers.py export` writes the same
functions as HLO text and StableHLO text.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

Tensor = tuple[str, tuple[int, ...]]  # element type, dimensions
Array = Any  # JAX's or PyTorch's
Function = Callable[..., list[Array]]


class Adapter(Protocol):
    def einsum(self, form: str, /, *operands: Array) -> Array: ...
    def tanh(self, x: Array, /) -> Array: ...
    def silu(self, x: Array, /) -> Array: ...
    def gelu(self, x: Array, /) -> Array: ...
    def softmax(self, x: Array, /) -> Array: ...
    def widening_matmul_nt(self, a: Array, b: Array, result_type: str) -> Array: ...


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: Sequence[Tensor]
    function: Function
    flops: float
    unit: str  # the arithmetic unit whose peak rate bounds it
    input_scale: float = 1.0  # standard deviation of every input after the first
    is_power_limited: bool = False  # it keeps all the tensor cores busy


def matmul(xp: Adapter, a: Array, b: Array) -> list[Array]:
    return [a @ b]


def gated_mlp(xp: Adapter, x: Array, gate: Array, up: Array, down: Array) -> list[Array]:
    return [(xp.silu(x @ gate.T) * (x @ up.T)) @ down.T]


def decode_projections(xp: Adapter, x: Array, *weights: Array) -> list[Array]:
    """The seven projections of each Llama-3-8B layer; attention itself is left out."""
    results = []
    for layer in range(0, len(weights), 7):
        q, k, v, o, gate, up, down = weights[layer : layer + 7]
        results += [x @ k.T, x @ v.T]
        x = x + (x @ q.T) @ o.T
        x = x + gated_mlp(xp, x, gate, up, down)[0]
    return [x, *results]


def feed_forward_stack(xp: Adapter, x: Array, *weights: Array) -> list[Array]:
    for layer in range(0, len(weights), 4):
        w1, b1, w2, b2 = weights[layer : layer + 4]
        x = x + (xp.gelu(x @ w1 + b1) @ w2 + b2)
    return [x]


def attention(xp: Adapter, x: Array, wq: Array, wk: Array, wv: Array, wo: Array) -> list[Array]:
    q, k, v = (xp.einsum("bsm,mhd->bshd", x, w) for w in (wq, wk, wv))
    scores = xp.softmax(xp.einsum("bshd,bthd->bhst", q, k) * 0.125)
    return [xp.einsum("bshd,hdm->bsm", xp.einsum("bhst,bthd->bshd", scores, v), wo)]


def adapters(xp: Adapter, *t: Array) -> list[Array]:
    return [(t[i] @ t[i + 1]) @ t[i + 2] for i in range(0, len(t), 3)]


def experts(xp: Adapter, *t: Array) -> list[Array]:
    return [gated_mlp(xp, *t[i : i + 4])[0] for i in range(0, len(t), 4)]


def recurrence(xp: Adapter, h: Array, w: Array, b: Array) -> list[Array]:
    for _ in range(200):
        h = xp.tanh(h @ w + b)
    return [h]


def spectral_gradient(xp: Adapter, u: Array, d: Array) -> list[Array]:
    forms = ("il,eljk->eijk", "jl,eilk->eijk", "kl,eijl->eijk")
    return [xp.einsum(form, d, u) for form in forms]


def contraction(form: str) -> Function:
    return lambda xp, a, b: [xp.einsum(form, a, b)]


def widened(result_type: str) -> Function:
    return lambda xp, a, b: [xp.widening_matmul_nt(a, b, result_type)]


def bf16(*shapes: tuple[int, ...]) -> list[Tensor]:
    return [("bf16", shape) for shape in shapes]


D, F, KV = 4096, 14336, 1024
LLAMA_LAYER = bf16((D, D), (KV, D), (KV, D), (D, D), (F, D), (F, D), (D, F))
LLAMA_LAYER_WEIGHTS = 2 * D * D + 2 * KV * D + 3 * F * D
BERT_LAYER: list[Tensor] = [("f16", s) for s in ((768, 3072), (3072,), (3072, 768), (768,))]
EXPERT_TOKENS = [3, 7, 12, 16, 21, 29, 33, 40, 48, 57, 64, 72, 90, 110, 170, 252]

WORKLOADS = [
    Workload(
        "square_8192",
        bf16((8192, 8192), (8192, 8192)),
        matmul,
        2 * 8192**3,
        "bf16",
        is_power_limited=True,
    ),
    Workload(
        "mlp_prefill",
        bf16((4096, D), (F, D), (F, D), (D, F)),
        gated_mlp,
        6 * 4096 * D * F,
        "bf16",
        0.01,
        is_power_limited=True,
    ),
    Workload(
        "decode_1",
        bf16((1, D)) + 4 * LLAMA_LAYER,
        decode_projections,
        8 * LLAMA_LAYER_WEIGHTS,
        "bf16",
        0.008,
    ),
    Workload(
        "decode_16",
        bf16((16, D)) + 4 * LLAMA_LAYER,
        decode_projections,
        16 * 8 * LLAMA_LAYER_WEIGHTS,
        "bf16",
        0.008,
    ),
    Workload(
        "bert_ffn",
        [("f16", (512, 768))] + 12 * BERT_LAYER,
        feed_forward_stack,
        12 * 4 * 512 * 768 * 3072,
        "bf16",
        0.02,
    ),
    Workload(
        "attention",
        bf16((16, 512, 768), *3 * [(768, 12, 64)], (12, 64, 768)),
        attention,
        8 * 8192 * 768 * 768 + 4 * 16 * 12 * 512 * 512 * 64,
        "bf16",
        0.04,
    ),
    Workload(
        "lm_head_50257",
        bf16((2048, 768), (50257, 768)),
        contraction("td,vd->tv"),
        2 * 2048 * 768 * 50257,
        "bf16",
        0.04,
    ),
    Workload(
        "lora_64", 64 * bf16((16, D), (D, 16), (16, D)), adapters, 64 * 4 * 16 * 16 * D, "bf16", 0.1
    ),
    Workload(
        "experts_16",
        [
            t
            for n in EXPERT_TOKENS
            for t in bf16((n, 2048), (1408, 2048), (1408, 2048), (2048, 1408))
        ],
        experts,
        6 * sum(EXPERT_TOKENS) * 2048 * 1408,
        "bf16",
        0.05,
    ),
    Workload(
        "recurrence_200",
        [("f32", (32, 128)), ("f32", (128, 128)), ("f32", (128,))],
        recurrence,
        200 * 2 * 32 * 128 * 128,
        "tf32",
        0.05,
    ),
    Workload("batch_8x8", 2 * [("f64", (500_000, 8, 8))], matmul, 500_000 * 2 * 8**3, "f64"),
    Workload("batch_23x23", 2 * [("f64", (50_000, 23, 23))], matmul, 50_000 * 2 * 23**3, "f64"),
    Workload(
        "spectral_8",
        [("f64", (65536, 8, 8, 8)), ("f64", (8, 8))],
        spectral_gradient,
        3 * 2 * 65536 * 8**4,
        "f64",
    ),
    Workload(
        "ccsd_t",
        [("f64", (24, 16, 16, 24)), ("f64", (24, 24, 16, 16))],
        contraction("aebg,gdfc->abcdef"),
        2 * 24**3 * 16**4,
        "f64",
    ),
    Workload(
        "fp8_ffn",
        [("f8e4m3fn", (4096, D)), ("f8e4m3fn", (F, D))],
        widened("bf16"),
        2 * 4096 * D * F,
        "fp8",
        is_power_limited=True,
    ),
    Workload(
        "int8_ffn",
        [("s8", (4096, D)), ("s8", (F, D))],
        widened("s32"),
        2 * 4096 * D * F,
        "fp8",
        is_power_limited=True,
    ),
]


def tccg_workload(number: int, row: str) -> Workload:
    form, size_list = row.split("\t")
    size = {pair[0]: int(pair[2:]) for pair in size_list.split(",")}
    inputs = [
        ("f64", tuple(size[axis] for axis in axes)) for axes in form.split("->")[0].split(",")
    ]
    return Workload(
        f"tccg_{number:02}", inputs, contraction(form), 2 * math.prod(size.values()), "f64"
    )


TCCG_ROWS = [
    row for row in Path(__file__).with_name("tccg.tsv").read_text().splitlines() if row[0] != "#"
]
TCCG = [tccg_workload(number, row) for number, row in enumerate(TCCG_ROWS, 1)]


def select(prefixes: Sequence[str]) -> list[Workload]:
    """The workloads whose names start with one of the prefixes; with none, the 16 main ones."""
    if not prefixes:
        return WORKLOADS
    return [w for w in WORKLOADS + TCCG if w.name.startswith(tuple(prefixes))]
