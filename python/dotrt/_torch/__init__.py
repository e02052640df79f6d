"""The back end of torch.compile, which finds it by the package's entry point."""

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
from .attention import spell_out_attention
from .checks import check_one_hots
from .decompositions import DECOMPOSITIONS
from .partition import partition
from .scalars import inline_scalars
from .storage import guard_updated_views, reads_storage
from .transforms import hide_transformed_attention

CACHED_SIZES = 256

_log = logging.getLogger("dotrt")

# A tensor's shape, strides, dtype and device, and perhaps its storage's size and its offset there;
# or any other argument as it is.
_Like = tuple[Any, ...]


def _describe(argument: Any) -> _Like:
    if isinstance(argument, torch.Tensor):
        return argument.shape, argument.stride(), argument.dtype, argument.device
    return (argument,)


def _describe_with_storage(argument: Any) -> _Like:
    if not isinstance(argument, torch.Tensor):
        return (argument,)

    elements = argument.untyped_storage().nbytes() // argument.itemsize
    return *_describe(argument), elements, argument.storage_offset()


def _stand_in(like: _Like) -> Any:
    if len(like) == 1:
        return like[0]

    shape, strides, dtype, device, *storage = like
    if not storage:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    elements, offset = storage
    return torch.empty(elements, dtype=dtype, device=device).as_strided(shape, strides, offset)


def _has_symbols(graph: Any) -> bool:
    symbolic = torch.fx.experimental.symbolic_shapes.free_symbols
    inputs = (node.meta.get("val") for node in graph.graph.find_nodes(op="placeholder"))
    return any(value is not None and symbolic(value) for value in inputs)


class _Runner:
    """A graph of ATen's operators. A program has fixed sizes, so one with symbolic sizes is traced
    again for each set that it meets."""

    def __init__(self, kind: str, options: Options, graph: Any, _examples: Sequence[Any]) -> None:
        self._boxed_call = True  # tells PyTorch to pass the arguments as one list
        self._kind, self._options, self._graph = kind, options, graph
        self._is_symbolic = _has_symbols(graph)

        # The offset is left out where it can be: each batch of a data set has another.
        sees_storage = any(map(reads_storage, graph.graph.nodes))
        self._describe = _describe_with_storage if sees_storage else _describe
        self._compiled = functools.lru_cache(CACHED_SIZES)(self._compile)

    def _at_sizes(self, arguments: tuple[_Like, ...]) -> Any:
        no_symbols = torch.fx.experimental.symbolic_shapes.ShapeEnv()
        mode = torch._subclasses.FakeTensorMode(shape_env=no_symbols, allow_non_fake_inputs=True)

        # PyTorch would keep for ever each shape that it has inferred, and each module's source.
        mode.cache_enabled = False
        with mode, _use_lazy_graph_module(True):
            stand_ins = [_stand_in(like) for like in arguments]
            return make_fx(self._graph)(*stand_ins)

    def _compile(self, arguments: tuple[_Like, ...]) -> Callable[..., Any]:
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
    spell_out_attention(graph)
    compile_graph = aot_autograd(
        inference_compiler=functools.partial(_Runner, "inference", chosen),
        fw_compiler=functools.partial(_Runner, "forward", chosen),
        bw_compiler=functools.partial(_Runner, "backward", chosen),
        decompositions=DECOMPOSITIONS,
        keep_inference_input_mutations=False,  # so the graphs' nodes may change their order
    )

    # For the attention inside any other function that Dynamo does not open.
    with sdpa_kernel(SDPBackend.MATH):
        return guard_updated_views(graph, compile_graph(graph, examples))
