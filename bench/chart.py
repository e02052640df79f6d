"""Draws the raw rows that compare.py --json wrote, as times relative to each workload's best peer.

    python3 bench/chart.py rows.json chart.svg

The axis is logarithmic and has the best peer at its centre, so a loss looks as large as a win by
the same factor. It needs matplotlib.
"""

import argparse
import importlib.util
import json
import math
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import FLOORS, LIBRARIES_ONLY, Rows, microseconds
from peers import TORCH_MODES, XLA_FLAGS
from workloads import TCCG, WORKLOADS

UNTUNED, TUNED, FLOOR = "dotrt untuned", "dotrt tuned", "H100 floor"
LIBRARIES = "dotrt, libraries only"
BLUE, GREY = "#0072b2", "#555555"

# Every series has a mark of its own, so that none depends on its colour.
PEER_MARKS = [("s", "#d55e00"), ("D", "#e69f00"), ("^", "#009e73"), ("v", "#cc79a7"), ("X", GREY)]
STYLES: dict[str, dict[str, Any]] = {
    UNTUNED: {"marker": "o", "color": BLUE, "markerfacecolor": "none", "markersize": 10},
    TUNED: {"marker": "o", "color": BLUE, "markersize": 6, "zorder": 3},
    LIBRARIES: {"marker": "+", "color": BLUE, "markersize": 7},
    **{
        peer: {"marker": marker, "color": colour, "markersize": 5}
        for peer, (marker, colour) in zip([*XLA_FLAGS, *TORCH_MODES], PEER_MARKS, strict=True)
    },
    FLOOR: {"marker": "|", "color": "black", "markersize": 12, "markeredgewidth": 1.5},
}


@dataclass(frozen=True)
class Line:
    label: str
    best_us: float | None  # of the peers; None if none of them has a time
    times: dict[str, float]  # by series
    note: str = ""
    is_mean: bool = False


# ---- What is shown -------------------------------------------------------------------------------


def failure_note(failed: list[str]) -> str:
    """Several peers are only counted, since their names would crowd out the chart."""
    names = [name for name in failed if name != "dotrt"]
    if len(names) > 1:
        names = [f"{len(names)} peers"]
    if "dotrt" in failed:
        names.insert(0, "dotrt")
    return f"{' and '.join(names)} failed" if names else ""


def workload_line(rows: Rows, name: str) -> Line:
    own = {peer: row for (peer, workload), row in rows.items() if workload == name}
    times = {peer: us for peer, row in own.items() if (us := microseconds(row))}
    failed = [peer for peer in own if peer not in times]
    ours, libraries = times.pop("dotrt", None), times.pop(LIBRARIES_ONLY, None)
    best_us = min(times.values(), default=None)

    if libraries:
        times[LIBRARIES] = libraries
    if ours:
        times[UNTUNED] = own["dotrt"]["untuned_us"]
    if ours and own["dotrt"]["tuned"]:
        times[TUNED] = ours
    if FLOORS.get(name, "-") != "-":
        times[FLOOR] = float(FLOORS[name])
    return Line(name, best_us, times, failure_note(failed))


def mean_line(lines: list[Line]) -> Line:
    """Over the workloads on which dotrt can be compared, of the series that have all of those."""
    known = [line for line in lines if line.best_us and UNTUNED in line.times]
    note = f"{len(known)} of {len(lines)}" if len(known) < len(lines) else ""
    if not known:
        return Line("geometric mean", None, {}, note, is_mean=True)

    times = {
        series: statistics.geometric_mean(line.times[series] for line in known)
        for series in STYLES
        if all(series in line.times for line in known)
    }
    if [line.label for line in known] == [workload.name for workload in TCCG]:
        times[FLOOR] = float(FLOORS["tccg"])

    best_us = statistics.geometric_mean(line.best_us for line in known if line.best_us)
    return Line("geometric mean", best_us, times, note, is_mean=True)


def chart_lines(rows: Rows) -> list[Line]:
    present = {workload for _, workload in rows}
    lines: list[Line] = []

    for suite in (WORKLOADS, TCCG):
        members = [workload_line(rows, w.name) for w in suite if w.name in present]
        lines += [*members, mean_line(members)] if len(members) > 1 else members
    return lines


