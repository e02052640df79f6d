"""The description of a case, which every suite shares. This module needs no framework."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Array = Any  # PyTorch's or JAX's
Dims = tuple[int, ...]
Step = Callable[[], Any]  # enqueues the work once, and returns an array or a sequence of arrays
Runner = Callable[[], Step]  # does what precedes the timing, such as packing weights
Runners = dict[str, Runner]  # by name; the names of dotrt's own start with "dotrt"

# The best rates measured on an H100 80GB HBM3. An f32 product counts as six bf16 products.
BYTES_PER_US = 3.19e6
OPERATIONS_PER_US = {"bf16": 751e6, "fp8": 1565e6, "f32": 751e6 / 6, "f64": 61e6}


def roofline_us(operations: float, moved_bytes: float, unit: str = "bf16") -> float:
    return max(moved_bytes / BYTES_PER_US, operations / OPERATIONS_PER_US[unit])


@dataclass(frozen=True)
class Input:
    """A random array of an HLO element type."""

    type: str
    dims: Dims
    deviation: float = 1.0
    total: int | None = None  # for the group sizes of a ragged dot, which add up to this


@dataclass(frozen=True)
class Method:
    """How a case is timed. docs/performance.md gives the reasons."""

    rounds: int = 7
    burst_seconds: float = 0.02
    rest_seconds: float = 0.05
    trial_launches: int = 2  # in each of the two bursts that find how many launches fill a burst
    enough_seconds: float = math.inf  # a runner whose bursts have taken this long gets no more

    # A CUDA graph holds cycles of calls of a step. In a cycle, each result has memory of its own.
    cycle_calls: int = 1
    graph_cycles: int = 1


@dataclass(frozen=True)
class Case:
    """One computation on one set of input arrays, and the ways to run it."""

    runners: Runners
    tolerance: float  # of the relative error in the 2-norm
    floor_us: float | None = None
    best: Sequence[str] = ()  # the peers that were fastest on an H100; by default, all of them
    expected: Sequence[Array] | None = None  # by default, the results of the first runner
    joins_results: bool = False  # the error is that of all results together, and not of the worst
    f64_error: Callable[[Array], float] | None = None  # of the first result, which the row records
    has_optional_peers: bool = False  # a peer that cannot run the case is left out, and not failed
    description: str = ""
    method: Method = field(default_factory=Method)
    details: Mapping[str, Any] = field(default_factory=dict)  # further fields of the case's row

    def select(self, peers: Sequence[str], tune: bool) -> list[str]:
        """The runners to time. `peers` has names of peers, "best" or "all"."""

        def is_wanted(name: str) -> bool:
            if name.startswith("dotrt"):
                return tune or not name.endswith("-tuned")
            is_best = name in self.best or not self.best
            return name in peers or "all" in peers or ("best" in peers and is_best)

        return list(filter(is_wanted, self.runners))
