"""Partitions a graph between dotrt and PyTorch.

Each node gets the earliest stage that its operands allow. Odd stages run in dotrt, and even stages
in PyTorch. A dotrt stage becomes one program for each device.

Views, and values that depend on no input, belong to no stage. Each side recomputes the ones that it
uses, so they are never copied, and PyTorch still sees which of its tensors share memory.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .._frameworks import Torch, framework
from .._function import Function
from .._options import Options
from .._report import TorchGraph
from .checks import Check
from .programs import Node, fallback_reason, is_view, operator_name, tensor_of, write_program
from .storage import updates_with_visible_storage


class _Partition:
    def __init__(self, graph: Any) -> None:
        self.order = {node: index for index, node in enumerate(graph.nodes)}
        self.fallback_reasons: dict[Node, str] = {}
        self.recomputed: set[Node] = set()
        self.stages: dict[Node, int] = {}

        self._constant: set[Node] = set()
        self._last_effect = 0
        self._visible_updates = updates_with_visible_storage(graph)
        for node in graph.nodes:
            self._place(node)

    def _fallback_reason(self, node: Node) -> str | None:
        if node in self._visible_updates:
            return "as_strided, or the like, reads the storage around its result"
        return fallback_reason(node)

    def _place(self, node: Node) -> None:
        operands = node.all_input_nodes
        stage = max((self.stages[operand] for operand in operands), default=0)

        if node.op != "call_function":
            stage += stage % 2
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

    def is_used_outside(self, node: Node, members: set[Node]) -> bool:
        seen, pending = set(), list(node.users)

        while pending:
            user = pending.pop()
            if user not in self.recomputed and user not in members:
                return True
            if user in self.recomputed and user not in seen:
                seen.add(user)
                pending += user.users
        return False

    def sort(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.order.__getitem__)


def _runner(function: Function, checks: list[Check]) -> Callable[..., list[Any]]:
    tensors = framework(Torch)

    def dotrt_program(*arrays: Any) -> list[Any]:
        results = function._run(tensors, arrays)
        for check in reversed(checks):
            check.enforce(results.pop())
        return results

    return dotrt_program


class _Assembly:
    """Builds the partitioned graph, in which each dotrt program is one call."""

    def __init__(self, parts: _Partition, kind: str, options: Options) -> None:
        self.graph = torch.fx.Graph()
        self.programs: list[Function] = []
        self._parts, self._kind, self._options = parts, kind, options
        self._copies: dict[Node, Node] = {}

    def add_to_pytorch(self, node: Node) -> None:
        recomputed, _ = self._parts.reach([node])
        for one in self._parts.sort({*recomputed, node} - self._copies.keys()):
            self._copies[one] = self.graph.node_copy(one, self._copies.__getitem__)

    def add_to_dotrt(self, nodes: list[Node]) -> None:
        parts, members = self._parts, set(nodes)
        recomputed, sources = parts.reach(nodes)

        parameters = parts.sort(sources - members)
        results = [node for node in nodes if parts.is_used_outside(node, members)]
        if not results:
            return

        name = f"{self._kind}_{len(self.programs)}"
        body = parts.sort(members | recomputed)
        program, checks = write_program(name, parameters, body, results)
        self.programs.append(Function(program, self._options))

        arguments = tuple(self._copies[node] for node in parameters)
        call = self.graph.call_function(_runner(self.programs[-1], checks), arguments)
        for index, node in enumerate(results):
            self._copies[node] = self.graph.call_function(operator.getitem, (call, index))


def _report(parts: _Partition, kind: str, programs: list[Function]) -> TorchGraph:
    left = [node for node in parts.fallback_reasons if node.target is not operator.getitem]
    return TorchGraph(
        kind,
        tuple(programs),
        in_dotrt=Counter(map(operator_name, filter(parts.is_in_dotrt, parts.stages))),
        in_pytorch=Counter(map(operator_name, left)),
        reasons={operator_name(node): parts.fallback_reasons[node] for node in reversed(left)},
    )


def _as_function(graph: Any, module: Any) -> Callable[..., Any]:
    """A GraphModule would do the same, but PyTorch keeps every GraphModule's source forever."""
    code = graph.python_code(root_module="self")
    names = dict(code.globals)
    exec(code.src, names)
    return functools.partial(names.pop("forward"), module)


def partition(module: Any, kind: str, options: Options) -> tuple[Callable[..., Any], TorchGraph]:
    """Returns a function with the module's inputs and outputs."""
    parts = _Partition(module.graph)
    assembly = _Assembly(parts, kind, options)
    *body, output = module.graph.nodes

    groups: dict[tuple[int, str], list[Node]] = defaultdict(list)
    for node in body:
        if node not in parts.recomputed:
            device = str(tensor_of(node).device) if parts.is_in_dotrt(node) else ""
            groups[parts.stages[node], device].append(node)

    for (_, device), nodes in sorted(groups.items()):
        if device:
            assembly.add_to_dotrt(nodes)
        else:
            for node in nodes:
                assembly.add_to_pytorch(node)

    assembly.add_to_pytorch(output)
    return _as_function(assembly.graph, module), _report(parts, kind, assembly.programs)
