"""A JAX function, traced by JAX and run by dotrt."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._devices import device_name
from ._frameworks import Framework, Jax, framework, framework_of
from ._function import Function
from ._options import Options, check_options
from ._shapes import ELEMENTS, Dims, numpy_dtype
from ._variant import Recording
from .errors import InvalidError, UnavailableError

CACHED_TRACES = 256

HOST_VALUES = (bool, int, float, complex, np.ndarray, np.generic)

Slot = int | str  # an argument's position, or its keyword


class _Signature(NamedTuple):
    """All that a trace depends on."""

    static: tuple[tuple[Slot, type, Hashable], ...]
    slots: tuple[Slot, ...]  # of the other arguments
    tree: Any
    leaves: tuple[tuple[Dims, Any, bool], ...]  # shape, dtype, and whether that is weak
    settings: tuple[Hashable, ...]


class _Call(NamedTuple):
    function: Function
    result_tree: Any
    framework: Framework
    arrays: list[Any]


def _import_jax() -> Any:
    try:
        import jax.extend.core
    except ImportError as error:
        raise UnavailableError("dotrt.jit needs the package jax") from error
    return jax


def _tracing_test(jax: Any) -> Callable[[], bool]:
    """Whether a transformation is under way, even one whose tracers are not among the arguments."""
    name = "get_opaque_trace_state"
    state = getattr(jax.extend.core, name, None) or getattr(jax.core, name)  # it moved in 0.10

    with jax.core.eval_context():
        at_rest = state(None)
    return lambda: bool(state(None) != at_rest)


def _slots(given: Slot | Iterable[Slot]) -> frozenset[Slot]:
    return frozenset([given] if isinstance(given, int | str) else given)


def _describe_leaf(jax: Any, leaf: Any) -> tuple[Dims, Any, bool]:
    if isinstance(leaf, (jax.Array, *HOST_VALUES)):
        abstract = jax.typeof(leaf)
        return abstract.shape, abstract.dtype, abstract.weak_type

    ((_, number, shape, _),) = _native.describe([framework_of([leaf]).export(leaf)])
    return shape, numpy_dtype(ELEMENTS[number].name), False


def _place(jax: Any, leaves: list[Any], signature: _Signature) -> tuple[Framework, list[Any]]:
    """Numbers and NumPy's arrays join the other arguments, or else go where JAX would put them."""
    placed = [leaf for leaf in leaves if not isinstance(leaf, HOST_VALUES)]
    owner = framework_of(placed) if placed else framework(Jax)
    if len(placed) == len(leaves):
        return owner, leaves

    anchor = placed[0] if placed else jax.numpy.zeros(())
    device = device_name(anchor.__dlpack_device__())
    return owner, [
        owner.upload(device, np.asarray(leaf, dtype)) if isinstance(leaf, HOST_VALUES) else leaf
        for leaf, (_, dtype, _) in zip(leaves, signature.leaves, strict=True)
    ]


def _trace(
    function: Callable[..., Any], donated: frozenset[Slot], options: Options, signature: _Signature
) -> tuple[Function, Any]:
    jax = _import_jax()

    def flat(*leaves: Any) -> Any:
        values = {slot: value for slot, _, value in signature.static}
        values.update(zip(signature.slots, signature.tree.unflatten(leaves), strict=True))

        positions = sorted(slot for slot in values if isinstance(slot, int))
        keywords = {slot: value for slot, value in values.items() if isinstance(slot, str)}
        return function(*(values[position] for position in positions), **keywords)

    flat.__name__ = getattr(function, "__name__", "function")
    owners = [
        slot
        for slot, subtree in zip(signature.slots, signature.tree.children(), strict=True)
        for _ in range(subtree.num_leaves)
    ]
    donations = [index for index, slot in enumerate(owners) if slot in donated]

    shapes = []
    for shape, dtype, is_weak in signature.leaves:
        if jax.dtypes.issubdtype(dtype, jax.dtypes.extended):
            raise InvalidError(f"an argument is {dtype}, which has no elements to exchange")
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise InvalidError(f"an argument is {dtype}, for which JAX needs jax_enable_x64")
        shapes.append(jax.ShapeDtypeStruct(shape, dtype, weak_type=is_weak))

    # For a CPU, JAX would expand ragged dots and turn solves into calls of LAPACK.
    traced = jax.jit(flat, donate_argnums=donations, keep_unused=True).trace(*shapes)
    lowered = traced.lower(lowering_platforms=("cuda",))
    return Function(_native.parse(lowered.as_text(), flat.__name__), options), lowered.out_tree


