"""Measures one case: compiles each runner, checks its values, and then times the runners."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .case import Array, Case
from .report import Row
from .timing import make_launcher, time_in_turns

CHUNK_ELEMENTS = 1 << 24  # bounds the memory that the copies in f64 take


def as_tensors(results: Any) -> list[Array]:
    parts = results if isinstance(results, list | tuple) else [results]
    return [part.detach() if torch.is_tensor(part) else torch.from_dlpack(part) for part in parts]


def squared_norms(actual: Array, expected: Array) -> tuple[float, float]:
    """The squared 2-norms of the error and of the expected array."""
    if actual.shape != expected.shape:
        raise ValueError(f"a result has the shape {[*actual.shape]}, not {[*expected.shape]}")

    wide = torch.complex128 if expected.is_complex() else torch.float64
    chunks = (array.flatten().split(CHUNK_ELEMENTS) for array in (actual, expected))
    error = norm = 0.0
    for ours, theirs in zip(*chunks, strict=True):
        error += float((ours.to(wide) - theirs.to(wide)).norm()) ** 2
        norm += float(theirs.to(wide).norm()) ** 2
    return error, norm


def relative_error(actual: Sequence[Array], expected: Sequence[Array], joined: bool) -> float:
    """Infinite if a value is not finite."""
    pairs = [squared_norms(x, y) for x, y in zip(actual, expected, strict=True)]
    if joined:
        pairs = [(sum(error for error, _ in pairs), sum(norm for _, norm in pairs))]

    ratios = [error / norm if norm else error for error, norm in pairs]
    return math.sqrt(max(ratios)) if all(map(math.isfinite, ratios)) else math.inf


@contextlib.contextmanager
def recording_failure(case: Case, row: Row, runner: str) -> Iterator[None]:
    """One runner's failure must not cost the other runners their times."""
    try:
        yield
    except Exception as failure:
        is_optional = case.has_optional_peers and not runner.startswith("dotrt")

        # The case runs again beside fewer others if it has failed for want of memory.
        is_left_out = is_optional and not isinstance(failure, torch.OutOfMemoryError)
        reasons = row.setdefault("left_out" if is_left_out else "failed", {})
        reasons[runner] = " ".join(f"{type(failure).__name__}: {failure}".split())[:400]


class Measurement:
    """A case whose runners have been compiled and checked."""

    def __init__(
        self, build: Callable[[], Case], device: str, peers: Sequence[str], tune: bool = False
    ) -> None:
        torch.manual_seed(0)
        with torch.no_grad():
            with torch.device(device):
                case = build()
            self.row: Row = {"description": case.description, "floor_us": case.floor_us}
            self.row |= {**case.details, "ready_s": {}, "error": {}, "failed": {}, "us": {}}
            self.steps = checked_steps(case, case.select(peers, tune), device, self.row)
        self.case, self.device = case, device

    def time(self) -> Row:
        """No other process may use the device meanwhile. A graph holds its intermediates, so the
        graphs are captured only now."""
        start, method = time.perf_counter(), self.case.method

        # The results of a cycle take many allocations, which later graphs can reuse.
        has_cycles = self.device == "cuda" and method.cycle_calls > 1
        pool = torch.cuda.graph_pool_handle() if has_cycles else None

        launchers = {}
        with torch.no_grad():
            for name, step in self.steps.items():
                with recording_failure(self.case, self.row, name):
                    launchers[name] = make_launcher(step, self.device, method, pool)
            times = time_in_turns(launchers, method)
        return self.row | {"us": times, "timing_s": round(time.perf_counter() - start, 3)}


def checked_steps(case: Case, names: list[str], device: str, row: Row) -> dict[str, Any]:
    """The steps of the runners whose values are right. Adds each runner's outcome to the row."""

    def run_once(name: str) -> tuple[Any, list[Array]]:
        torch.cuda.empty_cache()  # the other cases of the batch share the device's memory
        with torch.device(device):
            step = case.runners[name]()
        return step, as_tensors(step())

    expected = case.expected or run_once(next(iter(case.runners)))[1]
    steps = {}

    for name in names:
        with recording_failure(case, row, name):
            start = time.perf_counter()
            step, results = run_once(name)
            row["ready_s"][name] = round(time.perf_counter() - start, 2)

            error = relative_error(results, expected, case.joins_results)
            if error > case.tolerance:
                raise ValueError(f"the relative error is {error:.2g}, above {case.tolerance:.2g}")
            if case.f64_error:
                row.setdefault("f64_error", {})[name] = case.f64_error(results[0])
            row["error"][name], steps[name] = error, step
    return steps
