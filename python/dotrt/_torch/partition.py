"""Partitions a graph between dotrt and PyTorch.

Each node gets the earliest stage that its operands allow. Odd stages run in dotrt, and even stages
in PyTorch. A dotrt stage becomes one program for each device. A cut ends every stage so far.

Views, and values that depend on no input but sizes, belong to no stage. Each side recomputes the
ones that it uses, so they are never copied, and PyTorch still sees which of its tensors share
memory.
"""

from __future__ import annotations

import functools
import logging
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from .._report import TorchGraph, compiled_graphs
from .programs import (
    Node,
    Subgraph,
    Updates,
    data_operands,
    fallback_reason,
    is_view,
    operator_name,
    tensors_of,
)
from .runners import FixedRunner, Settings, SymbolicRunner, symbols_in
from .storage import updates_with_visible_storage
from .symbols import Symbols, Values, is_known_number
from .updates import have_same_layout, is_write_back

_log = logging.getLogger("dotrt")

_LAST_STAGE = 1 << 30


class _Partition:
    def __init__(
        self, graph: Any, symbols: Symbols, values: Values, updates: Updates, cuts: set[Node]
    ) -> None:
        self.symbols, self.values, self._updates = symbols, values, updates
        self.order = {node: index for index, node in enumerate(graph.nodes)}
        self.fallback_reasons: dict[Node, str] = {}
        self.recomputed: set[Node] = set()
        self.stages: dict[Node, int] = {}

        self._constant: set[Node] = set()
        self._last_effect = self._earliest = 0
        self._visible_updates = updates_with_visible_storage(graph)
        for node in graph.nodes:
            self._place(node)
            if node in cuts:
                latest = max(stage for stage in self.stages.values() if stage < _LAST_STAGE)
                self._earliest = latest + latest % 2

    def _fallback_reason(self, node: Node) -> str | None:
        if node in self._visible_updates:
            return "as_strided, or the like, reads the storage around its result"
        if node.target is operator.getitem:
            source = node.args[0]
            is_translated = source.op == "call_function" and source not in self.fallback_reasons
            return None if is_translated else "its tuple comes from PyTorch"
        return fallback_reason(node, self.values, self._constant)

    def _place(self, node: Node) -> None:
        operands = data_operands(node)
        stage = max([self._earliest, *map(self.stages.__getitem__, operands)])

        if node.op != "call_function" or node is self.symbols.node:
            stage += stage % 2
        elif is_known_number(node):
            self.recomputed.add(node)
        elif is_write_back(node):
            stage = _LAST_STAGE
        elif reason := self._fallback_reason(node):
            self.fallback_reasons[node] = reason
            stage += stage % 2

            # Random numbers and side effects keep their order.
            if node.is_impure():
                stage = self._last_effect = max(stage, self._last_effect)
        elif self._constant.issuperset(operands):
            self._constant.add(node)
            self.recomputed.add(node)
        elif is_view(node):
            self.recomputed.add(node)
        else:
            stage += 1 - stage % 2

        self.stages[node] = stage

    def is_in_dotrt(self, node: Node) -> bool:
        return node not in self.recomputed and self.stages[node] % 2 == 1

    def reach(self, nodes: Iterable[Node]) -> tuple[set[Node], set[Node]]:
        """Returns the recomputed nodes that `nodes` use, and the other nodes that they depend on,
        directly or through recomputed nodes."""
        recomputed, sources = set(), set()
        pending = [operand for node in nodes for operand in node.all_input_nodes]

        while pending:
            node = pending.pop()
            if node not in self.recomputed:
                sources.add(node)
            elif node not in recomputed:
                recomputed.add(node)
                pending += node.all_input_nodes
        return recomputed, sources

    def outside_users(self, node: Node, members: set[Node]) -> Iterator[Node]:
        seen, pending = {self.symbols.node}, list(node.users)

        while pending:
            user = pending.pop()
            if user in seen or user in members:
                continue

            seen.add(user)
            if user in self.recomputed:
                pending += user.users
            else:
                yield user

    def updates_in_place(self, members: set[Node]) -> Updates:
        """A program may overwrite an input that nothing else reads. Views of the result rely on the
        strides that it was traced with."""

        def is_safe(new: Node, old: Node) -> bool:
            insiders = members | {x for x in new.users if is_write_back(x) and x.args[0] is old}
            if any(self.outside_users(old, insiders)):
                return False
            users = self.outside_users(new, insiders)
            return have_same_layout(new, old) or all(user.op == "output" for user in users)

        updates = self._updates.items()
        return {new: old for new, old in updates if new in members and is_safe(new, old)}

    def sort(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.order.__getitem__)


