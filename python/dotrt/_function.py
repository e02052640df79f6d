"""dotrt.Function: a compiled program that is called with arrays."""

from __future__ import annotations

import functools
import logging
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _native
from ._frameworks import Framework, framework_of
from ._options import Options, check_options
from ._shapes import Port, Sizes, ports_of
from ._variant import (
    NO_SIZES,
    Recording,
    Results,
    Shapes,
    Variant,
    fixed_variant,
    make_plan,
    named_variant,
)
from .errors import InvalidError, OutOfMemoryError, UnsupportedError

CACHED_VARIANTS = 64

PLAN_HEADER = b"dotrt.plan/"

UNKNOWN = -1  # a size that the arrays must give

_log = logging.getLogger("dotrt")


def _at_sizes(
    program: _native.Program,
    options: Options,
    sizes: tuple[tuple[str, int], ...],
    framework: Framework,
    arrays: tuple[_native.Description, ...],
) -> Variant:
    return fixed_variant(_native.specialize(program, dict(sizes)), framework, arrays, options)


def _for_all_sizes(
    program: _native.Program,
    options: Options,
    framework: Framework,
    places: frozenset[_native.Place],
    layouts: tuple[_native.Layout, ...],
) -> Variant | None:
    """Returns None if the program cannot take these layouts, or cannot be planned, at its bounds.
    The program may still run at smaller sizes."""
    try:
        return named_variant(program, framework, places, layouts, options)
    except (InvalidError, OutOfMemoryError, UnsupportedError) as error:
        _log.info("a program with named dimensions is planned for each size: %s", error)
        return None


class _Variants:
    """The variants of one program. A Function replaces them together when a bound grows."""

    def __init__(self, program: _native.Program, options: Options, raised: Sizes) -> None:
        self.raised = raised  # the bounds that were asked of the reader
        self.program, self.bounds = program, _native.bounds(program)
        self.unknown = dict.fromkeys(self.bounds, UNKNOWN)

        cache = functools.lru_cache(CACHED_VARIANTS)
        self._at_sizes = cache(functools.partial(_at_sizes, program, options))
        self.for_all_sizes = cache(functools.partial(_for_all_sizes, program, options))
        self._latest: tuple[object, Variant] | None = None

    def at_sizes(
        self, sizes: Sizes, framework: Framework, arrays: list[_native.Capsule]
    ) -> Variant:
        """Describing a model's hundreds of arrays takes longer than launching its program, so a
        call like the last one is recognised by a fingerprint."""
        pairs, latest = tuple(sizes.items()), self._latest
        key = pairs, framework, _native.fingerprint(arrays)
        if not latest or latest[0] != key:
            latest = self._latest = key, self._at_sizes(pairs, framework, _native.describe(arrays))
        return latest[1]

    def hold(self, sizes: Sizes) -> bool:
        return all(map(operator.le, sizes.values(), self.bounds.values()))

    def read(self, given: Mapping[str, int]) -> Sizes:
        for name, size in given.items():
            if name not in self.bounds:
                raise InvalidError(f"the program has no dimension named '{name}'")
            if size < 0:
                raise InvalidError(f"'{name}' is {size}, but must not be negative")
        return self.unknown | dict(given)


