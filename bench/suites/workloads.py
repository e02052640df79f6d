"""Programs from language models, small-matrix physics and quantum chemistry, and the contractions
of the TCCG benchmark. Each is one function that JAX and PyTorch both run through an adapter, `xp`.

    python3 -m bench.suites.workloads FOLDER    writes the programs as StableHLO text
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import jax

from ..adapters import Adapter, Jax
from ..case import Array, Case, Dims, Input, roofline_us
from ..runners import TORCH_TYPES, Tree, portable_runners, random_tensor, reference_results
from . import Suite

Function = Callable[..., list[Array]]
Shape = tuple[str, Dims]  # element type, dimensions

# By the type of the inputs. Independent roundings add in quadrature, so even the deepest 16-bit
# programs are off by only a few units of roundoff. The result of an fp8 product is bf16.
TOLERANCES = {"s8": 0, "f8e4m3fn": 2e-2, "bf16": 2e-2, "f16": 3e-3, "f32": 2e-5, "f64": 1e-13}
TF32_TOLERANCE = 2**-8


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: Sequence[Shape]
    function: Function
    operations: float
    unit: str | None  # whose peak rate bounds the time; None if latency does
    input_scale: float = 1.0  # the standard deviation of every input after the first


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


def widening_matmul(xp: Adapter, a: Array, b: Array) -> list[Array]:
    return [xp.widening_matmul_nt(a, b)]


def bf16(*shapes: Dims) -> list[Shape]:
    return [("bf16", shape) for shape in shapes]


D, F, KV = 4096, 14336, 1024
LLAMA_LAYER = bf16((D, D), (KV, D), (KV, D), (D, D), (F, D), (F, D), (D, F))
LLAMA_LAYER_WEIGHTS = 2 * D * D + 2 * KV * D + 3 * F * D
BERT_LAYER: list[Shape] = [("f16", s) for s in ((768, 3072), (3072,), (3072, 768), (768,))]
EXPERT_TOKENS = [3, 7, 12, 16, 21, 29, 33, 40, 48, 57, 64, 72, 90, 110, 170, 252]

WORKLOADS = [
    Workload("square_8192", bf16((8192, 8192), (8192, 8192)), matmul, 2 * 8192**3, "bf16"),
    Workload(
        "mlp_prefill",
        bf16((4096, D), (F, D), (F, D), (D, F)),
        gated_mlp,
        6 * 4096 * D * F,
        "bf16",
        0.01,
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
        None,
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
        widening_matmul,
        2 * 4096 * D * F,
        "fp8",
    ),
    Workload(
        "int8_ffn", [("s8", (4096, D)), ("s8", (F, D))], widening_matmul, 2 * 4096 * D * F, "fp8"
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


# The fastest peers on an H100 with JAX 0.11.2 and PyTorch 2.11. For TCCG it is XLA or eager.
BEST_PEERS = {
    "eager": ["square_8192"],
    "inductor": ["mlp_prefill", "experts_16", "ccsd_t"],
    "inductor-max": ["decode_1", "decode_16", "attention", "lora_64", "recurrence_200"],
    "xla": ["lm_head_50257", "batch_8x8", "batch_23x23", "spectral_8", "int8_ffn"],
    "xla-concurrent": ["bert_ffn", "fp8_ffn"],
}

CPU_WORKLOADS = [
    *("decode_1", "bert_ffn", "attention", "lora_64", "recurrence_200"),
    *("batch_8x8", "batch_23x23", "spectral_8", "ccsd_t"),
]


def make_case(workload: Workload, best: Sequence[str]) -> Case:
    element = workload.inputs[0][0]
    jax.config.update("jax_enable_x64", True)
    inputs = [
        random_tensor(Input(*shape, 30 if element == "s8" else workload.input_scale if i else 1))
        for i, shape in enumerate(workload.inputs)
    ]

    def function(xp: Adapter, state: Tree, inputs: Tree) -> tuple[Tree, list[Array]]:
        return state, workload.function(xp, *inputs)

    # The 8-bit products have wider results than this counts, but arithmetic sets their floors.
    expected = reference_results(function, [], inputs)
    moved = sum(x.numel() for x in (*inputs, *expected)) * inputs[0].itemsize

    return Case(
        portable_runners(function, [], inputs),
        TF32_TOLERANCE if element == "f32" and inputs[0].is_cuda else TOLERANCES[element],
        roofline_us(workload.operations, moved, workload.unit) if workload.unit else None,
        best,
        expected,
    )


def main_suite() -> Suite:
    best = {name: peer for peer, names in BEST_PEERS.items() for name in names}
    return {w.name: partial(make_case, w, [best[w.name]]) for w in WORKLOADS}


def tccg_suite() -> Suite:
    return {w.name: partial(make_case, w, ["xla", "eager"]) for w in TCCG}


def cpu_suite() -> Suite:
    def in_f32(workload: Workload) -> Workload:
        inputs = [("f32" if t in ("bf16", "f16") else t, dims) for t, dims in workload.inputs]
        return replace(workload, inputs=inputs, unit=None)

    chosen = [in_f32(w) for w in WORKLOADS if w.name in CPU_WORKLOADS]
    return {w.name: partial(make_case, w, ["xla"]) for w in chosen}


def export(folder: Path) -> None:
    jax.config.update("jax_enable_x64", True)
    folder.mkdir(parents=True, exist_ok=True)
    names = {short: str(dtype).removeprefix("torch.") for short, dtype in TORCH_TYPES.items()}

    for workload in WORKLOADS + TCCG:
        shapes = [jax.ShapeDtypeStruct(dims, names[t]) for t, dims in workload.inputs]
        lowered = jax.jit(partial(workload.function, Jax())).lower(*shapes)
        (folder / f"{workload.name}.mlir").write_text(lowered.as_text())


if __name__ == "__main__":
    export(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
