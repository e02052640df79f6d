"""Turns rows into Markdown tables. This module needs no framework and no GPU.

A row is one case's outcome, and one line of a saved run. It has the `suite`, the `case`, and by
runner the time in `us`, the relative `error`, the seconds until it was `ready_s`, or why it
`failed`.
"""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Row = dict[str, Any]


def read_rows(paths: Iterable[Path]) -> list[Row]:
    """A later row of a case replaces an earlier one, so a case can be run again by itself."""
    rows = {}
    for path in paths:
        for number, line in enumerate(path.read_text().splitlines(), 1):
            try:
                row = json.loads(line)
                rows[row["suite"], row["case"]] = row | {k: dict(row[k]) for k in ("us", "failed")}
            except (ValueError, TypeError, KeyError):
                raise ValueError(f"{path}:{number} is not a row that --json wrote") from None
    return list(rows.values())


def by_suite(rows: Iterable[Row]) -> dict[str, list[Row]]:
    suites: dict[str, list[Row]] = {}
    for row in rows:
        suites.setdefault(row["suite"], []).append(row)
    return suites


def best_peer(row: Row) -> str | None:
    peers: list[str] = [name for name in row["us"] if not name.startswith("dotrt")]
    return min(peers, key=row["us"].get, default=None)


def speed_up(row: Row, runner: str = "dotrt") -> float | None:
    peer = best_peer(row)
    return row["us"][peer] / row["us"][runner] if peer and runner in row["us"] else None


def markdown(titles: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rules = ["---", *(["---:"] * (len(titles) - 1))]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (titles, rules, *lines))


def column(title: str, values: Sequence[float | None], digits: int) -> list[str]:
    """Ends with the geometric mean, and says so if the mean leaves rows out."""
    known = [value for value in values if value]
    mean = f"{geometric_mean(known):.{digits}f}" if known else "-"
    if 0 < len(known) < len(values):
        mean += f" (of {len(known)})"
    return [title, *(f"{value:.{digits}f}" if value else "-" for value in values), mean]


def case_table(rows: list[Row]) -> str:
    ours = sorted({name for row in rows for name in row["us"] if name.startswith("dotrt")})
    columns = [["Case", *(row["case"] for row in rows), "geometric mean"]]

    if any(row.get("floor_us") for row in rows):
        columns.append(column("H100 floor us", [row.get("floor_us") for row in rows], 0))
    columns += [column(f"{name} us", [row["us"].get(name) for row in rows], 1) for name in ours]

    if any(map(best_peer, rows)):
        columns.append(["Best peer", *(best_peer(row) or "-" for row in rows), ""])
        columns.append(column("Its us", [row["us"].get(best_peer(row)) for row in rows], 1))
        for name in ours:
            title = "Speed-up" if name == "dotrt" else f"Speed-up, {name}"
            columns.append(column(title, [speed_up(row, name) for row in rows], 2))

    titles, *lines = zip(*columns, strict=True)
    return markdown(titles, lines)


def family_table(rows: list[Row]) -> str:
    """The sweep has too many programs to list."""
    families: dict[str, list[tuple[float, str]]] = {}
    for row in rows:
        for runner in ("dotrt", "dotrt-tuned"):
            if ratio := speed_up(row, runner):
                family = row["case"].rpartition("_")[0] + runner.replace("dotrt", "")
                families.setdefault(family, []).append((ratio, row["description"]))

    lines = []
    for family, pairs in families.items():
        ratios = [ratio for ratio, _ in pairs]
        figures = [f"{f(ratios):.2f}" for f in (geometric_mean, max, min)]
        lines.append([family, str(len(pairs)), *figures, f"`{min(pairs)[1]}`"])
    return markdown(["Family", "Programs", "Geometric mean", "Best", "Worst", "Worst case"], lines)


def suite_report(rows: list[Row]) -> str:
    ratios = {row["case"]: ratio for row in rows if (ratio := speed_up(row))}
    parts = [family_table(rows) if rows[0]["suite"] == "sweep" and ratios else case_table(rows)]
    setups = sorted({row["setup"] for row in rows if "setup" in row})
    notes = [f"Measured on {setup}." for setup in setups]

    if ratios:
        losses, worst = sum(r < 0.97 for r in ratios.values()), min(ratios, key=ratios.__getitem__)
        notes.append(
            f"dotrt is more than 3% slower than the best peer in {losses} of {len(ratios)} cases.\n"
            f"Its lowest speed-up is {ratios[worst]:.2f}, in `{worst}`."
        )
    failures = [
        f"- `{row['case']}`: {runner} failed: {reason}"
        for row in rows
        for runner, reason in row["failed"].items()
    ]
    return "\n".join(parts + ["\n".join(lines) + "\n" for lines in (notes, failures) if lines])


def comparison(old_rows: list[Row], new_rows: list[Row]) -> str:
    """dotrt's times in two runs, for each suite and each of dotrt's runners."""
    old = {(row["suite"], row["case"]): row["us"] for row in old_rows}
    parts = []

    for suite, rows in by_suite(new_rows).items():
        times = {row["case"]: (old.get((suite, row["case"]), {}), row["us"]) for row in rows}
        runners = {name for before, _ in times.values() for name in before}

        for runner in sorted(name for name in runners if name.startswith("dotrt")):
            pairs = [(before.get(runner), after.get(runner)) for before, after in times.values()]
            ratios = [after / before if before and after else None for before, after in pairs]
            titles, *lines = zip(
                [f"{suite}, {runner}", *times, "geometric mean"],
                column("Old us", [before for before, _ in pairs], 1),
                column("New us", [after for _, after in pairs], 1),
                column("New over old", ratios, 3),
                strict=True,
            )
            if known := [(r, case) for r, case in zip(ratios, times, strict=True) if r]:
                ratio, case = max(known)
                lines.append((f"worst: {case}", "", "", f"{ratio:.3f}"))
            parts.append(markdown(titles, lines))

    if not parts:
        raise ValueError("the two runs have no time of dotrt's in common")
    return "\n".join(parts)


def with_tables(page: str, rows: list[Row]) -> str:
    """Replaces the text between the markers of each suite that has rows."""
    for suite, own in by_suite(rows).items():
        start, end = f"<!-- bench {suite} -->", "<!-- end -->"
        found = re.search(f"{re.escape(start)}.*?{end}", page, re.DOTALL)
        if not found:
            raise ValueError(f"the page has no marker {start}")
        page = f"{page[: found.start()]}{start}\n\n{suite_report(own)}\n{end}{page[found.end() :]}"
    return page
