"""The timing method, for dotrt and its peers alike. docs/performance.md gives the reasons."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .case import Step

ROUNDS, BURST_SECONDS, REST_SECONDS = 7, 0.02, 0.05


@dataclass(frozen=True)
class Launcher:
    """A step that is ready to be timed."""

    launch: Step
    wait: Callable[[Any], object]  # takes what the last launch returned

    def __call__(self) -> Any:
        results = self.launch()
        self.wait(results)
        return results

    def burst_seconds(self, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            results = self.launch()
        self.wait(results)
        return (time.perf_counter() - start) / count


def make_launcher(step: Step, device: str) -> Launcher:
    """Captures the step in a CUDA graph. The caller must keep the step's tensors alive."""
    if device == "cpu":
        return Launcher(step, lambda _: None)
    if isinstance(step, Launcher):  # XLA has its own stream, and makes its own graphs
        return step

    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph, stream=side):
        step()
    return Launcher(graph.replay, lambda _: torch.cuda.synchronize())


def time_in_turns(launchers: dict[str, Launcher]) -> dict[str, float]:
    """The median time of a step in microseconds, by runner."""
    counts = {
        name: math.ceil(BURST_SECONDS / min(launcher.burst_seconds(2) for _ in range(2)))
        for name, launcher in launchers.items()
    }
    bursts: dict[str, list[float]] = {name: [] for name in launchers}

    for _ in range(ROUNDS):
        for name, launcher in launchers.items():
            time.sleep(REST_SECONDS)
            bursts[name].append(launcher.burst_seconds(counts[name]))
    return {name: round(1e6 * statistics.median(seconds), 1) for name, seconds in bursts.items()}
