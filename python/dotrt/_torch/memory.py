"""Lowers the peak memory of a backward graph.

A program holds all of its parameters and results from its start to its end, and a backward pass
starts when memory is fullest. So a loss's gradient overwrites the saved logits, and the graph is
cut into a few programs, between which the saved tensors that have been used are freed.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections import defaultdict
from typing import Any, NamedTuple

import torch

from .programs import Node, Updates, ancestors, bytes_of, example_size, is_view, tensor_of, views_of
from .symbols import from_traced

aten = torch.ops.aten

# An overwrite or a cut constrains the optimiser, so it must save this much. A cut must also save
# this share of the peak.
LEAST_SAVED_BYTES = 1 << 24
LEAST_SAVED_SHARE = 1 / 32

MOST_CUTS = 7

# A cut may put a value of this size in memory, which would otherwise be fused away.
_SMALL_BYTES = 1 << 20

_ROW_ALIGNMENT = 16  # a GEMM would first pack an operand with any other rows

# The operands and results of these operators are in memory. Those of a bmm may be an attention's.
_PRODUCTS = {aten._grouped_mm, aten._scaled_mm, aten.addmm, aten.mm}
_ROW_WISE = {aten._to_copy, aten._unsafe_view, aten.alias, aten.sum, aten.view}


def _is_one_of(operators: set[Any], node: Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in operators


_is_product = functools.partial(_is_one_of, _PRODUCTS)


def _readers(node: Node) -> list[Node]:
    """The users of the node and of its views."""
    return [user for x in (node, *views_of(node)) for user in x.users if not is_view(user)]


def donated_inputs(graph: Any) -> list[list[Node]]:
    """Returns the saved tensors that nothing uses after the backward pass, by their storage.
    PyTorch knows them only while it calls the back end, and lists none if it retains the graph."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    inputs = graph.find_nodes(op="placeholder")

    by_storage = defaultdict(list)
    for index in (metadata and metadata.bw_donated_idxs) or ():
        by_storage[tensor_of(inputs[index]).untyped_storage()].append(inputs[index])
    return list(by_storage.values())


# ---- Overwrites ----


def _has_aligned_rows(tensor: Any) -> bool:
    *outer, inner = map(from_traced, tensor.stride())
    aligned = (isinstance(x, int) and x * tensor.itemsize % _ROW_ALIGNMENT == 0 for x in outer[-1:])
    return inner == 1 and 0 not in outer and all(aligned)


def _successor(saved: Node) -> Node | None:
    """Returns the GEMM's operand that the saved tensor becomes, row by row, if all of the tensor's
    uses lead there."""

    def kind(node: Node) -> tuple[Any, Any]:
        return tensor_of(node).dtype, from_traced(tensor_of(node).numel())

    waiting = set(saved.users)
    while waiting:
        waiting.remove(node := min(waiting))
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        if not (is_pointwise or _is_one_of(_ROW_WISE, node)):
            return None

        readers = [] if waiting or is_view(node) else _readers(node)
        if any(map(_is_product, readers)) and kind(node) == kind(saved):
            return None if any(x.op == "output" for x in readers) else node
        waiting |= node.users.keys()
    return None


def overwrites(donated: list[list[Node]]) -> Updates:
    """Maps values to the saved tensors that they should overwrite. A value that follows a GEMM is
    left out, because it may be an epilogue that the GEMM's library cannot write in place."""
    updates = {}
    for saved, *aliases in donated:
        is_large = bytes_of(saved) >= LEAST_SAVED_BYTES
        if is_large and not aliases and _has_aligned_rows(tensor_of(saved)):
            new = _successor(saved)
            if new and not any(map(_is_product, ancestors([new], lambda _: True))):
                updates[new] = saved
    return updates


# ---- Cuts ----


class _Place(NamedTuple):
    """A node after which a program may end. A program from one place to another needs what the
    first holds and what the second has made."""

    node: Node
    held: int  # the bytes of the saved tensors and intermediates that are still needed
    made: int  # the bytes of those intermediates, and of the gradients so far


def _places(graph: Any, donated: list[list[Node]]) -> list[_Place]:
    """The first place is the graph's start, and the last one its end."""
    nodes = list(graph.nodes)
    order = {node: index for index, node in enumerate(nodes)}
    held, made, fused = ([0] * len(nodes) for _ in range(3))  # the changes at each node

    def add(changes: list[int], amount: int, start: int, readers: list[Node]) -> None:
        changes[start] += amount
        changes[max(map(order.__getitem__, readers), default=start)] -= amount

    for aliases in donated:
        size = example_size(tensor_of(aliases[0]).untyped_storage().nbytes())
        add(held, size, 0, [reader for x in aliases for reader in _readers(x)])

    for index, node in enumerate(nodes):
        is_tensor = isinstance(tensor_of(node), torch.Tensor)
        if node.op != "call_function" or is_view(node) or not is_tensor:
            continue

        size, readers = bytes_of(node), _readers(node)
        if nodes[-1] in readers:
            made[index] += size
        else:
            add(held, size, index, readers)
            add(made, size, index, readers)

            # Only the first reader can fuse with the value. A later one, as of a residual stream's
            # gradient, finds it in memory whether or not a cut lies between.
            if size > _SMALL_BYTES and not any(map(_is_product, (node, *readers))):
                add(fused, 1, index, sorted(readers)[:1])

    totals = zip(nodes, *map(itertools.accumulate, (held, made, fused)), strict=True)
    return [
        _Place(node, held_bytes, made_bytes)
        for node, held_bytes, made_bytes, fused_count in totals
        if node in (nodes[0], nodes[-1]) or (_is_product(node) and fused_count == 0)
    ]


def _cuts_within(places: list[_Place], count: int, limit: int) -> set[Node] | None:
    """Returns at most `count` cuts with which no program needs more than the limit, or None."""
    cuts: set[Node] = set()
    start = 0

    while places[start].held + places[-1].made > limit:
        room = limit - places[start].held
        ends = [end for end in range(start + 1, len(places)) if places[end].made <= room]
        if not ends or len(cuts) == count:
            return None

        start = min(ends, key=lambda end: places[end].held)
        cuts.add(places[start].node)
    return cuts


def choose_cuts(graph: Any, donated: list[list[Node]]) -> set[Node]:
    """Returns the nodes after which a new program should start."""
    if not donated:
        return set()

    places = _places(graph, donated)
    whole = places[0].held + places[-1].made
    price = max(LEAST_SAVED_BYTES, whole * LEAST_SAVED_SHARE)

    def lowest_peak(count: int) -> int:
        def fits(limit: int) -> bool:
            return _cuts_within(places, count, limit) is not None

        return bisect.bisect_left(range(whole), True, key=fits)

    peaks = {count: lowest_peak(count) for count in range(MOST_CUTS + 1) if count * price <= whole}
    best = min(peaks, key=lambda count: peaks[count] + count * price)
    return _cuts_within(places, best, peaks[best]) or set()
