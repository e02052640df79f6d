"""Times dotrt and its peers on the same GPU, one after the other, and prints Markdown tables.

    python3 bench/compare.py                      the 16 main workloads, beside torch
    python3 bench/compare.py --peers best tccg    the 24 contractions, beside their best peers

A peer's time is the smaller of its graph and eager times; peers.py states the method. dotrt is
timed untuned and tuned, with its generated kernels on, and a time counts only if that plan's values
pass the check. The exit status is 1 if any measurement failed.
"""

import argparse
import importlib.metadata
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from chart import chart_path, write_chart
from common import (
    BEST_PEERS,
    CHECKS_AT_ONCE,
    FLOORS,
    WARM_UP,
    Rows,
    failure_reason,
    make_parser,
    microseconds,
    parse_options,
    print_table,
    program_path,
    solver_words,
    timed_rows,
)
from peers import TORCH_MODES, XLA_FLAGS, Row
from workloads import TCCG, WORKLOADS, Workload, select

PEERS = [*XLA_FLAGS, *TORCH_MODES]
PEERS_SCRIPT = Path(__file__).with_name("peers.py")
LIBRARIES = re.compile(r"jax|jaxlib|torch|triton|nvidia-cublas.*")


def peers_of(workload: Workload, asked: list[str]) -> list[str]:
    best = BEST_PEERS["tccg" if workload in TCCG else workload.name]
    return [peer for peer in PEERS if peer in asked or ("best" in asked and peer in best)]


# ---- Measuring -----------------------------------------------------------------------------------


