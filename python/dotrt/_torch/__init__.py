"""The torch.compile back end. PyTorch finds it through the package's entry point."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._options import Options
from .._report import compiled_graphs
from .attention import decompose_attention
from .checks import check_one_hots
from .decompositions import DECOMPOSITIONS
from .partition import partition
from .scalars import inline_scalars
from .storage import guard_updated_views, reads_storage
from .transforms import hide_transformed_attention

CACHED_SIZES = 256

_log = logging.getLogger("dotrt")

# A hashable description of an argument. For a tensor: its shape, strides, dtype and device, and
# optionally its storage size and storage offset. For any other argument: the value itself.
_Spec = tuple[Any, ...]


def _describe(argument: Any) -> _Spec:
    if isinstance(argument, torch.Tensor):
        return argument.shape, argument.stride(), argument.dtype, argument.device
    return (argument,)


def _describe_with_storage(argument: Any) -> _Spec:
    if not isinstance(argument, torch.Tensor):
        return (argument,)

    elements = argument.untyped_storage().nbytes() // argument.itemsize
    return *_describe(argument), elements, argument.storage_offset()


def _fake_argument(spec: _Spec) -> Any:
    if len(spec) == 1:
        return spec[0]

    shape, strides, dtype, device, *storage = spec
    if not storage:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    elements, offset = storage
    return torch.empty(elements, dtype=dtype, device=device).as_strided(shape, strides, offset)


def _has_symbols(graph: Any) -> bool:
    symbolic = torch.fx.experimental.symbolic_shapes.free_symbols
    inputs = (node.meta.get("val") for node in graph.graph.find_nodes(op="placeholder"))
    return any(value is not None and symbolic(value) for value in inputs)


class _Runner:
    """Runs a graph of ATen operators. The programs made here have static shapes, so a graph with
    symbolic sizes is traced again for each set of sizes that it is called with."""

    def __init__(self, kind: str, options: Options, graph: Any, _examples: Sequence[Any]) -> None:
        self._boxed_call = True  # tells PyTorch to pass the arguments as one list
        self._kind, self._options, self._graph = kind, options, graph
        self._is_symbolic = _has_symbols(graph)

        # The storage offset stays out of the key if possible: each batch of a data set has another.
        sees_storage = any(map(reads_storage, graph.graph.nodes))
        self._describe = _describe_with_storage if sees_storage else _describe
        self._compiled = functools.lru_cache(CACHED_SIZES)(self._compile)

    def _at_sizes(self, arguments: tuple[_Spec, ...]) -> Any:
        no_symbols = torch.fx.experimental.symbolic_shapes.ShapeEnv()
        mode = torch._subclasses.FakeTensorMode(shape_env=no_symbols, allow_non_fake_inputs=True)

        # Otherwise PyTorch would keep every inferred shape, and every module's source, forever.
        mode.cache_enabled = False
        with mode, _use_lazy_graph_module(True):
            fakes = [_fake_argument(spec) for spec in arguments]
            return make_fx(self._graph)(*fakes)

    def _compile(self, arguments: tuple[_Spec, ...]) -> Callable[..., Any]:
        graph = self._at_sizes(arguments) if self._is_symbolic else self._graph
        inline_scalars(graph)
        forward, report = partition(graph, self._kind, self._options)

        compiled_graphs.append(report)
        _log.info("%s", report)
        return forward

    def __call__(self, boxed: list[Any]) -> Any:
        arguments = list(boxed)
        boxed.clear()

        with torch.no_grad():
            sizes = tuple(map(self._describe, arguments)) if self._is_symbolic else ()
            return self._compiled(sizes)(*arguments)


def backend(
    graph: Any,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """torch.compile's `options` are the fields of dotrt.Options."""
    settings = {
        "allow_tf32": torch.backends.cuda.matmul.fp32_precision == "tf32",
        "tune": mode is not None and mode.startswith("max-autotune"),
    }
    chosen = Options(**(settings | dict(options or {})))

    check_one_hots(graph)
    hide_transformed_attention(graph)
    decompose_attention(graph)
    compile_graph = aot_autograd(
        inference_compiler=functools.partial(_Runner, "inference", chosen),
        fw_compiler=functools.partial(_Runner, "forward", chosen),
        bw_compiler=functools.partial(_Runner, "backward", chosen),
        decompositions=DECOMPOSITIONS,
        keep_inference_input_mutations=False,  # keeps graphs functional, so nodes can be reordered
    )

    # This covers attention inside any other function that Dynamo does not trace into.
    with sdpa_kernel(SDPBackend.MATH):
        return guard_updated_views(graph, compile_graph(graph, examples))
