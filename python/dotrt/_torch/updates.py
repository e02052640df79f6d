"""Finds the updates of a graph's inputs that a program can make in place.

The graph is functional, except that it ends by copying their new values to the inputs that it
updates. Such a write-back is skipped if the program has returned the input itself.
"""

from __future__ import annotations

from typing import Any

import torch

from .programs import Node, Updates, is_view, operator_name, tensor_of, translation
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


def is_write_back(node: Node) -> bool:
    """Besides a copy, this may be an operator that replaces or resizes an input's storage."""
    is_mutable = isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
    takes_input = any(x.op == "placeholder" for x in node.all_input_nodes[:1])
    return node.target is _write_back or (is_mutable and takes_input)


def _write_back(old: Any, new: Any) -> Any:
    return old if new is old else old.copy_(new)


def can_write_back(graph: Any) -> bool:
    """Whether the ATen form of Dynamo's graph should hold the write-backs. In training, PyTorch
    must make them itself, since its partitioner cannot checkpoint a graph that has them."""
    switches = graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    if not (torch.is_grad_enabled() or any(node.args[0] for node in switches)):
        return True

    def differentiable(nodes: list[Node]) -> list[Any]:
        examples = (node.meta.get("example_value") for node in nodes)
        return [x for x in examples if isinstance(x, torch.Tensor) and x.requires_grad]

    # An input that is updated with a gradient is no leaf. Asking an updated view about that may
    # raise an error.
    inputs = differentiable(graph.find_nodes(op="placeholder"))
    if any(x._version > 0 and (x._is_view() or not x.is_leaf) for x in inputs):
        return False
    return not differentiable(graph.output_node().all_input_nodes)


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


def updated_inputs(graph: Any) -> Updates:
    """Maps the new value of each input to that input. A value that is computed, such as that of
    `length.add_(1)`, first gets a copy to its input."""
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    if copies:
        _share_views(graph)

    updates = {}
    for node in filter(is_write_back, copies):
        old, new = node.args[:2]
        if _origin(new) is not old and translation(new) and not is_view(new):
            new = _copy_to(old, new)
        if _origin(new) is old:
            updates[new] = old
        node.target, node.args, node.kwargs = _write_back, (old, new), {}
    return updates


def _layout(node: Node) -> list[Any]:
    tensor = tensor_of(node)
    pairs = zip(map(from_traced, tensor.shape), map(from_traced, tensor.stride()), strict=True)
    return [(size, None if size == 1 else stride) for size, stride in pairs]


def have_same_layout(a: Node, b: Node) -> bool:
    return _layout(a) == _layout(b)
