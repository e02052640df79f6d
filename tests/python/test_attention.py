"""Attention through torch.compile, at the ends of its types' ranges and with gradients."""

import math
import re
from functools import partial

import pytest
import torch
from torch.nn import functional

import dotrt

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def attention(*operands, **options):
    torch._dynamo.reset()
    compiled = torch.compile(
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, **options), backend="dotrt"
    )
    return compiled(*operands)


@pytest.mark.parametrize("device", DEVICES)
def test_f16_keeps_the_weights_of_a_long_row(device):
    """Each weight is 1 / keys, which f16 would round down by more than 1%."""
    keys = round(2**24 / 36.45)
    q = torch.zeros(1, 1, 4, 16, dtype=torch.float16, device=device)
    k = torch.zeros(1, 1, keys, 16, dtype=torch.float16, device=device)
    v = torch.ones_like(k, requires_grad=True)

    result = attention(q, k, v)
    torch.testing.assert_close(result, torch.ones_like(q), rtol=2e-3, atol=0)

    result.backward(torch.full_like(q, 1024))
    torch.testing.assert_close(v.grad, torch.full_like(v, 4 * 1024 / keys), rtol=2e-3, atol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_f16_weights_leave_room_for_dropout(device):
    """A lone key has the weight 1, which dropout makes 0 or 8."""
    q = torch.zeros(1, 1, 512, 16, dtype=torch.float16, device=device)
    k = torch.ones(1, 1, 1, 16, dtype=torch.float16, device=device)
    assert attention(q, k, k, dropout_p=0.875).unique().tolist() == [0, 8]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_backward_pass_finds_the_same_weights_at_huge_logits(device, dtype):
    """All logits are equal, and so large that one rounding of them changes a weight severalfold."""
    q = torch.full((2, 2, 200, 64), 112.0, dtype=dtype, device=device)
    k = torch.full((2, 2, 300, 64), 28672.0, dtype=dtype, device=device)
    v = torch.ones_like(k, requires_grad=True)

    attention(q, k, v, scale=0.3137).sum().backward()
    torch.testing.assert_close(v.grad, torch.full_like(v, 200 / 300), rtol=0.01, atol=0)


def random_operands(device, kv_heads=4, queries=136, keys=200):
    """The sizes take more than one tile, and fill none."""
    torch.manual_seed(0)
    shapes = [(2, 4, queries, 64), *2 * [(2, kv_heads, keys, 64)]]
    return [torch.randn(shape).to(device, torch.bfloat16) for shape in shapes]


def with_gradients(function, operands):
    leaves = [x.detach().requires_grad_() for x in operands]
    result = function(*leaves)
    cotangent = torch.arange(result.numel()).cos().bfloat16().view(result.shape).to(result)
    return [result, *torch.autograd.grad(result, leaves, cotangent)]


def exact_attention(*operands, **options):
    return functional.scaled_dot_product_attention(*(x.double() for x in operands), **options)


def assert_close(actual, expected):
    """The error is a few roundings to bf16 of the largest element."""
    tolerance = 2**-6 * float(expected.detach().abs().max())
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kv_heads", [4, 2])
@pytest.mark.parametrize("is_causal", [False, True])
def test_gradients_agree_with_f64_under_a_mask(device, kv_heads, is_causal):
    """The boolean mask leaves no key to a lone row, and to a whole tile of rows."""
    operands = random_operands(device, kv_heads)
    mask = torch.rand(2, 1, 136, 200, device=device) > 0.5
    mask[0, :, 3] = mask[1, :, :128] = False

    options = {"is_causal": True} if is_causal else {"attn_mask": mask}
    options["enable_gqa"] = kv_heads < 4
    ours, theirs = (
        with_gradients(partial(function, **options), operands)
        for function in (attention, exact_attention)
    )
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [128, 256])
def test_gradients_of_wide_heads_at_addresses_that_tma_cannot_load(device, size):
    memory = torch.randn(3, 8 * 600 * size + 1, device=device).bfloat16()
    operands = [x[1:].view(2, 4, 600, size) for x in memory]

    ours, theirs = (
        with_gradients(partial(function, is_causal=True), operands)
        for function in (attention, exact_attention)
    )
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fill", [None, -math.inf])
def test_a_row_with_no_key_gives_zeros(device, fill):
    operands = random_operands(device)
    mask = torch.ones(136, 200, dtype=torch.bool, device=device).tril(-130)
    if fill:
        mask = torch.where(mask, 0, fill).bfloat16()

    result = attention(*operands, attn_mask=mask)
    assert not result[:, :, :130].any()
    assert_close(result, exact_attention(*operands, attn_mask=mask.double() if fill else mask))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_huge_and_very_negative_logits_choose_the_best_key(device, dtype):
    """The logits are exact, beyond the range of f16, and all negative in every other row."""
    q, k, v = (x.to(dtype) for x in random_operands(device))
    q[:, :, 0::2], q[:, :, 1::2] = 1024, -1024
    k[:] = 32 + torch.randperm(200, device=device)[:, None]

    result = attention(q, k, v, is_causal=True)
    assert_close(result, exact_attention(q, k, v, is_causal=True))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_causal", [False, True])
