"""torch.compile of the quantised and grouped products, against their arithmetic in f64."""

import itertools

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
