"""Cache updates, embedding gradients, top-k, cumulative sums and sorts, beside eager PyTorch.

Each function goes through torch.compile, so dotrt's time includes what PyTorch's semantics cost:
the check of the indices, 64-bit positions, and the order of NaNs and zeros.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..case import Array, Case, Dims, Input, Method, roofline_us
from ..runners import random_tensor, torch_runners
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
    }
