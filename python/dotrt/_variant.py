"""Prepares and runs a program for the arrays of one framework, device and layout."""

from __future__ import annotations

import contextlib
import struct
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from . import _native
from ._devices import Device, device_name, open_device
from ._frameworks import Framework
from ._layouts import with_layouts
from ._locks import new_lock
from ._options import Options
from ._shapes import ELEMENTS, PACKED, Dims, Port, Sizes, hlo_shape, ports_of, row_major
from ._weights import Weights, WeightsCache
from .errors import InvalidError, UnsupportedError

Results = TypeVar("Results")
Shapes = Sequence[tuple[Dims, Dims]]  # each result's dimensions and strides

NO_SIZES: Sizes = {}

# Launching this many thunks directly is faster than updating a graph with new addresses.
MOST_DIRECT_THUNKS = 2

WORKSPACE_SLACK = 256

# Each stream has a command buffer of its own. On further streams, thunks are launched directly.
MOST_STREAMS = 64

# Objects that a caller's CUDA graph has captured. They are kept forever, as the graph may be.
_captured: set[object] = set()


def _check_arrays(parameters: Sequence[Port], arrays: Sequence[_native.Description]) -> None:
    if len(arrays) != len(parameters):
        raise InvalidError(f"the program takes {len(parameters)} arrays, but has {len(arrays)}")

    for index, (port, (_, number, shape, _)) in enumerate(zip(parameters, arrays, strict=True)):
        wanted, given = hlo_shape(port.dtype, port.shape), hlo_shape(ELEMENTS[number].name, shape)
        if given != wanted:
            raise InvalidError(f"parameter {index}, '{port.name}', is {wanted}, but has {given}")


def _check_results(parameters: Sequence[Port], results: Sequence[Port]) -> None:
    for port in results:
        if port.dtype in PACKED:
            raise UnsupportedError(f"'{port.name}' is {port.dtype}, which cannot be exchanged")

        old = port if port.alias is None else parameters[port.alias]
        if (old.dtype, old.shape) != (port.dtype, port.shape):
            raise UnsupportedError(f"'{port.name}' overwrites '{old.name}' in another shape")


def _common_device(places: Iterable[_native.Place]) -> Device:
    names = sorted(set(map(device_name, places))) or ["cpu"]
    if len(names) > 1:
        raise InvalidError(f"the arrays must be on one device, but are on {' and '.join(names)}")
    return open_device(names[0])


def make_plan(
    program: _native.Program, target: _native.Device | str, options: Options
) -> _native.Plan:
    return _native.plan(
        program,
        target,
        solver=options.solver,
        disable_passes=options.disable_passes,
        max_branches=options.max_branches or 0,
        max_workspace_bytes=options.max_workspace_bytes or 0,
        allow_tf32=options.allow_tf32,
        allow_fast_fp8=options.allow_fast_fp8,
        allow_atomics=options.allow_atomics,
        reassociate=options.reassociate,
        use_tuning=options.tune,
        constants=struct.pack(f"{len(options.constants)}i", *options.constants),
    )


def _keep_if_capturing(framework: Framework, owner: object) -> bool:
    is_capturing = framework.is_capturing()
    if is_capturing:
        _captured.add(owner)
    return is_capturing


# Resources whose owner has been collected, but which a GPU may still be using.
_dropped: deque[tuple[Framework, Device, object]] = deque()


def _drop(framework: Framework, device: Device, used: object) -> None:
    _dropped.append((framework, device, used))

    # A sync or a release would invalidate a graph capture, so resources that are dropped during a
    # capture are released by a later call.
    with contextlib.suppress(IndexError):
        while not (framework.is_capturing() or _dropped[0][0].is_capturing()):
            framework, device, used = _dropped.popleft()
            framework.drain(device)


def _release_after_launches(
    owner: object, framework: Framework, device: Device, used: object
) -> None:
    if device.is_gpu:
        weakref.finalize(owner, _drop, framework, device, used)


