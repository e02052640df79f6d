"""Turns rows into Markdown tables. This module needs no framework and no GPU.

A row is one case's outcome, and one line of a saved run. It has the `suite`, the `case`, and by
runner the time in `us`, the relative `error`, the seconds until it was `ready_s`, or why it
`failed`. Some suites add the `f64_error` of a sample, and why a peer was `left_out`.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Row = dict[str, Any]

# For single products: a loss is a speed-up below the ratio, where dotrt takes longer than the time.
LOSS_RATIO, LOSS_US = 0.85, 5
LARGE_MULTIPLICATIONS = 1 << 30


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


def family_table(rows: list[Row], total: str = "") -> str:
    """A case is named after its family. `total` names a further line, which has every case."""
    families: dict[str, list[tuple[float, str]]] = {}
    for row in rows:
        for runner in ("dotrt", "dotrt-tuned"):
            if ratio := speed_up(row, runner):
                for family in filter(None, (total, row["case"].rpartition("_")[0])):
                    title = family + runner.replace("dotrt", "")
                    families.setdefault(title, []).append((ratio, row["description"]))

    lines = []
    for family, pairs in families.items():
        ratios = [ratio for ratio, _ in pairs]
        figures = [f"{f(ratios):.2f}" for f in (geometric_mean, max, min)]
        lines.append([family, str(len(pairs)), *figures, f"`{min(pairs)[1]}`"])
    return markdown(["Family", "Programs", "Geometric mean", "Best", "Worst", "Worst case"], lines)


def product_groups(row: Row) -> list[str]:
    kind, element = row["kind"], row["type"]
    groups = ["all", kind, f"{kind}, {element}"]

    if kind == "gemm" and element in ("f16", "bf16"):
        groups.append("gemm, 16 bits")
    if kind == "gemm" and element == "f32" and row["multiplications"] >= LARGE_MULTIPLICATIONS:
        groups.append("gemm, f32, large")
    return groups


def product_means(rows: list[Row], runners: list[str]) -> str:
    def mean(members: Iterable[Row], runner: str = "dotrt") -> str:
        ratios = [ratio for row in members if (ratio := speed_up(row, runner))]
        return f"{geometric_mean(ratios):.2f}" if ratios else "-"

    groups: dict[str, list[Row]] = {}
    for row in rows:
        for group in product_groups(row):
            groups.setdefault(group, []).append(row)

    lines = []
    for group, own in sorted(groups.items()):
        places = [mean(row for row in own if row["in_l2"] == place) for place in (True, False)]
        lines.append([group, str(len(own)), *(mean(own, runner) for runner in runners), *places])
    return markdown(["Products", "Cases", *runners, "dotrt in L2", "dotrt out of L2"], lines)


def product_losses(rows: list[Row], runners: list[str]) -> str:
    def lowest_ratio(row: Row) -> float:
        slow = [runner for runner in runners if row["us"].get(runner, 0) > LOSS_US]
        return min((speed_up(row, runner) or 1 for runner in slow), default=1)

    def cells(row: Row) -> list[str]:
        times = [f"{row['us'][r]:.1f}" if r in row["us"] else "-" for r in ("eager", *runners)]
        ratio = f"{lowest_ratio(row):.2f}"
        return [row["case"], ratio, *times, f"`{row['description']}`", row["plan"]]

    def count_products(cases: list[Row]) -> int:
        return len({row["case"].rpartition("_")[0] for row in cases})

    losses = sorted((row for row in rows if lowest_ratio(row) < LOSS_RATIO), key=lowest_ratio)
    summary = (
        f"{count_products(losses)} of {count_products(rows)} products take over {LOSS_US} us and "
        f"are below {LOSS_RATIO} times PyTorch, in {len(losses)} of {len(rows)} cases.\n"
    )
    titles = [
        "Case",
        "Lowest",
        *(f"{r} us" for r in ("eager", *runners)),
        "Product",
        "dotrt's plan",
    ]
    return f"{summary}\n{markdown(titles, map(cells, losses))}" if losses else summary


def product_tables(rows: list[Row]) -> str:
    """The geometric means of the speed-ups, and then the losses with the worst first."""
    timed = [row for row in rows if best_peer(row)]
    runners = sorted({name for row in timed for name in row["us"] if name.startswith("dotrt")})
    parts = [product_means(timed, runners), product_losses(timed, runners)]

    if not all(row["has_library"] for row in timed):
        parts.append("The C interfaces were left out: libdotrt.so was not on the loader's path.\n")
    return "\n".join(parts)


def error_ratio(row: Row) -> float | None:
    """dotrt's error against f64, over that of the fastest peer."""
    errors = row.get("f64_error", {})
    theirs = errors.get(best_peer(row))
    return errors["dotrt"] / theirs if theirs and "dotrt" in errors else None


def drawn_tables(rows: list[Row]) -> str:
    """The speed-ups by family, any errors against f64, and the peers that could not run."""
    parts = [family_table(rows, total="all")]

    if ratios := [(ratio, row["case"]) for row in rows if (ratio := error_ratio(row))]:
        ratio, case = max(ratios)
        parts.append(
            f"dotrt's error against f64 is at most {ratio:.2f} times the best peer's, "
            f"in `{case}`.\n"
        )
    if absent := Counter(peer for row in rows for peer in row.get("left_out", {})):
        counts = ", ".join(f"{peer} in {count}" for peer, count in sorted(absent.items()))
        parts.append(f"Peers that could not run were left out: {counts} of {len(rows)} cases.\n")
    return "\n".join(parts)


# The suites that have too many cases to list.
SUMMARIES: dict[str, Callable[[list[Row]], str]] = {
    "sweep": family_table,
    "products": product_tables,
    "attention": drawn_tables,
    "quantised": drawn_tables,
}


def suite_report(rows: list[Row]) -> str:
    ratios = {row["case"]: ratio for row in rows if (ratio := speed_up(row))}
    parts = [SUMMARIES.get(rows[0]["suite"], case_table)(rows) if ratios else case_table(rows)]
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
