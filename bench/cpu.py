"""Times dotrt's CPU back end beside XLA's, one after the other, and prints a Markdown table.

    python3 bench/cpu.py [PREFIX...]

Workloads in 16 bits run in f32. dotrt gets XLA's inputs, and has to give XLA's results.
"""

import dataclasses
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import failure_reason, make_base_parser, parse_base_options, print_table, timed_rows
from peers import Jax
from timing import step_microseconds
from workloads import Array, Workload, select

SUITE = [
    *("decode_1", "bert_ffn", "attention", "lora_64", "recurrence_200"),
    *("batch_8x8", "batch_23x23", "spectral_8", "ccsd_t"),
]


def widened(workload: Workload) -> Workload:
    inputs = [("f32" if t in ("bf16", "f16") else t, dims) for t, dims in workload.inputs]
    return dataclasses.replace(workload, inputs=inputs)


def save(jax: Jax, arrays: list[Array], option: str, stem: Path) -> list[str]:
    """Returns the words that give the files to dotrt."""
    words = []
    for index, array in enumerate(arrays):
        jax.jax.numpy.save(f"{stem}{index}.npy", array)
        words += [option, f"{stem}{index}.npy"]
    return words


def run(command: list[str | Path]) -> str:
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        sys.exit(f"dotrt {command[1]} failed: {failure_reason(process)}")
    return process.stdout


def time_xla(jax: Jax, workload: Workload, program: Path) -> tuple[float, list[str], list[str]]:
    """Leaves the program, its inputs and its results in files, and names the last two."""
    lowered = jax.lower(workload)
    program.write_text(lowered.as_text("stablehlo"))

    inputs = jax.random_inputs(workload)
    compiled = lowered.compile()

    # Calls that are not awaited would each hold their results.
    time = step_microseconds(lambda: jax.jax.block_until_ready(compiled(*inputs)), lambda _: None)
    return (
        time,
        save(jax, inputs, "--input", program.with_name("input")),
        save(jax, compiled(*inputs), "--expect", program.with_name("result")),
    )


def measure(dotrt: Path, jax: Jax, workload: Workload) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / f"{workload.name}.mlir"
        theirs, inputs, results = time_xla(jax, workload, program)

        run([dotrt, "run", program, "--device", "cpu", *inputs, *results])
        rows = timed_rows(run([dotrt, "bench", program, "--device", "cpu", "--json", *inputs]))
        return rows[workload.name]["us"], theirs


def main() -> None:
    parser = make_base_parser(__doc__)
    parser.add_argument("prefixes", nargs="*", metavar="PREFIX")
    options = parse_base_options(parser)

    chosen = select(options.prefixes) if options.prefixes else select(SUITE)
    workloads = [widened(w) for w in chosen if options.prefixes or w.name in SUITE]
    if not workloads:
        parser.error("no workload's name starts so")

    os.environ["JAX_PLATFORMS"] = "cpu"
    jax = Jax()
    times = [measure(options.dotrt, jax, workload) for workload in workloads]
    ratios = [theirs / ours for ours, theirs in times]

    print_table(
        [
            ["workload", *(workload.name for workload in workloads)],
            ["dotrt ms", *(f"{ours / 1e3:.2f}" for ours, _ in times)],
            ["XLA ms", *(f"{theirs / 1e3:.2f}" for _, theirs in times)],
            ["speed-up", *(f"{ratio:.2f}" for ratio in ratios)],
        ]
    )
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
