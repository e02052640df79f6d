"""Three whole models in bf16, each written once for JAX and PyTorch.

`xp` is one of the adapters in model_runners.py. Each keeps its framework's own layer norm and
attention, so that every compiler sees the forms that it knows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

Array = Any
Tree = Any  # dictionaries and lists of arrays


class Adapter(Protocol):
    def layer_norm(self, x: Array, scale: Array, bias: Array) -> Array: ...
    def gelu(self, x: Array, approximate: bool) -> Array: ...

    def attention(self, query: Array, key: Array, value: Array, last: Array | None) -> Array:
        """On [batch, heads, tokens, head size]. Keys after the place `last` are masked."""

    def store(self, cache: Array, new: Array, position: Array) -> Array:
        """Replaces one token of a cache, in place."""

    def pull_back(self, function: Callable[..., Array], inputs: Tree, cotangent: Array) -> Tree:
        """The function's value, and the gradients of its inputs."""


@dataclass(frozen=True)
class Sizes:
    """GPT-2 small and BERT-base share the first three."""

    layers: int = 12
    heads: int = 12
    width: int = 768
    gpt2_words: int = 50257
    gpt2_context: int = 1024
    bert_words: int = 30522
    batch: int = 8
    tokens: int = 512


@dataclass(frozen=True)
class Model:
    """`step(xp, sizes, state, inputs)` returns the new state, which is updated in place, and a list
    of results. A step may be repeated on its own state without changing its work."""

    make_arguments: Callable[[Sizes], tuple[Tree, Tree]]
    step: Callable[[Adapter, Sizes, Tree, Tree], tuple[Tree, list[Array]]]
    has_gradients: bool = False


class _Random:
    def __init__(self, sizes: Sizes) -> None:
        self.width = sizes.width
        self.generator = np.random.default_rng(0)

    def normal(self, *shape: int, deviation: float = 0.02) -> Array:
        return deviation * self.generator.standard_normal(shape, np.float32)

    def words(self, count: int, *shape: int) -> Array:
        return self.generator.integers(0, count, shape, np.int32)

    def norm(self) -> Tree:
        return [1 + self.normal(self.width), self.normal(self.width)]

    def layer(self) -> Tree:
        def linear(inputs: int, outputs: int) -> Tree:
            rows, columns = outputs * self.width, inputs * self.width
            return [self.normal(rows, columns), self.normal(rows)]

        projections = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
        weights = {name: linear(*multiples) for name, multiples in projections.items()}
        return weights | {"norm_1": self.norm(), "norm_2": self.norm()}


def _linear(x: Array, weight: Array, bias: Array) -> Array:
    return x @ weight.T + bias


def _split_heads(sizes: Sizes, x: Array) -> list[Array]:
    parts = x.reshape(*x.shape[:2], 3, sizes.heads, -1)
    return [parts[:, :, part].swapaxes(1, 2) for part in range(3)]


def _join_heads(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


# ---- GPT-2 ----


def _gpt2_arguments(sizes: Sizes) -> tuple[Tree, Tree]:
    random = _Random(sizes)
    shape = (1, sizes.heads, sizes.gpt2_context, sizes.width // sizes.heads)

    cache = [[random.normal(*shape, deviation=0.5) for _ in "kv"] for _ in range(sizes.layers)]
    return cache, {
        "token": random.words(sizes.gpt2_words, 1, 1),
        "position": np.array([sizes.tokens], np.int32),
        "words": random.normal(sizes.gpt2_words, sizes.width),
        "places": random.normal(sizes.gpt2_context, sizes.width),
        "layers": [random.layer() for _ in range(sizes.layers)],
        "norm": random.norm(),
    }


def _gpt2_step(xp: Adapter, sizes: Sizes, cache: Tree, inputs: Tree) -> tuple[Tree, list[Array]]:
    position, updated = inputs["position"], []
    x = inputs["words"][inputs["token"]] + inputs["places"][position]

    for layer, (keys, values) in zip(inputs["layers"], cache, strict=True):
        mixed = _linear(xp.layer_norm(x, *layer["norm_1"]), *layer["qkv"])
        query, key, value = _split_heads(sizes, mixed)
        updated.append([xp.store(keys, key, position), xp.store(values, value, position)])

        attended = xp.attention(query, updated[-1][0], updated[-1][1], position)
        x = x + _linear(_join_heads(attended), *layer["out"])

        hidden = _linear(xp.layer_norm(x, *layer["norm_2"]), *layer["up"])
        x = x + _linear(xp.gelu(hidden, approximate=True), *layer["down"])

    return updated, [xp.layer_norm(x, *inputs["norm"]) @ inputs["words"].T]


# ---- BERT ----


def _bert_layer(xp: Adapter, sizes: Sizes, x: Array, layer: Tree) -> Array:
    query, key, value = _split_heads(sizes, _linear(x, *layer["qkv"]))
    attended = _join_heads(xp.attention(query, key, value, None))
    x = xp.layer_norm(x + _linear(attended, *layer["out"]), *layer["norm_1"])

    hidden = xp.gelu(_linear(x, *layer["up"]), approximate=False)
    return xp.layer_norm(x + _linear(hidden, *layer["down"]), *layer["norm_2"])


def _bert_arguments(sizes: Sizes) -> tuple[Tree, Tree]:
    random = _Random(sizes)
    return [], {
        "tokens": random.words(sizes.bert_words, sizes.batch, sizes.tokens),
        "segment": random.words(2, sizes.batch, sizes.tokens),
        "words": random.normal(sizes.bert_words, sizes.width),
        "segments": random.normal(2, sizes.width),
        "places": random.normal(sizes.tokens, sizes.width),
        "norm": random.norm(),
        "layers": [random.layer() for _ in range(sizes.layers)],
    }


def _bert_step(xp: Adapter, sizes: Sizes, state: Tree, inputs: Tree) -> tuple[Tree, list[Array]]:
    x = inputs["words"][inputs["tokens"]] + inputs["segments"][inputs["segment"]] + inputs["places"]
    x = xp.layer_norm(x, *inputs["norm"])

    for layer in inputs["layers"]:
        x = _bert_layer(xp, sizes, x, layer)
    return state, [x]


def _training_arguments(sizes: Sizes) -> tuple[Tree, Tree]:
    random = _Random(sizes)
    x, cotangent = random.normal(2, sizes.batch, sizes.tokens, sizes.width, deviation=1)
    return [], {"x": x, "cotangent": cotangent, "layer": random.layer()}


def _training_step(
    xp: Adapter, sizes: Sizes, state: Tree, inputs: Tree
) -> tuple[Tree, list[Array]]:
    names = sorted(inputs["layer"])

    def layer(x: Array, *flat: Array) -> Array:
        weights = {name: flat[2 * i : 2 * i + 2] for i, name in enumerate(names)}
        return _bert_layer(xp, sizes, x, weights)

    flat = [array for name in names for array in inputs["layer"][name]]
    value, gradients = xp.pull_back(layer, [inputs["x"], *flat], inputs["cotangent"])
    return state, [value, *gradients]


MODELS = {
    "gpt2_decode": Model(_gpt2_arguments, _gpt2_step),
    "bert_base": Model(_bert_arguments, _bert_step),
    "bert_layer_training": Model(_training_arguments, _training_step, has_gradients=True),
}
