"""Times dotrt and its peers on the same GPU, one after the other, and prints Markdown tables.

    python3 bench/compare.py                                the 16 main workloads, beside torch
    python3 bench/compare.py --peers best --untuned tccg    the 24 contractions, beside the best

A peer's time is the smaller of its graph and eager times; timing.py states the method. dotrt is
timed untuned, tuned, and untuned with no generated products. A time counts only if that plan's
values pass the check. The exit status is 1 if any measurement failed.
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
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from chart import chart_path, write_chart
from common import (
    BEST_PEERS,
    CHECKS_AT_ONCE,
    FLOORS,
    LIBRARIES_ONLY,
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
from peers import TORCH_MODES, XLA_FLAGS
from timing import Row, rest_before, typical_row
from workloads import TCCG, WORKLOADS, Workload, select

PEERS = [*XLA_FLAGS, *TORCH_MODES]
PEERS_SCRIPT = Path(__file__).with_name("peers.py")
LIBRARIES = re.compile(r"jax|jaxlib|torch|triton|nvidia-cublas.*")
SHORTCUTS = ["--allow-tf32", "--allow-fast-fp8"]  # XLA takes both by default
STAGES = ("cold", "untuned", "tuning", "warm", "tuned")
SPEED_STAGES = ("untuned", "tuned")  # the others only say how long it takes to get ready
UNDECIDED = "no element differs"
CHAIN_TOLERANCE = 2**-8  # of the scale: a few roundings to TF32

Check = Future[subprocess.CompletedProcess[str]]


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
    peer: str
    command: Path
    programs: Path
    caches: Path
    tunes: bool

    def run(self, workload: Workload, *words: str | Path) -> subprocess.CompletedProcess[str]:
        """Each workload has a cache of its own, which starts empty. NVRTC's is off."""
        cache = self.caches / self.peer / workload.name
        options = ["--device", "cuda", "--input-scale", str(workload.input_scale), *SHORTCUTS]
        options += solver_words(generated=self.peer != LIBRARIES_ONLY)

        settings = [f"DOTRT_CACHE={cache}", "CUDA_CACHE_DISABLE=1"]
        program = program_path(self.programs, workload)
        return run(["env", *settings, self.command, *words, program, *options])

    def bench(self, workload: Workload, *words: str | Path) -> Row:
        rest_before(workload)
        process = self.run(workload, "bench", "--json", *words)
        row = timed_rows(process.stdout).get(workload.name)
        if not row or process.returncode:
            return failed_row(self.peer, workload, process)
        return {**row, "peer": self.peer}

    def stages(self, times_readiness: bool) -> dict[str, list[str | Path]]:
        """The words for each of the processes that measure a workload."""
        stages: dict[str, list[str | Path]] = {"untuned": []}
        if times_readiness:
            stages |= {"cold": [WARM_UP], "warm": [WARM_UP]}
        if self.tunes:
            stages |= {"tuning": ["--tune"], "tuned": ["--use-tuning"]}
        return stages

    def check(self, workload: Workload, words: list[str]) -> subprocess.CompletedProcess[str]:
        """No error bound survives a long chain in one kernel. Its results are then compared with
        those of separate steps, which can be checked one by one."""
        process = self.run(workload, "run", "--check", *words)
        if UNDECIDED not in process.stderr:
            return process

        with tempfile.TemporaryDirectory() as folder:
            checked = Path(folder) / "results.safetensors"
            stepwise: list[str | Path] = [
                "--check",
                "--disable-pass",
                "chains",
                "--output",
                checked,
            ]
            if (process := self.run(workload, "run", *stepwise)).returncode:
                return process

            expected: list[str | Path] = ["--expect", checked, "--tolerance", str(CHAIN_TOLERANCE)]
            return self.run(workload, "run", *expected, *words)

    def start_checks(self, pool: ThreadPoolExecutor, workload: Workload) -> list[Check]:
        """They see the same inputs and the same plans as the timed runs."""
        tunings = [[], ["--use-tuning"]] if self.tunes else [[]]
        return [pool.submit(self.check, workload, words) for words in tunings]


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


def join_stages(stages: dict[str, Row]) -> Row:
    if failures := [row for row in stages.values() if "error" in row]:
        return failures[0]

    untuned = stages["untuned"]
    last = stages.get("tuned", untuned)
    row = {
        **stages.get("cold", untuned),
        "tuned": "tuned" in stages,
        "us": last["us"],
        "repeats_us": last.get("repeats_us"),
        "untuned_us": untuned["us"],
        "untuned_repeats_us": untuned.get("repeats_us"),
    }
    if "warm" in stages:
        row |= {"cold_s": stages["cold"]["compile_s"], "warm_s": stages["warm"]["compile_s"]}
    if "tuning" in stages:
        row["tune_s"] = stages["tuning"]["tune_s"]
    return row


def time_cases(cases: list[tuple[Dotrt, Workload]], times_readiness: bool) -> list[Row]:
    """A hot card is slower, and a peer finds it rested after compiling. So each stage takes all the
    workloads before the next begins, which spreads out the runs of each large product."""
    results: list[dict[str, Row]] = [{} for _ in cases]

    for stage in STAGES:
        for (dotrt, workload), own in zip(cases, results, strict=True):
            if (words := dotrt.stages(times_readiness).get(stage)) is not None:
                bench = partial(dotrt.bench, workload, *words)
                own[stage] = typical_row(workload, bench) if stage in SPEED_STAGES else bench()
    return list(map(join_stages, results))


