"""Keeps the packed forms of a program's constant parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import _native
from ._devices import Device
from ._frameworks import Framework


class Weights:
    """The packed forms of one set of arrays. It keeps the arrays alive, so that no other array can
    take their place in memory."""

    def __init__(self, framework: Framework, device: Device, arrays: Sequence[Any]) -> None:
        self._framework, self._arrays = framework, list(arrays)
        self._stamps = list(map(framework.stamp, arrays))
        self._memory = list(map(framework.owner_of_memory, arrays))

        # Packing runs on a stream of its own.
        _native.wait(device.handle, framework.stream(device))
        self.handle = _native.create_weights(device.handle)

    def holds(self, arrays: Sequence[Any]) -> bool:
        return list(map(self._framework.stamp, arrays)) == self._stamps
