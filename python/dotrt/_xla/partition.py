"""Lowers a dotrt.jit function to custom calls, and leaves in XLA what dotrt cannot run."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import mlir

from .._function import Function
from .._lowering import is_for_dotrt
from .._report import report_jax_graph
from ..errors import UnsupportedError
from . import custom_call, jaxprs
from .jaxprs import Atom, Callee, Equation, Jaxpr

PRODUCTS = frozenset({"dot_general", "ragged_dot_general", "scaled_dot", "triangular_solve"})


class _Partitioner:
    """Replaces the parts of a jaxpr that dotrt can run by custom calls, and keeps a tally."""

    def __init__(self, device: str, callee: Callee, donated: frozenset[Atom]) -> None:
        self._device, self._callee, self._donated = device, callee, donated
        self._refusals: dict[Hashable, str | None] = {}

        self.programs: list[Function] = []
        self.in_dotrt: list[str] = []
        self.in_xla: list[tuple[str, str]] = []  # an operation, and the reason

    def _compile(self, run: Jaxpr) -> list[Equation]:
        program = custom_call.read(run, self._callee.name, self._device, self._donated)
        equation = custom_call.compile_call(run, program, self._device, self._callee)

        self.programs.append(Function(program, self._callee.options))
        self.in_dotrt += jaxprs.operations(run.eqns)
        return [equation]

    def _leave(self, equations: list[Equation], reason: str) -> list[Equation]:
        self.in_xla += [(name, reason) for name in jaxprs.operations(equations)]
        return equations

    def _refusal(self, jaxpr: Jaxpr, equation: Equation) -> str | None:
        """Why dotrt cannot run the equation. dotrt's reader decides, so no list is kept here."""
        if equation.effects:
            return "it has a side effect"

        # A literal may be what makes an operation supported, as the bound of a loop does.
        operands = tuple(
            atom.aval if isinstance(atom, core.Var) else repr(atom.val) for atom in equation.invars
        )
        key: Hashable = (equation.primitive, operands, *equation.params.items())
        if key not in self._refusals:
            try:
                alone = jaxprs.extract(jaxpr, [equation], equation.outvars)
                custom_call.read(alone, "operation", self._device)
                self._refusals[key] = None
            except UnsupportedError as error:
                self._refusals[key] = str(error)
        return self._refusals[key]

    def _replace(self, run: Jaxpr) -> list[Equation]:
        if PRODUCTS.isdisjoint(jaxprs.operations(run.eqns)):
            return self._leave(run.eqns, "it has no dot beside it to share a program with")
        try:
            return self._compile(run)
        except UnsupportedError as error:
            return self._leave(run.eqns, str(error))

    def _split(self, jaxpr: Jaxpr) -> Jaxpr:
        def keep(equation: Equation) -> Equation:
            name, reason = equation.primitive.name, self._refusal(jaxpr, equation) or ""
            if name not in jaxprs.CALLERS:
                return self._leave([equation], reason)[0]

            if name in ("cond", "scan", "while"):
                self.in_xla.append((name, reason))
            return jaxprs.rewrite_bodies(equation, self._split)

        return jaxprs.outline(
            jaxpr, lambda equation: bool(self._refusal(jaxpr, equation)), keep, self._replace
        )

    def partition(self, jaxpr: Jaxpr) -> Jaxpr:
        """Most functions fit whole, which spares a test of each equation."""
        with contextlib.suppress(UnsupportedError):
            return jaxprs.outline(jaxpr, lambda _: False, lambda same: same, self._compile)
        return self._split(jaxpr)


def _find_device(platform: str | None, module: Any) -> str:
    """The device to compile for. Raises UnsupportedError if XLA should run the whole function."""
    if module.lowering_parameters.for_export:
        raise UnsupportedError("an exported module must run without dotrt")
    if platform is None:
        raise UnsupportedError("dotrt runs only on the CPU and on CUDA")

    axes = module.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        ways = math.prod(n for name, n in axes.mesh.shape.items() if name not in axes.manual_axes)
    else:
        ways = getattr(axes, "num_devices", 1)
    if ways > 1:
        raise UnsupportedError("XLA cannot shard a custom call; call it inside jax.shard_map")

    if platform == "cpu":
        return platform
    try:
        return f"cuda:{jax.local_devices(backend=platform)[0].local_hardware_id}"
    except RuntimeError:
        raise UnsupportedError("JAX has no GPU to compile for") from None


def _partition(
    platform: str | None, module: Any, jaxpr: Jaxpr, callee: Callee, donated: frozenset[Atom]
) -> Jaxpr:
    try:
        partitioner = _Partitioner(_find_device(platform, module), callee, donated)
    except UnsupportedError as error:
        left = [(name, str(error)) for name in jaxprs.operations(jaxpr.eqns)]
        report_jax_graph(callee.name, [], [], left)
        return jaxpr

    jaxpr = partitioner.partition(jaxpr)
    report_jax_graph(callee.name, partitioner.programs, partitioner.in_dotrt, partitioner.in_xla)
    return jaxpr


def lower(
    platform: str | None,
    context: Any,
    *operands: Any,
    jaxpr: Jaxpr,
    callee: Callee,
    donated: frozenset[Atom],
) -> Any:
    closed = core.ClosedJaxpr(jaxpr, ())
    if jaxpr.is_high:  # hijax primitives have no lowering, and must first be expanded
        traced = jax.jit(core.jaxpr_as_fun(closed)).trace(*closed.in_avals)
        closed = traced.lojax.jaxpr
        pairs = zip(jaxpr.invars, closed.jaxpr.invars, strict=True)
        donated = frozenset(new for old, new in pairs if old in donated)

    if not is_for_dotrt.get():
        parts = _partition(platform, context.module_context, closed.jaxpr, callee, donated)
        closed = core.ClosedJaxpr(parts, closed.consts)
    return mlir.core_call_lowering(context, *operands, name=callee.name, call_jaxpr=closed)
