"""Finds the updates of a graph's inputs that a program can make in place.

The graph is functional: its first outputs are the new values of the inputs that it updates, and
PyTorch copies them to those inputs afterwards. That copy does nothing if an output is the input.
"""

from __future__ import annotations

from typing import Any

import torch

from .programs import Node, is_view, operator_name, tensor_of, translation
from .symbols import from_traced

INDEXED_UPDATES = frozenset(
    f"aten.{name}"
    for name in (
        *("index_add", "index_copy", "index_fill", "index_put"),
        *("scatter", "scatter_add", "scatter_reduce"),
    )
)

# For each operator that writes a view back to its base, the operator that makes the view.
_VIEWS = {"aten.select_scatter": "aten.select", "aten.slice_scatter": "aten.slice"}


def _name(node: Node) -> str:
    return operator_name(node) if node.op == "call_function" else ""


def _is_update(node: Node) -> bool:
    """Whether the node is its first operand after indexed updates or copies, which may be to a
    view. The translations of these operators change nothing once a check has failed."""
    if _name(node) not in _VIEWS:
        return _name(node) in INDEXED_UPDATES or _name(node) == "aten.copy"

    base, new, *place = node.args
    view = _origin(new)
    return _name(view) == _VIEWS[_name(node)] and view.args == (base, *place)


def _origin(node: Node) -> Node:
    while _is_update(node):
        node = node.args[0]
    return node


def _share_views(graph: Any) -> None:
    """PyTorch makes a view again for each use. Writing back to `x[0][1]` can be recognised only if
    every `x[0]` is one node."""
    first: dict[Any, Node] = {}

    for node in graph.nodes:
        if _name(node) in _VIEWS.values():
            shared = first.setdefault((node.target, node.args), node)
            if shared is not node:
                node.replace_all_uses_with(shared, lambda user: user.op != "output")
                if not node.users:
                    graph.erase_node(node)


def _copy_to(old: Node, new: Node) -> Node:
    with new.graph.inserting_after(new):
        copy = new.graph.call_function(torch.ops.aten.copy.default, (old, new))
    copy.meta["val"] = tensor_of(old)
    return copy


def updated_inputs(graph: Any) -> dict[Node, Node]:
    """Maps each output that is the new value of an input to that input. A value that is computed,
    such as that of `length.add_(1)`, first gets a copy to its input. PyTorch knows which inputs
    are updated only while it calls the back end."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    inputs = graph.find_nodes(op="placeholder")

    # Tokens for side effects, and the parts of tensor subclasses, shift the positions.
    if metadata is None or len(metadata.input_info) != len(inputs):
        return {}

    if metadata.mutated_inp_runtime_indices:
        _share_views(graph)

    outputs, updates = list(graph.output_node().args[0]), {}
    for place, index in enumerate(metadata.mutated_inp_runtime_indices):
        old, new = inputs[index], outputs[place]
        if new is old or metadata.input_info[index].mutates_metadata:
            continue

        if _origin(new) is not old and translation(new) and not is_view(new):
            new = outputs[place] = _copy_to(old, new)
        if _origin(new) is old:
            updates[new] = old

    graph.output_node().args = (tuple(outputs),)
    return updates


def _strides(node: Node) -> list[Any]:
    tensor = tensor_of(node)
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [from_traced(stride) for size, stride in pairs if from_traced(size) != 1]


def have_same_layout(a: Node, b: Node) -> bool:
    return _strides(a) == _strides(b)
