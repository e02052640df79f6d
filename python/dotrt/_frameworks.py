"""Adapters for NumPy, PyTorch and JAX: exporting and allocating arrays, and finding the stream."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from . import _native
from ._array import DLPACK_VERSION, Array, export_numpy, put
from ._devices import CUDA, CUDA_MANAGED, DEFAULT_STREAM, OWN_STREAM, Device
from ._shapes import Dims, Port, numpy_dtype
from .errors import InvalidError, UnsupportedError

Allocator = Callable[[Dims, Dims], Any]  # takes the dimensions and the strides

CACHED_ALLOCATORS = 256
CACHED_TYPES = 256

# JAX uses host memory with this alignment in place.
JAX_ALIGNMENT = 64


class Framework:
    """The adapter for any array that supports DLPack, whose results are dotrt.Arrays. Subclasses
    adapt particular frameworks."""

    name = "DLPack"
    is_mutable = True
    has_strided_results = False

    # Whether freed memory stays intact for the work that is already enqueued on the stream.
    frees_in_stream_order = False

    def export(self, array: Any) -> _native.Capsule:
        if isinstance(array, Array):
            return array._export()

        on_gpu = array.__dlpack_device__()[0] in (CUDA, CUDA_MANAGED)
        stream = DEFAULT_STREAM if on_gpu else None
        try:
            capsule = array.__dlpack__(stream=stream, max_version=DLPACK_VERSION)
        except TypeError:  # the producer predates versioned DLPack
            capsule = array.__dlpack__(stream=stream)
        return cast("_native.Capsule", capsule)

    def export_all(self, arrays: Sequence[Any]) -> list[_native.Capsule]:
        return list(map(self.export, arrays))

    def is_exported_as_copy(self, array: Any) -> bool:
        return False

    def address(self, array: Any) -> int:
        """Tells apart the arrays that have one owner of memory."""
        return 0

    def version(self, array: Any) -> int:
        """Changes with each write that the framework records."""
        return 0

    def allocator(self, device: Device, port: Port) -> Allocator:
        return lambda shape, _: Array(device, port.dtype, shape)

    def upload(self, device: str, host: Any) -> Any:
        return put(host, device)

    def for_updates(self, arrays: list[Any]) -> list[Any]:
        """Returns the arrays for in-place updates to write: the given ones, or mutable copies."""
        return arrays

    def owner_of_memory(self, array: Any) -> object:
        return array

    def before_launches(self, memory: list[Any], results: list[Any]) -> Callable[[], None]:
        """Returns the hook that a recording calls before each launch. `memory` holds values from
        `owner_of_memory`."""
        return lambda: None

    def stream(self, device: Device) -> int:
        return OWN_STREAM

    def is_capturing(self) -> bool:
        """Whether the caller is capturing the current stream into a CUDA graph."""
        return False

    def drain(self, device: Device) -> None:
        """Waits for every stream that `stream` has ever returned."""
        _native.wait(device.handle, OWN_STREAM)


class NumPy(Framework):
    name = "NumPy"

    def export(self, array: Any) -> _native.Capsule:
        return export_numpy(array)

    def allocator(self, device: Device, port: Port) -> Allocator:
        dtype = numpy_dtype(port.dtype)
        return lambda shape, _: np.empty(shape, dtype)

    def for_updates(self, arrays: list[Any]) -> list[Any]:
        return [np.array(x) if isinstance(x, np.generic) else x for x in arrays]


class Torch(Framework):
    name = "PyTorch"
    has_strided_results = True
    frees_in_stream_order = True

    def __init__(self) -> None:
        import torch

        self._torch = torch
        self._is_borrowed = _native.can_borrow(torch.Tensor)

    def export(self, array: Any) -> _native.Capsule:
        if array.requires_grad and self._torch.is_grad_enabled():
            raise InvalidError(
                "a tensor requires a gradient, which this call would lose: use torch.no_grad(), "
                'or torch.compile(..., backend="dotrt")'
            )

        if self.is_exported_as_copy(array):
            array = array.resolve_conj().resolve_neg()

        capsule: _native.Capsule = array if self._is_borrowed else self._torch.to_dlpack(array)
        return capsule

    def export_all(self, arrays: Sequence[Any]) -> list[_native.Capsule]:
        """A model has hundreds of tensors, and a Python call for each would take longer than the
        export itself."""
        if self._torch.is_grad_enabled() or self._has_lazy_views(arrays):
            return super().export_all(arrays)
        return list(arrays if self._is_borrowed else map(self._torch.to_dlpack, arrays))

    def _has_lazy_views(self, arrays: Sequence[Any]) -> bool:
        tensor = self._torch.Tensor
        return any(map(tensor.is_conj, arrays)) or any(map(tensor.is_neg, arrays))

    def is_exported_as_copy(self, array: Any) -> bool:
        # DLPack cannot express PyTorch's lazy conjugate and negative bits.
        return bool(array.is_conj() or array.is_neg())

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def version(self, array: Any) -> int:
        return 0 if array.is_inference() else int(array._version)

    def allocator(self, device: Device, port: Port) -> Allocator:
        torch = self._torch
        if not hasattr(torch, port.dtype):
            raise UnsupportedError(f"'{port.name}' is {port.dtype}, which PyTorch lacks")

        dtype, place = getattr(torch, port.dtype), torch.device(device.name)
        return functools.partial(torch.empty_strided, dtype=dtype, device=place)

    def upload(self, device: str, host: Any) -> Any:
        tensor = self._torch.from_dlpack(put(host, "cpu"))

        # Unlike a copy from the host, a fill does not synchronise, and can be captured.
        if tensor.ndim == 0:
            return self._torch.full((), tensor.item(), dtype=tensor.dtype, device=device)
        return tensor.to(device)

    def for_updates(self, arrays: list[Any]) -> list[Any]:
        if self._has_lazy_views(arrays):
            raise InvalidError("a conjugated or negated view cannot be updated in place")

        self._torch.autograd.graph.increment_version(arrays)
        return arrays

    def owner_of_memory(self, array: Any) -> object:
        # Module.to() and set_() replace a tensor's storage, so holding the tensor is not enough.
        return array.untyped_storage()

    def before_launches(self, memory: list[Any], results: list[Any]) -> Callable[[], None]:
        address_of = self._torch.UntypedStorage.data_ptr
        addresses = list(map(address_of, memory))

        def check_and_mark() -> None:
            if list(map(address_of, memory)) != addresses:
                raise InvalidError(
                    "a tensor's memory has moved, as resize_ and share_memory_ move it, since the "
                    "recording was made; record again"
                )
            self._torch.autograd.graph.increment_version(results)

        return check_and_mark

    def stream(self, device: Device) -> int:
        if not device.is_gpu:
            return OWN_STREAM

        # Triton and Inductor make this private call too: the public one builds an object each time.
        return self._torch._C._cuda_getCurrentRawStream(device.place[1]) or DEFAULT_STREAM

    def is_capturing(self) -> bool:
        return bool(self._torch.cuda.is_current_stream_capturing())

    def drain(self, device: Device) -> None:
        # A list of used streams could dangle, since the caller may destroy an external stream.
        self._torch.cuda.synchronize(device.place[1])


class GuardedTorch(Torch):
    """For the inputs of a compiled graph. Dynamo's guards have shown that none is a conjugated or
    negated view, and AOTAutograd counts the versions of those that the graph updates."""

    def for_updates(self, arrays: list[Any]) -> list[Any]:
        return arrays

    def _has_lazy_views(self, arrays: Sequence[Any]) -> bool:
        return False


def _aligned_empty(shape: Dims, dtype: Any) -> Any:
    memory = np.empty(math.prod(shape) * dtype.itemsize + JAX_ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % JAX_ALIGNMENT)


class Jax(Framework):
    name = "JAX"
    is_mutable = False

    def __init__(self) -> None:
        import jax

        self._jax = jax
        self._compile_empty = functools.lru_cache(CACHED_ALLOCATORS)(self._jit_empty)

    def _jit_empty(self, place: Any, dtype: Any, shape: Dims) -> Any:
        """Returns a jitted allocator. JAX frees its compiled program when the function is
        dropped."""
        jax = self._jax
        sharding = jax.sharding.SingleDeviceSharding(place)
        return jax.jit(lambda: jax.numpy.empty(shape, dtype), out_shardings=sharding)

    def export(self, array: Any) -> _native.Capsule:
        if isinstance(array, self._jax.core.Tracer):
            raise InvalidError("JAX is tracing this call, so its arrays have no values yet")
        return super().export(array)

    def _find(self, device: str) -> Any:
        platform, _, number = device.partition(":")
        devices = self._jax.local_devices(backend=platform)
        return next(d for d in devices if not number or d.local_hardware_id == int(number))

    def allocator(self, device: Device, port: Port) -> Allocator:
        dtype = numpy_dtype(port.dtype)
        if self._jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise InvalidError(f"'{port.name}' is {port.dtype}, for which JAX needs jax_enable_x64")

        # Writing into the new array is safe, because no other code can see it yet. A plain
        # jax.numpy.empty would compile a program for each shape, and JAX keeps thousands of
        # programs.
        place = self._find(device.name)
        if device.is_gpu:
            return lambda shape, _: self._compile_empty(place, dtype, shape)()
        return lambda shape, _: self._jax.device_put(_aligned_empty(shape, dtype), place)

    def upload(self, device: str, host: Any) -> Any:
        # JAX would copy an unaligned array to memory from posix_memalign, which glibc fails to
        # reuse when sizes change. JAX takes an aligned array as it is.
        if device == "cpu":
            aligned = _aligned_empty(host.shape, host.dtype)
            aligned[...] = host
            host = aligned
        return self._jax.device_put(host, self._find(device))

    def for_updates(self, arrays: list[Any]) -> list[Any]:
        return [self._jax.device_put(x, may_alias=False) for x in arrays]

    @staticmethod
    def weaken(array: Any) -> Any:
        """Returns the same values with a weak type, which yields to any other type in promotion."""
        from jax.extend.core.primitives import convert_element_type_p as convert

        return convert.bind(array, new_dtype=array.dtype, weak_type=True, sharding=None)


@functools.cache
def framework(kind: type[Framework]) -> Framework:
    return kind()


def _is_from(package: str, base: str, array: Any) -> bool:
    """Tests the array's class without importing the package: an unimported package has no
    arrays."""
    return package in sys.modules and isinstance(array, getattr(sys.modules[package], base))


def _recognise(array: Any) -> Framework:
    if isinstance(array, np.ndarray | np.generic):
        return framework(NumPy)
    if _is_from("torch", "Tensor", array):
        return framework(Torch)
    if _is_from("jax", "Array", array):
        return framework(Jax)
    if hasattr(array, "__dlpack__"):
        return framework(Framework)
    raise TypeError(
        f"dotrt takes arrays that support DLPack, and a {type(array).__name__} does not"
    )


_by_type: dict[type, Framework] = {}


def _remember(array: Any) -> Framework:
    if len(_by_type) >= CACHED_TYPES:
        _by_type.clear()
    return _by_type.setdefault(type(array), _recognise(array))


def framework_of(arrays: Sequence[Any]) -> Framework:
    common = None
    for array in arrays:
        own = _by_type.get(type(array)) or _remember(array)
        if common and own is not common:
            raise TypeError(f"one call cannot mix arrays of {common.name} and {own.name}")
        common = own
    return common or framework(NumPy)
