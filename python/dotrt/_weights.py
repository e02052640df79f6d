"""Keeps the packed forms of a program's constant parameters."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from . import _native
from ._devices import Device
from ._frameworks import Framework


class Weights:
    """The packed forms of one set of arrays."""

    def __init__(self, device: Device, versions: list[int]) -> None:
        self.handle, self.versions = _native.create_weights(device.handle), versions
        self.watchers: list[object] = []


class WeightsCache:
    """Equal layers share a program, so there may be many sets of arrays. A set's forms are dropped
    with any of its arrays, before another array can take that one's place in memory."""

    def __init__(self, framework: Framework, device: Device) -> None:
        self._framework, self._device = framework, device
        self._sets: dict[tuple[object, ...], Weights] = {}

    def find(self, arrays: Sequence[Any], on_new: Callable[[Weights], None]) -> Weights:
        framework, device, sets = self._framework, self._device, self._sets
        owners = list(map(framework.owner_of_memory, arrays))
        key = (*map(id, owners), *map(framework.address, arrays))
        versions = list(map(framework.version, arrays))

        weights = sets.get(key)
        if not weights or weights.versions != versions:
            _native.wait(device.handle, framework.stream(device))  # packing has its own stream
            weights = sets[key] = Weights(device, versions)

            cache = weakref.ref(self)
            weights.watchers = [weakref.ref(x, lambda _: _forget(cache(), key)) for x in owners]
            on_new(weights)
        return weights


def _forget(cache: WeightsCache | None, key: tuple[object, ...]) -> None:
    if cache:
        cache._sets.pop(key, None)
