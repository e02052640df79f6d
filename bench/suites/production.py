"""The steps that serving and training spend their time in, each beside the specialist kernels that
PyTorch ships for it. The first runner of a case gives the expected values."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import dotrt

from ..case import Array, Case, Runners, Step, roofline_us
from ..runners import compilers, dotrt_runners, normal, torch_runners
from . import Suite
from .attention import Attention, fixed_case, paged_case
from .quantised import experts, fp8_blocks, int4_stack
from .torch_models import Gpt2, Llama, LlamaSizes


def make_case(
    runners: Runners, floor_us: float | None, *best: str, tolerance: float = 0.03
) -> Case:
    return Case(runners, tolerance, floor_us, best, joins_results=True)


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
