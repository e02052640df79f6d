"""dotrt.Function: a compiled program that is called with arrays."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _native
from ._frameworks import Framework, framework_of
from ._options import Options, check_options
from ._shapes import Port, ports_of
from ._variant import Recording, Results, Variant
from .errors import InvalidError

CACHED_VARIANTS = 64

PLAN_HEADER = b"dotrt.plan/"

Sizes = tuple[tuple[str, int], ...]


def _make_variant(
    program: _native.Program,
    options: Options,
    sizes: Sizes,
    framework: Framework,
    arrays: tuple[_native.Description, ...],
) -> Variant:
    bounds = _native.bounds(program)
    for name, _ in sizes:
        if name not in bounds:
            raise InvalidError(f"the program has no dimension named '{name}'")

    if bounds:
        program = _native.specialize(program, tuple((bounds | dict(sizes)).items()))
    return Variant(program, framework, arrays, options)


def _one_or_all(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


class Function:
    """A callable program, made by `compile` or `load`.

    A call runs on the device that holds its arrays. The first call with each layout compiles the
    program for that layout. Threads may share a Function.
    """

    parameters: tuple[Port, ...]
    results: tuple[Port, ...]

    bounds: Mapping[str, int]
    """The upper bound of each named dimension. `parameters` and `results` have these sizes."""

    def __init__(
        self, program: _native.Program, options: Options | None, plan: bytes | None = None
    ) -> None:
        """`plan` is the saved plan that the program was read from, if any. Pickling keeps the plan,
        because the program's JSON lacks the tuning results and kernels."""
        check_options(options)
        self.parameters, self.results = ports_of(program)
        self.bounds = _native.bounds(program)

        self._program, self._options, self._plan = program, options, plan
        make = functools.partial(_make_variant, program, options or Options())
        self._variants = functools.lru_cache(CACHED_VARIANTS)(make)

    def __call__(self, *arrays: Any, sizes: Mapping[str, int] | None = None) -> Any:
        """Returns the one result, or a tuple of them, in the arrays' own framework."""
        return _one_or_all(self._run(framework_of(arrays), arrays, sizes))

    def record(self, *arrays: Any, sizes: Mapping[str, int] | None = None) -> Recording[Any]:
        """Records a command buffer on these arrays, to launch many times. Runs nothing yet."""
        return self._record(framework_of(arrays), arrays, sizes, _one_or_all)

    def explain(self, *arrays: Any, sizes: Mapping[str, int] | None = None) -> str:
        """Describes the plan that a call with these arrays would run."""
        variant, _ = self._find(framework_of(arrays), arrays, sizes)
        return _native.explain(variant.executable)

    def to_json(self) -> str:
        """Returns the program in dotrt's JSON format, which the `dotrt` command reads too."""
        return _native.as_json(self._program)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(compile, options=self._options), (self._plan or self.to_json(),)

    def _find(
        self, framework: Framework, arrays: Sequence[Any], sizes: Mapping[str, int] | None
    ) -> tuple[Variant, list[_native.Capsule]]:
        capsules = list(map(framework.export, arrays))
        pairs = tuple(sizes.items()) if sizes else ()
        return self._variants(pairs, framework, _native.describe(capsules)), capsules

    def _run(
        self, framework: Framework, arrays: Sequence[Any], sizes: Mapping[str, int] | None = None
    ) -> list[Any]:
        variant, capsules = self._find(framework, arrays, sizes)
        return variant(arrays, capsules)

    def _record(
        self,
        framework: Framework,
        arrays: Sequence[Any],
        sizes: Mapping[str, int] | None,
        arrange: Callable[[list[Any]], Results],
    ) -> Recording[Results]:
        if not framework.is_mutable:
            raise InvalidError(
                f"a recording overwrites its results, and arrays of {framework.name} cannot "
                "change; use dotrt.put"
            )
        if any(map(framework.is_exported_as_copy, arrays)):
            raise InvalidError("a recording would not see changes to a conjugated or negated view")

        variant, capsules = self._find(framework, arrays, sizes)
        results, binding = variant.bind(arrays, capsules)
        memory = [framework.owner_of_memory(array) for array in (*arrays, *results)]
        before_launch = framework.before_launches(memory, results)
        return Recording(variant, binding, memory, before_launch, arrange(results))


def compile(text: str | bytes, *, options: Options | None = None) -> Function:  # noqa: A001
    """Reads a program from JSON, HLO text or StableHLO text."""
    program = _native.parse(text, "<text>")
    data = text.encode() if isinstance(text, str) else bytes(text)
    return Function(program, options, data if data.startswith(PLAN_HEADER) else None)


def _saved_plan(path: Path) -> bytes | None:
    if not path.is_file():
        return None

    with path.open("rb") as file:
        return PLAN_HEADER + file.read() if file.read(len(PLAN_HEADER)) == PLAN_HEADER else None


def load(path: str | os.PathLike[str], *, options: Options | None = None) -> Function:
    """Reads a program, or a saved plan, from a file."""
    return Function(_native.load(os.fsencode(path)), options, _saved_plan(Path(os.fsdecode(path))))
