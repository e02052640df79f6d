"""Writes FX nodes as one dotrt program, and decides which nodes dotrt can run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from ..errors import Error, UnsupportedError
from . import indexing, products  # noqa: F401 (they add their translations)
from .checks import Check
from .operators import TRANSLATIONS, Translation
from .symbols import Shape, Values, from_traced, is_known_number, symbols_of
from .writer import DType, Value, Writer

Node = Any
Updates = dict[Node, Node]  # for each result that overwrites a parameter, that parameter


def tensor_of(node: Node) -> Any:
    """Returns the value that tracing recorded for the node, which is usually a fake tensor."""
    return node.meta.get("val")


def tensors_of(node: Node) -> Sequence[Any]:
    traced = tensor_of(node)
    return traced if isinstance(traced, list | tuple) else [traced]


def example_size(size: Any) -> int:
    """A traced size's value in the example, or 0 if the data decide it. This adds no guard."""
    return int(size if isinstance(size, int) else size.node.hint or 0)


def elements_of(node: Node) -> int:
    return example_size(tensor_of(node).numel())


def bytes_of(node: Node) -> int:
    return elements_of(node) * int(tensor_of(node).element_size())


def ancestors(nodes: list[Node], follows: Callable[[Node], bool]) -> set[Node]:
    """The nodes, and what they are computed from as far as `follows` holds."""
    found, waiting = set(nodes), list(nodes)
    while waiting:
        node = waiting.pop()
        new = set(node.all_input_nodes) - found if follows(node) else set()
        found |= new
        waiting += new
    return found


def operator_name(node: Node) -> str:
    return str(getattr(node.target, "overloadpacket", None) or node.target.__name__)


def is_view(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    return bool(node.target.is_view or node.target == torch.ops.aten._unsafe_view.default)


def views_of(node: Node) -> list[Node]:
    """Includes the views of views."""
    views = list(filter(is_view, node.users))
    for view in views:
        views += filter(is_view, view.users)
    return views


def translation(node: Node) -> Translation | None:
    if not isinstance(node.target, torch._ops.OpOverload) or node.target._schema.is_mutable:
        return None

    name, overload = node.target._schema.name, node.target._overloadname
    return TRANSLATIONS.get(f"{name}.{overload}") or TRANSLATIONS.get(name)


def data_operands(node: Node) -> list[Node]:
    """Leaves out the numbers that follow from the graph's symbols, which a program computes."""
    return [operand for operand in node.all_input_nodes if not is_known_number(operand)]


class _Result(NamedTuple):
    dtype: DType
    shape: Shape
    ndim: int


def _element(w: Writer, out: _Result, results: Sequence[Value], index: int) -> Value:
    return results[index]


class Subgraph(NamedTuple):
    """The nodes of one program. Each list is in the graph's order."""

    name: str
    parameters: Sequence[Node]
    nodes: Sequence[Node]
    results: Sequence[Node]
    updates: Updates

    @property
    def device(self) -> Any:
        return tensors_of(self.results[0])[0].device

    def write(self, writer: Writer) -> list[Check]:
        """The results get the strides that they were traced with, which later views rely on. One
        extra result follows for each kind of check."""
        values: dict[Node, Any] = {}
        writer.updates_in_place = bool(self.updates)

        def describe(node: Node) -> _Result:
            tensor = tensors_of(node)[0]
            return _Result(tensor.dtype, tuple(map(writer.number, tensor.shape)), tensor.ndim)

        def argument(node: Node) -> Any:
            return writer.number(tensor_of(node)) if is_known_number(node) else values[node]

        for node in self.parameters:
            writer.subject, out = node.name, describe(node)
            values[node] = writer.emit("parameter", [], out.dtype, out.shape)

        for node in self.nodes:
            translate = _element if node.target is operator.getitem else translation(node)
            if not translate:
                raise UnsupportedError("dotrt lacks it")

            writer.subject, out = node.name, describe(node)
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), argument)
            value = translate(writer, out, *args, **kwargs)
            if isinstance(value, Value):
                value = writer.reshape(writer.convert(value, out.dtype), out.shape)
            values[node] = value

        for node in self.results:
            if node in self.updates:
                writer.add_update(values[node], values[self.updates[node]])
            elif isinstance(values[node], Value):
                writer.add_result(values[node], None if is_view(node) else tensor_of(node))
            else:  # only the test in `fallback_reason` ends with a tuple
                writer.add_result(values[node][0], None)
        return writer.add_checks()

    def at_sizes(self, values: Values) -> tuple[_native.Program, list[Check]]:
        """Returns a program with static shapes."""
        writer = Writer(self.device, values)
        checks = self.write(writer)
        return _native.parse(writer.text(self.name), self.name), checks


def _tensor_fallback_reason(tensor: Any, device: Any, values: Values) -> str | None:
    if not isinstance(tensor, torch.Tensor):
        return "it takes or gives something other than one tensor"
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        return "a tensor is sparse, or a conjugated or negated view"
    if not symbols_of(*tensor.shape, *tensor.stride()) <= values.keys():
        return "a size depends on data"
    if 0 in map(from_traced, tensor.shape):
        return "a tensor is empty"
    if tensor.device.type not in ("cpu", "cuda"):
        return f"a tensor is on {tensor.device.type}"
    if tensor.device != device:
        return "its tensors are on several devices"
    return None


def fallback_reason(node: Node, values: Values, constants: Container[Node]) -> str | None:
    """Returns why dotrt cannot run the node at these sizes, or None. The final test is to have the
    library parse a program of that node alone.

    A program computes the `constants` itself, so their device does not matter. Dynamo puts such a
    number as `size ** 0.5` on the CPU, even for an operator that runs on a GPU.
    """
    if not translation(node):
        return "dotrt lacks it"
    if node.kwargs.get("pin_memory"):
        return "it pins memory"

    result, operands = tensors_of(node)[0], data_operands(node)
    for one in (node, *operands):
        tensor = result if one is node else tensor_of(one)
        wanted = getattr(tensor if one in constants else result, "device", None)
        if reason := _tensor_fallback_reason(tensor, wanted, values):
            return reason

    try:
        Subgraph(node.name, operands, [node], [node], {}).at_sizes(values)
    except Error as error:
        return str(error)
    return None
