"""Three whole models in bf16, each written once for JAX and PyTorch through an adapter, `xp`.

A step may be repeated on its own state without changing its work.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from ..adapters import Adapter
from ..case import Array, Case
from ..runners import Tree, dotrt_runners, portable_runners, reference_results, torch_step, xla_step
from . import Suite

TOLERANCE = 0.04  # bf16 has 8 bits, and each layer rounds about ten times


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
    make_arguments: Callable[[Sizes], tuple[Tree, Tree]]  # the state and the inputs
    step: Callable[[Sizes, Adapter, Tree, Tree], tuple[Tree, list[Array]]]
    best_peer: str
    trains: bool = False


def _normal(*shape: int, deviation: float = 0.02) -> Array:
    return (deviation * torch.randn(shape)).bfloat16()


def _words(count: int, *shape: int) -> Array:
    return torch.randint(count, shape, dtype=torch.int32)


def _norm(sizes: Sizes) -> Tree:
    return [1 + _normal(sizes.width), _normal(sizes.width)]


def _layer(sizes: Sizes) -> Tree:
    def linear(inputs: int, outputs: int) -> Tree:
        rows, columns = outputs * sizes.width, inputs * sizes.width
        return [_normal(rows, columns), _normal(rows)]

    projections = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    weights = {name: linear(*multiples) for name, multiples in projections.items()}
    return weights | {"norm_1": _norm(sizes), "norm_2": _norm(sizes)}


def _linear(x: Array, weight: Array, bias: Array) -> Array:
    return x @ weight.T + bias


def _split_heads(sizes: Sizes, x: Array) -> list[Array]:
    parts = x.reshape(*x.shape[:2], 3, sizes.heads, -1)
    return [parts[:, :, part].swapaxes(1, 2) for part in range(3)]


def _join_heads(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


# ---- GPT-2 ----


def _gpt2_arguments(sizes: Sizes) -> tuple[Tree, Tree]:
    shape = (1, sizes.heads, sizes.gpt2_context, sizes.width // sizes.heads)

    cache = [[_normal(*shape, deviation=0.5) for _ in "kv"] for _ in range(sizes.layers)]
    return cache, {
        "token": _words(sizes.gpt2_words, 1, 1),
        "position": torch.tensor([sizes.tokens], dtype=torch.int32),
        "words": _normal(sizes.gpt2_words, sizes.width),
        "places": _normal(sizes.gpt2_context, sizes.width),
        "layers": [_layer(sizes) for _ in range(sizes.layers)],
        "norm": _norm(sizes),
    }


def _gpt2_step(sizes: Sizes, xp: Adapter, cache: Tree, inputs: Tree) -> tuple[Tree, list[Array]]:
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


def _bert_layer(sizes: Sizes, xp: Adapter, x: Array, layer: Tree) -> Array:
    query, key, value = _split_heads(sizes, _linear(x, *layer["qkv"]))
    attended = _join_heads(xp.attention(query, key, value, None))
    x = xp.layer_norm(x + _linear(attended, *layer["out"]), *layer["norm_1"])

    hidden = xp.gelu(_linear(x, *layer["up"]), approximate=False)
    return xp.layer_norm(x + _linear(hidden, *layer["down"]), *layer["norm_2"])


def _bert_arguments(sizes: Sizes) -> tuple[Tree, Tree]:
    return [], {
        "tokens": _words(sizes.bert_words, sizes.batch, sizes.tokens),
        "segment": _words(2, sizes.batch, sizes.tokens),
        "words": _normal(sizes.bert_words, sizes.width),
        "segments": _normal(2, sizes.width),
        "places": _normal(sizes.tokens, sizes.width),
        "norm": _norm(sizes),
        "layers": [_layer(sizes) for _ in range(sizes.layers)],
    }


def _bert_step(sizes: Sizes, xp: Adapter, state: Tree, inputs: Tree) -> tuple[Tree, list[Array]]:
    x = inputs["words"][inputs["tokens"]] + inputs["segments"][inputs["segment"]] + inputs["places"]
    x = xp.layer_norm(x, *inputs["norm"])

    for layer in inputs["layers"]:
        x = _bert_layer(sizes, xp, x, layer)
    return state, [x]


def _training_arguments(sizes: Sizes) -> tuple[Tree, Tree]:
    x, cotangent = (_normal(sizes.batch, sizes.tokens, sizes.width, deviation=1) for _ in range(2))
    return [], {"x": x, "cotangent": cotangent, "layer": _layer(sizes)}


def _training_step(
    sizes: Sizes, xp: Adapter, state: Tree, inputs: Tree
) -> tuple[Tree, list[Array]]:
    names = sorted(inputs["layer"])

    def layer(x: Array, *flat: Array) -> Array:
        weights = {name: flat[2 * i : 2 * i + 2] for i, name in enumerate(names)}
        return _bert_layer(sizes, xp, x, weights)

    flat = [array for name in names for array in inputs["layer"][name]]
    value, gradients = xp.vjp(layer, [inputs["x"], *flat], inputs["cotangent"])
    return state, [value, *gradients]


MODELS = {
    "gpt2_decode": Model(_gpt2_arguments, _gpt2_step, "inductor-max"),
    "bert_base": Model(_bert_arguments, _bert_step, "inductor"),
    "bert_layer_training": Model(_training_arguments, _training_step, "inductor", trains=True),
}


def make_case(model: Model, sizes: Sizes) -> Case:
    """The runner dotrt is dotrt.jit, and dotrt-torch is the back end of torch.compile."""
    work = (partial(model.step, sizes), *model.make_arguments(sizes))

    runners = portable_runners(*work, model.trains)
    runners["xla-cudnn"] = partial(xla_step, *work, uses_cudnn=True)
    runners |= dotrt_runners(partial(torch_step, *work, model.trains, "dotrt"), "dotrt-torch")
    return Case(runners, TOLERANCE, best=[model.best_peer], expected=reference_results(*work))


def suite() -> Suite:
    return {name: partial(make_case, model, Sizes()) for name, model in MODELS.items()}
