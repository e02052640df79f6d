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

TIME_KEYS = ("us", "eager_us")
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


def faster_key(row: Row) -> str:
    """PyTorch is timed in a graph and eagerly, and the faster counts."""
    return min((key for key in TIME_KEYS if key in row), key=row.__getitem__)


def rest_before(workload: Workload) -> None:
    """Every timing at the power limit starts from an idle card."""
    if workload.is_power_limited:
        time.sleep(REST_SECONDS)


def typical_row(workload: Workload, measure: Callable[[], Row]) -> Row:
    """At its limit on power the card hunts for a clock, and a timing varies by a tenth with the
    moment at which it starts. Such a workload gets the median of several."""
    if not workload.is_power_limited:
        return measure()

    rows = []
    for _ in range(REPEATS):
        rows.append(measure())
        if "error" in rows[-1]:
            return rows[-1]

    times = {key: [row[key] for row in rows] for key in TIME_KEYS if key in rows[0]}
    medians = {key: statistics.median(us) for key, us in times.items()}
    return {**rows[0], **medians, "repeats_us": times[faster_key(medians)]}
