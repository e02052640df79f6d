"""dotrt.jit: JAX traces a function to StableHLO, and dotrt compiles and runs it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import pkgutil
import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._devices import device_name
from ._frameworks import Framework, Jax, framework, framework_of
from ._function import Function
from ._lowering import is_for_dotrt, lower_to_program
from ._options import Options, check_options
from ._shapes import ELEMENTS, Dims, numpy_dtype
from ._variant import Recording
from .errors import InvalidError, UnavailableError

CACHED_TRACES = 256

HOST_VALUES = (bool, int, float, complex, np.ndarray, np.generic)

Slot = int | str  # an argument's position, or its keyword


class _Signature(NamedTuple):
    """The key of the trace cache: everything that a trace depends on."""

    static: tuple[tuple[Slot, type, Hashable], ...]
    slots: tuple[Slot, ...]  # of the arguments that are not static
    tree: Any
    leaves: tuple[tuple[Dims, Any, bool], ...]  # shape, dtype, and whether the type is weak
    context: object  # from _context_token


class _Trace(NamedTuple):
    function: Function
    result_tree: Any
    keys: list[int]  # the arguments' leaves that are typed PRNG keys

    # For JAX arrays: by result index, a function that restores the type that StableHLO has lost.
    retypes: dict[int, Callable[[Any], Any]]

    def arrange(self, results: list[Any]) -> Any:
        return self.result_tree.unflatten(results[: self.result_tree.num_leaves])


class _Call(NamedTuple):
    trace: _Trace
    framework: Framework
    arrays: list[Any]


def _import_jax() -> Any:
    try:
        import jax.extend.core
    except ImportError as error:
        raise UnavailableError("dotrt.jit needs the package jax") from error
    return jax


def _tracing_test(jax: Any) -> Callable[[], bool]:
    """Returns a function that tells whether a JAX transformation is tracing, even if none of its
    tracers is among the arguments."""
    name = "get_opaque_trace_state"
    state = getattr(jax.extend.core, name, None) or getattr(jax.core, name)  # it moved in 0.10

    with jax.core.eval_context():
        at_rest = state(None)
    return lambda: bool(state(None) != at_rest)


@functools.cache
def _context_token() -> Callable[[], object]:
    """Returns a function whose result stays the same object for as long as JAX would reuse a trace:
    under the same settings, and until jax.clear_caches(). JAX has no public list of those
    settings."""
    from jax._src.util import cache

    token: Callable[[], object] = cache()(lambda: object())  # noqa: PLW0108
    return token


def _is_among(slot: Slot, slots: frozenset[Slot], positions: int) -> bool:
    """A negative position counts from the last positional argument."""
    return slot in slots or (isinstance(slot, int) and slot - positions in slots)


def _slots(given: Slot | Iterable[Slot]) -> frozenset[Slot]:
    return frozenset([given] if isinstance(given, int | str) else given)


def _describe_leaf(jax: Any, leaf: Any) -> tuple[Dims, Any, bool]:
    if isinstance(leaf, (jax.Array, *HOST_VALUES)):
        abstract = jax.typeof(leaf)
        return abstract.shape, abstract.dtype, abstract.weak_type

    ((_, number, shape, _),) = _native.describe([framework_of([leaf]).export(leaf)])
    return shape, numpy_dtype(ELEMENTS[number].name), False


def _place(jax: Any, leaves: list[Any], signature: _Signature) -> tuple[Framework, list[Any]]:
    """Moves Python numbers and NumPy arrays to the device of the other arguments. If there are no
    others, they go to JAX's default device."""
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


def _is_key(jax: Any, dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def _retype(jax: Any, result: Any) -> Callable[[Any], Any] | None:
    abstract = jax.typeof(result)
    if _is_key(jax, abstract.dtype):
        return functools.partial(jax.random.wrap_key_data, impl=jax.random.key_impl(result))
    if abstract.dtype == jax.dtypes.float0:  # the gradient of an integer
        return lambda array: np.zeros(array.shape, jax.dtypes.float0)
    return Jax.weaken if abstract.weak_type else None


def _name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "function")


