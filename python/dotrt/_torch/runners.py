"""Runs one subgraph in dotrt, with static shapes or at any sizes."""

from __future__ import annotations

import functools
import logging
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._frameworks import Framework, GuardedTorch, Torch, framework
from .._function import Function
from .._locks import new_lock
from .._options import Options
from .._variant import make_plan
from ..errors import Error, InvalidError, UnsupportedError
from .checks import Check
from .named import NamedWriter
from .programs import Node, Subgraph, tensor_of, tensors_of
from .symbols import (
    Symbolic,
    Symbols,
    Values,
    dense_order,
    evaluate,
    evaluator,
    from_traced,
    is_known_number,
    symbols_of,
)

CACHED_SIZES = 256

# How often a subgraph is written with named dimensions: for larger bounds, or other assumptions.
MOST_ATTEMPTS = 16

# The targets whose kernels have a largest size, by PyTorch's device type.
LIMITED_TARGETS = {"cuda": "cuda"}

_log = logging.getLogger("dotrt")


class Settings(NamedTuple):
    options: Options
    prepares: bool  # every bucket within PyTorch's limits, at the first call
    frozen: frozenset[int] = frozenset()  # the ids of the tensors that are constants
    is_guarded: bool = False  # Dynamo checks every parameter of the program at each call

    @property
    def framework(self) -> Framework:
        return framework(GuardedTorch if self.is_guarded else Torch)


class _Runner:
    """Calls a subgraph's program, and enforces its checks."""

    def __init__(
        self, program: _native.Program, checks: list[Check], subgraph: Subgraph, settings: Settings
    ) -> None:
        self.function, self._framework = Function(program, settings.options), settings.framework
        self._checks = checks
        self._updated = set(map(subgraph.parameters.index, subgraph.updates.values()))

    def _run(self, arrays: Sequence[Any], *sizes: Any) -> list[Any]:
        """The library refuses to overwrite an array whose address range meets another's, as those
        of `cache[:, 0]` and `cache[:, 1]` do. Copies are then updated, and written back later. It
        also refuses misaligned elements, which a tensor mapped from a checkpoint can have."""
        try:
            results = self.function._run(self._framework, arrays, *sizes)
        except InvalidError:
            misaligned = {i for i, x in enumerate(arrays) if x.data_ptr() % x.element_size()}
            if not (copied := self._updated | misaligned):
                raise
            copies = [x.clone() if index in copied else x for index, x in enumerate(arrays)]
            results = self.function._run(self._framework, copies, *sizes)

        for check in reversed(self._checks):
            check.enforce(results.pop())
        return results


class FixedRunner(_Runner):
    """A program with static shapes."""

    def __init__(self, subgraph: Subgraph, values: Values, settings: Settings) -> None:
        super().__init__(*subgraph.at_sizes(values), subgraph, settings)

    def run(self, *arrays: Any) -> list[Any]:
        return self._run(arrays)


def _traced_numbers(node: Node) -> list[Any]:
    if is_known_number(node):
        return [tensor_of(node)]
    return [number for x in tensors_of(node) for number in (*x.shape, *x.stride())]


def symbols_in(subgraph: Subgraph) -> list[str]:
    nodes = {one for node in subgraph.nodes for one in (node, *node.all_input_nodes)}
    return sorted(symbols_of(*(number for node in nodes for number in _traced_numbers(node))))


def _with_room(least: int, size: int) -> int:
    return max(least, 4 << size.bit_length())


def _candidate_bounds(values: Values, symbols: Symbols, pinned: set[str]) -> Iterator[Values]:
    """A program must be valid at its bounds, so the bounds must agree with each other as the sizes
    do. Equal bounds suit most programs. Multiples of the sizes keep their ratios, and adding to the
    sizes keeps their differences."""
    rules: list[Callable[[int], int]] = [
        *(functools.partial(_with_room, 1 << bits) for bits in (16, 14, 12, 10, 8)),
        *(functools.partial(operator.mul, factor) for factor in (256, 16, 2)),
        *(functools.partial(operator.add, step) for step in (4096, 256, 16, 2)),
    ]
    for rule in rules:
        yield values | {
            name: min(rule(x), symbols.limits[name][1] or rule(x))
            for name, x in values.items()
            if isinstance(x, int) and name not in pinned
        }


def _fits_device(program: _native.Program, device: Any, options: Options) -> bool:
    """A program is first planned at its bounds, where an array may have more elements than a CUDA
    grid can cover. Such a program would be planned and compiled again for every size."""
    if target := LIMITED_TARGETS.get(device.type):
        try:
            make_plan(program, target, options)
        except Error as error:
            return not isinstance(error, UnsupportedError)
    return True


