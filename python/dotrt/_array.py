"""dotrt.Array: an array in dotrt's own memory, for using a GPU without a framework."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from . import _native
from ._devices import CPU, CUDA, OWN_STREAM, Device, device_name, open_device
from ._shapes import ELEMENTS, Dims, element_number, numpy_dtype, row_major
from .errors import InvalidError

DLPACK_VERSION = (1, 1)


def export_numpy(array: Any) -> _native.Capsule:
    array = np.asarray(array)
    if array.dtype.type.__module__ == "numpy":
        return _native_capsule(array)

    # NumPy exports none of the types that ml_dtypes adds.
    bits = _native_capsule(array.view(f"u{array.itemsize}"))
    return _native.retype(bits, element_number(array.dtype.name))


def _native_capsule(array: Any) -> _native.Capsule:
    try:
        capsule: _native.Capsule = array.__dlpack__(max_version=DLPACK_VERSION)
    except BufferError as error:
        raise InvalidError(f"an array of {array.dtype} cannot be used in place: {error}") from None
    return capsule


class Array:
    """A dense, row-major array on one device. `put` creates an Array; `from_dlpack` shares it."""

    def __init__(self, device: Device, dtype: str, shape: Dims) -> None:
        number = element_number(dtype)
        size = math.prod(shape) * ELEMENTS[number].bits // 8

        self._device = device
        self._type_number = number
        self._shape = shape
        self._memory = _native.allocate(device.handle, size)

    @property
    def device(self) -> str:
        return self._device.name

    @property
    def dtype(self) -> str:
        return ELEMENTS[self._type_number].name

    @property
    def shape(self) -> Dims:
        return self._shape

    def numpy(self) -> Any:
        """Returns a host copy, after waiting for earlier launches."""
        host = np.empty(self.shape, numpy_dtype(self.dtype))
        _native.read(self._device.handle, export_numpy(host), self._export())
        return host

    def write(self, values: Any) -> None:
        """Replaces the elements as `array[...] = values` would, after waiting for earlier
        launches."""
        host = np.asarray(values, numpy_dtype(self.dtype))
        dense = np.require(np.broadcast_to(host, self.shape), requirements="C")
        _native.write(self._device.handle, self._export(), export_numpy(dense))

    def _export(self, versioned: bool = True, is_copy: bool = False) -> _native.Capsule:
        description = self._device.place, self._type_number, self._shape, row_major(self._shape)
        return _native.lend(self._memory, description, versioned, is_copy)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        versioned = max_version is not None and max_version[0] >= 1
        place = dl_device or self._device.place

        if copy or place != self._device.place:
            if copy is False or place[0] not in (CPU, CUDA):
                raise BufferError(f"an array on {self.device} cannot be shared as DLPack's {place}")
            return put(self.numpy(), device_name(place))._export(versioned, is_copy=True)

        # In DLPack, a stream of -1 asks for no synchronisation.
        if stream != -1:
            _native.wait(self._device.handle, OWN_STREAM)
        return self._export(versioned)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device.place

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("a dotrt.Array is copied to the host; numpy.from_dlpack shares it")
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __reduce__(self) -> tuple[Any, ...]:
        return put, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"<dotrt.Array of {self.dtype}{list(self.shape)} on {self.device}>"


def put(values: Any, device: str = "auto") -> Array:
    """Copies anything that `numpy.asarray` takes to a device.

    The device is "cpu", "cuda", "cuda:N", or "auto" for the first GPU if there is one.
    """
    host = np.asarray(values)
    array = Array(open_device(device), host.dtype.name, host.shape)
    array.write(host)
    return array