def _trace(
    function: Callable[..., Any],
    donated: frozenset[Slot],
    constant: frozenset[Slot],
    options: Options,
    signature: _Signature,
) -> _Trace:
    jax = _import_jax()
    static = {slot: value for slot, _, value in signature.static}
    positions = sum(isinstance(slot, int) for slot in (*static, *signature.slots))
    result_tree, retypes = None, {}

    def flat(*leaves: Any) -> Any:
        nonlocal result_tree, retypes
        values = static | dict(zip(signature.slots, signature.tree.unflatten(leaves), strict=True))
        keywords = {slot: value for slot, value in values.items() if isinstance(slot, str)}
        result = function(*(values[position] for position in range(positions)), **keywords)

        results, result_tree = jax.tree.flatten(result)
        retypes = {i: retype for i, leaf in enumerate(results) if (retype := _retype(jax, leaf))}
        return result

    owners = [
        slot
        for slot, subtree in zip(signature.slots, signature.tree.children(), strict=True)
        for _ in range(subtree.num_leaves)
    ]
    donations, constants = (
        [index for index, slot in enumerate(owners) if _is_among(slot, chosen, positions)]
        for chosen in (donated, constant)
    )
    options = dataclasses.replace(options, constants=tuple(constants))

    shapes, keys = [], []
    for index, (shape, dtype, is_weak) in enumerate(signature.leaves):
        if _is_key(jax, dtype):
            keys.append(index)
        elif jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise InvalidError(f"an argument is {dtype}, for which JAX needs jax_enable_x64")
        shapes.append(jax.ShapeDtypeStruct(shape, dtype, weak_type=is_weak))

    program = lower_to_program(flat, _name_of(function), shapes, donations)
    return _Trace(Function(program, options), result_tree, keys, retypes)