class _NamedRunner(_Runner):
    """A program with named dimensions. `serves` says whether the program can run a call."""

    def __init__(
        self, subgraph: Subgraph, writer: NamedWriter, symbols: Symbols, settings: Settings
    ) -> None:
        checks, self._device = subgraph.write(writer), subgraph.device

        names = {name: Symbolic(expression) for expression, name in writer.names.items()}
        if any(evaluate(x, writer.values) < 0 for x in names.values()):
            raise UnsupportedError("a size follows from a negative number")

        assumed = [f"{x} >= 0" for x in writer.assumptions]
        program = self._parse(writer, subgraph, names, symbols, settings.options)
        super().__init__(program, checks, subgraph, settings)

        within = (f"0 <= {names[name]} <= {bound}" for name, bound in self.function.bounds.items())
        self.serves = evaluator(" and ".join([*within, *assumed, "True"]))

        shapes = [
            tuple(tuple(map(from_traced, x)) for x in (tensor.shape, tensor.stride()))
            for tensor in map(tensor_of, subgraph.results)
        ]
        shapes += [((), ())] * len(checks)
        self._evaluate = evaluator(repr((names, list(writer.scalars), shapes)))
        self._scalar_types = [value.dtype for value in writer.scalars.values()]

        # Strides with gaps are part of a plan, so each new stride would be planned again.
        self._copied = [
            index
            for index, tensor in enumerate(map(tensor_of, subgraph.parameters))
            if symbols_of(*tensor.stride()) and dense_order(tensor) is None
        ]

        # A name that is not a symbol follows from the symbols.
        limits = {name: symbols.limits.get(name, (0, 0)) for name in names if settings.prepares}
        self._unprepared = {
            name: range(lowest, self.function.bounds[name] + 1)
            for name, (lowest, highest) in limits.items()
            if highest is not None
        }

    @staticmethod
    def _parse(
        writer: NamedWriter,
        subgraph: Subgraph,
        names: dict[str, Symbolic],
        symbols: Symbols,
        options: Options,
    ) -> _native.Program:
        refusal: Error = UnsupportedError("no bounds meet its assumptions")
        widest: _native.Program | None = None

        for top in _candidate_bounds(writer.values, symbols, {x.name for x in writer.pinned}):
            if any(evaluate(x, top) < 0 for x in writer.assumptions):
                continue

            bounds = {
                own: max(evaluate(x, top), evaluate(x, writer.values), 1)
                for own, x in names.items()
            }
            try:
                program = _native.parse(writer.text_at(subgraph.name, bounds), subgraph.name)
            except (InvalidError, UnsupportedError) as error:
                refusal = error
                continue

            if _fits_device(program, subgraph.device, options):
                return program
            widest = widest or program

        if widest is None:
            raise refusal
        return widest

    def run(self, values: Values, *given: Any) -> list[Any]:
        sizes, scalars, shapes = self._evaluate(values)
        arrays = list(given)

        for index in self._copied:
            arrays[index] = arrays[index].contiguous()
        for number, dtype in zip(scalars, self._scalar_types, strict=True):
            arrays.append(torch.full((), number, dtype=dtype, device=self._device))

        if self._unprepared:
            self.function._prepare(self._framework, arrays, sizes, self._unprepared)
            self._unprepared = {}
        return self._run(arrays, sizes, shapes)


def _run_in_pytorch(subgraph: Subgraph, values: Values, *arrays: Any) -> list[Any]:
    tensors = dict(zip(subgraph.parameters, arrays, strict=True))

    def argument(node: Node) -> Any:
        is_number = is_known_number(node)
        return evaluate(from_traced(tensor_of(node)), values) if is_number else tensors[node]

    for node in subgraph.nodes:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), argument)
        tensors[node] = node.target(*args, **kwargs)
    return [tensors[node] for node in subgraph.results]


class SymbolicRunner:
    """Runs a subgraph that has symbols. What named dimensions cannot express gets a program for
    each set of values."""

    function: Function | None = None
    """The latest program."""

    def __init__(
        self, subgraph: Subgraph, values: Values, symbols: Symbols, settings: Settings
    ) -> None:
        self.on_new_program: Callable[[], None] = lambda: None
        self._subgraph, self._symbols, self._settings = subgraph, symbols, settings
        self._used = symbols_in(subgraph)

        self._lock = new_lock()
        self._attempts = 0
        self._named: list[_NamedRunner] = []
        self._compiled = functools.lru_cache(CACHED_SIZES)(self._compile)
        self._compiled(False, *map(values.__getitem__, self._used))

    def _write_named(self, values: Values) -> _NamedRunner | None:
        with self._lock:
            if self._attempts == MOST_ATTEMPTS or any(x.serves(values) for x in self._named):
                return None
            self._attempts += 1

            subgraph, symbols = self._subgraph, self._symbols
            for pinned in [set(), symbols.pinned] if symbols.pinned else [set()]:
                writer = NamedWriter(subgraph.device, values, pinned)
                try:
                    self._named.append(_NamedRunner(subgraph, writer, symbols, self._settings))
                    return self._named[-1]
                except (InvalidError, UnsupportedError) as error:
                    refusal = str(error)

            _log.info("%s gets a program for each size: %s", subgraph.name, refusal)
            return None

    def _compile(self, is_refused: bool, *numbers: Any) -> Callable[..., list[Any]]:
        """For values that no program with named dimensions serves, or that one has refused."""
        values = dict(zip(self._used, numbers, strict=True))
        try:
            named = None if is_refused else self._write_named(values)
            runner = named or FixedRunner(self._subgraph, values, self._settings)
        except (InvalidError, UnsupportedError):  # such as a number that its type cannot hold
            return functools.partial(_run_in_pytorch, self._subgraph, values)

        self.function = runner.function
        self.on_new_program()
        return functools.partial(self.run, values) if named else runner.run

    def run(self, values: Values, *arrays: Any) -> list[Any]:
        is_refused = False
        for runner in self._named:
            if runner.serves(values):
                try:
                    return runner.run(values, *arrays)
                except InvalidError as error:  # the library refuses sizes before anything runs
                    _log.info("%s gets a program for %s: %s", self._subgraph.name, values, error)
                    is_refused = True
        return self._compiled(is_refused, *map(values.__getitem__, self._used))(*arrays)