class Variant:
    """An executable whose ports have the arrays' layouts. With named dimensions, one Variant serves
    all sizes."""

    def __init__(
        self, program: _native.Program, framework: Framework, device: Device, options: Options
    ) -> None:
        self.program, self.framework, self.device = program, framework, device
        _, results = ports_of(program)

        # By the number of each result: its allocator, or the parameter that it overwrites.
        self._allocators = {
            i: framework.allocator(device, x) for i, x in enumerate(results) if x.alias is None
        }
        self._aliases = {i: x.alias for i, x in enumerate(results) if x.alias is not None}
        self._shapes = [(port.shape, port.strides) for port in results]
        self._new_workspace = framework.allocator(device, Port("workspace", "uint8", (), ()))

        self._lock = new_lock()
        self._constants = options.constants
        self._weights = WeightsCache(framework, device)
        self._tunes = options.tune
        self._tuned: set[Dims] = set()  # the buckets, by their highest sizes
        self._commands: dict[int, _native.Commands] = {}  # by stream
        self._adopt(_native.prepare(make_plan(program, device.handle, options), device.handle))

    def _adopt(self, executable: _native.Executable) -> None:
        thunks, size = _native.needs(executable)
        self._prepared = executable, size
        self._uses_graphs = self.device.is_gpu and thunks > MOST_DIRECT_THUNKS

        _release_after_launches(self, self.framework, self.device, (executable, self._commands))

    @property
    def executable(self) -> _native.Executable:
        return self._prepared[0]

    def _tune(self, bucket: Dims, binding: _native.Binding) -> None:
        with self._lock:
            if bucket not in self._tuned:
                _native.wait(self.device.handle, self.framework.stream(self.device))
                self._adopt(_native.tune(binding))
                self._tuned.add(bucket)

    def _weights_of(self, arrays: Sequence[Any]) -> _native.Weights | None:
        if not self._constants:
            return None

        constants = [arrays[number] for number in self._constants]
        if any(map(self.framework.is_exported_as_copy, constants)):
            raise InvalidError("a conjugated or negated view cannot be a constant")

        def release_later(new: Weights) -> None:
            _release_after_launches(new, self.framework, self.device, new.handle)

        weights = self._weights.find(constants, release_later)
        if self.device.is_gpu:
            _keep_if_capturing(self.framework, weights)
        return weights.handle

    def bind(
        self,
        arrays: Sequence[Any],
        parameters: list[_native.Capsule],
        sizes: Sizes = NO_SIZES,
        shapes: Shapes | None = None,
    ) -> tuple[list[Any], _native.Binding]:
        """Allocates the results and the workspace. The binding keeps all of its memory alive.
        `shapes` may give other strides to the results' dimensions of size 1."""
        framework, weights = self.framework, self._weights_of(arrays)

        executable, size = self._prepared
        own, size, bucket = (
            _native.measure(executable, self.program, sizes) if sizes else (self._shapes, size, ())
        )

        # In this order, each insertion finds the results before it in place.
        results = []
        if self._aliases:
            results = framework.for_updates([arrays[x] for x in self._aliases.values()])
        for index, allocate in self._allocators.items():
            results.insert(index, allocate(*(shapes or own)[index]))

        capsules = framework.export_all(results)
        for index, number in self._aliases.items():
            parameters[number] = capsules[index]

        if self._tunes and bucket not in self._tuned:
            self._tune(bucket, (executable, parameters, capsules, None, weights, sizes))
            executable = self.executable
            _, size, _ = _native.measure(executable, self.program, sizes)

        memory = self._new_workspace((size + WORKSPACE_SLACK,), (1,)) if size else None
        workspace = framework.export(memory) if size else None
        return results, (executable, parameters, capsules, workspace, weights, sizes)

    def _replay(self, binding: _native.Binding, stream: int) -> None:
        with self._lock:
            if stream not in self._commands:
                if len(self._commands) == MOST_STREAMS:
                    _native.run(binding, stream)
                    return
                self._commands[stream] = _native.create_commands(self.device.handle)

            _native.record(self._commands[stream], binding)
            _native.launch(self._commands[stream], stream)

    def __call__(
        self,
        arrays: Sequence[Any],
        parameters: list[_native.Capsule],
        sizes: Sizes = NO_SIZES,
        shapes: Shapes | None = None,
    ) -> list[Any]:
        results, binding = self.bind(arrays, parameters, sizes, shapes)
        stream = self.framework.stream(self.device)

        if not self.device.is_gpu or _keep_if_capturing(self.framework, self):
            _native.run(binding, stream)
        else:
            (self._replay if self._uses_graphs else _native.run)(binding, stream)

            if not self.framework.frees_in_stream_order:
                _native.wait(self.device.handle, stream)
        return results


def fixed_variant(
    program: _native.Program,
    framework: Framework,
    arrays: Sequence[_native.Description],
    options: Options,
) -> Variant:
    """For a program with static shapes."""
    parameters, results = ports_of(program)
    _check_arrays(parameters, arrays)
    _check_results(parameters, results)

    layouts = [
        port.strides if framework.has_strided_results else row_major(port.shape) for port in results
    ]
    program = _native.restride(program, [strides for *_, strides in arrays], layouts)
    return Variant(program, framework, _common_device(place for place, *_ in arrays), options)


def named_variant(
    program: _native.Program,
    framework: Framework,
    places: Iterable[_native.Place],
    layouts: Sequence[_native.Layout],
    options: Options,
) -> Variant:
    """For a program with named dimensions."""
    _check_results(*ports_of(program))
    program = with_layouts(program, layouts, framework.has_strided_results)
    return Variant(program, framework, _common_device(places), options)


class Recording(Generic[Results]):
    """A command buffer on fixed arrays, which it keeps alive. `record` creates a Recording."""

    results: Results
    """The arrays that each launch overwrites."""

    def __init__(
        self,
        variant: Variant,
        binding: _native.Binding,
        memory: list[object],
        before_launch: Callable[[], None],
        results: Results,
    ) -> None:
        self.results = results
        self._variant, self._before_launch = variant, before_launch
        self._commands = _native.create_commands(variant.device.handle)
        self._lock = new_lock()
        self._pending: dict[int, object] = {}  # by stream, a token of its last launch

        _native.record(self._commands, binding)
        self._used = self._commands, binding, memory
        _release_after_launches(self, variant.framework, variant.device, self._used)

    def launch(self) -> None:
        """Runs the program on the arrays' current contents. On a GPU the call does not wait."""
        framework, device = self._variant.framework, self._variant.device
        stream = framework.stream(device)
        self._before_launch()

        with self._lock:
            if not (device.is_gpu and _keep_if_capturing(framework, self)):
                self._pending[stream] = object()
            _native.launch(self._commands, stream)

    def wait(self) -> None:
        """Returns when the launches so far have finished."""
        for stream, launch in self._pending.copy().items():
            _native.wait(self._variant.device.handle, stream)

            # The caller may destroy a stream that has been waited for.
            with self._lock:
                if self._pending.get(stream) is launch:
                    del self._pending[stream]
