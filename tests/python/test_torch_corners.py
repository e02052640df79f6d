"""Where eager PyTorch and StableHLO differ, torch.compile follows PyTorch."""

import linecache
import math
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

import dotrt
from dotrt._frameworks import GuardedTorch, framework


def compiled(function, **options):
    torch.compiler.reset()
    dotrt.torch_report(clear=True)
    return torch.compile(function, backend="dotrt", fullgraph=True, **options)


def assert_like_eager(function, *inputs, **tolerances):
    actual, expected = compiled(function)(*inputs), function(*inputs)
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)


# ---- Values ----


@pytest.mark.parametrize("source", [torch.float32, torch.float16, torch.float64])
def test_conversions_overflow_as_in_pytorch(source, device):
    floats = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.bfloat16]
    integers = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]

    def convert(x):
        return [x.to(dtype).double() for dtype in floats] + [x.to(dtype) for dtype in integers]

    numbers = [-1, 300.5, 464, 465, -9000, 62000, 1e30, -math.inf, math.nan]
    x = torch.tensor(numbers, dtype=torch.float64, device=device).to(source)
    assert_like_eager(convert, x, rtol=0, atol=0)
    assert dotrt.torch_report().in_pytorch == {}


def test_operands_are_narrowed_where_pytorch_narrows_them(device):
    def mix(count, half):
        wide, narrow = count.float(), torch.float16
        reduced = wide.mean(dtype=narrow), wide.sum(dtype=narrow)
        return count * half, half / count, half.fmod(0.1), half / 70000, *reduced

    count = torch.tensor([70000, 3], device=device)
    assert_like_eager(mix, count, torch.tensor([0.5, 1000.5], device=device).half())
    assert dotrt.torch_report().in_pytorch == {}


@pytest.mark.parametrize("factor", ["alpha", "beta"])
def test_a_term_whose_factor_is_zero(factor, device):
    def products(c, a):
        return [
            torch.addmm(c, a, a, **{factor: 0}),
            torch.baddbmm(c, a[None], a[None], **{factor: 0}),
            torch.addmv(c[0], a, a[0], **{factor: 0}),
            torch.addr(c, a[0], a[0], **{factor: 0}),
        ]

    ones, nans = (torch.full((4, 4), value, device=device) for value in (1.0, math.nan))
    assert_like_eager(products, *((ones, nans) if factor == "alpha" else (nans, ones)))


# ---- Errors ----


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, i: functional.embedding(i, x), 3, -1),
        (lambda x, i: x[:, i], -4, -5),
        (lambda x, i: x[i, i - 1], 3, 4),
        (lambda x, i: x.index_select(1, i), 0, 2**32),
        (lambda x, i: x.index_copy(0, i[:1], x[:1]), 0, -1),
        (lambda x, i: x.index_put((i,), x, accumulate=True), -4, -5),
        (lambda x, i: x.index_fill(1, i, 0), -4, 4),
        (lambda x, i: x.scatter_add(0, i[None], x), 3, -1),
        (functional.cross_entropy, -100, -1),
        (lambda x, i: x * functional.one_hot(i, 4), 3, 4),
        (lambda x, i: x.long() // i, -2, 0),
        (lambda x, i: x.long() % i + x.long()[i], 2, 0),
        (lambda x, i: x.long().fmod(i), 2, 0),
    ],
)
def test_the_cpu_raises_what_pytorch_raises(function, good, bad):
    x, step = torch.arange(16.0).view(4, 4), compiled(function)
    wrong, right = (torch.tensor([value, 1, 1, 1]) for value in (bad, good))

    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(x, wrong)
    with pytest.raises(eager.type):
        step(x, wrong)
    torch.testing.assert_close(step(x, right), function(x, right))


def test_a_gpu_reports_a_bad_index_later_even_from_a_captured_graph(gpu):
    """The assertion ends CUDA's context, so it takes a process of its own."""
    program = """
import torch
look_up = torch.compile(lambda table, rows: table[rows] * 2, backend="dotrt")
table, rows = torch.ones(4, 2, device="cuda"), torch.tensor([3], device="cuda")
look_up(table, rows)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = look_up(table, rows)
graph.replay()
print(result.tolist(), flush=True)

rows.fill_(4)
graph.replay()
torch.cuda.synchronize()
"""
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, check=False)

    assert done.stdout.startswith("[[2.0, 2.0]]")
    assert "device-side assert" in done.stderr


