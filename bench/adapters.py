"""The operations that JAX and PyTorch spell differently, for cases that are written once for both.

Each adapter uses its framework's own layer norm and attention, so that every compiler sees the
forms that it knows.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from .case import Array

EPSILON = 1e-5


class Jax:
    def __init__(self, uses_cudnn: bool = False) -> None:
        import jax  # the suites that have no XLA peer do without JAX

        self.jax, self.uses_cudnn = jax, uses_cudnn
        self.einsum, self.tanh = jax.numpy.einsum, jax.numpy.tanh
        self.silu, self.gelu, self.softmax = jax.nn.silu, jax.nn.gelu, jax.nn.softmax

    def widening_matmul_nt(self, a: Array, b: Array) -> Array:
        """From s8 to s32, or from fp8 to bf16."""
        wide = "int32" if a.dtype == "int8" else "bfloat16"
        return self.jax.lax.dot_general(a, b, (((1,), (1,)), ((), ())), preferred_element_type=wide)

    def layer_norm(self, x: Array, scale: Array, bias: Array) -> Array:
        wide = x.astype("float32")
        centred = wide - wide.mean(-1, keepdims=True)
        unit = centred * self.jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + EPSILON)
        return (unit * scale + bias).astype(x.dtype)

    def attention(self, query: Array, key: Array, value: Array, last: Array | None) -> Array:
        """On [batch, heads, tokens, head size]. Keys after the position `last` are masked."""
        jnp = self.jax.numpy
        if self.uses_cudnn:
            operands = (x.swapaxes(1, 2) for x in (query, key, value))
            lengths = None if last is None else last + 1
            return self.jax.nn.dot_product_attention(
                *operands, key_value_seq_lengths=lengths, implementation="cudnn"
            ).swapaxes(1, 2)

        scores = jnp.einsum("bhqd,bhkd->bhqk", query, key, preferred_element_type="float32")
        scores *= query.shape[-1] ** -0.5
        if last is not None:
            scores = jnp.where(jnp.arange(key.shape[2]) <= last, scores, -jnp.inf)
        return self.softmax(scores).astype(value.dtype) @ value

    def store(self, cache: Array, new: Array, position: Array) -> Array:
        """Replaces one token of a KV cache, in place."""
        return self.jax.lax.dynamic_update_slice_in_dim(cache, new, position[0], axis=2)

    def vjp(self, function: Callable[..., Array], inputs: list[Array], cotangent: Array) -> Any:
        """The function's value, and the gradients of its inputs."""
        value, pull_back = self.jax.vjp(function, *inputs)
        return value, pull_back(cotangent)


class Torch:
    def __init__(self, compile_function: Callable[[Any], Any]) -> None:
        self.einsum, self.tanh, self.silu = torch.einsum, torch.tanh, functional.silu
        self._compile, self._one = compile_function, torch.ones(())
        self._differentiated: Any = None

    def gelu(self, x: Array, approximate: bool = True) -> Array:
        return functional.gelu(x, approximate="tanh" if approximate else "none")

    def softmax(self, x: Array) -> Array:
        return x.softmax(-1)

    def widening_matmul_nt(self, a: Array, b: Array) -> Array:
        if a.dtype == torch.int8:
            return torch._int_mm(a, b.T)
        if a.dtype == torch.float32:  # the reference widens fp8 beforehand
            return a @ b.T
        return torch._scaled_mm(a, b.T, self._one, self._one, out_dtype=torch.bfloat16)

    def layer_norm(self, x: Array, scale: Array, bias: Array) -> Array:
        return functional.layer_norm(x, x.shape[-1:], scale, bias, EPSILON)

    def attention(self, query: Array, key: Array, value: Array, last: Array | None) -> Array:
        mask = None if last is None else torch.arange(key.size(2), device=key.device)[None] <= last
        return functional.scaled_dot_product_attention(query, key, value, mask)

    def store(self, cache: Array, new: Array, position: Array) -> Array:
        return cache.index_copy_(2, position.long(), new)

    def vjp(self, function: Callable[..., Array], inputs: list[Array], cotangent: Array) -> Any:
        """The function is compiled, and autograd runs its two graphs, as in a training loop."""
        self._differentiated = self._differentiated or self._compile(function)
        leaves = [x.detach().requires_grad_() for x in inputs]

        with torch.enable_grad():
            value = self._differentiated(*leaves)
        return value.detach(), torch.autograd.grad(value, leaves, cotangent)


Adapter = Jax | Torch
