"""Seeded random programs. The peer, `libraries`, is dotrt without its generated GEMM kernels."""

import math
import re
from functools import partial

import torch

from ..case import Array, Case, Input, Runners
from ..families import Program, draw_programs
from ..runners import dotrt_runners, program_step, random_tensor
from . import Suite

# By the type of the first input. The two plans round different intermediates, and f32 may use TF32.
TOLERANCES = {"bf16": 2e-2, "f16": 3e-3, "f32": 2**-8, "c64": 2**-8, "f64": 1e-12, "c128": 1e-12}


def with_packed_int4(text: str) -> str:
    """DLPack has no 4-bit integers, so an s4 matrix becomes a view of a parameter of bytes."""

    def view(match: re.Match[str]) -> str:
        name, rows, columns, number = match.groups()
        count = int(rows) * int(columns)
        size = (count + 1) // 2
        return f"""{name}_bytes = u8[{size}] parameter({number})
  {name}_pairs = s4[{size},2] bitcast-convert({name}_bytes)
  {name}_padded = s4[{2 * size}] reshape({name}_pairs)
  {name}_flat = s4[{count}] slice({name}_padded), slice={{[0:{count}]}}
  {name} = s4[{rows},{columns}] reshape({name}_flat)"""

    return re.sub(r"(\w+) = s4\[(\d+),(\d+)\] parameter\((\d+)\)", view, text)


def random_argument(spec: Input) -> Array:
    if spec.type == "s4":
        return torch.randint(256, [(math.prod(spec.dims) + 1) // 2], dtype=torch.uint8)
    return random_tensor(spec)


def make_case(program: Program) -> Case:
    inputs = list(map(random_argument, program.inputs))
    prepare = partial(program_step, with_packed_int4(program.text), inputs, allow_tf32=True)

    peers: Runners = {"libraries": partial(prepare, disable_passes="products")}
    tolerance = TOLERANCES[program.inputs[0].type]
    return Case(peers | dotrt_runners(prepare), tolerance, description=program.shapes)


def suite(seed: int) -> Suite:
    return {program.name: partial(make_case, program) for program in draw_programs(seed)}
