"""Times the suite on the peers, or exports it as program text.

    python3 peers.py PEER [PREFIX...]   one JSON line per workload (needs a GPU)
    python3 peers.py export DIR         NAME.hlo and NAME.mlir (any machine)

PEER is xla, xla-concurrent (cuBLASLt only, in a graph with parallel branches), torch,
inductor or inductor-max (Inductor with max-autotune). Without a prefix the 16 main
workloads run; the prefix tccg selects the 24 tensor contractions. timing.py states the method.
"""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from timing import Row, rest_before, step_microseconds, typical_row
from workloads import TCCG, WORKLOADS, Array, Workload, select

XLA_FLAGS = {
    "xla": "",
    "xla-concurrent": "--xla_gpu_command_buffer_scheduling_mode=CONCURRENT "
    "--xla_gpu_enable_triton_gemm=false",
}
TORCH_MODES = {"torch": None, "inductor": "default", "inductor-max": "max-autotune-no-cudagraphs"}
TYPE_NAMES = {
    "bf16": "bfloat16",
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "f8e4m3fn": "float8_e4m3fn",
    "s8": "int8",
    "s32": "int32",
}


def scale_of(workload: Workload, index: int, element_type: str) -> float:
    if element_type == "s8":
        return 30.0
    return workload.input_scale if index else 1.0


class Jax:
    def __init__(self, flags: str = "") -> None:
        os.environ["XLA_FLAGS"] = flags
        import jax
        import jax.numpy as jnp

        jax.config.update("jax_enable_x64", True)
        self.jax, self.einsum, self.tanh = jax, jnp.einsum, jnp.tanh
        self.silu, self.gelu, self.softmax = jax.nn.silu, jax.nn.gelu, jax.nn.softmax
        self.types = {short: getattr(jnp, name) for short, name in TYPE_NAMES.items()}

    def widening_matmul_nt(self, a: Array, b: Array, result_type: str) -> Array:
        return self.jax.lax.dot_general(
            a, b, (((1,), (1,)), ((), ())), preferred_element_type=self.types[result_type]
        )

    def lower(self, workload: Workload) -> Any:
        def main(*inputs: Array) -> list[Array]:
            return workload.function(self, *inputs)

        main.__name__ = workload.name
        shapes = [self.jax.ShapeDtypeStruct(dims, self.types[t]) for t, dims in workload.inputs]
        return self.jax.jit(main).lower(*shapes)

    def random_inputs(self, workload: Workload) -> list[Array]:
        random = self.jax.random
        return [
            (random.normal(random.key(i), dims, "float32") * scale_of(workload, i, t)).astype(
                self.types[t]
            )
            for i, (t, dims) in enumerate(workload.inputs)
        ]

    def measure(self, workload: Workload) -> Row:
        inputs = self.random_inputs(workload)
        lowered = self.lower(workload)
        start = time.perf_counter()
        compiled = lowered.compile()
        compile_seconds = round(time.perf_counter() - start, 2)
        moved = sum(array.nbytes for array in [*inputs, *compiled(*inputs)])

        rest_before(workload)
        return {
            "us": step_microseconds(lambda: compiled(*inputs), self.jax.block_until_ready),
            "compile_s": compile_seconds,
            "bytes": moved,
            "flops": workload.flops,
            "unit": workload.unit,
            "temp_bytes": compiled.memory_analysis().temp_size_in_bytes,
        }


class Torch:
    def __init__(self, compile_mode: str | None) -> None:
        import torch

        torch.backends.cuda.matmul.allow_tf32 = True  # XLA's default for f32 on this hardware
        self.torch, self.compile_mode = torch, compile_mode
        self.einsum, self.tanh, self.silu = torch.einsum, torch.tanh, torch.nn.functional.silu
        self.types = {short: getattr(torch, name) for short, name in TYPE_NAMES.items()}
        self.one = torch.ones((), device="cuda")

    def gelu(self, x: Array) -> Array:
        return self.torch.nn.functional.gelu(x, approximate="tanh")

    def softmax(self, x: Array) -> Array:
        return x.softmax(-1)

    def widening_matmul_nt(self, a: Array, b: Array, result_type: str) -> Array:
        if result_type == "s32":
            return self.torch._int_mm(a, b.T)
        return self.torch._scaled_mm(a, b.T, self.one, self.one, out_dtype=self.types[result_type])

    def measure(self, workload: Workload) -> Row:
        torch = self.torch
        inputs = [
            (torch.randn(dims, device="cuda") * scale_of(workload, i, t)).to(self.types[t])
            for i, (t, dims) in enumerate(workload.inputs)
        ]

        def main(*tensors: Array) -> list[Array]:
            # Dense row-major results, as the exported programs promise.
            return [result.contiguous() for result in workload.function(self, *tensors)]

        def wait(_: object) -> None:
            torch.cuda.synchronize()

        torch.compiler.reset()
        step = (
            torch.compile(main, dynamic=False, mode=self.compile_mode)
            if self.compile_mode
            else main
        )
        start = time.perf_counter()
        wait(step(*inputs))
        compile_seconds = round(time.perf_counter() - start, 2)

        rest_before(workload)
        eager_us = step_microseconds(lambda: step(*inputs), wait)

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step(*inputs)

        rest_before(workload)
        graph_us = step_microseconds(graph.replay, wait)
        return {"us": graph_us, "eager_us": eager_us, "compile_s": compile_seconds}


def export(folder: Path) -> None:
    jax = Jax()
    for workload in WORKLOADS + TCCG:
        lowered = jax.lower(workload)
        (folder / f"{workload.name}.hlo").write_text(lowered.as_text("hlo"))
        (folder / f"{workload.name}.mlir").write_text(lowered.as_text("stablehlo"))


def compare(peer_name: str, prefixes: list[str]) -> None:
    peer = Jax(XLA_FLAGS[peer_name]) if peer_name in XLA_FLAGS else Torch(TORCH_MODES[peer_name])
    for workload in select(prefixes):
        row = typical_row(workload, partial(peer.measure, workload))
        print(json.dumps({"peer": peer_name, "workload": workload.name, **row}), flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] == "export":
        export(Path(sys.argv[2]))
    elif len(sys.argv) > 1 and sys.argv[1] in (*XLA_FLAGS, *TORCH_MODES):
        compare(sys.argv[1], sys.argv[2:])
    else:
        sys.exit(__doc__)