class Jitted:
    """What `jit` returns. It traces the function once for each set of shapes."""

    def __init__(
        self,
        function: Callable[..., Any],
        static: frozenset[Slot],
        donated: frozenset[Slot],
        options: Options,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._jax = _import_jax()
        self._function, self._static = function, static
        self._is_tracing = _tracing_test(self._jax)

        trace = functools.partial(_trace, function, donated, options)
        self._traces = functools.lru_cache(CACHED_TRACES)(trace)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Inside another transformation it is just the function, as jax.jit's would be.
        if self._is_tracing():
            return self._function(*args, **kwargs)

        call = self._prepare(args, kwargs)
        return call.result_tree.unflatten(call.function._run(call.framework, call.arrays))

    def __get__(self, instance: object, owner: type | None = None) -> Jitted | _Method:
        return self if instance is None else _Method(self, instance)

    def record(self, *args: Any, **kwargs: Any) -> Recording[Any]:
        """Binds these arguments for many launches, and runs nothing yet."""
        call = self._prepare(args, kwargs)
        if not call.framework.is_mutable:
            raise InvalidError(
                "a recording needs arrays that can change, and JAX's cannot, nor can the copies "
                "that it makes of NumPy's; use dotrt.put"
            )
        return call.function._record(call.framework, call.arrays, None, call.result_tree.unflatten)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """The plan for arguments like these."""
        call = self._prepare(args, kwargs)
        return call.function.explain(*call.arrays)

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        jax = self._jax
        values: list[tuple[Slot, Any]] = [*enumerate(args), *kwargs.items()]
        dynamic = {slot: value for slot, value in values if slot not in self._static}
        leaves, tree = jax.tree.flatten(list(dynamic.values()))

        signature = _Signature(
            tuple((slot, type(value), value) for slot, value in values if slot in self._static),
            tuple(dynamic),
            tree,
            tuple(_describe_leaf(jax, leaf) for leaf in leaves),
            (jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision),
        )
        function, result_tree = self._traces(signature)
        return _Call(function, result_tree, *_place(jax, leaves, signature))


class _Method:
    """A Jitted, with its first argument given."""

    def __init__(self, jitted: Jitted, instance: object) -> None:
        self._call = functools.partial(jitted, instance)
        self.record = functools.partial(jitted.record, instance)
        self.explain = functools.partial(jitted.explain, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)


def _with_twins(function: Callable[..., Any], slots: frozenset[Slot]) -> frozenset[Slot]:
    """An argument that is named by its position may come by its keyword, and the reverse."""
    if any(isinstance(slot, int) and slot < 0 for slot in slots):
        raise InvalidError("arguments are numbered from 0")

    parameters = inspect.signature(function).parameters.values() if slots else []
    twins: list[set[Slot]] = [
        {position, parameter.name}
        for position, parameter in enumerate(parameters)
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD
    ]
    return slots.union(*(pair for pair in twins if pair & slots))


def jit(
    function: Callable[..., Any],
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    options: Options | None = None,
) -> Jitted:
    """Like `jax.jit`, with dotrt in the place of XLA. Arguments and results may be pytrees."""
    check_options(options)
    static = _with_twins(function, _slots(static_argnums) | _slots(static_argnames))
    donated = _with_twins(function, _slots(donate_argnums) | _slots(donate_argnames))
    return Jitted(function, static, donated, options or Options())
