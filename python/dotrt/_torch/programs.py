"""Writes FX nodes as one dotrt program, and decides which nodes dotrt can run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import _native
from ..errors import Error, UnsupportedError
from .checks import Check
from .operators import TRANSLATIONS, Translation
from .writer import Value, Writer

Node = Any


def tensor_of(node: Node) -> Any:
    """Returns the value that tracing recorded for the node, which is usually a fake tensor."""
    return node.meta.get("val")


def operator_name(node: Node) -> str:
    return str(getattr(node.target, "overloadpacket", None) or node.target.__name__)


def is_view(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    return bool(node.target.is_view or node.target == torch.ops.aten._unsafe_view.default)


def translation(node: Node) -> Translation | None:
    if not isinstance(node.target, torch._ops.OpOverload) or node.target._schema.is_mutable:
        return None

    name, overload = node.target._schema.name, node.target._overloadname
    return TRANSLATIONS.get(f"{name}.{overload}") or TRANSLATIONS.get(name)


def write_program(
    name: str, parameters: Sequence[Node], nodes: Sequence[Node], results: Sequence[Node]
) -> tuple[_native.Program, list[Check]]:
    """The results get the strides that they were traced with, which later views rely on. One extra
    result follows for each kind of check."""
    writer = Writer(tensor_of(results[0]).device)
    values: dict[Node, Value] = {}

    for node in parameters:
        writer.subject = node.name
        values[node] = writer.emit("parameter", [], tensor_of(node).dtype, tensor_of(node).shape)

    for node in nodes:
        translate, out = translation(node), tensor_of(node)
        if not translate:
            raise UnsupportedError("dotrt lacks it")

        writer.subject = node.name
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        value = translate(writer, out, *args, **kwargs)
        values[node] = writer.reshape(writer.convert(value, out.dtype), out.shape)

    for node in results:
        writer.add_result(values[node], None if is_view(node) else tensor_of(node).stride())
    checks = writer.add_checks()
    return _native.parse(writer.text(name), name), checks


def _tensor_fallback_reason(tensor: Any, device: Any) -> str | None:
    if not isinstance(tensor, torch.Tensor):
        return "it takes or gives something other than one tensor"
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        return "a tensor is sparse, or a conjugated or negated view"
    if not all(isinstance(size, int) for size in (*tensor.shape, *tensor.stride())):
        return "a size depends on data"
    if tensor.numel() == 0:
        return "a tensor is empty"
    if tensor.device.type not in ("cpu", "cuda"):
        return f"a tensor is on {tensor.device.type}"
    if tensor.device != device:
        return "its tensors are on several devices"
    return None


def fallback_reason(node: Node) -> str | None:
    """Returns why dotrt cannot run the node, or None. The final test is to have the library parse a
    program of that node alone."""
    if not translation(node):
        return "dotrt lacks it"
    if node.kwargs.get("pin_memory"):
        return "it pins memory"

    device = getattr(tensor_of(node), "device", None)
    for one in (node, *node.all_input_nodes):
        if reason := _tensor_fallback_reason(tensor_of(one), device):
            return reason

    try:
        write_program(node.name, node.all_input_nodes, [node], [node])
    except Error as error:
        return str(error)
    return None
