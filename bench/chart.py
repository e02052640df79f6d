"""Draws each case's speed-up over its best peer. The axis is logarithmic, so that a loss looks as
large as a win by the same factor."""

import math
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from .report import Row, by_suite, speed_up

CHARTED_SUITES = ("workloads", "production")
WIN, LOSS = "#0072b2", "#d55e00"


def draw_suite(axes: Any, suite: str, ratios: dict[str, float]) -> None:
    ratios = ratios | {"geometric mean": geometric_mean(ratios.values())}
    lengths = [math.log2(ratio) for ratio in ratios.values()]

    bars = axes.barh(list(ratios), lengths, color=[WIN if x >= 0 else LOSS for x in lengths])
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=3)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_ylim(len(ratios) - 0.4, -0.6)
    axes.margins(x=0.1)
    axes.use_sticky_edges = False
    axes.set_title(suite, loc="left", fontweight="bold")
    axes.get_yticklabels()[-1].set_fontweight("bold")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.xaxis.set_major_formatter(lambda x, _: f"{2**x:g}" if x >= 0 else f"1/{2**-x:g}")


def write_chart(rows: list[Row], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    timed = by_suite(row for row in rows if speed_up(row))
    suites = {
        suite: {row["case"]: speed_up(row) or 0 for row in timed[suite]}
        for suite in CHARTED_SUITES
        if suite in timed
    }
    heights = [len(ratios) + 1 for ratios in suites.values()]

    # With a fixed salt and no date, the same rows give the same file.
    with rc_context({"font.size": 9, "svg.hashsalt": "dotrt", "svg.fonttype": "none"}):
        figure = Figure(figsize=(8, 1.2 + 0.2 * sum(heights)), layout="constrained")
        panels = figure.subplots(len(suites), sharex=True, squeeze=False, height_ratios=heights)

        for (axes,), (suite, ratios) in zip(panels, suites.items(), strict=True):
            draw_suite(axes, suite, ratios)
        figure.supxlabel("slower   ←   dotrt's speed-up over the best peer, untuned   →   faster")
        figure.savefig(path, metadata={"Date": None})
