"""One einsum, as a program of one instruction."""

from __future__ import annotations

import functools
import json
from typing import Any

from . import _native
from ._frameworks import Framework, framework_of
from ._options import Options, check_options
from ._shapes import ELEMENTS, hlo_shape
from ._variant import Variant

CACHED_EINSUMS = 1024


@functools.lru_cache(CACHED_EINSUMS)
def _variant(
    equation: str,
    options: Options | None,
    framework: Framework,
    arrays: tuple[_native.Description, ...],
) -> Variant:
    operands = [
        {"name": f"operand{i}", "op": "parameter", "shape": hlo_shape(ELEMENTS[number].name, shape)}
        for i, (_, number, shape, _) in enumerate(arrays)
    ]
    names = [operand["name"] for operand in operands]
    product = {"name": "result", "op": "einsum", "operands": names, "equation": equation}

    program = {
        "format": "dotrt.program/1",
        "name": "einsum",
        "instructions": [*operands, product],
        "results": ["result"],
    }
    parsed = _native.parse(json.dumps(program), "einsum")
    return Variant(parsed, framework, arrays, options or Options())


def einsum(equation: str, /, *arrays: Any, options: Options | None = None) -> Any:
    """Contracts arrays in NumPy's notation, where they are, and returns one of their kind."""
    check_options(options)
    framework = framework_of(arrays)
    capsules = list(map(framework.export, arrays))
    return _variant(equation, options, framework, _native.describe(capsules))(arrays, capsules)[0]
