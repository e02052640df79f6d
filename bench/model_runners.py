"""Each way to run a model of models.py, as a step that can be repeated."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional

import dotrt

from models import Array, Model, Sizes, Tree

EPSILON = 1e-5


@dataclass(frozen=True)
class Runner:
    launch: Callable[[], object]
    wait: Callable[[Any], object]
    fetch: Callable[[], list[Array]]  # the last results, in NumPy


def _in_bf16(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x.astype(jnp.bfloat16) if x.dtype.kind == "f" else x, tree)


def _to_numpy(arrays: list[Array]) -> list[Array]:
    return [np.asarray(array).astype(np.float32) for array in arrays]


# ---- From JAX ----


@dataclass(frozen=True)
class JaxAdapter:
    uses_cudnn: bool = False

    def layer_norm(self, x: Array, scale: Array, bias: Array) -> Array:
        wide = x.astype(jnp.float32)
        centred = wide - wide.mean(-1, keepdims=True)
        unit = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + EPSILON)
        return (unit * scale + bias).astype(x.dtype)

    def gelu(self, x: Array, approximate: bool) -> Array:
        return jax.nn.gelu(x, approximate)

    def attention(self, query: Array, key: Array, value: Array, last: Array | None) -> Array:
        if self.uses_cudnn:
            operands = (x.swapaxes(1, 2) for x in (query, key, value))
            lengths = None if last is None else last + 1
            return jax.nn.dot_product_attention(
                *operands, key_value_seq_lengths=lengths, implementation="cudnn"
            ).swapaxes(1, 2)

        scores = jnp.einsum("bhqd,bhkd->bhqk", query, key, preferred_element_type=jnp.float32)
        scores *= query.shape[-1] ** -0.5
        if last is not None:
            scores = jnp.where(jnp.arange(key.shape[2]) <= last, scores, -jnp.inf)
        return jax.nn.softmax(scores).astype(value.dtype) @ value

    def store(self, cache: Array, new: Array, position: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(cache, new, position[0], axis=2)

    def pull_back(self, function: Callable[..., Array], inputs: Tree, cotangent: Array) -> Tree:
        value, transposed = jax.vjp(function, *inputs)
        return value, transposed(cotangent)


def run_dotrt(model: Model, sizes: Sizes, device: str) -> Runner:
    arguments = jax.tree.map(lambda x: dotrt.put(x, device), _in_bf16(model.make_arguments(sizes)))
    function = functools.partial(model.step, JaxAdapter(), sizes)

    # JAX's gradient of an attention has dots in f32, for which XLA takes TF32 too.
    step = dotrt.jit(function, donate_argnums=0, options=dotrt.Options(allow_tf32=True))

    recording = step.record(*arguments)
    return Runner(
        recording.launch, lambda _: recording.wait(), lambda: _to_numpy(recording.results[1])
    )


def run_xla(model: Model, sizes: Sizes, device: str, uses_cudnn: bool = False) -> Runner:
    state, inputs = jax.device_put(_in_bf16(model.make_arguments(sizes)), jax.devices(device)[0])
    step = jax.jit(functools.partial(model.step, JaxAdapter(uses_cudnn), sizes), donate_argnums=0)
    results: list[Array] = []

    def launch() -> object:
        nonlocal state, results
        state, results = step(state, inputs)
        return results

    return Runner(launch, jax.block_until_ready, lambda: _to_numpy(results))


# ---- From PyTorch ----


@dataclass
class TorchAdapter:
    compile_function: Callable[[Any], Any]
    _differentiated: Any = None

    def layer_norm(self, x: Array, scale: Array, bias: Array) -> Array:
        return functional.layer_norm(x, x.shape[-1:], scale, bias, EPSILON)

    def gelu(self, x: Array, approximate: bool) -> Array:
        return functional.gelu(x, approximate="tanh" if approximate else "none")

    def attention(self, query: Array, key: Array, value: Array, last: Array | None) -> Array:
        mask = None if last is None else torch.arange(key.size(2), device=key.device)[None] <= last
        return functional.scaled_dot_product_attention(query, key, value, mask)

    def store(self, cache: Array, new: Array, position: Array) -> Array:
        return cache.index_copy_(2, position.long(), new)

    def pull_back(self, function: Callable[..., Array], inputs: Tree, cotangent: Array) -> Tree:
        """The function is compiled, and autograd runs its two graphs, as in a training loop."""
        self._differentiated = self._differentiated or self.compile_function(function)
        leaves = [x.detach().requires_grad_() for x in inputs]

        with torch.enable_grad():
            value = self._differentiated(*leaves)
        return value.detach(), torch.autograd.grad(value, leaves, cotangent)


class _CudaGraph:
    def __init__(self, step: Callable[[], object]) -> None:
        self._step = step  # it keeps the graph's tensors alive
        self._graph = torch.cuda.CUDAGraph()

        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                step()

        with torch.cuda.graph(self._graph, stream=side):
            step()

    def __call__(self) -> None:
        self._graph.replay()


def run_torch(model: Model, sizes: Sizes, device: str, **compiler: str) -> Runner:
    """With no compiler it runs in f32 on the same rounded inputs, as the reference."""
    dtype = torch.bfloat16 if compiler else torch.float32

    def place(host: Array) -> Array:
        x = torch.from_numpy(host).to(device)
        return x.bfloat16().to(dtype) if x.is_floating_point() else x

    def compile_function(function: Any) -> Any:
        return torch.compile(function, dynamic=False, **compiler) if compiler else function

    state, inputs = jax.tree.map(place, model.make_arguments(sizes))
    function = model.step if model.has_gradients else compile_function(model.step)
    adapter = TorchAdapter(compile_function)
    results: list[Array] = []

    def step() -> None:
        nonlocal results
        with torch.no_grad():
            _, results = function(adapter, sizes, state, inputs)

    def fetch() -> list[Array]:
        return [result.float().cpu().numpy() for result in results]

    if device == "cpu":
        return Runner(step, lambda _: None, fetch)

    return Runner(_CudaGraph(step), lambda _: torch.cuda.synchronize(), fetch)


RUNNERS: dict[str, Callable[[Model, Sizes, str], Runner]] = {
    "dotrt": run_dotrt,
    "dotrt-torch": functools.partial(run_torch, backend="dotrt"),
    "xla": run_xla,
    "xla-cudnn": functools.partial(run_xla, uses_cudnn=True),
    "inductor": functools.partial(run_torch, backend="inductor"),
    "inductor-max": functools.partial(run_torch, mode="max-autotune-no-cudagraphs"),
}