# ---- Storage and strides ----


def update_a_slice(x):
    x[1:3].mul_(2)
    return x.as_strided((4,), (1,), 1) + 0


def update_all(x):
    x.mul_(2)
    return x.as_strided((4,), (1,), 1) + 0


def scatter(x):
    return x.select_scatter(x[0], 0, 1).as_strided((4,), (1,), 1) + 0


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [update_a_slice, update_all, scatter])
def test_as_strided_sees_the_storage_around_a_view(function, dynamic, device):
    step = compiled(function, dynamic=dynamic)

    for offset in (2, 3):
        ours, theirs = (torch.arange(12.0, device=device) for _ in range(2))
        assert torch.equal(step(ours[offset:][:8]), function(theirs[offset:][:8]))
        assert torch.equal(ours, theirs)


def test_results_have_pytorchs_strides(device):
    def layers(image):
        turned = image.contiguous().transpose(0, 3)
        normalized = functional.batch_norm(turned, None, None, training=True)
        products = torch.baddbmm(image[0].mT, image[0], image[1])
        rolled = image.roll(1), image.roll(3, 2), image.roll((1, -1), (0, 3))
        return *rolled, image.softmax(1), turned * 2, products, normalized

    image = torch.randn(2, 4, 3, 3, device=device).contiguous(memory_format=torch.channels_last)
    actual, expected = compiled(layers)(image), layers(image)

    torch.testing.assert_close(actual, expected)
    assert [x.stride() for x in actual] == [x.stride() for x in expected]


# ---- Transformations ----


def attend(x):
    return functional.scaled_dot_product_attention(x, x, x, is_causal=True)


def push_forward(x):
    # The fused kernels have no forward mode.
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch.func.jvp(attend, (x,), (2 * x,))


@pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    "function",
    [
        torch.vmap(attend),
        lambda x: torch.func.grad(lambda x: attend(x).square().sum())(x) + attend(x),
        push_forward,
    ],
)
def test_attention_under_torch_func(function, device):
    assert_like_eager(function, torch.randn(2, 2, 4, 8, device=device), rtol=1e-4, atol=1e-4)
    assert dotrt.torch_report().in_dotrt["aten.bmm"] >= 2


# ---- Memory ----


def test_a_new_size_leaves_nothing_in_pytorchs_own_caches():
    def kept():
        sources = [name for name in linecache.cache if name.startswith("<eval_with_key>")]
        return len(sources), len(torch._subclasses.FakeTensorMode.cache)

    step = compiled(lambda x: (x @ x.T).tanh(), dynamic=True)
    step(torch.ones(2, 7))
    before = kept()

    for rows in (3, 4):
        assert step(torch.ones(rows, 7)).shape == (rows, rows)
    assert kept() == before


def test_a_misaligned_weight_of_a_checkpoint_is_read():
    expected = torch.arange(12.0)
    weight = torch.frombuffer(
        bytearray(b"x" + expected.numpy().tobytes()), dtype=torch.float32, offset=1
    )

    assert weight.data_ptr() % 4
    assert torch.equal(torch.compile(lambda w: w + 1, backend="dotrt")(weight), expected + 1)


@pytest.mark.parametrize("can_borrow", [False, True])
def test_a_parameters_data_may_be_replaced_between_calls(can_borrow, device, monkeypatch):
    """Before 2.10, PyTorch has no C exchange API, and its tensors are passed in capsules."""
    adapter = framework(GuardedTorch)
    monkeypatch.setattr(adapter, "_is_borrowed", can_borrow and adapter._is_borrowed)
    layer = torch.nn.Linear(4, 4, device=device).requires_grad_(False)
    step, x = compiled(layer), torch.randn(3, 4, device=device)

    values = torch.randn(2, 4, 4, device=device)
    for weight in (values[0], values[1], values[1].T, torch._neg_view(values[0]), values[0]):
        layer.weight = torch.nn.Parameter(weight, False) if weight.is_neg() else layer.weight
        layer.weight.data = weight
        torch.testing.assert_close(step(x), layer(x))


def test_a_gradient_may_be_a_conjugated_view(device):
    def square(x):
        return x * x

    x = torch.randn(4, dtype=torch.complex64, device=device, requires_grad=True)
    step, seed = compiled(square), torch.randn_like(x)
    for given in (seed, seed.conj()):
        torch.testing.assert_close(*(torch.autograd.grad(f(x), x, given) for f in (step, square)))
