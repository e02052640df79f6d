"""Times reading and planning at two sizes of program, to show that both grow linearly.

usage: python3 bench/scaling.py [DOTRT]
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

SIZES = (10_000, 100_000)
SHAPE = "f32[16,16]"
MATMUL = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def layers(count: int) -> Iterator[str]:
    for i in range(count):
        forms = (f"dot(v{i}, v0), {MATMUL}", f"tanh(v{i})", f"multiply(v{i}, v0)")
        yield f"v{i + 1} = {SHAPE} {forms[i % 3]}"


def elementwise(count: int) -> Iterator[str]:
    for i in range(count):
        yield f"v{i + 1} = {SHAPE} add(v{i}, v{max(i - 1, 0)})"


def side_by_side(count: int) -> Iterator[str]:
    for i in range(1, count):
        yield f"v{i} = {SHAPE} dot(v0, v0), {MATMUL}"
    operands = ", ".join(f"v{i}" for i in range(count))
    yield f"all = f32[{16 * count},16] concatenate({operands}), dimensions={{0}}"


def column_sums(count: int) -> Iterator[str]:
    yield "zero = f32[] constant(0)"
    for i in range(1, count // 2):
        yield f"v{i} = f32[4096,64] parameter({i})"
        yield f"s{i} = f32[64] reduce(v{i}, zero), dimensions={{0}}, to_apply=add"
    yield "all = tuple(" + ", ".join(f"s{i}" for i in range(1, count // 2)) + ")"


def seconds_to_explain(dotrt: str, lines: Iterator[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "program.hlo"
        path.write_text("\n".join([f"v0 = {SHAPE} parameter(0)", *lines]))

        start = time.perf_counter()
        command = [dotrt, "explain", "--device", "cuda", str(path)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def main(dotrt: str) -> None:
    programs: list[Callable[[int], Iterator[str]]] = [
        layers,
        elementwise,
        side_by_side,
        column_sums,
    ]
    print("| Program | " + " | ".join(f"{size:,} instructions" for size in SIZES) + " |")
    print("|---|" + "---:|" * len(SIZES))

    for program in programs:
        best = [min(seconds_to_explain(dotrt, program(size)) for _ in range(3)) for size in SIZES]
        print(f"| {program.__name__} | " + " | ".join(f"{value:.2f} s" for value in best) + " |")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "build/dotrt")
