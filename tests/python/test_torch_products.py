"""torch.compile of the quantised and grouped products, against their arithmetic in f64."""

import itertools
import re

import pytest
import torch

import dotrt


def compiled(function, **options):
    torch.compiler.reset()
    dotrt.torch_report(clear=True)
    return torch.compile(function, backend="dotrt", fullgraph=True, **options)


def whole(*shape, dtype, device):
    """Sums of small integers are exact in any order."""
    return torch.randint(-3, 4, shape, device=device).to(dtype)


def powers_of_two(*shape, device):
    return 2.0 ** torch.randint(-1, 2, shape, device=device)


def assert_exact_and_inside(actual, exact):
    torch.testing.assert_close(actual, exact.to(actual.dtype), rtol=0, atol=0)
    assert dotrt.torch_report().in_pytorch == {}
    assert all(len(graph.programs) == 1 for graph in dotrt.torch_report().graphs)


# ---- torch._scaled_mm ----


def scaled_rows(rows, k, block, device):
    """Returns fp8 rows, their scales in the strides that cuBLASLt takes, and the scaled values."""
    x = whole(rows, k, dtype=torch.float8_e4m3fn, device=device)
    down, across = -(-rows // block[0]), -(-k // block[1])

    if block == (128, 128):
        scale = powers_of_two(down, -(-across // 4) * 4, device=device)[:, :across]
    else:
        scale = powers_of_two(across, down, device=device).T

    spread = scale.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return x, scale, x.double() * spread[:rows, :k]


TENSOR, ROW, STRIP, SQUARE = (512, 512), (1, 512), (1, 128), (128, 128)


@pytest.mark.parametrize(("m", "n", "k"), [(256, 256, 384), (131, 144, 288)])
@pytest.mark.parametrize(
    "blocks", [(TENSOR, TENSOR), (ROW, ROW), (STRIP, SQUARE), (STRIP, STRIP), (SQUARE, STRIP)]
)
def test_scaled_mm_takes_every_recipe(blocks, m, n, k, device):
    a, s, exact_a = scaled_rows(m, k, blocks[0], device)
    b, t, exact_b = scaled_rows(n, k, blocks[1], device)
    bias = whole(n, dtype=torch.bfloat16, device=device)

    def products(a, b, s, t, bias):
        return torch.stack(
            [torch._scaled_mm(a, b.T, s, t.T, x, out_dtype=torch.bfloat16) for x in (None, bias)]
        )

    exact = exact_a @ exact_b.T
    assert_exact_and_inside(
        compiled(products)(a, b, s, t, bias), torch.stack([exact, exact + bias])
    )


@pytest.mark.parametrize("blocks", [(ROW, ROW), (STRIP, SQUARE)])
def test_scaled_mm_has_one_program_for_any_rows(blocks, device):
    b, t, exact_b = scaled_rows(128, 256, blocks[1], device)
    product = compiled(
        lambda a, s: torch._scaled_mm(a, b.T, s, t.T, None, None, torch.float32, blocks[0] == ROW)
    )

    for rows in (20, 12):
        a, s, exact_a = scaled_rows(rows, 256, blocks[0], device)
        for x in (a, s):
            torch._dynamo.mark_dynamic(x, 0)
        assert_exact_and_inside(product(a, s), exact_a @ exact_b.T)
    assert len(dotrt.torch_report().graphs) == 1


def test_scaled_mm_to_fp8_stays_in_pytorch(device):
    a, s, _ = scaled_rows(16, 32, TENSOR, device)
    compiled(lambda a, s: torch._scaled_mm(a, a.T, s, s))(a, s)
    assert "aten._scaled_mm" in dotrt.torch_report().in_pytorch


# ---- torch._weight_int8pack_mm ----


def test_int8_weights_are_scaled_by_column(device):
    x = whole(5, 64, dtype=torch.bfloat16, device=device)
    weights = torch.randint(-128, 128, (24, 64), dtype=torch.int8, device=device)
    scales = (3 * powers_of_two(24, device=device)).bfloat16()

    actual = compiled(torch._weight_int8pack_mm)(x, weights, scales)
    assert_exact_and_inside(actual, x.double() @ (weights.double() * scales[:, None]).T)


# ---- GPTQ and AWQ ----

GROUP = 64
AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]


def words_of(fields, bits):
    """Packs neighbours along the last dimension into int32, the first in the lowest bits."""
    places = 2 ** torch.arange(0, 32, bits, device=fields.device)
    return (fields.unflatten(-1, (-1, len(places))) * places).sum(-1).int()


def quantised_layer(k, n, bits, device):
    """Returns weights, zero points, scales, and the [k, n] matrix that they stand for."""
    zeros = torch.randint(4, 2**bits - 3, (k // GROUP, n), device=device)
    centred = whole(k, n, dtype=torch.int64, device=device)
    scales = powers_of_two(k // GROUP, n, device=device).half()

    weights = centred + zeros.repeat_interleave(GROUP, 0)
    return weights, zeros, scales, centred.double() * scales.repeat_interleave(GROUP, 0)


def gptq(x, qweight, qzeros, scales, shifts, groups=None):
    mask, narrow = 2 ** (32 // len(shifts)) - 1, torch.int8 if len(shifts) == 8 else torch.int16
    zeros = (((qzeros[:, :, None] >> shifts).to(narrow) & mask) + 1).flatten(1)
    weights = (qweight[:, None, :] >> shifts[:, None]).to(narrow) & mask

    if groups is not None:
        return x @ (scales[groups] * (weights.flatten(0, 1) - zeros[groups]))
    centred = weights.reshape(len(scales), GROUP, -1) - zeros[:, None]
    return x @ (scales[:, None] * centred).flatten(0, 1)


def awq(x, qweight, qzeros, scales):
    shifts = torch.arange(0, 32, 4, device=x.device)
    order = torch.arange(scales.shape[1], dtype=torch.int32, device=x.device)
    order = order.view(-1, 8)[:, AWQ_ORDER].view(-1)

    weights, zeros = (
        torch.bitwise_right_shift(words[:, :, None], shifts).to(torch.int8).flatten(1)[:, order]
        & 15
        for words in (qweight, qzeros)
    )
    return x @ ((weights - zeros.repeat_interleave(GROUP, 0)) * scales.repeat_interleave(GROUP, 0))


def assert_weights_stay_narrow(k, n, graph=0):
    """No buffer of the H100's plan is a k by n matrix of 16-bit floats."""
    program = dotrt.torch_report().graphs[graph].programs[0]
    plan = program.explain(target="cuda")
    assert int(re.search(r"(\d+) bytes of intermediates", plan)[1]) < 2 * k * n, plan


@pytest.mark.parametrize("bits", [4, 8])
def test_gptq_weights_stay_narrow(bits, device):
    x = whole(24, 1024, dtype=torch.float16, device=device)
    weights, zeros, scales, exact = quantised_layer(1024, 2048, bits, device)
    packed = words_of(weights.T, bits).T.contiguous(), words_of(zeros - 1, bits), scales
    shifts = torch.arange(0, 32, bits, dtype=torch.int32, device=device)

    assert_exact_and_inside(compiled(gptq)(x, *packed, shifts), x.double() @ exact)
    assert_weights_stay_narrow(*exact.shape)


def test_gptq_takes_its_groups_in_any_order(device):
    x = whole(3, 128, dtype=torch.float16, device=device)
    weights, zeros, scales, exact = quantised_layer(128, 32, 4, device)
    order = torch.randperm(128, device=device)
    packed = words_of(weights[order].T, 4).T.contiguous(), words_of(zeros - 1, 4), scales
    shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=device)

    actual = compiled(gptq)(x, *packed, shifts, order // GROUP)
    assert_exact_and_inside(actual, x.double() @ exact[order])


def test_awq_weights_stay_narrow(device):
    x = whole(24, 1024, dtype=torch.float16, device=device)
    weights, zeros, scales, exact = quantised_layer(1024, 2048, 4, device)
    shuffled = (y.view(len(y), -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]] for y in (weights, zeros))

    actual = compiled(awq)(x, *(words_of(y.flatten(1), 4) for y in shuffled), scales)
    assert_exact_and_inside(actual, x.double() @ exact)
    assert_weights_stay_narrow(*exact.shape)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64])
def test_shifts_by_any_amount(dtype, device):
    def shifts(x, by):
        return torch.stack([x << by, x >> by, (x >> 3).expand(-1, len(by))])

    x = torch.tensor([[-128], [-1], [0], [77]], device=device).to(dtype)
    by = torch.tensor([-1, 0, 1, 7, 8, 31, 32, 64], device=device).to(dtype)
    assert_exact_and_inside(compiled(shifts)(x, by), shifts(x, by))


# ---- torch._grouped_mm ----

ENDS = [8, 8, 32, 40]


def by_groups(a, b):
    groups = list(enumerate(itertools.starmap(slice, itertools.pairwise([0, *ENDS]))))
    if (a.ndim, b.ndim) == (2, 2):
        return torch.stack([a[:, group] @ b[group] for _, group in groups])
    if a.ndim == 2:
        return torch.cat([a[group] @ b[i] for i, group in groups])
    return torch.cat([a[i] @ b[:, group] for i, group in groups], 1) if b.ndim == 2 else a @ b


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    "shapes",
    [
        ((40, 16), (4, 16, 24)),
        ((16, 40), (40, 24)),
        ((4, 24, 16), (16, 40)),
        ((4, 8, 16), (4, 16, 24)),
    ],
    ids=["rows", "terms", "columns", "batch"],
)
def test_grouped_mm_and_its_gradients(shapes, is_transposed, device):
    given = [whole(*shape, dtype=torch.bfloat16, device=device) for shape in shapes]
    a, b = ((x.mT.contiguous().mT if is_transposed else x).requires_grad_() for x in given)
    ends = None if a.ndim == b.ndim == 3 else torch.tensor(ENDS, dtype=torch.int32, device=device)

    actual = compiled(torch._grouped_mm)(a, b, ends)
    exact = by_groups(a.double(), b.double())
    seed = whole(*exact.shape, dtype=torch.bfloat16, device=device)

    assert_exact_and_inside(actual, exact)
    gradients = (torch.autograd.grad(y, (a, b), seed.to(y.dtype)) for y in (actual, exact))
    for ours, expected in zip(*gradients, strict=True):
        assert_exact_and_inside(ours, expected)


def test_grouped_mm_has_one_program_for_any_routing(device):
    b = whole(3, 16, 20, dtype=torch.bfloat16, device=device).mT.contiguous().mT
    product = compiled(lambda a, ends: torch._grouped_mm(a, b, ends))

    for sizes in ([5, 0, 8], [0, 6, 1]):
        a = whole(sum(sizes), 16, dtype=torch.bfloat16, device=device)
        torch._dynamo.mark_dynamic(a, 0)
        actual = product(a, torch.tensor(sizes, device=device).cumsum(0).int())

        parts = zip(a.double().split(sizes), b.double(), strict=True)
        assert_exact_and_inside(actual, torch.cat([x @ w for x, w in parts]))
    assert len(dotrt.torch_report().graphs) == 1


def test_quantised_experts_stay_narrow_for_the_activations_gradient(device):
    x = whole(ENDS[-1], 256, dtype=torch.bfloat16, device=device).requires_grad_()
    stored = whole(len(ENDS), 128, 256, dtype=torch.int8, device=device)
    scales = powers_of_two(len(ENDS), 128, 256 // GROUP, device=device).bfloat16()
    ends = torch.tensor(ENDS, dtype=torch.int32, device=device)

    class Experts(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.stored, self.scales = torch.nn.Buffer(stored), torch.nn.Buffer(scales)

        def forward(self, x, ends):
            weights = self.stored.unflatten(-1, (-1, GROUP)).to(x.dtype) * self.scales[..., None]
            return torch._grouped_mm(x, weights.flatten(2).mT, ends)

    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda y: saved.append(y) or y, lambda y: y):
        actual = compiled(Experts())(x, ends)
    exact = by_groups(x.double(), (stored * scales.double().repeat_interleave(GROUP, 2)).mT)
    seed = whole(*exact.shape, dtype=torch.bfloat16, device=device)

    assert_exact_and_inside(actual, exact)
    assert_exact_and_inside(
        *(torch.autograd.grad(y, x, seed.to(y.dtype))[0] for y in (actual, exact))
    )
    assert [y.data_ptr() for y in saved if y.numel() >= stored.numel()] == [stored.data_ptr()]
    for graph in range(2):
        assert_weights_stay_narrow(len(ENDS) * 128, 256, graph)


def test_narrow_inputs_may_be_overwritten_before_the_backward_pass(device):
    pixels = whole(5, 16, dtype=torch.int8, device=device)
    weights = whole(16, 8, dtype=torch.float32, device=device).requires_grad_()
    exact = (2 * pixels.double()).sum(0)[:, None].expand(16, 8)

    total = compiled(lambda pixels, weights: ((2 * pixels.float()) @ weights).sum())(
        pixels, weights
    )
    pixels.zero_()
    assert_exact_and_inside(torch.autograd.grad(total, weights)[0], exact)


def mixture(x, picks, gate_up, down, grouped_mm):
    picks, order = picks.flatten().sort(stable=True)
    ends = (picks[:, None] == torch.arange(len(down), device=x.device)).sum(0).cumsum(0).int()
    gate, up = grouped_mm(x[order // 2], gate_up.mT, ends).chunk(2, -1)
    rows = grouped_mm(gate.sign() * up.clamp(-2, 2), down.mT, ends)
    return torch.zeros_like(rows).index_copy(0, order, rows).view(len(x), 2, -1).sum(1)


def test_a_mixture_of_experts_gates_in_its_product_and_unsorts_in_its_sum(device):
    def by_rows(a, b, ends):
        experts = torch.bucketize(torch.arange(len(a), device=device), ends, right=True)
        return (a[:, None] @ b[experts])[:, 0]

    shapes = [(37, 16), (5, 32, 16), (5, 16, 16)]
    x, gate_up, down = (whole(*shape, dtype=torch.bfloat16, device=device) for shape in shapes)
    picks = torch.randint(4, (37, 2), device=device)

    actual = compiled(mixture)(x, picks, gate_up, down, torch._grouped_mm)
    exact = mixture(x.double(), picks, gate_up.double(), down.double(), by_rows)
    assert_exact_and_inside(actual, exact)

    plan = dotrt.torch_report().graphs[0].programs[0].explain(target="cuda")
    assert "1 epilogues" in plan, plan
    assert "scan by" not in plan, plan


def test_a_permutation_that_is_longer_than_the_array_is_out_of_range():
    def put(x, keys, row):
        return x.index_put((keys.sort().indices,), row)

    with pytest.raises(IndexError):
        compiled(put)(torch.zeros(1, 4), torch.rand(3), torch.ones(1, 4))


def test_the_scales_of_quantised_weights_may_change_before_the_backward_pass():
    module = torch.nn.Module()
    module.register_buffer("digits", torch.ones(8, 6, dtype=torch.int8))
    module.register_buffer("scales", torch.full((6,), 0.5))
    x = torch.ones(4, 8, requires_grad=True)

    y = torch.compile(lambda x: x @ (module.digits.float() * module.scales), backend="dotrt")(x)
    module.scales.mul_(2)
    assert (torch.autograd.grad(y.sum(), x)[0] == 3).all()
