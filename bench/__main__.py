"""Times dotrt beside its peers on the same inputs, and prints Markdown tables.

    python3 -m bench workloads tccg --json run.json       beside each case's best peers
    python3 -m bench production --only 'int4*' --peers all
    python3 -m bench --from-json run.json --write-docs    needs no GPU
    python3 -m bench --compare old.json new.json

The dotrt that is timed is the package that Python imports, so PYTHONPATH selects another build.
The exit status is 1 if a runner failed. docs/performance.md has the method.
"""

import argparse
import json
import os
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from .chart import CHARTED_SUITES, write_chart
from .report import Row, by_suite, comparison, read_rows, speed_up, suite_report, with_tables
from .suites import SUITES, load_suite
from .workers import Settings, run_suite

DOCS = Path(__file__).parents[1] / "docs"
PEERS = [
    *("eager", "inductor", "inductor-tuned", "inductor-max", "xla", "xla-concurrent", "xla-cudnn"),
    *("cudnn", "flash", "flex", "cublas-bf16", "cublaslt", "tinygemm", "humming", "libraries"),
]


def parse_options() -> argparse.Namespace:
    """Refuses a mistake now, rather than after minutes on the GPU."""
    parser = argparse.ArgumentParser(
        "python3 -m bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"from {', '.join(SUITES)}")
    add("--only", action="append", metavar="CASE", help="a name or a shell pattern; may repeat")
    add("--peers", default="best", metavar="NAME,...", help="or best (the default), all or none")
    add("--tune", action="store_true", help="time dotrt's tuned plans too")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--seed", type=int, default=1, metavar="N", help="of the seeded suites (default: 1)")
    add("--jobs", type=int, default=min(16, os.cpu_count() or 1), help="cases compiled at once")
    add("--timeout", type=float, default=300, help="seconds to compile a case, or to time it")
    add("--json", type=Path, metavar="FILE", help="append each case's row as soon as it is timed")
    add("--from-json", type=Path, nargs="+", default=[], metavar="FILE", help="report saved runs")
    add("--write-docs", action="store_true", help="update docs/performance.md and its chart")
    add("--compare", type=Path, nargs=2, metavar=("OLD", "NEW"), help="dotrt's times in two runs")
    options = parser.parse_intermixed_args()
    options.peers = options.peers.split(",")

    if bool(options.compare) == bool(options.suites or options.from_json):
        parser.error("give suites or --from-json, or else --compare")
    for names, known in (
        (options.suites, SUITES),
        (options.peers, ["best", "all", "none", *PEERS]),
    ):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"'{unknown[0]}' is not one of {', '.join(known)}")
    if options.jobs < 1 or not 0 < options.timeout < 1e6:
        parser.error("--jobs must be at least 1, and --timeout between 0 and a million")
    return options


def chosen_cases(options: argparse.Namespace) -> dict[str, list[str]]:
    suites = {suite: load_suite(suite, options.seed) for suite in options.suites}
    for pattern in options.only or []:
        if not any(fnmatchcase(name, pattern) for names in suites.values() for name in names):
            raise ValueError(f"no case of these suites matches '{pattern}'")

    patterns = options.only or ["*"]
    return {
        suite: [name for name in names if any(fnmatchcase(name, p) for p in patterns)]
        for suite, names in suites.items()
    }


def run(options: argparse.Namespace) -> list[Row]:
    cases = {suite: names for suite, names in chosen_cases(options).items() if names}
    devices = {suite: "cpu" if suite == "cpu" else options.device for suite in cases}
    if "cuda" in devices.values() and not sys.modules["torch"].cuda.device_count():
        raise ValueError("PyTorch finds no GPU; --device cpu runs without one")

    rows = []
    with Path(options.json or os.devnull).open("a") as saved:
        for suite, names in cases.items():
            shared = options.peers, options.tune, options.seed, options.jobs, options.timeout
            for row in run_suite(Settings(suite, devices[suite], *shared), names):
                rows.append(row)
                print(json.dumps(row), file=saved, flush=True)
                print(row["case"], row["us"], row["failed"] or "", file=sys.stderr)
    return rows


def write_docs(rows: list[Row]) -> None:
    page = DOCS / "performance.md"
    page.write_text(with_tables(page.read_text(), rows))

    # A chart of one suite would replace the chart of both.
    if {row["suite"] for row in rows if speed_up(row)}.issuperset(CHARTED_SUITES):
        write_chart(rows, DOCS / "speed.svg")


def main() -> int:
    options = parse_options()
    if options.compare:
        print(comparison(*(read_rows([path]) for path in options.compare)))
        return 0

    everything = read_rows(options.from_json) + run(options)
    rows = list({(row["suite"], row["case"]): row for row in everything}.values())
    for suite, own in by_suite(rows).items():
        print(f"## {suite}\n\n{suite_report(own)}")

    if options.write_docs:
        write_docs(rows)
    return int(any(row["failed"] for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"bench: {error}")