def _named_call(run: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    def dotrt_program(*arguments: Any) -> list[Any]:
        return run(*arguments)

    return dotrt_program


class _Assembly:
    """Builds the partitioned graph, in which each dotrt program is one call."""

    def __init__(self, parts: _Partition, kind: str, settings: Settings, frozen: set[Node]) -> None:
        self.graph, self._frozen = torch.fx.Graph(), frozen
        self.runners: list[FixedRunner | SymbolicRunner] = []
        self._parts, self._kind, self._settings = parts, kind, settings
        self._copies: dict[Node, Node] = {}

    def add_inputs(self, placeholders: list[Node]) -> None:
        """The inputs come in a list, which is emptied, so that each is freed after its last use."""
        boxed = self.graph.placeholder("inputs")
        for index, node in enumerate(placeholders):
            self._copies[node] = self.graph.call_function(operator.getitem, (boxed, index))
        self.graph.call_method("clear", (boxed,))

    def add_to_pytorch(self, node: Node) -> None:
        recomputed, _ = self._parts.reach([node])
        for one in self._parts.sort({*recomputed, node} - self._copies.keys()):
            self._copies[one] = self.graph.node_copy(one, self._copies.__getitem__)

    def add_to_dotrt(self, nodes: list[Node]) -> None:
        parts, members = self._parts, set(nodes)
        recomputed, sources = parts.reach(nodes)

        numbers = {parts.symbols.node, *filter(is_known_number, recomputed | sources)}
        parameters = parts.sort(sources - members - numbers)
        results = [node for node in nodes if any(parts.outside_users(node, members))]
        if not results:
            return

        updates = parts.updates_in_place(members)
        results = parts.sort({*results, *updates})

        name = f"{self._kind}_{len(self.runners)}"
        body = parts.sort((members | recomputed) - numbers)
        subgraph = Subgraph(name, parameters, body, results, updates)

        constants = tuple(index for index, node in enumerate(parameters) if node in self._frozen)
        settings = self._settings._replace(
            options=replace(self._settings.options, constants=constants),
            is_guarded=self._kind != "backward" and all(x.op == "placeholder" for x in parameters),
        )

        if symbols_in(subgraph):
            self.runners.append(SymbolicRunner(subgraph, parts.values, parts.symbols, settings))
            parameters = [parts.symbols.node, *parameters]
        else:
            self.runners.append(FixedRunner(subgraph, {}, settings))

        arguments = tuple(self._copies[node] for node in parameters)
        call = self.graph.call_function(_named_call(self.runners[-1].run), arguments)
        for index, node in enumerate(results):
            self._copies[node] = self.graph.call_function(operator.getitem, (call, index))


def _report(parts: _Partition, kind: str) -> TorchGraph:
    nodes = [node for node in parts.stages if node.target is not operator.getitem]
    left = [node for node in nodes if node in parts.fallback_reasons]
    return TorchGraph(
        kind,
        programs=(),
        in_dotrt=Counter(map(operator_name, filter(parts.is_in_dotrt, nodes))),
        in_pytorch=Counter(map(operator_name, left)),
        reasons={operator_name(node): parts.fallback_reasons[node] for node in reversed(left)},
    )


def _publish(report: TorchGraph, runners: list[FixedRunner | SymbolicRunner]) -> None:
    report = replace(report, programs=tuple(x.function for x in runners if x.function))
    compiled_graphs.append(report)
    _log.info("%s", report)


def _as_function(graph: Any, module: Any) -> Callable[..., Any]:
    """A GraphModule would do the same, but PyTorch keeps every GraphModule's source forever."""
    code = graph.python_code(root_module="self")
    names = dict(code.globals)
    exec(code.src, names)
    return functools.partial(names.pop("forward"), module)


def partition(
    module: Any,
    inputs: Sequence[Any],
    kind: str,
    settings: Settings,
    updates: Updates,
    cuts: set[Node],
) -> Callable[..., Any]:
    """Returns a function from a list of the module's inputs to its outputs, for any sizes, and
    reports the graph. `inputs` are those of the first call."""
    symbols = Symbols(module.graph)
    parts = _Partition(module.graph, symbols, symbols.values(inputs), updates, cuts)
    placeholders = module.graph.find_nodes(op="placeholder")
    given = zip(placeholders, inputs, strict=True)
    frozen = {node for node, x in given if id(x) in settings.frozen} - set(updates.values())
    assembly = _Assembly(parts, kind, settings, frozen)
    assembly.add_inputs(placeholders)
    *body, output = module.graph.nodes

    groups: dict[tuple[int, str], list[Node]] = defaultdict(list)
    for node in body:
        if node not in parts.recomputed:
            device = str(tensors_of(node)[0].device) if parts.is_in_dotrt(node) else ""
            groups[parts.stages[node], device].append(node)

    for (_, device), nodes in sorted(groups.items()):
        if device:
            assembly.add_to_dotrt(nodes)
        else:
            for node in nodes:
                assembly.add_to_pytorch(node)

    assembly.add_to_pytorch(output)

    publish = functools.partial(_publish, _report(parts, kind), assembly.runners)
    publish()
    for runner in assembly.runners:
        if isinstance(runner, SymbolicRunner):
            runner.on_new_program = publish
    return _as_function(assembly.graph, module)