def _one_or_all(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


class Function:
    """A callable program, made by `compile` or `load`.

    A call runs on the device that holds its arrays. The first call with each layout compiles the
    program for that layout, and so does the first call in each bucket of sizes. Threads may share a
    Function.
    """

    parameters: tuple[Port, ...]
    results: tuple[Port, ...]

    bounds: Mapping[str, int]
    """The upper bound of each named dimension. `parameters` and `results` have these sizes."""

    def __init__(
        self, program: _native.Program, options: Options | None, text: bytes | None = None
    ) -> None:
        """`text` is what the program was read from. The program's JSON lacks a saved plan's tuning
        results and kernels, and does not say which bounds may grow."""
        check_options(options, has_numbered_parameters=True)
        self._options, self._text = options, text
        self._adopt(_Variants(program, options or Options(), {}))

    def _adopt(self, variants: _Variants) -> None:
        self.parameters, self.results = ports_of(variants.program)
        self.bounds, self._variants = variants.bounds, variants

    def __call__(self, *arrays: Any, sizes: Mapping[str, int] | None = None) -> Any:
        """Returns the one result, or a tuple of them, in the arrays' own framework."""
        return _one_or_all(self._run(framework_of(arrays), arrays, sizes))

    def record(self, *arrays: Any, sizes: Mapping[str, int] | None = None) -> Recording[Any]:
        """Records a command buffer on these arrays, to launch many times. Runs nothing yet."""
        return self._record(framework_of(arrays), arrays, sizes, _one_or_all)

    def prepare(self, *arrays: Any, sizes: Mapping[str, range] | None = None) -> None:
        """Compiles ahead of the calls. The arrays give the device, the layouts and the sizes of the
        names that `sizes` lacks. A name in `sizes` is prepared for its whole range."""
        self._prepare(framework_of(arrays), arrays, None, sizes or {})

    def explain(
        self, *arrays: Any, sizes: Mapping[str, int] | None = None, target: str | None = None
    ) -> str:
        """Describes the plan that a call with these arrays would run. A `target` takes the place
        of the arrays, and needs no device: "cpu", "cuda" for an H100, or one such as "sm_80"."""
        if target is not None:
            if arrays:
                raise TypeError("explain takes arrays or a target, and not both")

            variants = self._variants
            variants.read(sizes or NO_SIZES)
            plan = make_plan(variants.program, target, self._options or Options())
            return _native.explain(plan, variants.bounds | dict(sizes or NO_SIZES))

        variant, _, found = self._find(framework_of(arrays), arrays, sizes)
        return _native.explain(variant.executable, found)

    def to_json(self) -> str:
        """Returns the program in dotrt's JSON format, which the `dotrt` command reads too."""
        return _native.as_json(self._variants.program)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(compile, options=self._options), (self._text or self.to_json(),)

    def _raise_bounds(self, sizes: Sizes) -> _Variants:
        """Reads the text again, which changes only the bounds that dotrt chose. Raising one bound
        may lower the others, since the arrays must fit at the bounds together."""
        variants = self._variants
        raised: Sizes = {}

        while passed := [name for name, size in sizes.items() if size > variants.bounds[name]]:
            name = passed[0]
            if self._text is None or name in raised:
                raise InvalidError(
                    f"'{name}' is {sizes[name]}, but must be from 0 to {variants.bounds[name]}"
                )

            # A multiple of the size keeps its divisors. But the arrays may fit only at the size
            # itself, and without the bounds that earlier calls raised.
            try:
                raised |= {name: 4 * sizes[name] for name in passed}
                wanted = variants.raised | raised
                program = _native.parse(self._text, "<text>", wanted)
            except (InvalidError, UnsupportedError):
                wanted = raised = {name: sizes[name] for name in (*raised, *passed)}
                program = _native.parse(self._text, "<text>", wanted)
            variants = _Variants(program, self._options or Options(), wanted)

        self._adopt(variants)
        return variants

    def _find(
        self, framework: Framework, arrays: Sequence[Any], given: Mapping[str, int] | None
    ) -> tuple[Variant, list[_native.Capsule], Sizes]:
        """Also returns the sizes that the variant needs."""
        capsules = framework.export_all(arrays)
        variants = self._variants
        if not (given or variants.bounds):
            return variants.at_sizes(NO_SIZES, framework, capsules), capsules, NO_SIZES

        sizes = variants.read(given or NO_SIZES)
        places, layouts = _native.match(variants.program, capsules, sizes)
        if not variants.hold(sizes):
            variants = self._raise_bounds(sizes)

        if variant := variants.for_all_sizes(framework, places, layouts):
            return variant, capsules, sizes
        return variants.at_sizes(sizes, framework, capsules), capsules, NO_SIZES

    def _prepare(
        self,
        framework: Framework,
        arrays: Sequence[Any],
        given: Mapping[str, int] | None,
        ranges: Mapping[str, range],
    ) -> None:
        ends = {name: sorted((span[0], span[-1])) for name, span in ranges.items() if span}
        if empty := ranges.keys() - ends.keys():
            raise InvalidError(f"the range of '{min(empty)}' is empty")

        lowest, highest = ({name: pair[end] for name, pair in ends.items()} for end in (0, 1))
        self._variants.read(lowest)

        variant, _, sizes = self._find(framework, arrays, given)
        if sizes and not self._variants.hold(sizes | highest):
            self._raise_bounds(sizes | highest)
            variant, _, sizes = self._find(framework, arrays, given)
        if sizes:
            _native.prepare_buckets(variant.executable, sizes | lowest, sizes | highest)

    def _run(
        self,
        framework: Framework,
        arrays: Sequence[Any],
        sizes: Mapping[str, int] | None = None,
        shapes: Shapes | None = None,
    ) -> list[Any]:
        variant, capsules, found = self._find(framework, arrays, sizes)
        return variant(arrays, capsules, found, shapes)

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

        variant, capsules, found = self._find(framework, arrays, sizes)
        results, binding = variant.bind(arrays, capsules, found)
        memory = [framework.owner_of_memory(array) for array in (*arrays, *results)]
        before_launch = framework.before_launches(memory, results)
        return Recording(variant, binding, memory, before_launch, arrange(results))


def compile(text: str | bytes, *, options: Options | None = None) -> Function:  # noqa: A001
    """Reads a program from JSON, HLO text or StableHLO text."""
    program = _native.parse(text, "<text>")
    data = text.encode() if isinstance(text, str) else bytes(text)
    is_needed = data.startswith(PLAN_HEADER) or _native.bounds(program)
    return Function(program, options, data if is_needed else None)


def _needed_text(program: _native.Program, path: Path) -> bytes | None:
    if not path.is_file():
        return None

    with path.open("rb") as file:
        start = file.read(len(PLAN_HEADER))
        return start + file.read() if start == PLAN_HEADER or _native.bounds(program) else None


def load(path: str | os.PathLike[str], *, options: Options | None = None) -> Function:
    """Reads a program, or a saved plan, from a file."""
    program = _native.load(os.fsencode(path))
    return Function(program, options, _needed_text(program, Path(os.fsdecode(path))))
