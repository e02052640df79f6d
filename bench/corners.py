"""Times single steps that the workloads hide, beside PyTorch in a CUDA graph, and prints Markdown.

usage: python3 bench/corners.py [DOTRT]

dotrt's values are checked before it is timed. The timing method is that of timing.py.
"""

import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from peers import TYPE_NAMES
from timing import step_microseconds

Dims = tuple[int, ...]

REDUCERS = "".join(
    f"{name} {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] {name}(a, b) }}\n"
    for name in ("add", "maximum")
)


@dataclass(frozen=True)
class Corner:
    name: str
    program: str
    element_type: str
    inputs: list[Dims]
    peer: Callable[..., Any] | None
    moves_input_twice: bool = True


def listed(numbers: Dims) -> str:
    return ",".join(map(str, numbers))


def copy(element_type: str, dims: Dims, order: Dims) -> Corner:
    shape, turned = f"{element_type}[{listed(dims)}]", listed(tuple(dims[d] for d in order))
    program = (
        f"x = {shape} parameter(0)\n"
        f"y = {element_type}[{turned}] transpose(x), dimensions={{{listed(order)}}}"
    )

    def peer(x: Any) -> Any:
        return x.permute(order).clone(memory_format=torch.contiguous_format)

    return Corner(f"copy of {shape} in order {listed(order)}", program, element_type, [dims], peer)


def softmax(rows: int, columns: int) -> Corner:
    whole, kept = f"f32[{rows},{columns}]", f"f32[{rows}]"
    program = f"""{REDUCERS} ENTRY main {{
        x = {whole} parameter(0)
        lowest = f32[] constant(-inf)
        zero = f32[] constant(0)
        top = {kept} reduce(x, lowest), dimensions={{1}}, to_apply=maximum
        tops = {whole} broadcast(top), dimensions={{0}}
        shifted = {whole} subtract(x, tops)
        raised = {whole} exponential(shifted)
        total = {kept} reduce(raised, zero), dimensions={{1}}, to_apply=add
        totals = {whole} broadcast(total), dimensions={{0}}
        ROOT y = {whole} divide(raised, totals) }}"""
    return Corner(f"softmax of {whole}", program, "f32", [(rows, columns)], lambda x: x.softmax(1))


def minor_batch() -> Corner:
    program = """
        a = f32[100,20,20,3] parameter(0)
        b = f32[200,20,20,3] parameter(1)
        d = f32[20,20,100,200] dot(a, b), lhs_batch_dims={1,2}, rhs_batch_dims={1,2},
            lhs_contracting_dims={3}, rhs_contracting_dims={3}
        t = f32[100,200,20,20] transpose(d), dimensions={2,3,0,1}"""

    def by_hand(a: Any, b: Any) -> Any:
        product = a.permute(1, 2, 0, 3).contiguous() @ b.permute(1, 2, 3, 0).contiguous()
        return product.permute(2, 3, 0, 1).contiguous()

    inputs: list[Dims] = [(100, 20, 20, 3), (200, 20, 20, 3)]
    return Corner(
        "`nxyc,mxyc->nmxy`, against transposing by hand", program, "f32", inputs, by_hand, False
    )


def ragged(groups: int) -> Corner:
    program = f"""
        x = f32[16384,512] parameter(0)
        w = f32[{groups},512,512] parameter(1)
        sizes = s32[{groups}] parameter(2)
        y = f32[16384,512] ragged-dot(x, w, sizes), lhs_contracting_dims={{1}},
            rhs_contracting_dims={{1}}, lhs_ragged_dims={{0}}, rhs_group_dims={{0}}"""
    return Corner(f"f32[16384,512] in {groups} ragged groups", program, "f32", [], None, False)


CORNERS = [
    copy("f32", (8192, 8192), (0, 1)),
    copy("f32", (8192, 8192), (1, 0)),
    copy("bf16", (8192, 16384), (1, 0)),
    copy("bf16", (8191, 16383), (1, 0)),
    copy("s8", (16384, 16384), (1, 0)),
    copy("f32", (1 << 24, 3), (1, 0)),
    copy("f64", (72, 72, 72, 72), (3, 1, 0, 2)),
    copy("f64", (24, 16, 16, 24, 16, 16), (3, 5, 2, 0, 4, 1)),
    softmax(65536, 1024),
    softmax(4096, 16384),
    minor_batch(),
    ragged(2),
    ragged(16),
    ragged(128),
]


def time_dotrt(dotrt: str, corner: Corner) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "corner.hlo"
        path.write_text(corner.program)
        command = [dotrt, "bench", "--device", "cuda", "--json", "--check", str(path)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)

    if done.returncode != 0:
        sys.exit(f"{corner.name}: {done.stderr}")
    return float(json.loads(done.stdout)["us"])


def time_torch(peer: Callable[..., Any], inputs: list[Any]) -> float:
    peer(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        peer(*inputs)
    return step_microseconds(graph.replay, lambda _: torch.cuda.synchronize())


def table_row(dotrt: str, corner: Corner) -> str:
    dtype = getattr(torch, TYPE_NAMES[corner.element_type])
    own = time_dotrt(dotrt, corner)
    cells = [corner.name, f"{own:.0f}", "", "", ""]

    if corner.moves_input_twice:
        cells[2] = f"{2 * math.prod(corner.inputs[0]) * dtype.itemsize / own / 1e6:.2f}"
    if corner.peer:
        inputs = [torch.randn(dims, device="cuda").to(dtype) for dims in corner.inputs]
        theirs = time_torch(corner.peer, inputs)
        cells[3:] = [f"{theirs:.0f}", f"{theirs / own:.2f}"]
    return "| " + " | ".join(cells) + " |"


def main(dotrt: str) -> None:
    print("| Step | dotrt (us) | TB/s | torch (us) | Speed-up |\n|---|---:|---:|---:|---:|")
    for corner in CORNERS:
        print(table_row(dotrt, corner), flush=True)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "build/dotrt")
