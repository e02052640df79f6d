"""Chooses what a forward graph saves for its backward graph.

PyTorch's default saves every value that both use. That includes attention masks, which grow with
queries times keys, and keys that are repeated for each query head. The backward graph makes such
values again from the small ones that they expand, and can then skip the tiles that a mask hides.
It does the same for f32 values that are made from 16-bit ones, such as log-probabilities, for
activations whose inputs are saved too, and for dequantised weights, which then stay narrow in both
passes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._functorch.partitioners import default_partition

from .programs import ancestors, bytes_of, elements_of, is_view, views_of

Node = Any
aten = torch.ops.aten

_MOVES = {aten._to_copy, aten._unsafe_view, aten.clone, aten.tril, aten.triu, aten.where}
_AFFINE = {aten.add, aten.mul, aten.sub}
_FACTORIES = {aten.arange, aten.full, aten.ones, aten.scalar_tensor, aten.zeros}

_ROW_BYTES = 128  # a multiple of what TMA and cuBLAS need
_SHORTEST_PADDED_ROW = 1024
_MOST_STEPS = 16  # of arithmetic, so that a long chain is not repeated for each of its values


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _is_cheap(node: Node) -> bool:
    target = node.target
    if not _is_tensor(node) or not isinstance(target, torch._ops.OpOverload):
        return False

    is_index_arithmetic = torch.Tag.pointwise in target.tags and not (
        node.meta["val"].is_floating_point() or node.meta["val"].is_complex()
    )
    return target.is_view or target.overloadpacket in _MOVES | _FACTORIES or is_index_arithmetic


def _is_elementwise(node: Node) -> bool:
    tags = getattr(node.target, "tags", ())
    is_pointwise = torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags
    return _is_cheap(node) or (_is_tensor(node) and is_pointwise)


def _is_wide(node: Node) -> bool:
    return bool(node.meta["val"].is_floating_point() and node.meta["val"].element_size() >= 4)


def _is_wide_move(node: Node) -> bool:
    return _is_cheap(node) and _is_wide(node)


def _snapshot(graph: Any, source: Node, users: set[Node]) -> None:
    """The caller may overwrite an input or a result before the backward pass, so it is copied."""
    with graph.inserting_before(min(users & source.users.keys())):
        copy = graph.call_function(aten.clone.default, (source,))

    copy.meta = {**copy.next.meta, "val": source.meta["val"].clone()}
    source.replace_all_uses_with(copy, lambda user: user in users)
    copy.meta["is_snapshot"] = True


def _recipe(value: Node, is_step: Callable[[Node], bool]) -> tuple[set[Node], set[Node]]:
    """Returns the steps that make a value, and their sources."""

    def is_remade(node: Node) -> bool:
        return is_step(node) and "is_snapshot" not in node.meta

    involved = set(filter(_is_tensor, ancestors([value], is_remade)))
    steps = set(filter(is_remade, involved))
    return steps, involved - steps


def _may_dequantise(node: Node) -> bool:
    """A conversion of floats to 8 bits quantises, so its result is kept."""
    operator = getattr(node.target, "overloadpacket", None)
    if operator == aten._to_copy and node.args[0].meta["val"].is_floating_point():
        return bool(node.meta["val"].element_size() > 1)
    return _is_cheap(node) or (_is_tensor(node) and operator in _AFFINE)


def _is_quantised(node: Node) -> bool:
    dtype = node.meta["val"].dtype
    is_field = getattr(node.target, "overloadpacket", None) == aten.bitwise_and
    return bool(dtype != torch.bool and (dtype.itemsize == 1 or is_field))


def _is_saved(node: Node, last: Node) -> bool:
    """True if the backward pass, which follows `last`, reads the node or a view of it."""
    aliases = (node, *views_of(node))
    return any(x > last and x.op != "output" for alias in aliases for x in alias.users)


def _fuses(reader: Node) -> bool:
    return all(map(_fuses, reader.users)) if is_view(reader) else _is_elementwise(reader)


def _choose_steps(
    value: Node, readers: list[Node], last: Node, weights: set[Node]
) -> tuple[set[Node], set[Node]]:
    """Returns the steps by which to make a value again, if any, and the sources whose snapshots
    those steps should read."""
    is_float = value.meta["val"].is_floating_point()

    steps, sources = _recipe(value, _may_dequantise)
    is_smaller = is_float and sum(map(bytes_of, sources)) < bytes_of(value)
    if is_smaller and any(map(_is_quantised, steps | sources)):
        return steps, sources - weights

    # Floats that are only moved, such as repeated keys, are too large to copy.
    steps, sources = _recipe(value, _is_cheap)
    if steps and 2 * sum(map(elements_of, sources)) <= elements_of(value):
        return steps, {x for x in sources if not (is_float and x.meta["val"].is_floating_point())}

    return _choose_arithmetic(value, readers, last)


def _choose_arithmetic(value: Node, readers: list[Node], last: Node) -> tuple[set[Node], set[Node]]:
    """Returns elementwise steps that make a value from less new memory than it takes, if any, and
    those of their sources that are not saved yet."""
    own = ancestors([value], is_view)

    def is_unsaved(node: Node) -> bool:
        return node in own or not _is_saved(node, last)

    def is_unsaved_step(node: Node) -> bool:
        return _is_elementwise(node) and is_unsaved(node)

    # The second recipe saves a widened value narrow, however that was made.
    for is_step in is_unsaved_step, _is_wide_move:
        steps, sources = _recipe(value, is_step)
        unsaved = set(filter(is_unsaved, sources))

        # A norm's output or an activation costs no pass over memory if its readers fuse.
        is_free = not unsaved and all(map(_fuses, readers))
        is_smaller = _is_wide(value) and 4 * sum(map(bytes_of, sources)) <= 3 * bytes_of(value)
        if len(steps) <= _MOST_STEPS and (is_free or is_smaller):
            return steps, unsaved
    return set(), set()


def _remake(graph: Any, value: Node, steps: set[Node], reader: Node) -> None:
    """Each reader gets steps of its own, so that a cut between two layers does not put their shared
    mask in memory. Within one program, CSE merges the copies."""
    copies: dict[Node, Node] = {}
    with graph.inserting_before(reader):
        for step in sorted(steps):
            copies[step] = graph.node_copy(step, lambda node: copies.get(node, node))
            copies[step].meta["partitioner_tag"] = reader.meta.get("partitioner_tag")

    reader.replace_input_with(value, copies[value])


def _has_private_rows(node: Node, length: int) -> bool:
    """True if the caller never sees the node's memory, and every view of it keeps its rows."""
    tensor = node.meta["val"]
    if tensor.shape[-1:] != (length,) or not tensor.is_contiguous():
        return False

    def allows(user: Node) -> bool:
        if user.target in (aten.view.default, aten._unsafe_view.default):
            return _has_private_rows(user, length)
        return torch.Tag.pointwise in getattr(user.target, "tags", ()) or (
            user.target is aten._to_copy.default
        )

    return all(map(allows, node.users))