def test_nan_in_masked_keys_stays_hidden(device, is_causal):
    """PyTorch's kernels differ on whether they hide such keys, so PyTorch gets finite keys."""
    q, k, v = random_operands(device)
    mask = torch.arange(200, device=device)[None] < 136
    options = {"is_causal": True} if is_causal else {"attn_mask": mask}

    expected = exact_attention(q, k, v, **options)
    k[:, :, 136:] = math.nan
    assert_close(attention(q, k, v, **options), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
@pytest.mark.parametrize("source", ["lengths", "segments"])
def test_the_source_of_a_mask_may_be_overwritten_before_the_backward_pass(device, dtype, source):
    """The backward pass makes the mask again, and must do so from the values that it had."""

    def attend(q, k, v, numbers):
        if source == "lengths":
            mask = torch.arange(24, device=q.device) < numbers[:, :, None, None]
        else:
            mask = numbers[:, None, :, None] == numbers[:, None, None, :]
        return functional.scaled_dot_product_attention(q, k, v, mask)

    def overwriting(function, *operands):
        numbers = (5 + torch.arange(48, device=device).view(2, 24) // 7).to(dtype)
        numbers = numbers[:, :1].clone() if source == "lengths" else numbers
        result = function(*operands, numbers)
        numbers.fill_(24)
        return result

    torch._dynamo.reset()
    operands = [x.double() for x in random_operands(device, queries=24, keys=24)]
    ours, theirs = (
        with_gradients(partial(overwriting, function), operands)
        for function in (torch.compile(attend, backend="dotrt", fullgraph=True), attend)
    )
    torch.testing.assert_close(ours, theirs)


def test_layers_share_a_trace_only_if_their_arguments_agree(device):
    def layers(x, bias):
        attend = functional.scaled_dot_product_attention
        for scale in (0.5, 0.5, 0.25):
            x = attend(x, x, x, scale=scale)
        x = attend(x, x, x, bias, scale=0.25).transpose(1, 2)
        return attend(x, x, x[..., :4], scale=0.25)

    def step(function, *inputs):
        result = function(*inputs)
        return result, torch.autograd.grad(result.square().sum(), inputs)

    shapes = (2, 5, 5, 8), (5, 5)
    inputs = [torch.randn(x, dtype=torch.float64, device=device).requires_grad_() for x in shapes]
    ours = torch.compile(layers, backend="dotrt", fullgraph=True)
    torch.testing.assert_close(step(ours, *inputs), step(layers, *inputs))


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_the_backward_pass_keeps_the_scores_out_of_memory(is_symbolic):
    """Recomputing the scores pays only where they are large. Each program is planned for a GPU."""
    batch, heads, tokens = 2, 16, 1024
    operands = [
        torch.zeros(batch, heads, tokens, 128, dtype=torch.bfloat16, device=DEVICES[-1])
        for _ in "qkv"
    ]
    for x in operands:
        x.requires_grad_()
        if is_symbolic:
            torch._dynamo.mark_dynamic(x, 2)

    dotrt.torch_report(clear=True)
    attention(*operands, is_causal=True).sum().backward()
    assert [graph.kind for graph in dotrt.torch_report().graphs] == ["forward", "backward"]

    for graph in dotrt.torch_report().graphs:
        (program,) = graph.programs
        assert bool(program.bounds) == is_symbolic

        plan = program.explain(sizes=dict.fromkeys(program.bounds, tokens), target="cuda")
        intermediates = int(re.search(r"(\d+) bytes of intermediates", plan)[1])
        assert intermediates < batch * heads * tokens**2, plan
