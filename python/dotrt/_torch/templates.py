"""Traces a function once for all the layers that call it alike.

PyTorch traces each ATen operator at least twice, which takes longer than the rest of compiling. So
PyTorch sees a template as one operator, and a copy of its graph replaces each call afterwards.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.proxy_tensor import make_fx

from .decompositions import DECOMPOSITIONS
from .programs import Node, tensor_of, tensors_of
from .symbols import SYMBOLIC_TYPES

Body = Callable[..., Sequence[Any]]

CACHED_SIGNATURES = 256

_bodies: dict[Any, Body] = {}  # by operator


class _Layout(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: Any
    device: Any


def _signature(values: Sequence[Any]) -> tuple[Any, ...]:
    def describe(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return _Layout(tuple(x.shape), x.stride(), x.dtype, x.device)
        return tuple(x) if isinstance(x, list) else x

    return tuple(map(describe, values))


def _examples(signature: Sequence[Any]) -> list[Any]:
    return [torch.empty_strided(**x._asdict()) if isinstance(x, _Layout) else x for x in signature]


@functools.lru_cache(CACHED_SIGNATURES)
def _results(body: Body, signature: tuple[Any, ...]) -> tuple[Any, ...]:
    return _signature(body(*_examples(signature)))


def _is_plain(x: Any) -> bool:
    """Symbolic sizes may need guards, which it is too late to add when a backward graph is
    compiled. A tensor subclass has no rule for a template."""
    if not isinstance(x, torch.Tensor):
        return not isinstance(x, SYMBOLIC_TYPES)
    return type(x) is FunctionalTensor and all(map(_is_plain, (*x.shape, *x.stride())))


def template(parameters: str) -> Callable[[Body], Body]:
    """Decorates a function that returns new tensors, and is not differentiated. `parameters` are
    written as in an operator's schema."""

    def define(body: Body) -> Body:
        name = body.__name__.lstrip("_")
        torch.library.define(f"dotrt::{name}", f"({parameters}) -> Tensor[]")
        torch.library.impl(f"dotrt::{name}", "CompositeExplicitAutograd", body)
        torch.library.register_fake(
            f"dotrt::{name}", lambda *values: _examples(_results(body, _signature(values)))
        )

        operator = getattr(torch.ops.dotrt, name).default
        _bodies[operator] = body
        return lambda *values: (operator if all(map(_is_plain, values)) else body)(*values)

    return define


def _trace(body: Body, signature: tuple[Any, ...], fake_mode: Any) -> Any:
    """The graph's placeholders are the tensors among the arguments. Its results are clones, which
    cost a program nothing, because PyTorch has been told that none of them is a view."""
    with fake_mode, enable_python_dispatcher(), torch.no_grad():
        values = _examples(signature)
        tensors = [x for x in values if isinstance(x, torch.Tensor)]
        return make_fx(lambda *_: [x.clone() for x in body(*values)], DECOMPOSITIONS)(
            *tensors
        ).graph


def _inline(call: Node, traced: Any) -> None:
    graph, operands = call.graph, (x for x in call.args if isinstance(x, torch.fx.Node))
    copies = dict(zip(traced.find_nodes(op="placeholder"), operands, strict=True))

    with graph.inserting_before(call):
        results = graph.graph_copy(traced, copies)
    for element in list(call.users):
        element.replace_all_uses_with(results[element.args[1]])
        graph.erase_node(element)
    graph.erase_node(call)

    for original, copy in reversed(copies.items()):
        if original.op != "placeholder" and not copy.users:
            graph.erase_node(copy)


def inline_templates(graph: Any) -> None:
    trace = functools.cache(_trace)

    for operator, body in _bodies.items():
        for call in graph.find_nodes(op="call_function", target=operator):
            signature = _signature(torch.fx.map_arg(call.args, tensor_of))
            _inline(call, trace(body, signature, tensors_of(call)[0].fake_mode))
