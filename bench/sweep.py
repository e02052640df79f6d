"""Times seeded random programs with dotrt's generated kernels on and off, and prints Markdown.

    python3 bench/sweep.py                        40 programs of each family
    python3 bench/sweep.py skinny small --tune    two families, and their tuned plans too
    python3 bench/sweep.py --estimates            the planner's estimates, which need no GPU

families.py draws the programs. As in compare.py, f32 may use TF32, and a time counts only if that
plan's values pass the check. A program that hangs is ended after --timeout, or in the check after
five times as long. The exit status is 1 if anything failed.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import CHECKS_AT_ONCE, make_base_parser, parse_base_options, print_table
from families import FAMILIES, Program, draw_program
from sweep_runner import Runner
from timing import Row

MUCH_SLOWER = 1.15

Outcome = dict[str, Row]  # of one program, by setting: off, on or tuned


# ---- Measuring -----------------------------------------------------------------------------------


def labelled(program: Program, setting: str, row: Row) -> Row:
    return {"workload": program.name, "shapes": program.shapes, "setting": setting, **row}


def examine(
    look: Callable[[str, str], Row], programs: list[Program], settings: list[str]
) -> dict[str, Outcome]:
    """A check takes seconds of host time, so they run side by side, apart from timing."""
    with ThreadPoolExecutor(CHECKS_AT_ONCE) as pool:
        rows = {(p.name, s): pool.submit(look, p.name, s) for p in programs for s in settings}
    return {
        p.name: {s: labelled(p, s, rows[p.name, s].result()) for s in settings} for p in programs
    }


def add_times(runner: Runner, programs: list[Program], outcomes: list[Outcome], tune: bool) -> None:
    names = [program.name for program in programs]
    times = {s: runner.bench(names, s) for s in (["off", "on", "tuned"] if tune else ["off", "on"])}
    tuned = examine(runner.check, programs, ["tuned"] if tune else [])

    for name, outcome in zip(names, outcomes, strict=True):
        outcome.update(tuned[name])
        for setting, row in outcome.items():
            if "error" not in row:
                row.update(times[setting][name])


def sweep(options: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, list[Outcome]]]:
    runner = Runner(
        command=options.dotrt,
        device=options.device,
        programs=options.keep or scratch,
        cache=scratch / "cache",
        timeout=options.timeout,
        tune_seconds=options.tune_seconds,
    )
    print(heading(runner, options), end="\n\n", flush=True)

    families = {
        family: [draw_program(family, options.seed, index) for index in range(options.count)]
        for family in options.families or FAMILIES
    }
    everything = [program for programs in families.values() for program in programs]
    for program in everything:
        runner.path(program.name).write_text(program.text)

    # The checks come first, since they leave the kernels in the cache.
    look = runner.estimate if options.estimates else runner.check
    examined = examine(look, everything, ["off", "on"])

    for family, programs in families.items():
        outcomes = [examined[program.name] for program in programs]
        if not options.estimates:
            add_times(runner, programs, outcomes, options.tune)
        yield family, outcomes


# ---- Reporting -----------------------------------------------------------------------------------


def heading(runner: Runner, options: argparse.Namespace) -> str:
    """Asks for the device now, so that its absence is one message and not a failure a program."""
    row = runner.probe(options.estimates)
    if "error" in row:
        sys.exit(row["error"])

    if options.estimates:
        source = f"ESTIMATES, not measurements: the planner's own figures for {row['device']}."
    else:
        source = f"Measured on {row['device']}."
    if options.device == "cpu":
        source += " The CPU has no generated kernels, so on and off are the same plan."
    return f"{source} Seed {options.seed}. A speed-up is the time off over the time on."


def ratios(outcomes: list[Outcome], key: str, over: str, under: str) -> list[tuple[float, Outcome]]:
    """In rising order, of the programs that have both figures."""
    known = [o for o in outcomes if key in o[over] and key in o[under]]
    return sorted(((o[over][key] / o[under][key], o) for o in known), key=lambda pair: pair[0])


def mean_text(pairs: list[tuple[float, Outcome]]) -> str:
    if not pairs:
        return "unknown"
    return f"{statistics.geometric_mean(r for r, _ in pairs):.2f} (geometric mean of {len(pairs)})"


def print_extremes(speed_ups: list[tuple[float, Outcome]], key: str) -> None:
    unit = key.replace("_", " ")
    lines = [["", "program", "shapes", "solvers", f"off {unit}", f"on {unit}", "speed-up"]]

    for title, (speed_up, outcome) in (("worst", speed_ups[0]), ("best", speed_ups[-1])):
        off, on = outcome["off"], outcome["on"]
        solvers = ", ".join(f"{count} {solver}" for solver, count in on["solvers"].items())
        figures = [f"{off[key]:.1f}", f"{on[key]:.1f}", f"{speed_up:.2f}"]
        lines.append([title, on["workload"], on["shapes"], solvers, *figures])

    print_table([list(column) for column in zip(*lines, strict=True)], text_columns=4)


def print_summary(family: str, outcomes: list[Outcome], options: argparse.Namespace) -> None:
    key = "estimated_us" if options.estimates else "us"
    speed_ups = ratios(outcomes, key, "off", "on")
    slower = sum(speed_up * MUCH_SLOWER < 1 for speed_up, _ in speed_ups)
    failures = [row for outcome in outcomes for row in outcome.values() if "error" in row]

    print(f"## {family}{' (estimates)' if options.estimates else ''}\n")
    print(f"- speed-up: {mean_text(speed_ups)}")
    if options.tune:
        print(f"- untuned over tuned: {mean_text(ratios(outcomes, key, 'on', 'tuned'))}")
    print(f"- more than {MUCH_SLOWER - 1:.0%} slower: {slower}")
    print(f"- with no generated kernel: {sum(not o['on']['generated'] for _, o in speed_ups)}")

    print(f"- failed: {len({row['workload'] for row in failures})} of {len(outcomes)}")
    for row in failures:
        print(f"  - {row['workload']} ({row['shapes']}), {row['setting']}: {row['error']}")
    print()

    if speed_ups:
        print_extremes(speed_ups, key)
    sys.stdout.flush()


# ---- The command ---------------------------------------------------------------------------------


def parse_arguments() -> argparse.Namespace:
    parser = make_base_parser(__doc__)
    add = parser.add_argument
    add("families", nargs="*", metavar="FAMILY", help=f"from {', '.join(FAMILIES)} (default: all)")
    add("--count", type=int, default=40, metavar="N", help="programs in a family (default: 40)")
    add("--seed", type=int, default=1, metavar="N", help="of the programs (default: 1)")
    add("--device", default="cuda", help="dotrt's device (default: cuda)")
    add("--estimates", action="store_true", help="run nothing, and report the planner's estimates")
    add("--tune", action="store_true", help="time the tuned plans too")
    add("--tune-seconds", type=float, metavar="X", help="for each program (default: dotrt's)")
    add("--timeout", type=float, default=60, metavar="X", help="seconds to time one (default: 60)")
    add("--json", type=Path, metavar="FILE", help="write the raw rows, one a line")
    add("--keep", type=Path, metavar="DIR", help="keep the programs in this folder")
    options = parse_base_options(parser)

    if unknown := [name for name in options.families if name not in FAMILIES]:
        parser.error(f"'{unknown[0]}' is not one of {', '.join(FAMILIES)}")
    for name in ("count", "timeout", "tune_seconds"):
        if (value := getattr(options, name)) is not None and not 0 < value < 1e6:
            parser.error(f"--{name.replace('_', '-')} must be above 0 and below a million")
    if options.tune and options.estimates:
        parser.error("--tune needs timing, which --estimates leaves out")
    if options.tune_seconds and not options.tune:
        parser.error("--tune-seconds needs --tune")

    try:
        if options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
        if options.json:
            options.json.open("a").close()
    except OSError as error:
        parser.error(f"cannot write {error.filename}: {error.strerror}")
    return options


def main() -> int:
    options = parse_arguments()
    has_failed = False

    # Each family is saved as it ends, so that an interrupted run keeps what it has measured.
    with (
        tempfile.TemporaryDirectory() as scratch,
        Path(options.json or os.devnull).open("w") as raw,
    ):
        for family, outcomes in sweep(options, Path(scratch)):
            for row in (row for outcome in outcomes for row in outcome.values()):
                print(json.dumps({"family": family, **row}), file=raw, flush=True)
                has_failed |= "error" in row
            print_summary(family, outcomes, options)

    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