def run(command: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def failed_row(peer: str, workload: Workload, process: subprocess.CompletedProcess[str]) -> Row:
    reason = failure_reason(process) if process.returncode else "it printed no time"
    return {"peer": peer, "workload": workload.name, "error": reason}


@dataclass(frozen=True)
class Dotrt:
    command: Path
    programs: Path
    caches: Path
    generated: bool

    def run(self, workload: Workload, *words: str | Path) -> subprocess.CompletedProcess[str]:
        """Each workload has a cache of its own, which starts empty. NVRTC's is off."""
        settings = [f"DOTRT_CACHE={self.caches / workload.name}", "CUDA_CACHE_DISABLE=1"]
        options = ["--device", "cuda", "--allow-tf32", "--input-scale", str(workload.input_scale)]
        options += solver_words(self.generated)
        program = program_path(self.programs, workload)
        return run(["env", *settings, self.command, *words, program, *options])

    def bench(self, workload: Workload, *words: str | Path) -> Row:
        process = self.run(workload, "bench", "--json", *words)
        row = timed_rows(process.stdout).get(workload.name)
        return row if row and process.returncode == 0 else failed_row("dotrt", workload, process)

    def measure(self, workload: Workload) -> Row:
        cold = self.bench(workload, WARM_UP)
        warm = self.bench(workload, WARM_UP)
        tuned = self.bench(workload, "--tune")

        if failures := [row for row in (cold, warm, tuned) if "error" in row]:
            return failures[0]
        return {
            **warm,
            "generated": self.generated,
            "cold_s": cold["compile_s"],
            "untuned_us": warm["us"],
            "us": tuned["us"],
            "tune_s": tuned["tune_s"],
        }

    def check(self, workload: Workload, row: Row) -> Row:
        """It sees the same inputs and the same plans as the timed runs."""
        for tuning in ([], ["--use-tuning"]):
            process = self.run(workload, "run", "--check", *tuning)
            if process.returncode:
                return failed_row("dotrt", workload, process)
        return row


def measure_peer(peer: str, workloads: list[Workload]) -> Iterator[Row]:
    """One process takes all the workloads; if one of them ends it, another takes the rest."""
    while workloads:
        process = run([sys.executable, PEERS_SCRIPT, peer, *(w.name for w in workloads)])
        rows = timed_rows(process.stdout)
        yield from (rows[w.name] for w in workloads if w.name in rows)

        workloads = [w for w in workloads if w.name not in rows]
        if workloads:
            yield failed_row(peer, workloads.pop(0), process)


def export_programs(folder: Path) -> Path:
    command = [sys.executable, str(PEERS_SCRIPT), "export", str(folder)]
    if subprocess.run(command, env={**os.environ, "JAX_PLATFORMS": "cpu"}, check=False).returncode:
        sys.exit("exporting the programs failed: install JAX, or give --programs")
    return folder


def measure_all(options: argparse.Namespace, workloads: list[Workload]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        programs = options.programs or export_programs(Path(folder))
        dotrt = Dotrt(options.dotrt, programs, Path(folder), options.generated)
        rows = [dotrt.measure(workload) for workload in workloads]

        # The checks take seconds of host time each, so they run side by side, apart from timing.
        with ThreadPoolExecutor(CHECKS_AT_ONCE) as pool:
            yield from pool.map(dotrt.check, workloads, rows)

    for peer in PEERS:
        yield from measure_peer(peer, [w for w in workloads if peer in peers_of(w, options.peers)])


# ---- Reporting -----------------------------------------------------------------------------------


def number(value: float | None, digits: int) -> str:
    return "failed" if value is None else f"{value:.{digits}f}"


def ratio(peer: float | None, dotrt: float | None) -> float | None:
    return None if peer is None or dotrt is None else peer / dotrt


def mean_cell(values: list[float | None], digits: int) -> str:
    """Says so when a failure leaves some workloads out."""
    known = [value for value in values if value is not None]
    mean = number(statistics.geometric_mean(known) if known else None, digits)
    return f"{mean} ({len(known)} of {len(values)})" if 0 < len(known) < len(values) else mean


def numbers_column(title: str, values: list[float | None], digits: int) -> list[str]:
    return [title, *(number(value, digits) for value in values), mean_cell(values, digits)]


def fastest_row(rows: Rows, workload: Workload, peer: str) -> Row:
    """A failure wins, since the peer that failed might have been the fastest."""
    candidates = [rows[name, workload.name] for name in peers_of(workload, [peer])]
    return min(candidates, key=lambda row: microseconds(row) or 0)


def peer_columns(
    rows: Rows, workloads: list[Workload], peer: str, ours: list[float | None]
) -> Iterator[list[str]]:
    chosen = [fastest_row(rows, workload, peer) for workload in workloads]
    times = [microseconds(row) for row in chosen]

    if peer == "best":
        yield ["best peer", *(row["peer"] for row in chosen), ""]
    yield numbers_column(f"{peer} us", times, 1)
    yield numbers_column("speed-up", list(map(ratio, times, ours)), 2)


def detail_column(title: str, rows: list[Row], key: str, digits: int, unit: float = 1) -> list[str]:
    return [title, *(number(row[key] / unit, digits) if key in row else "" for row in rows), ""]


def table_columns(rows: Rows, workloads: list[Workload], peers: list[str]) -> Iterator[list[str]]:
    dotrt = [rows["dotrt", workload.name] for workload in workloads]
    ours = [microseconds(row) for row in dotrt]

    yield ["workload", *(workload.name for workload in workloads), "geometric mean"]
    yield numbers_column("untuned us", [row.get("untuned_us") for row in dotrt], 1)
    yield numbers_column("dotrt us", ours, 1)
    for peer in peers:
        yield from peer_columns(rows, workloads, peer, ours)

    mean_floor = FLOORS["tccg"] if workloads == TCCG else ""
    yield ["H100 floor us", *(FLOORS.get(w.name, "") for w in workloads), mean_floor]
    yield detail_column("launches", dotrt, "launches", 0)
    yield detail_column("launch us", dotrt, "launch_us", 1)
    yield detail_column("temp MiB", dotrt, "temp_bytes", 1, 2**20)
    yield detail_column("plan ms", dotrt, "plan_s", 1, 1e-3)
    yield detail_column("cold ms", dotrt, "cold_s", 0, 1e-3)
    yield detail_column("warm ms", dotrt, "compile_s", 0, 1e-3)
    yield detail_column("tune s", dotrt, "tune_s", 1)


def describe_gpu() -> str:
    first_visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["--query-gpu=name,driver_version", "--format=csv,noheader", f"--id={first_visible}"]
    try:
        process = run(["nvidia-smi", *query])
    except OSError:
        return "unknown"
    return "unknown" if process.returncode else process.stdout.strip().replace(", ", ", driver ")


def describe_libraries() -> str:
    installed = importlib.metadata.distributions()
    found = {f"{d.name} {d.version}" for d in installed if LIBRARIES.fullmatch(d.name or "")}
    return ", ".join(sorted(found))


def print_report(rows: Rows, workloads: list[Workload], options: argparse.Namespace) -> None:
    print(f"GPU: {describe_gpu()}. Libraries: {describe_libraries()}.")
    print(f"dotrt's generated kernels are {'on' if options.generated else 'off'}.\n")

    for suite in (WORKLOADS, TCCG):
        if members := [workload for workload in workloads if workload in suite]:
            print_table(list(table_columns(rows, members, options.peers)))

    for row in rows.values():
        if "error" in row:
            print(f"- {row['peer']} failed on {row['workload']}: {row['error']}")


def peer_list(text: str) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in (*PEERS, "best")]:
        raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not best or one of {', '.join(PEERS)}")
    return names


def main() -> int:
    parser = make_parser(__doc__, "the 16 main ones; tccg selects the 24 contractions")
    parser.add_argument(
        "--peers",
        type=peer_list,
        default=["torch"],
        metavar="NAME,...",
        help=f"from {', '.join(PEERS)}, or best for each workload's fastest (default: torch)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the raw rows, one a line")
    parser.add_argument(
        "--chart", type=chart_path, metavar="FILE.svg", help="draw the times; needs matplotlib"
    )
    parser.add_argument(
        "--no-generated",
        action="store_false",
        dest="generated",
        help="turn dotrt's generated kernels off",
    )
    options = parse_options(parser)

    workloads = select(options.prefixes)
    rows: Rows = {}

    # Each row is saved as it comes, so that an interrupted run keeps what it has measured.
    with Path(options.json or os.devnull).open("w") as raw:
        for row in measure_all(options, workloads):
            rows[row["peer"], row["workload"]] = row
            print(json.dumps(row), file=raw, flush=True)
            print(row["peer"], row["workload"], number(microseconds(row), 1), file=sys.stderr)

    print_report(rows, workloads, options)
    if options.chart:
        write_chart(rows, options.chart)
    return int(any("error" in row for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
