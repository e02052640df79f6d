"""Compiles a jaxpr into one custom call, which carries a saved plan to native/xla.c."""

from __future__ import annotations

import functools
import itertools
import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import mlir

from .. import _native
from .._array import put
from .._devices import open_device
from .._frameworks import framework_of
from .._function import Function
from .._lowering import lower_to_program
from .._options import Options
from .._shapes import PACKED, Port, numpy_dtype, ports_of
from .._variant import WORKSPACE_SLACK, make_plan
from ..errors import InvalidError, UnsupportedError
from . import jaxprs
from .jaxprs import Atom, Callee, Equation, Jaxpr

TARGET = "dotrt_call"
PLATFORMS = ("cpu", "cuda")

custom_call_p = core.Primitive("dotrt_custom_call")
custom_call_p.multiple_results = True
custom_call_p.def_abstract_eval(lambda *_, results, **__: list(results))


def register_handlers() -> None:
    on_cpu, on_cuda = _native.xla_handlers()
    jax.ffi.register_ffi_target(TARGET, dict.fromkeys(("instantiate", "execute"), on_cpu), "cpu")

    stages = ("instantiate", "initialize", "execute")
    jax.ffi.register_ffi_target(TARGET, dict.fromkeys(stages, on_cuda), "CUDA")


def _lower(
    context: Any,
    *operands: Any,
    results: tuple[Any, ...],
    plan: str,
    workspace_bytes: int,
    aliases: tuple[tuple[int, int], ...],
) -> Any:
    workspace = jax.core.ShapedArray((workspace_bytes,), np.uint8)
    rule = jax.ffi.ffi_lowering(TARGET, operand_output_aliases=dict(aliases))
    return list(rule(context.replace(avals_out=[*results, workspace]), *operands, plan=plan))[:-1]


mlir.register_lowering(custom_call_p, _lower)


def _shapes(atoms: Iterable[Atom]) -> list[Any]:
    return [jax.core.ShapedArray(atom.aval.shape, atom.aval.dtype) for atom in atoms]


# Lowers a jaxpr as it is, without tracing it again. Inside jax.shard_map the jaxpr's types name a
# mesh, and the primitive hides that mesh from the program's parameters and results.
_body_p = core.Primitive("dotrt_body")
_body_p.multiple_results = True
_body_p.def_abstract_eval(lambda *_, name, call_jaxpr: _shapes(call_jaxpr.jaxpr.outvars))
mlir.register_lowering(_body_p, mlir.core_call_lowering)


def _usable_donations(jaxpr: Jaxpr, donated: frozenset[Atom]) -> list[int]:
    """JAX would warn of a donated input that has no result of its type and shape."""
    room = Counter((atom.aval.shape, atom.aval.dtype) for atom in jaxpr.outvars)
    donations = []

    for index, atom in enumerate(jaxpr.invars):
        if atom in donated and room[atom.aval.shape, atom.aval.dtype] > 0:
            room[atom.aval.shape, atom.aval.dtype] -= 1
            donations.append(index)
    return donations


def read(
    jaxpr: Jaxpr, name: str, device: str, donated: frozenset[Atom] = frozenset()
) -> _native.Program:
    """Raises UnsupportedError unless dotrt can run the jaxpr in a custom call."""
    body = functools.partial(_body_p.bind, name=name, call_jaxpr=core.ClosedJaxpr(jaxpr, ()))
    try:
        shapes, donations = _shapes(jaxpr.invars), _usable_donations(jaxpr, donated)
        with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            program = lower_to_program(body, name, shapes, donations)
    except (InvalidError, UnsupportedError) as error:
        # The user never sees the text, so the place of the error in the text is dropped.
        raise UnsupportedError(re.sub(r"^.*instruction '[^']*': ", "", str(error))) from error
    except Exception as error:
        # A lowering rule may raise anything. If the rule fails for XLA too, JAX raises it again.
        raise UnsupportedError(f"JAX cannot lower it for dotrt: {error}") from error

    instructions = json.loads(_native.as_json(program))["instructions"]
    for instruction in instructions:
        if target := instruction.get("custom_call_target"):
            raise UnsupportedError(f"it needs XLA's custom call {target}")

    for port in itertools.chain(*ports_of(program)):
        if port.dtype in PACKED:
            raise UnsupportedError(f"XLA cannot pass an array of {port.dtype} to dotrt")

    # XLA captures a custom call into a child graph, which cannot hold a conditional node.
    if any(instruction["op"] in ("loop", "case") for instruction in instructions):
        plan = make_plan(program, open_device(device).handle, Options())
        if _native.has_conditions(plan):
            raise UnsupportedError("its control flow depends on data")
    return program


def _tuned(function: Function, device: str) -> _native.Executable:
    """There are no arrays yet, so the tuner gets random floats, and zeros for any index."""
    random = np.random.default_rng(0)

    def values(port: Port) -> Any:
        dtype = numpy_dtype(port.dtype)
        if not jax.dtypes.issubdtype(dtype, np.inexact):
            return np.zeros(port.shape, dtype)
        return np.asarray(random.random(port.shape, np.float32) - 0.5, dtype)

    arrays = [put(values(port), device) for port in function.parameters]
    variant, capsules, _ = function._find(framework_of(arrays), arrays, None)
    variant.bind(arrays, capsules)
    return variant.executable


def _prepare(program: _native.Program, device: str, options: Options) -> _native.Executable:
    if options.tune and ports_of(program)[0]:
        return _tuned(Function(program, options), device)

    handle = open_device(device).handle
    return _native.prepare(make_plan(program, handle, options), handle)


def compile_call(run: Jaxpr, program: _native.Program, device: str, callee: Callee) -> Equation:
    """Compiles now, since XLA must know the size of the workspace. The saved plan brings the
    options, the tuning results and the kernels to the handlers."""
    executable = _prepare(program, device, callee.options)
    thunks, workspace_bytes = _native.needs(executable)
    if thunks == 0:  # XLA refuses a call that adds nothing to its command buffer
        raise UnsupportedError("there is nothing to compute")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plan")
        _native.save(executable, os.fsencode(path))
        plan = path.read_bytes()

    _, results = ports_of(program)
    return jaxprs.equation_for(
        run,
        custom_call_p,
        results=tuple(atom.aval for atom in run.outvars),
        plan=plan.hex(),
        workspace_bytes=workspace_bytes + WORKSPACE_SLACK,
        aliases=tuple((port.alias, i) for i, port in enumerate(results) if port.alias is not None),
    )
