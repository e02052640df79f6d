"""Cache updates, embedding gradients, top-k, cumulative sums, sorts and loops, beside PyTorch.

Each function but the loops goes through torch.compile, so dotrt's time includes what PyTorch's
semantics cost: the check of the indices, 64-bit positions, and the order of NaNs and zeros.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import dotrt

from ..adapters import Adapter, Jax, Torch
from ..case import Array, Case, Dims, Input, Method, Runners, Step, roofline_us
from ..runners import dotrt_runners, random_tensor, recorded_step, torch_runners
from . import Suite

# Most steps take less time than the launch of a graph, so a graph holds several calls.
METHOD = Method(rounds=5, burst_seconds=0.005, rest_seconds=0.005, graph_cycles=10)


def make_case(
    function: Callable[..., Any],
    inputs: list[Array],
    moved_bytes: int,
    tolerance: float = 0,
    expected: list[Array] | None = None,
) -> Case:
    def bind(compiled: Callable[..., Any]) -> Callable[[], Any]:
        return partial(compiled, *(x.clone() for x in inputs))  # a step may update its inputs

    runners = torch_runners(function, bind, ["eager"])
    return Case(runners, tolerance, roofline_us(0, moved_bytes), expected=expected, method=METHOD)


def cache_update(dims: Dims, tokens: int) -> Case:
    """The caches of keys and of values are [batch, heads, positions, width]."""

    def update(keys: Array, values: Array, positions: Array, new: Array) -> list[Array]:
        return [keys.index_copy_(2, positions, new[0]), values.index_copy_(2, positions, new[1])]

    cache = random_tensor(Input("bf16", dims))
    new = random_tensor(Input("bf16", (2, *dims[:2], tokens, dims[3])))
    return make_case(
        update, [cache, cache, torch.arange(tokens) + dims[2] // 2, new], 2 * new.nbytes
    )


def embedding_gradient(element: str, words: int, width: int, tokens: int, exponent: int) -> Case:
    """The ids follow Zipf's law with this exponent, and so are uniform if it is 0."""

    def gradient(rows: Array, ids: Array) -> Any:
        return torch.ops.aten.embedding_dense_backward(rows, ids, words, -1, False)

    shares = torch.arange(1.0, words + 1) ** -exponent
    ids = torch.multinomial(shares[torch.randperm(words)], tokens, replacement=True)
    rows = random_tensor(Input(element, (tokens, width)))

    moved_bytes = (words + tokens) * width * rows.itemsize
    tolerance = 1e-5 if element == "f32" else 3e-2  # on the CPU, PyTorch rounds each partial sum
    return make_case(gradient, [rows, ids], moved_bytes, tolerance, [gradient(rows.float(), ids)])


def top_k(rows: int, columns: int, k: int) -> Case:
    """The keys of a row are distinct, because PyTorch leaves the order of ties open."""
    x = torch.rand(rows, columns).argsort().float() / columns - 0.5
    return make_case(lambda x: x.topk(k), [x], x.nbytes)


def cumulative_sum(dims: Dims, dim: int) -> Case:
    x = random_tensor(Input("f32", dims))
    return make_case(lambda x: x.cumsum(dim), [x], 2 * x.nbytes, 1e-4, [x.double().cumsum(dim)])


def stable_sort(*dims: int) -> Case:
    x = random_tensor(Input("f32", dims))
    return make_case(lambda x: x.sort(stable=True), [x], 4 * x.nbytes)


def stacked_layers(layers: int, tokens: int, width: int) -> Case:
    """A jax.lax.scan over residual MLPs. `dotrt-unrolled` is the same scan with unroll=True."""

    def layer(lib: Adapter, x: Array, up: Array, down: Array) -> Array:
        return x + lib.gelu(x @ up) @ down

    def eager(x: Array, *weights: Array) -> Array:
        for own in zip(*weights, strict=True):
            x = layer(adapter, x, *own)
        return x

    def scan(unroll: bool, **options: Any) -> Step:
        def function(x: Array, *weights: Array) -> Array:
            lib = Jax()
            return lib.jax.lax.scan(
                lambda x, w: (layer(lib, x, *w), None), x, weights, unroll=unroll
            )[0]

        return recorded_step(dotrt.jit(function, options=dotrt.Options(**options)), *inputs)

    adapter = Torch(lambda function: function)
    inputs = [
        random_tensor(Input("bf16", (tokens, width))),
        random_tensor(Input("bf16", (layers, width, 4 * width), width**-0.5)),
        random_tensor(Input("bf16", (layers, 4 * width, width), 0.1 * width**-0.5)),
    ]
    runners: Runners = {
        "eager": lambda: partial(eager, *inputs),
        "dotrt-unrolled": partial(scan, True),
    }
    floor_us = roofline_us(4 * tokens * inputs[1].numel(), 2 * inputs[1].nbytes)
    return Case(runners | dotrt_runners(partial(scan, False)), 3e-2, floor_us)


def suite() -> Suite:
    # Cases share a process and their functions, and past the limit Dynamo would run eager PyTorch.
    torch._dynamo.config.recompile_limit = 64

    return {
        "cache_1_token": partial(cache_update, (1, 8, 4096, 128), 1),
        "cache_1_token_batch_32": partial(cache_update, (32, 8, 1024, 128), 1),
        "cache_512_tokens": partial(cache_update, (1, 8, 4096, 128), 512),
        "embedding_50257x768_uniform": partial(embedding_gradient, "f32", 50257, 768, 8192, 0),
        "embedding_50257x768_zipf": partial(embedding_gradient, "f32", 50257, 768, 8192, 1),
        "embedding_32000x4096_bf16": partial(embedding_gradient, "bf16", 32000, 4096, 2048, 1),
        "embedding_512x768": partial(embedding_gradient, "f32", 512, 768, 32768, 0),
        "top_8_of_4096x128": partial(top_k, 4096, 128, 8),
        "top_2_of_16384x8": partial(top_k, 16384, 8, 2),
        "top_50_of_64x128256": partial(top_k, 64, 128256, 50),
        "top_50_of_1x128256": partial(top_k, 1, 128256, 50),
        "top_1024_of_32x32768": partial(top_k, 32, 32768, 1024),
        "cumsum_4096x4096": partial(cumulative_sum, (4096, 4096), 1),
        "cumsum_4096x4096_down": partial(cumulative_sum, (4096, 4096), 0),
        "cumsum_65536x128": partial(cumulative_sum, (65536, 128), 1),
        "cumsum_4194304": partial(cumulative_sum, (1 << 22,), 0),
        "sort_32768": partial(stable_sort, 32768),
        "sort_1048576": partial(stable_sort, 1 << 20),
        "sort_4096x128": partial(stable_sort, 4096, 128),
        "sort_64x32768": partial(stable_sort, 64, 32768),
        "scan_32_layers_1x4096": partial(stacked_layers, 32, 1, 4096),
        "scan_32_layers_64x768": partial(stacked_layers, 32, 64, 768),
        "scan_32_layers_4096x1024": partial(stacked_layers, 32, 4096, 1024),
    }
