"""Handles graphs that can observe a tensor's storage, and not only its elements.

A program's result has a storage of its own. In contrast, PyTorch's functional form of an in-place
update copies the updated tensor's whole storage, with its offset, and `as_strided` relies on that.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .programs import Node, is_view, operator_name
from .updates import INDEXED_UPDATES

_READERS = ("as_strided", "resize", "set", "storage_offset", "sym_storage_offset")
_UPDATES = ("aten.copy", "aten.diagonal_scatter", "aten.select_scatter", "aten.slice_scatter")


def _reads_storage(node: Node) -> bool:
    return node.op == "call_function" and operator_name(node).split(".")[-1].startswith(_READERS)


def updates_with_visible_storage(graph: Any) -> set[Node]:
    updates, seen = set(), set()

    for reader in filter(_reads_storage, graph.nodes):
        node = reader.all_input_nodes[0] if reader.all_input_nodes else reader
        while node.op == "call_function" and node not in seen:
            seen.add(node)
            if operator_name(node) in _UPDATES or operator_name(node) in INDEXED_UPDATES:
                updates.add(node)
            elif not is_view(node) and operator_name(node) != "getitem":
                break
            node = node.all_input_nodes[0]
    return updates


def _fills_storage(x: Any) -> bool:
    return bool(x.storage_offset() == 0 and x.untyped_storage().nbytes() == x.nbytes)


def guard_updated_views(module: Any, compiled: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the compiled form of Dynamo's graph with a fallback to the graph itself.

    The functional form of `x.mul_(2)` is a dense tensor. So if x is only part of its storage, a
    later `as_strided` would see other elements than in eager PyTorch. Such a call falls back.
    """
    nodes = module.graph.nodes
    names = (getattr(node.target, "__name__", str(node.target)) for node in nodes)
    if not any(name.startswith("as_strided") for name in names):
        return compiled

    inputs = (node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder"))
    updated = [i for i, x in enumerate(inputs) if isinstance(x, torch.Tensor) and x._version > 0]

    def choose(*arguments: Any) -> Any:
        is_safe = all(_fills_storage(arguments[index]) for index in updated)
        return (compiled if is_safe else module)(*arguments)

    return choose
