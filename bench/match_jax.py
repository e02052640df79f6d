"""Runs each workload on dotrt and on JAX, with the same inputs, and compares the results.

JAX runs at matmul precision "highest", which rules out TF32 and fast fp8 accumulation. Integers
must be equal. A floating result must be finite, and within its type's tolerances on two measures:
the 2-norm of the error over that of JAX's result, and the largest error over JAX's largest value.
A line shows the worst of a workload's results. The exit status is 1 if any workload fails.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

from common import failure_reason, make_parser, parse_options, program_path
from peers import Jax
from workloads import TCCG, WORKLOADS, Array, Workload, select


class Errors(NamedTuple):
    norm: float
    largest: float


# The two sides round different intermediates. Independent roundings add in quadrature, so even the
# deepest 16-bit programs differ by only a few units of roundoff (2^-8 in bf16, 2^-11 in f16). The
# wide types leave room for sums in another order; f32 would still notice TF32. Summing fp8
# products on tensor cores loses less than rounding their bf16 result does.
TOLERANCES = {
    "bfloat16": Errors(norm=2e-2, largest=4e-2),
    "float16": Errors(norm=3e-3, largest=6e-3),
    "float32": Errors(norm=2e-5, largest=1e-4),
    "float64": Errors(norm=1e-13, largest=1e-12),
}

CHUNK_ELEMENTS = 1 << 16  # stays in the cache as f64
FILE_BYTES_PER_JOB = 2 << 30  # the inputs and results of the largest workload


class MismatchError(Exception):
    pass


def relative(error: float, reference: float) -> float:
    if reference == 0:
        return math.inf if error else 0.0
    return error / reference


def measure_errors(actual: Array, expected: Array) -> Errors:
    error_squares = squares = largest_error = largest = 0.0

    for start in range(0, expected.size, CHUNK_ELEMENTS):
        ours, theirs = (
            array.reshape(-1)[start : start + CHUNK_ELEMENTS].astype(np.float64)
            for array in (actual, expected)
        )
        for side, values in (("dotrt", ours), ("JAX", theirs)):
            if not np.isfinite(values).all():
                raise MismatchError(f"{side} has values that are not finite")

        error = np.abs(ours - theirs)
        error_squares += float(np.square(error).sum())
        squares += float(np.square(theirs).sum())
        largest_error = max(largest_error, float(error.max()))
        largest = max(largest, float(np.abs(theirs).max()))

    return Errors(math.sqrt(relative(error_squares, squares)), relative(largest_error, largest))


def describe(errors: Errors, type_name: str) -> str:
    limits = TOLERANCES[type_name]
    return (
        f"{type_name:8} 2-norm error {errors.norm:.1e} (limit {limits.norm:.0e}), "
        f"largest error {errors.largest:.1e} (limit {limits.largest:.0e})"
    )


def compare_result(actual: Array, expected: Array) -> tuple[float, str]:
    """Returns the fraction of its tolerance that the result uses, and a description."""
    type_name = expected.dtype.name
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        raise MismatchError(f"it is {actual.dtype}{actual.shape}, not {type_name}{expected.shape}")

    if expected.dtype.kind in "biu":
        if differing := np.count_nonzero(actual != expected):
            raise MismatchError(f"{differing} of {expected.size} integers differ")
        return 0.0, f"{type_name:8} equal"

    errors, limits = measure_errors(actual, expected), TOLERANCES[type_name]
    used = max(errors.norm / limits.norm, errors.largest / limits.largest)
    if not used <= 1:
        raise MismatchError(describe(errors, type_name))
    return used, describe(errors, type_name)


def compare_results(actual: dict[str, Array], expected: list[Array]) -> str:
    if len(actual) != len(expected):
        raise MismatchError(f"dotrt wrote {len(actual)} results, not {len(expected)}")

    outcomes = []
    for index, result in enumerate(expected):
        try:
            outcomes.append(compare_result(actual[str(index)], result))
        except MismatchError as mismatch:
            raise MismatchError(f"result {index}: {mismatch}") from None
    return max(outcomes)[1]


def run_jax(peer: Jax, workload: Workload, input_file: Path) -> list[Array]:
    inputs = peer.random_inputs(workload)
    with peer.jax.default_matmul_precision("highest"):
        results = peer.lower(workload).compile()(*inputs)

    save_file(
        {str(index): np.ascontiguousarray(array) for index, array in enumerate(inputs)}, input_file
    )
    return [np.ascontiguousarray(result) for result in results]


def match(peer: Jax, options: argparse.Namespace, workload: Workload, folder: Path) -> str:
    program = program_path(options.programs or folder, workload)
    if not options.programs:
        program.write_text(peer.lower(workload).as_text("stablehlo"))

    input_file, output_file = folder / "in.safetensors", folder / "out.safetensors"
    expected = run_jax(peer, workload, input_file)

    command = [options.dotrt, "run", program, "--device", options.device]
    command += ["--input", input_file, "--output", output_file]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if process.returncode:
        raise MismatchError(failure_reason(process))
    return compare_results(load_file(output_file), expected)


def scratch_root(jobs: int) -> Path | None:
    """Shared memory if it has room; otherwise the usual temporary folder."""
    memory = Path("/dev/shm")
    usable = memory.is_dir() and os.access(memory, os.W_OK)
    return memory if usable and shutil.disk_usage(memory).free > jobs * FILE_BYTES_PER_JOB else None


def main() -> int:
    parser = make_parser(__doc__, "all 40")
    parser.add_argument("--device", default="cuda", help="dotrt's device (default: cuda)")
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(8, os.cpu_count() or 1),
        help="how many workloads run at once (default: one for each core, up to 8)",
    )
    options = parse_options(parser)
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")

    workloads = select(options.prefixes) if options.prefixes else WORKLOADS + TCCG
    root = scratch_root(min(options.jobs, len(workloads)))

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # dotrt needs the same GPU
    peer = Jax("--xla_gpu_autotune_level=0")
    jax_device = peer.jax.devices()[0].device_kind
    print(f"dotrt on {options.device}; JAX {peer.jax.__version__} on {jax_device}")

    def attempt(workload: Workload) -> tuple[bool, str]:
        try:
            with tempfile.TemporaryDirectory(dir=root) as folder:
                return True, match(peer, options, workload, Path(folder))
        except MismatchError as mismatch:
            return False, str(mismatch)
        except Exception as error:  # one workload's trouble must not cost the others their turn
            return False, repr(error)

    matches = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for workload, (ok, details) in zip(workloads, pool.map(attempt, workloads), strict=True):
            print(f"{workload.name:15} {'ok' if ok else 'FAILED':6} {details}", flush=True)
            matches += ok

    print(f"{matches} of {len(workloads)} workloads match")
    return int(matches < len(workloads))


if __name__ == "__main__":
    sys.exit(main())