def measure_dotrt(options: argparse.Namespace, workloads: list[Workload]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        programs = options.programs or export_programs(folder)
        variants = [
            Dotrt("dotrt", options.dotrt, programs, folder, tunes=not options.untuned),
            Dotrt(LIBRARIES_ONLY, options.dotrt, programs, folder, tunes=False),
        ]
        cases = [(dotrt, workload) for dotrt in variants for workload in workloads]
        rows = time_cases(cases, not options.untuned)

        # The checks take seconds of host time each, so they run side by side, apart from timing.
        with ThreadPoolExecutor(CHECKS_AT_ONCE) as pool:
            checks = [dotrt.start_checks(pool, workload) for dotrt, workload in cases]

    for (dotrt, workload), row, own in zip(cases, rows, checks, strict=True):
        failures = [check.result() for check in own if check.result().returncode]
        yield failed_row(dotrt.peer, workload, failures[0]) if failures else row


def measure_all(options: argparse.Namespace, workloads: list[Workload]) -> Iterator[Row]:
    yield from measure_dotrt(options, workloads)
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
    rows: Rows, workloads: list[Workload], peer: str, ours: dict[str, list[float | None]]
) -> Iterator[list[str]]:
    chosen = [fastest_row(rows, workload, peer) for workload in workloads]
    times = [microseconds(row) for row in chosen]

    if peer == "best":
        yield ["best peer", *(row["peer"] for row in chosen), ""]
    yield numbers_column(f"{peer} us", times, 1)
    for title, own in ours.items():
        yield numbers_column(f"{title} speed-up", list(map(ratio, times, own)), 2)


def cost_column(
    title: str, rows: list[list[Row]], key: str, digits: int, unit: float = 1
) -> list[str]:
    def cell(own: list[Row]) -> str:
        return " / ".join(number(row[key] / unit if key in row else None, digits) for row in own)

    return [title, *map(cell, rows)]


def speed_columns(
    rows: Rows, workloads: list[Workload], options: argparse.Namespace
) -> Iterator[list[str]]:
    dotrt = [rows["dotrt", workload.name] for workload in workloads]
    ours = {
        "libraries": [microseconds(rows[LIBRARIES_ONLY, w.name]) for w in workloads],
        "untuned": [row.get("untuned_us") for row in dotrt],
    }
    if not options.untuned:
        ours["tuned"] = [microseconds(row) for row in dotrt]

    mean_floor = FLOORS["tccg"] if workloads == TCCG else ""
    yield ["workload", *(workload.name for workload in workloads), "geometric mean"]
    yield ["H100 floor us", *(FLOORS.get(w.name, "") for w in workloads), mean_floor]

    for title, times in ours.items():
        yield numbers_column(f"{title} us", times, 1)
    for peer in options.peers:
        yield from peer_columns(rows, workloads, peer, ours)


def cost_columns(rows: Rows, workloads: list[Workload]) -> Iterator[list[str]]:
    """A cell has the default plan's figure, and then the one for the libraries alone."""
    ours = [[rows[peer, w.name] for peer in ("dotrt", LIBRARIES_ONLY)] for w in workloads]

    yield ["workload", *(workload.name for workload in workloads)]
    yield cost_column("launches", ours, "launches", 0)
    yield cost_column("launch us", ours, "launch_us", 1)
    yield cost_column("temp MiB", ours, "temp_bytes", 0, 2**20)
    yield cost_column("plan ms", ours, "plan_s", 1, 1e-3)
    yield cost_column("cold ms", ours, "cold_s", 0, 1e-3)
    yield cost_column("warm ms", ours, "warm_s", 0, 1e-3)
    yield cost_column("tune s", [own[:1] for own in ours], "tune_s", 1)


def spread_columns(
    rows: Rows, workloads: list[Workload], options: argparse.Namespace
) -> Iterator[list[str]]:
    """The least and the greatest of the repeated timings."""

    def column(title: str, own: list[Row], key: str = "repeats_us") -> list[str]:
        spreads = [row.get(key) for row in own]
        return [title, *(f"{min(us):.0f} to {max(us):.0f}" if us else "-" for us in spreads)]

    dotrt = [rows["dotrt", w.name] for w in workloads]

    yield ["workload", *(workload.name for workload in workloads)]
    yield column("libraries us", [rows[LIBRARIES_ONLY, w.name] for w in workloads])
    yield column("untuned us", dotrt, "untuned_repeats_us")
    if not options.untuned:
        yield column("tuned us", dotrt)
    for peer in options.peers:
        yield column(f"{peer} us", [fastest_row(rows, w, peer) for w in workloads])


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
    print(f"GPU: {describe_gpu()}. Libraries: {describe_libraries()}.\n")

    for suite in (WORKLOADS, TCCG):
        if members := [workload for workload in workloads if workload in suite]:
            print_table(list(speed_columns(rows, members, options)))
            if not options.untuned:
                print_table(list(cost_columns(rows, members)))

    if repeated := [workload for workload in workloads if workload.is_power_limited]:
        print_table(list(spread_columns(rows, repeated, options)))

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
        "--untuned", action="store_true", help="leave out tuning, and the times to get ready"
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
