"""Probes eager PyTorch, once each, for corner cases that differ between versions and devices."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import torch

DType = Any


class Overflow(NamedTuple):
    """What a conversion returns for floats that the target type cannot hold."""

    finite: float
    infinite: float
    nan: float


@functools.cache
def overflow(source: DType, target: DType, device: Any) -> Overflow:
    beyond = 2.0 * (torch.finfo if target.is_floating_point else torch.iinfo)(target).max
    given = [min(beyond, torch.finfo(source).max), math.inf, math.nan]
    return Overflow(*torch.tensor(given, dtype=source, device=device).to(target).tolist())


@functools.cache
def mean_narrows_its_terms(device: Any) -> bool:
    terms = torch.tensor([1e5, 0], dtype=torch.float32, device=device)
    return bool(terms.mean(dtype=torch.float16).isinf())
