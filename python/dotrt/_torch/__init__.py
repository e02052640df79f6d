"""The torch.compile back end. PyTorch finds it through the package's entry point."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._inductor import config as inductor_config
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._locks import new_lock
from .._options import Options, check_options
from . import experts  # noqa: F401 (it adds its translations)
from .attention import decompose_attention
from .checks import check_one_hots
from .decompositions import DECOMPOSITIONS
from .memory import choose_cuts, donated_inputs, overwrites
from .partition import partition
from .runners import Settings
from .saving import split_passes
from .scalars import inline_scalars
from .storage import guard_updated_views
from .templates import inline_templates
from .transforms import hide_transformed_attention
from .updates import can_write_back, updated_inputs


class _Runner:
    """Runs a graph of ATen operators, which is partitioned at its first call."""

    def __init__(self, kind: str, settings: Settings, graph: Any, _examples: Sequence[Any]) -> None:
        self._boxed_call = True  # tells PyTorch to pass the arguments as one list
        self._kind, self._settings, self._graph = kind, settings, graph
        self._lock = new_lock()
        inline_templates(graph.graph)

        # A forward graph may save an updated input, and PyTorch would take its copy for a change.
        self._updates = updated_inputs(graph.graph) if kind == "inference" else {}
        self._cuts: set[Any] = set()
        if kind == "backward":
            donated = donated_inputs(graph.graph)
            self._updates, self._cuts = overwrites(donated), choose_cuts(graph.graph, donated)
        self._forward: Callable[..., Any] | None = None

    def _compile(self, arguments: Sequence[Any]) -> Callable[..., Any]:
        with self._lock, torch.no_grad():
            if not self._forward:
                inline_scalars(self._graph)
                self._forward = partition(
                    self._graph, arguments, self._kind, self._settings, self._updates, self._cuts
                )
            return self._forward

    def __call__(self, boxed: list[Any]) -> Any:
        forward = self._forward or self._compile(boxed)
        if not torch.is_grad_enabled():
            return forward(boxed)
        with torch.no_grad():
            return forward(boxed)


def _module_state(graph: Any, examples: Sequence[Any]) -> frozenset[int]:
    """The ids of the parameters and buffers. Only Dynamo's name for an input tells a buffer. An
    inference tensor has no version counter, so a write to it would go unnoticed."""
    inputs = zip(graph.graph.find_nodes(op="placeholder"), examples, strict=True)
    return frozenset(
        id(x)
        for node, x in inputs
        if isinstance(x, torch.Tensor)
        and (isinstance(x, torch.nn.Parameter) or "_buffers_" in node.name)
        and not x.is_inference()
    )


def backend(
    graph: Any,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """torch.compile's `options` are the fields of dotrt.Options, `prepare` and `freeze`."""
    settings = {
        "allow_tf32": torch.backends.cuda.matmul.fp32_precision == "tf32",
        "tune": mode is not None and mode.startswith("max-autotune"),
    }
    settings |= options or {}
    prepares = bool(settings.pop("prepare", False))
    freezes = settings.pop("freeze", inductor_config.freezing)
    chosen = Settings(Options(**settings), prepares)
    check_options(chosen.options)
    frozen = chosen._replace(frozen=_module_state(graph, examples)) if freezes else chosen

    check_one_hots(graph)
    hide_transformed_attention(graph)
    decompose_attention(graph)
    compile_graph = aot_autograd(
        inference_compiler=functools.partial(_Runner, "inference", frozen),
        fw_compiler=functools.partial(_Runner, "forward", chosen),
        bw_compiler=functools.partial(_Runner, "backward", chosen),
        partition_fn=split_passes,
        decompositions=DECOMPOSITIONS,
        keep_inference_input_mutations=can_write_back(graph.graph),
    )

    # This covers attention inside any other function that Dynamo does not trace into.
    with sdpa_kernel(SDPBackend.MATH):
        return guard_updated_views(graph, compile_graph(graph, examples))