class Jitted:
    """The callable that `jit` returns. It retraces the function whenever jax.jit would."""

    def __init__(
        self,
        function: Callable[..., Any],
        static: frozenset[Slot],
        donated: frozenset[Slot],
        constant: frozenset[Slot],
        options: Options,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._jax = _import_jax()
        self._function, self._static = function, static
        self._donated, self._constant, self._options = donated, constant, options
        self._is_tracing, self._context = _tracing_test(self._jax), _context_token()

        trace = functools.partial(_trace, function, donated, constant, options)
        self._traces = functools.lru_cache(CACHED_TRACES)(trace)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._is_disabled(args, kwargs):
            return self._function(*args, **kwargs)
        if self._is_tracing():
            return (self._function if is_for_dotrt.get() else self._in_xla)(*args, **kwargs)

        trace, owner, arrays = self._prepare(args, kwargs)
        results = trace.function._run(owner, arrays)
        if isinstance(owner, Jax):
            for index, retype in trace.retypes.items():
                results[index] = retype(results[index])
        return trace.arrange(results)

    @functools.cached_property
    def _in_xla(self) -> Callable[..., Any]:
        """The function as JAX's transformations see it."""
        name, donated = _name_of(self._function), self._donated
        if self._jax.__version_info__ < (0, 10) or not hasattr(_native, "xla_handlers"):
            warnings.warn(
                f"XLA will run '{name}': inside a JAX transformation, dotrt needs JAX 0.10 or "
                "later, both now and when dotrt is built",
                stacklevel=4,
            )
            return self._function

        def find_donated(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
            values: list[tuple[Slot, Any]] = [*enumerate(args), *kwargs.items()]
            return [value for slot, value in values if _is_among(slot, donated, len(args))]

        from ._xla import Callee, transformable

        callee = Callee(name, self._options)
        return transformable(self._function, callee, self._static, find_donated)

    def _is_disabled(self, *arguments: Any) -> bool:
        """Under jax.disable_jit, JAX runs the function eagerly, unless an argument is an array of
        another framework, which JAX could not take."""
        jax = self._jax
        return bool(jax.config.jax_disable_jit) and all(
            isinstance(leaf, (jax.Array, *HOST_VALUES)) or not hasattr(leaf, "__dlpack__")
            for leaf in jax.tree.leaves(arguments)
        )

    def __reduce__(self) -> str | tuple[Any, ...]:
        # When jit is a decorator, this object has the name under which pickle looks for the
        # function.
        name: str = getattr(self, "__qualname__", "")
        with contextlib.suppress(AttributeError, ImportError, ValueError):
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return name
        return Jitted, (self._function, self._static, self._donated, self._constant, self._options)

    def __get__(self, instance: object, owner: type | None = None) -> Jitted | _Method:
        return self if instance is None else _Method(self, instance)

    def record(self, *args: Any, **kwargs: Any) -> Recording[Any]:
        """Records a command buffer on these arguments, to launch many times. Runs nothing yet."""
        call = self._prepare(args, kwargs)
        if not call.framework.is_mutable:
            raise InvalidError(
                "a recording needs arrays that can change, and JAX's cannot, nor can the copies "
                "that it makes of NumPy's; use dotrt.put"
            )
        return call.trace.function._record(call.framework, call.arrays, None, call.trace.arrange)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """Describes the plan that a call with these arguments would run."""
        call = self._prepare(args, kwargs)
        return call.trace.function.explain(*call.arrays)

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        jax = self._jax
        values: list[tuple[Slot, Any]] = [*enumerate(args), *kwargs.items()]
        dynamic = {
            slot: value for slot, value in values if not _is_among(slot, self._static, len(args))
        }
        leaves, tree = jax.tree.flatten(list(dynamic.values()))

        signature = _Signature(
            tuple((slot, type(value), value) for slot, value in values if slot not in dynamic),
            tuple(dynamic),
            tree,
            tuple(_describe_leaf(jax, leaf) for leaf in leaves),
            self._context(),
        )
        trace = self._traces(signature)
        for index in trace.keys:
            leaves[index] = jax.random.key_data(leaves[index])
        return _Call(trace, *_place(jax, leaves, signature))


class _Method:
    """A Jitted that is bound to an instance, as a method."""

    def __init__(self, jitted: Jitted, instance: object) -> None:
        self._call = functools.partial(jitted, instance)
        self.record = functools.partial(jitted.record, instance)
        self.explain = functools.partial(jitted.explain, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)


def _positions_and_keywords(
    function: Callable[..., Any], slots: frozenset[Slot]
) -> frozenset[Slot]:
    """Adds each argument's keyword to its position, and the reverse: a call may use either."""
    parameters = inspect.signature(function).parameters.values() if slots else []
    pairs: list[set[Slot]] = [
        {position, parameter.name}
        for position, parameter in enumerate(parameters)
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD
    ]
    return slots.union(*(pair for pair in pairs if pair & slots))


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    constant_argnums: int | Iterable[int] = (),
    options: Options | None = None,
) -> Any:
    """Like `jax.jit`, with dotrt in place of XLA.

    Arguments and results may be pytrees. Under `jax.jit`, `jax.grad` or `jax.vmap`, the function
    becomes a custom call in XLA's program. Without a function, `jit` returns a decorator.
    """
    check_options(options)
    static = _slots(static_argnums) | _slots(static_argnames)
    donated = _slots(donate_argnums) | _slots(donate_argnames)

    def decorate(function: Callable[..., Any]) -> Jitted:
        slots = (
            _positions_and_keywords(function, static),
            _positions_and_keywords(function, donated),
            _positions_and_keywords(function, _slots(constant_argnums)),
        )
        return Jitted(function, *slots, options or Options())

    return decorate if function is None else decorate(function)
