"""Single steps that the larger suites hide, beside eager PyTorch."""

import itertools
from collections.abc import Callable
from functools import partial

import torch

from .. import families
from ..case import Array, Case, Dims, Runners, roofline_us
from ..hlo_writer import Value, Writer
from ..runners import dotrt_runners, program_step, random_tensor
from . import Suite


def make_case(
    w: Writer, result: Value, eager: Callable[..., Array], tolerance: float, is_peer: bool = True
) -> Case:
    """A step with one input writes as many bytes as it reads, which gives its floor."""
    w.results.append(result)
    inputs = list(map(random_tensor, w.inputs.values()))
    floor = roofline_us(0, 2 * inputs[0].nbytes) if len(inputs) == 1 else None

    peers: Runners = {"eager": lambda: partial(eager, *inputs)} if is_peer else {}
    ours = dotrt_runners(partial(program_step, w.text("corner"), inputs))
    return Case(peers | ours, tolerance, floor, expected=[eager(*inputs)])


def transpose(element: str, dims: Dims, order: Dims) -> Case:
    def eager(x: Array) -> Array:
        return x.permute(order).clone(memory_format=torch.contiguous_format)

    w = Writer()
    x, permuted = w.parameter(element, *dims), tuple(dims[axis] for axis in order)
    return make_case(w, w.add("transpose", element, permuted, x, dimensions=order), eager, 0)


def softmax(rows: int, columns: int) -> Case:
    w = Writer()
    y = families.softmax(w, w.parameter("f32", rows, columns))
    return make_case(w, y, lambda x: x.softmax(1), 2e-5)


def minor_batch(n: int, m: int, side: int) -> Case:
    """The batch axes are minor in the result. PyTorch transposes by hand, which beats einsum."""

    def eager(a: Array, b: Array) -> Array:
        product = a.permute(1, 2, 0, 3).contiguous() @ b.permute(1, 2, 3, 0).contiguous()
        return product.permute(2, 3, 0, 1).contiguous()

    w = Writer()
    a, b = (w.parameter("f32", rows, side, side, 3) for rows in (n, m))
    return make_case(w, w.dot("nxyc,mxyc->nmxy", a, b), eager, 2e-5)


def ragged(groups: int, rows: int = 16384, width: int = 512) -> Case:
    """The PyTorch loop reads the group sizes on the host, so it is only a reference."""

    def eager(x: Array, weights: Array, sizes: Array) -> Array:
        pairs = zip(x.split(sizes.tolist()), weights, strict=True)
        return torch.cat(list(itertools.starmap(torch.mm, pairs)))

    w = Writer()
    x, weights = w.parameter("f32", rows, width), w.parameter("f32", groups, width, width)
    return make_case(w, w.ragged_dot(x, weights, "gkn"), eager, 2e-5, is_peer=False)


def suite() -> Suite:
    return {
        "copy_f32_8192x8192": partial(transpose, "f32", (8192, 8192), (0, 1)),
        "transpose_f32_8192x8192": partial(transpose, "f32", (8192, 8192), (1, 0)),
        "transpose_bf16_8192x16384": partial(transpose, "bf16", (8192, 16384), (1, 0)),
        "transpose_bf16_8191x16383": partial(transpose, "bf16", (8191, 16383), (1, 0)),
        "transpose_s8_16384x16384": partial(transpose, "s8", (16384, 16384), (1, 0)),
        "transpose_f32_16777216x3": partial(transpose, "f32", (1 << 24, 3), (1, 0)),
        "transpose_f64_4d": partial(transpose, "f64", (72, 72, 72, 72), (3, 1, 0, 2)),
        "transpose_f64_6d": partial(transpose, "f64", 2 * (24, 16, 16), (3, 5, 2, 0, 4, 1)),
        "softmax_65536x1024": partial(softmax, 65536, 1024),
        "softmax_4096x16384": partial(softmax, 4096, 16384),
        "minor_batch": partial(minor_batch, 100, 200, 20),
        **{f"ragged_{groups}": partial(ragged, groups) for groups in (2, 16, 128)},
    }
