"""Inlines numbers that PyTorch has wrapped in tensors, such as the 7 of `x[0] = 7` and the list of
`x[:, [0, 2, 1, 3]]`.

PyTorch may keep such a tensor on the CPU even when the operator runs on a GPU. A program has one
device, so the numbers become a constant of the program instead, which the optimiser can also read.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from .programs import Node, tensor_of, translation

_LONGEST_LIST = 64

# A node may stay in PyTorch, where a graph cannot call `aten.tensor`.
torch.library.define(
    "dotrt::vector", "(int[] numbers, *, ScalarType dtype, Device device) -> Tensor"
)
torch.library.impl("dotrt::vector", "CompositeExplicitAutograd", torch.tensor)


def _number(module: Any, source: Node) -> Any:
    """Returns a constant's value if it is a real number on the CPU, or a short list of indices.
    Otherwise returns None."""
    constant = operator.attrgetter(source.target)(module)
    if not isinstance(constant, torch.Tensor):
        return None

    is_list = (
        constant.ndim == 1 and constant.dtype == torch.int64 and 0 < len(constant) <= _LONGEST_LIST
    )
    is_number = constant.ndim == 0 and constant.is_cpu and not constant.is_complex()

    with unset_fake_temporarily():
        return constant.tolist() if is_number or is_list else None


def _write_for(user: Node, node: Node, number: Any) -> None:
    dtype, result = tensor_of(node).dtype, tensor_of(user)
    placing = {"dtype": dtype, "device": result.device}

    with user.graph.inserting_before(user):
        if isinstance(number, list):
            constant = user.graph.call_function(torch.ops.dotrt.vector.default, (number,), placing)
        else:
            constant = user.graph.call_function(torch.ops.aten.full.default, ([], number), placing)
    constant.meta["val"] = result.new_empty(tensor_of(node).shape, dtype=dtype)
    user.replace_input_with(node, constant)


def inline_scalars(module: Any) -> None:
    graph = module.graph

    for source in graph.find_nodes(op="get_attr"):
        number = _number(module, source)
        if number is None:
            continue

        copies = [x for x in source.users if x.target is torch.ops.aten.lift_fresh_copy.default]
        for node in copies or [source]:
            for user in list(node.users):
                if translation(user) and isinstance(tensor_of(user), torch.Tensor):
                    _write_for(user, node, number)
            if not node.users:
                graph.erase_node(node)
