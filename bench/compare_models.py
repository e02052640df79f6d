"""Times whole models through the Python package and its peers, and a small einsum's host time.

    python3 bench/compare_models.py                              every model, and every runner
    python3 bench/compare_models.py gpt2 --runners dotrt,xla

dotrt is dotrt.jit, and dotrt-torch is torch.compile's back end. All are untuned but inductor-max.
timing.py states the method. A time counts only if each result is near PyTorch's in f32, and the
exit status is 1 if any measurement failed.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from compare import describe_gpu, describe_libraries, number, ratio

import dotrt

from common import print_table
from model_runners import RUNNERS, run_torch
from models import MODELS, Array, Model, Sizes
from timing import step_microseconds

# Of a result's 2-norm: bf16 has 8 bits, and each layer rounds about ten times.
TOLERANCE = 0.04

Times = dict[str, float | None]  # by runner


def reference_results(model: Model, sizes: Sizes, device: str) -> list[Array]:
    reference = run_torch(model, sizes, device)
    reference.wait(reference.launch())
    return reference.fetch()


def largest_error(actual: list[Array], expected: list[Array]) -> float:
    pairs = zip(actual, expected, strict=True)
    return float(np.max([np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs]))


def measure(name: str, runners: list[str], sizes: Sizes, device: str) -> Times:
    expected = reference_results(MODELS[name], sizes, device)
    times: Times = dict.fromkeys(runners)

    for runner_name in runners:
        torch.compiler.reset()
        try:
            runner = RUNNERS[runner_name](MODELS[name], sizes, device)
            runner.wait(runner.launch())
            error = largest_error(runner.fetch(), expected)
        except Exception as failure:  # one peer's failure should not cost the others' times
            print(runner_name, name, "failed:", failure, file=sys.stderr)
            continue

        if error <= TOLERANCE:
            times[runner_name] = step_microseconds(runner.launch, runner.wait)
        shown = number(times[runner_name], 1)
        print(f"{runner_name} {name} {shown}, with an error of {error:.2g}", file=sys.stderr)
    return times


def print_models(rows: dict[str, Times], runners: list[str]) -> None:
    columns = [["model", *rows]]
    columns += [[f"{r} us", *(number(times[r], 1) for times in rows.values())] for r in runners]

    # A peer that failed might have been the fastest.
    peers = [runner for runner in runners if not runner.startswith("dotrt")]
    best = [min((times[peer] or 0 for peer in peers), default=0) or None for times in rows.values()]

    for ours in (runner for runner in runners if peers and runner not in peers):
        speed_ups = map(ratio, best, (times[ours] for times in rows.values()))
        columns.append([f"{ours} speed-up", *(number(value, 2) for value in speed_ups)])
    print_table(columns)


def host_microseconds(call: Callable[[], object], device: str) -> float:
    """Bursts are too short to fill the GPU's queue, so the host never waits within one."""

    def burst(count: int = 100) -> float:
        if device != "cpu":
            torch.cuda.synchronize()

        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    return 1e6 * statistics.median(burst() for _ in range(51))


def print_einsums(device: str) -> None:
    extents = {"b": 4, "h": 2, "i": 16, "j": 32, "k": 24}
    rows = []

    for equation in ("ij,jk->ik", "bij,bjk->bik", "bihj,bkhj->bhik"):
        shapes = [[extents[x] for x in operand] for operand in equation.split("->")[0].split(",")]
        tensors = [torch.randn(shape, device=device) for shape in shapes]

        calls = [partial(einsum, equation, *tensors) for einsum in (dotrt.einsum, torch.einsum)]
        torch.testing.assert_close(calls[0](), calls[1]())
        rows.append([f"`{equation}`", *(number(host_microseconds(c, device), 1) for c in calls)])

    titles = ["host time", "dotrt.einsum us", "torch.einsum us"]
    print_table([list(column) for column in zip(titles, *rows, strict=True)])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prefixes", nargs="*", metavar="PREFIX", help=f"of {', '.join(MODELS)}")
    parser.add_argument("--runners", default=",".join(RUNNERS), help="(default: %(default)s)")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()

    runners = options.runners.split(",")
    names = [name for name in MODELS if name.startswith(tuple(options.prefixes or [""]))]
    if not names or not RUNNERS.keys() >= set(runners):
        parser.error("there is no such model or runner")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")

    # The frameworks share the GPU's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

    print(f"GPU: {describe_gpu()}. Libraries: {describe_libraries()}.\n")
    print_einsums(options.device)

    rows = {name: measure(name, runners, Sizes(), options.device) for name in names}
    print_models(rows, runners)
    return int(any(None in times.values() for times in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