def title(rows: Rows) -> str:
    for (peer, _), row in rows.items():
        if peer == "dotrt" and "error" not in row:
            return f"dotrt and its peers on {row['device']}"
    return "dotrt has no time"


# ---- Drawing -------------------------------------------------------------------------------------


def draw_marks(axes: Any, lines: list[Line]) -> float:
    """Returns the largest factor by which a mark is away from the best peer."""
    furthest = 2.0

    for series, style in STYLES.items():
        points = {
            y: line.times[series] / line.best_us
            for y, line in enumerate(lines)
            if line.best_us and series in line.times
        }
        if points:
            axes.plot(list(points.values()), list(points), linestyle="", label=series, **style)
            furthest = max(furthest, *points.values(), 1 / min(points.values()))
    return furthest


def draw_scale(axes: Any, furthest: float) -> None:
    reach = math.log2(furthest) + 0.25
    step = math.ceil(reach / 6)
    powers = [power for power in range(-int(reach), int(reach) + 1) if power % step == 0]

    axes.set_xscale("log", base=2)
    axes.set_xlim(2**-reach, 2**reach)
    axes.set_xticks([2**p for p in powers], [f"1/{2**-p}" if p < 0 else f"{2**p}" for p in powers])
    axes.minorticks_off()
    axes.set_xlabel("faster   ←   time over the best peer's   →   slower")
    axes.axvline(1, color=GREY, linewidth=1, zorder=1)
    axes.grid(color="#e6e6e6", linewidth=0.6)


def draw_labels(axes: Any, lines: list[Line]) -> None:
    axes.set_yticks(range(len(lines)), [line.label for line in lines])
    axes.set_ylim(len(lines) - 0.5, -0.5)
    axes.tick_params(length=0)

    for y, line in enumerate(lines):
        best = f"{line.best_us:.1f} µs" if line.best_us else "no time"
        text = f"{best} ({line.note})" if line.note else best
        axes.text(1.015, y, text, transform=axes.get_yaxis_transform(), va="center", color=GREY)
        if line.is_mean:
            axes.axhspan(y - 0.5, y + 0.5, color="#f0f0f0", zorder=0)
            axes.get_yticklabels()[y].set_fontweight("bold")

    axes.text(1.015, 1, "best peer", transform=axes.transAxes, va="bottom", color=GREY)


def write_chart(rows: Rows, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    lines = chart_lines(rows)

    # With a fixed salt and no date, the same rows give the same file.
    with rc_context({"font.size": 9, "svg.hashsalt": "dotrt", "axes.axisbelow": True}):
        figure = Figure(figsize=(9, 1.7 + 0.24 * len(lines)), layout="constrained")
        axes = figure.subplots()

        draw_scale(axes, draw_marks(axes, lines))
        draw_labels(axes, lines)
        figure.suptitle(title(rows))
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside lower center", ncols=4, frameon=False)
        figure.savefig(path, metadata={"Date": None})


# ---- The command ---------------------------------------------------------------------------------


def chart_path(text: str) -> Path:
    """Refuses a chart that cannot be written now, rather than after minutes on the GPU."""
    path = Path(text)
    if path.suffix not in (".svg", ".png"):
        raise argparse.ArgumentTypeError(f"{path} does not end in .svg or .png")
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{path} is not a file in a folder that exists")
    if not importlib.util.find_spec("matplotlib"):
        raise argparse.ArgumentTypeError("a chart needs matplotlib 3.7 or later; install it")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", type=Path, metavar="ROWS", help="from compare.py --json")
    parser.add_argument("chart", type=chart_path, metavar="FILE.svg", help="or FILE.png")
    options = parser.parse_args()

    try:
        parsed = map(json.loads, options.rows.read_text().strip().splitlines())
        rows = {(row["peer"], row["workload"]): row for row in parsed}
        has_workloads = bool(chart_lines(rows))
    except OSError as error:
        sys.exit(f"cannot read {options.rows}: {error.strerror}")
    except (ValueError, TypeError, KeyError):
        has_workloads = False

    if not has_workloads:
        sys.exit(f"{options.rows} does not hold the rows of compare.py --json")
    write_chart(rows, options.chart)


if __name__ == "__main__":
    main()