def _pad_rows(product: Node) -> None:
    """A GEMM writes misaligned rows slowly, such as the logits of 50,257 words. A product that may
    be saved gets aligned rows in advance, since a result's strides are fixed."""
    tensor = product.meta["val"]
    if not all(isinstance(size, int) for size in tensor.shape):
        return

    length = tensor.size(1)
    padding = -length % (_ROW_BYTES // tensor.element_size())
    if padding and length >= _SHORTEST_PADDED_ROW and _has_private_rows(product, length):
        padded = tensor.new_empty_strided(tensor.shape, (length + padding, 1))
        for node in (product, *views_of(product)):
            node.meta["val"] = padded.view(node.meta["val"].shape)


def _stored_weights(placeholders: list[Node], of_modules: Iterable[int]) -> set[Node]:
    """A module's quantised weights are too large for a snapshot. Their scales are not."""
    state = (placeholders[index] for index in of_modules)
    tensors = {node: node.meta["val"] for node in state if _is_tensor(node)}
    return {node for node, x in tensors.items() if x.itemsize == 1 or not x.is_floating_point()}


def split_passes(joint: Any, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    """Splits AOTAutograd's joint graph into the forward graph and the backward graph."""
    outputs = joint.graph.output_node().args[0][:num_fwd_outputs]
    results = [x for x in outputs if isinstance(x, torch.fx.Node)]
    forward = ancestors(results, lambda _: True)
    last = max(forward, default=None)

    placeholders = joint.graph.find_nodes(op="placeholder")
    exposed = ancestors(results, is_view) | set(placeholders)
    exposed.update(*map(views_of, exposed))
    weights = _stored_weights(placeholders, options.get("static_lifetime_input_indices") or ())

    # An operator saves its own result through an alias. Without that, the backward pass gets each
    # tensor once, and may then overwrite it.
    for alias in {x for node in forward for x in node.users if x.target is aten.alias.default}:
        if alias not in forward:
            alias.replace_all_uses_with(alias.args[0])
            joint.graph.erase_node(alias)

    for value in sorted(filter(_is_elementwise, forward)):
        readers = [x for x in value.users if x > last and x.op != "output"]
        if not readers:
            continue

        steps, sources = _choose_steps(value, readers, last, weights)
        if steps:
            for source in sources & exposed:
                _snapshot(joint.graph, source, steps)
            for reader in readers:
                _remake(joint.graph, value, steps, reader)

    for product in forward:
        if product.target is aten.mm.default:
            _pad_rows(product)

    joint.recompile()
    return default_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
