"""How a step is timed, for dotrt and its peers alike.

A timing is wall time over a burst of back-to-back calls of about 20 ms, divided by their
number: the median of 9 bursts, on random inputs. `dotrt bench` times in the same way.
"""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

from workloads import Workload

Row = dict[str, Any]

REPEATS = 9
REST_SECONDS = 2


def step_microseconds(call: Callable[[], object], wait: Callable[[Any], object]) -> float:
    def burst(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / count

    burst(3)
    count = max(5, math.ceil(0.02 / burst(5)))
    return round(1e6 * statistics.median(burst(count) for _ in range(9)), 1)


def row_microseconds(row: Row) -> float:
    """PyTorch is timed eagerly and in a graph, and the faster counts."""
    return min(float(row["us"]), float(row.get("eager_us", "inf")))


def typical_row(workload: Workload, measure: Callable[[], Row]) -> Row:
    """At its limit on power the card hunts for a clock, and a timing varies by a tenth with the
    moment at which it starts. Such a workload gets the median of several, each after a rest."""
    if not workload.is_power_limited:
        return measure()

    rows = []
    for _ in range(REPEATS):
        time.sleep(REST_SECONDS)
        rows.append(measure())
        if "error" in rows[-1]:
            return rows[-1]

    return {
        **sorted(rows, key=row_microseconds)[REPEATS // 2],
        "compile_s": rows[0]["compile_s"],  # the others find a cache
        "repeats_us": list(map(row_microseconds, rows)),
    }
