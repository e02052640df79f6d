"""What the scripts that run dotrt share: their options, their rows of times, and their tables."""

import argparse
import json
import os
import subprocess
from pathlib import Path

from timing import Row, faster_key
from workloads import Workload, select

WARM_UP = Path(__file__).with_name("warm_up.hlo")
CHECKS_AT_ONCE = min(os.cpu_count() or 1, 16)

LIBRARIES_ONLY = "dotrt-libraries"  # the peer that is dotrt without its generated products

Rows = dict[tuple[str, str], Row]  # by peer and workload


def solver_words(generated: bool) -> list[str]:
    """What turns dotrt's generated kernels on or off. No other script spells these."""
    return [] if generated else ["--disable-pass", "products"]


# ---- Options -------------------------------------------------------------------------------------


def make_base_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--dotrt",
        type=Path,
        metavar="PATH",
        default=Path(__file__).parent / "../build/dotrt",
        help="the command (default: build/dotrt)",
    )
    return parser


def make_parser(description: str | None, default_workloads: str) -> argparse.ArgumentParser:
    parser = make_base_parser(description)
    parser.add_argument(
        "prefixes",
        nargs="*",
        metavar="PREFIX",
        help=f"run the workloads whose names start so (default: {default_workloads})",
    )
    parser.add_argument(
        "--programs",
        type=Path,
        metavar="DIR",
        help="a folder of NAME.mlir files (default: export them with JAX)",
    )
    return parser


def parse_base_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Refuses a mistake now, rather than after minutes on the GPU."""
    options = parser.parse_intermixed_args()
    options.dotrt = options.dotrt.resolve()

    if not options.dotrt.is_file() or not os.access(options.dotrt, os.X_OK):
        parser.error(f"{options.dotrt} is not a command; run ./dev build")
    return options


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parse_base_options(parser)

    if options.programs and not options.programs.is_dir():
        parser.error(f"{options.programs} is not a folder")
    for prefix in options.prefixes:
        if not select([prefix]):
            parser.error(f"no workload's name starts with '{prefix}'")
    return options


def program_path(folder: Path, workload: Workload) -> Path:
    return folder / f"{workload.name}.mlir"


# ---- Rows and tables -----------------------------------------------------------------------------


def read_best_peers() -> tuple[dict[str, list[str]], dict[str, str]]:
    lines = Path(__file__).with_name("best_peers.tsv").read_text().splitlines()
    table = [line.split("\t") for line in lines if not line.startswith("#")]
    return (
        {name: peers.split(",") for name, peers, _ in table},
        {name: floor for name, _, floor in table},
    )


BEST_PEERS, FLOORS = read_best_peers()


def timed_rows(output: str) -> dict[str, Row]:
    """The rows by workload, without whatever else a library has printed."""
    rows = {}
    for line in output.splitlines():
        try:
            row = json.loads(line)
            if row["us"] > 0:
                rows[row["workload"]] = row
        except (ValueError, TypeError, KeyError):
            continue
    return rows


def microseconds(row: Row) -> float | None:
    return None if "error" in row else float(row[faster_key(row)])


def failure_reason(process: subprocess.CompletedProcess[str]) -> str:
    last_lines = process.stderr.strip().splitlines()[-1:]
    return ": ".join([f"exit status {process.returncode}", *last_lines])


def print_table(columns: list[list[str]], text_columns: int = 1) -> None:
    """The columns after the text are numbers, which are set to the right."""
    padded = []
    for index, (title, *cells) in enumerate(columns):
        width = max(map(len, [title, *cells]))
        pad, rule = (str.ljust, "-") if index < text_columns else (str.rjust, ":")
        padded.append([pad(cell, width) for cell in (title, rule.rjust(width, "-"), *cells)])

    for line in zip(*padded, strict=True):
        print(f"| {' | '.join(line)} |")
    print()
