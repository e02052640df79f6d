"""What compare.py and match_jax.py share: their options, and how they report a failed command."""

import argparse
import os
import subprocess
from pathlib import Path

from workloads import Workload, select


def make_parser(description: str | None, default_workloads: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "prefixes",
        nargs="*",
        metavar="PREFIX",
        help=f"run the workloads whose names start so (default: {default_workloads})",
    )
    parser.add_argument(
        "--dotrt",
        type=Path,
        metavar="PATH",
        default=Path(__file__).parent / "../build/dotrt",
        help="the command (default: build/dotrt)",
    )
    parser.add_argument(
        "--programs",
        type=Path,
        metavar="DIR",
        help="a folder of NAME.mlir files (default: export them with JAX)",
    )
    return parser


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Refuses a mistake now, rather than after minutes on the GPU."""
    options = parser.parse_intermixed_args()
    options.dotrt = options.dotrt.resolve()

    if not options.dotrt.is_file() or not os.access(options.dotrt, os.X_OK):
        parser.error(f"{options.dotrt} is not a command; run ./dev build")
    if options.programs and not options.programs.is_dir():
        parser.error(f"{options.programs} is not a folder")
    for prefix in options.prefixes:
        if not select([prefix]):
            parser.error(f"no workload's name starts with '{prefix}'")
    return options


def program_path(folder: Path, workload: Workload) -> Path:
    return folder / f"{workload.name}.mlir"


def failure_reason(process: subprocess.CompletedProcess[str]) -> str:
    last_lines = process.stderr.strip().splitlines()[-1:]
    return ": ".join([f"exit status {process.returncode}", *last_lines])
