"""Inlines numbers that PyTorch has wrapped in tensors, such as the 7 of `x[0] = 7`.

PyTorch keeps such a tensor on the CPU even when the operator runs on a GPU. A program has one
device, so the number becomes a constant of the program instead.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from .programs import Node, tensor_of, translation


def _number(module: Any, node: Node) -> Any:
    """Returns the node's value if it is a real, 0-dimensional constant on the CPU, or else None."""
    (source,) = node.args
    traced = tensor_of(node)
    if source.op != "get_attr" or traced.ndim > 0 or not traced.is_cpu or traced.is_complex():
        return None

    with unset_fake_temporarily():
        return operator.attrgetter(source.target)(module).item()


def _write_for(user: Node, node: Node, number: Any) -> None:
    dtype, result = tensor_of(node).dtype, tensor_of(user)
    placing = {"dtype": dtype, "device": result.device}

    with user.graph.inserting_before(user):
        constant = user.graph.call_function(torch.ops.aten.full.default, ([], number), placing)
    constant.meta["val"] = result.new_empty((), dtype=dtype)
    user.replace_input_with(node, constant)


def inline_scalars(module: Any) -> None:
    graph = module.graph

    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.lift_fresh_copy.default):
        number = _number(module, node)
        if number is None:
            continue

        for user in list(node.users):
            if translation(user) and isinstance(tensor_of(user), torch.Tensor):
                _write_for(user, node, number)
        if not node.users:
            graph.erase_node(node)
