import copy
import json
import math
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional

import dotrt


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()
    dotrt.torch_report(clear=True)


def compiled(function, **options):
    return torch.compile(function, backend="dotrt", fullgraph=True, **options)


def whole(*shape, device):
    return torch.randint(-3, 4, shape, device=device).float()


# ---- Tensors ----


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.complex128])
def test_einsum_takes_views(dtype, device):
    a = whole(9, 2, 7, device=device).to(dtype)[1:, :, ::2].permute(1, 2, 0)
    b = whole(8, 1, device=device).to(dtype).expand(8, 5)
    assert torch.equal(dotrt.einsum("bij,jk->bik", a, b), a @ b)


def test_a_conjugated_view_has_its_conjugated_values(device):
    a = torch.randn(3, 3, dtype=torch.complex64, device=device)
    torch.testing.assert_close(dotrt.einsum("ij,jk", a.conj(), a), a.conj() @ a)
    torch.testing.assert_close(dotrt.einsum("ij->ji", a.conj().imag), -a.imag.T)

    with pytest.raises(dotrt.InvalidError, match="conjugated"):
        dotrt.compile("x = c64[3,3] parameter(0)  y = negate(x)").record(a.conj())


def test_a_gradient_is_not_lost_in_silence():
    w = torch.ones(2, requires_grad=True)

    with pytest.raises(dotrt.InvalidError, match="requires a gradient"):
        dotrt.einsum("i,i", w, w)
    with torch.no_grad():
        assert dotrt.einsum("i,i", w, w) == 2


def test_autograd_notices_an_update_in_place():
    negate = dotrt.compile(
        "HloModule m, input_output_alias={ {}: 0 } "
        "ENTRY e { x = f32[2] parameter(0) y = negate(x) }"
    )
    x, w = torch.ones(2), torch.ones(2, requires_grad=True)
    total = (x * w).sum()

    assert negate(x) is x
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_a_recording_outlives_a_tensors_hold_on_its_memory(device):
    x = torch.ones(2048, 2048, device=device)
    step = dotrt.compile("x = f32[2048,2048] parameter(0)  y = negate(x)").record(x)

    x.data = x.half()
    reused = torch.full((2048, 2048), 7.0, device=device)
    step.launch()
    assert (step.results == -1).all()
    assert (reused == 7).all()


def test_a_recording_refuses_memory_that_has_moved_and_tells_autograd(device):
    x, w = torch.ones(2, device=device), torch.ones(2, device=device, requires_grad=True)
    step = dotrt.compile("x = f32[2] parameter(0)  y = negate(x)").record(x)

    total = (step.results * w).sum()
    step.launch()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()

    x.resize_(1 << 16)
    with pytest.raises(dotrt.InvalidError, match="memory has moved"):
        step.launch()


@pytest.mark.parametrize(
    ("equation", "dtypes"),
    [
        ("i,i->i", [torch.int8, torch.uint8]),
        ("i,i->i", [torch.int64, torch.float16]),
        ("i,i->i", [torch.bfloat16, torch.float16]),
        ("i->", [torch.int8]),
        ("i->", [torch.bool]),
    ],
)
def test_einsum_promotes_as_pytorch_does(equation, dtypes, device):
    tensors = [torch.tensor([100, 101], device=device).to(dtype) for dtype in dtypes]
    expected = torch.einsum(equation, *tensors)
    torch.testing.assert_close(dotrt.einsum(equation, *tensors), expected, rtol=0, atol=0)


def test_jit_takes_tensors(device):
    x = whole(3, 3, device=device)
    assert torch.equal(dotrt.jit(lambda x, scale: x @ x.T * scale)(x, 2.0), x @ x.T * 2)


# ---- Streams ----

CHAIN = "ab,bc,cd,de,ef->af"


@pytest.mark.parametrize(("equation", "count"), [("ab,bc->ac", 2), (CHAIN, 5)])
def test_work_is_in_order_with_the_current_stream(equation, count, gpu):
    x = whole(8, 8, device=gpu)
    expected = torch.einsum(equation, *[x] * count)
    dotrt.einsum(equation, *[x] * count)

    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        late = torch.zeros_like(x)
        torch.cuda.synchronize()

        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
            late.copy_(x)
            assert torch.equal(dotrt.einsum(equation, *[late] * count), expected)


def test_a_call_can_be_captured(gpu):
    x = whole(8, 8, device=gpu)
    dotrt.einsum(CHAIN, *[x] * 5)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = dotrt.einsum(CHAIN, *[x] * 5)

    x.copy_(whole(8, 8, device=gpu))
    graph.replay()
    assert torch.equal(result, torch.einsum(CHAIN, *[x] * 5))


def test_a_capture_takes_numbers_and_keeps_a_recording(gpu):
    x = whole(8, 8, device=gpu)
    scale = dotrt.jit(lambda x, factor: (x @ x) * factor)
    step = scale.record(x, 3.0)
    scale(x, 2.0)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled, tripled = scale(x, 2.0), step.results
        step.launch()
        del step

    x.copy_(whole(8, 8, device=gpu))
    graph.replay()
    assert torch.equal(doubled, 2 * x @ x)
    assert torch.equal(tripled, 3 * x @ x)


def test_what_a_cache_drops_outlives_its_launches_and_captures(gpu):
    x = whole(8, 8, device=gpu)
    text = "x = f32[8,8] parameter(0)  y = negate(x)"
    captured, dropped_inside, launched = (dotrt.compile(text) for _ in range(3))
    captured(x), dropped_inside(x), launched(x)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = captured(x)
        del captured, dropped_inside

    torch.cuda._sleep(50_000_000)
    late = launched(x)
    del launched
    graph.replay()

    assert torch.equal(late, -x)
    assert torch.equal(replayed, -x)
    assert not dotrt._variant._dropped


def test_arrays_on_two_devices_are_refused(gpu):
    with pytest.raises(dotrt.InvalidError, match="on cpu and cuda:0"):
        dotrt.einsum("i,i", torch.ones(2), torch.ones(2, device=gpu))


# ---- torch.compile ----


def dots(x, y, i):
    return [
        x @ y.T,
        x[0] @ y[1],
        torch.addmm(y[0, :4], x, y.T, beta=0.3, alpha=-2),
        torch.addmm(y[0, :4] * math.nan, x, y.T, beta=0),
        torch.einsum("abk,ack->abc", x.view(2, 2, 6), y.view(2, 2, 6)),
    ]


def arithmetic(x, y, i):
    small = x.clamp(-0.9, 0.9)
    unary = "acos asin atan atanh ceil cos cosh erf erfc exp expm1 floor log1p neg round sigmoid"
    return [
        *(getattr(small, name)() for name in f"{unary} sin sinh tan tanh asinh abs sign".split()),
        *(getattr(y.abs() + 1, name)() for name in ["acosh", "lgamma", "log", "rsqrt", "sqrt"]),
        *(x**power for power in (2, 3, -1)),
        *(torch.add(x, y[0], alpha=2), 1 - x, x * i[:, :1], i / 2, 2**x, x.atan2(y), x.fmod(2)),
        *((i - 2) // 2, i // -3, (i - 2) % 3, x % -2, torch.div(-i, 2, rounding_mode="trunc")),
        *(x.maximum(y), x.minimum(y), x.clamp(min=y), (x / 0 * 0).isnan(), i * 3 - 1),
    ]


def logic(x, y, i):
    above = x > y
    return [
        *(x == y, x != 0, i < 0.5, i <= 1, x >= i[:, :1], torch.where(above, x, 2), above + 1),
        *(~above, above & (x > 0), above | (x > 0), i ^ 5, x.logical_and(i[:, :1]), above.any(1)),
    ]


def reductions(x, y, i):
    return [
        *(
            x.sum(),
            x.sum(0, keepdim=True),
            (x > 0).sum(1),
            x.mean((0, -1)),
            x.var(1),
            x.norm(dim=0),
        ),
        *(
            x.amax(0),
            i.amin(1),
            x.max(),
            x.argmax(),
            x.argmin(0, keepdim=True),
            *x.max(1),
            *x.min(0),
        ),
    ]


def layers(x, y, i):
    return [
        *(x.softmax(0), x.log_softmax(1), x.relu(), functional.silu(x), functional.leaky_relu(x)),
        *(functional.gelu(x), functional.gelu(x, approximate="tanh")),
        *(functional.layer_norm(x, [6], y[0], y[1]), functional.rms_norm(x, [6], y[0])),
    ]


def moves(x, y, i):
    patched = x.clone()
    patched[1:3] = y[:2]
    patched[:, -1] = 7

    left, right = x.split([2, 4], 1)
    return [
        *(patched, torch.cat([right, left, i], -1), x.T.reshape(-1), x.flip(1), x.repeat(2, 1, 3)),
        *(x[-3:, 1::2] + 0, functional.pad(x, (1, -2, 0, 3), value=5), x.tril(), x.double()),
        x + torch.arange(1, 4, 0.5, device=x.device, dtype=x.dtype) + torch.full_like(x, 2),
    ]


def indexing(x, y, i):
    cube = x.view(4, 2, 3)
    return [
        *(functional.embedding(i, x), x.index_select(1, i[0]), x.gather(1, i[:3]), x.gather(0, i)),
        *(x[i - 4], x[:, i], x[i, i[0]], cube[i, :, i - 1], cube[:, i // 2, i - 1]),
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("function", [dots, arithmetic, logic, reductions, layers, moves, indexing])
def test_operators_agree_with_pytorch(function, dtype, device):
    x, y = torch.randn(2, 4, 6, device=device, dtype=dtype)
    i = torch.randint(0, 4, (4, 3), device=device)

    # PyTorch rounds to 8 bits after each operator, and dotrt only between its kernels.
    tolerance = 2**-6 if dtype == torch.bfloat16 else 1e-5
    actual, expected = compiled(function)(x, y, i), function(x, y, i)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
    assert dotrt.torch_report().in_pytorch == {}


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_wrapped_number_is_a_constant_of_the_program(dynamic, device):
    def patch(x):
        patched = x * torch.tensor(2.5)
        patched[:, -1] = 7
        return patched

    x = whole(3, 4, device=device)
    assert torch.equal(compiled(patch, dynamic=dynamic)(x), patch(x))

    (graph,) = dotrt.torch_report().graphs
    assert graph.in_pytorch == {}
    assert [len(program.parameters) for program in graph.programs] == [1]


def test_a_number_is_not_rounded_to_a_narrow_type(device):
    def scale(x):
        return x * 1.003

    x = torch.arange(1, 200, device=device).bfloat16()
    assert torch.equal(compiled(scale)(x), (x.float() * 1.003).bfloat16())


@pytest.mark.parametrize("mask", ["none", "causal", "bool", "float"])
def test_attention_and_its_gradients(mask, device):
    visible = torch.rand(5, 7, device=device) > 0.3
    visible[2] = False
    options = {
        "none": {"scale": 0.5},
        "causal": {"is_causal": True},
        "bool": {"attn_mask": visible},
        "float": {"attn_mask": torch.randn(5, 7, device=device).where(visible, -math.inf)},
    }[mask]

    def attend(*tensors):
        heads_first = (x.transpose(1, 2) for x in tensors)
        mixed = functional.scaled_dot_product_attention(*heads_first, enable_gqa=True, **options)
        return mixed.transpose(1, 2).reshape(2, 5, -1)

    shapes = [(2, 5, 4, 8), (2, 7, 2, 8), (2, 7, 2, 8)]
    tensors = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    actual, expected = compiled(attend)(*tensors), attend(*tensors)

    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(result.square().sum(), tensors) for result in (actual, expected))
    )
    assert dotrt.torch_report().in_pytorch == {}


def test_a_learned_bias_gets_its_gradient_even_where_it_hides_a_whole_row(device):
    tensors = [torch.randn(2, 3, 6, 8, device=device, dtype=torch.float64) for _ in "qkv"]
    bias = torch.randn(3, 6, 6, device=device, dtype=torch.float64)
    bias[:, 2] = torch.finfo(bias.dtype).min
    leaves = [x.requires_grad_() for x in (*tensors, bias)]

    def by_hand(query, key, value, bias):
        return (query @ key.mT * 8**-0.5 + bias).softmax(-1) @ value

    def attend(*tensors):
        return functional.scaled_dot_product_attention(*tensors)

    results = compiled(attend)(*leaves), by_hand(*leaves)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), leaves) for x in results))


def test_the_gradients_of_attention_drop_the_weights_that_it_dropped(device):
    query, key = (torch.randn(1, 2, 8, 8, device=device, requires_grad=True) for _ in "qk")
    value = torch.eye(8, device=device).expand(1, 2, 8, 8).clone().requires_grad_()

    def attend(*tensors):
        return functional.scaled_dot_product_attention(*tensors, dropout_p=0.5)

    # The values are the identity, so the result shows which weights were kept.
    actual = compiled(attend)(query, key, value)
    expected = ((query @ key.mT * 8**-0.5).softmax(-1) * 2 * (actual != 0)) @ value

    assert 0 < actual.count_nonzero() < actual.numel()
    torch.testing.assert_close(
        *(torch.autograd.grad(x.square().sum(), (query, key, value)) for x in (actual, expected))
    )


def test_attention_keeps_no_scores_for_its_gradients(device):
    tensors = [torch.randn(1, 2, 40, 8, device=device, requires_grad=True) for _ in "qkv"]
    sizes = []

    def attend(*tensors):
        return functional.scaled_dot_product_attention(*tensors)

    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), id):
        compiled(attend)(*tensors)
    assert max(sizes) == tensors[0].numel()


@pytest.mark.parametrize("keys", [5, 0])
def test_attention_may_have_no_keys_and_be_changed_in_place(keys, device):
    shapes = [(1, 2, 4, 8), (1, 2, keys, 8), (1, 2, keys, 3)]
    tensors = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]

    def attend(*tensors):
        result = functional.scaled_dot_product_attention(*tensors)
        result[:, 0] = 1
        return result.mul_(2)

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        results = compiled(attend)(*tensors), attend(*tensors)

    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), tensors) for x in results))


def test_a_checkpoint_has_the_same_gradients(device):
    x = torch.randn(1, 2, 12, 8, device=device, requires_grad=True)

    def layer(x):
        return functional.scaled_dot_product_attention(x.sin(), x, x).tanh()

    def checkpointed(x):
        return torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)

    results = compiled(checkpointed)(x), layer(x)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in results))


def dot_operand_types():
    types = set()
    for graph in dotrt.torch_report().graphs:
        for program in graph.programs:
            instructions = json.loads(program.to_json())["instructions"]
            shapes = {one["name"]: one["shape"] for one in instructions}
            dots = [one for one in instructions if one["op"] == "dot"]
            types |= {shapes[name].partition("[")[0] for dot in dots for name in dot["operands"]}
    return types


def test_scores_beyond_16_bits_do_not_overflow(device):
    x = torch.full((1, 1, 2, 64), 33.0, dtype=torch.float16, device=device)
    attend = compiled(lambda x: functional.scaled_dot_product_attention(x, x, x))

    assert torch.equal(attend(x), x)
    assert dot_operand_types() == {"f16"}


@pytest.mark.parametrize("autocasts", [False, True])
def test_an_attention_layer_trains_with_narrow_dots(autocasts, device):
    exact = nn.MultiheadAttention(32, 4, device=device).bfloat16().float()
    layer = copy.deepcopy(exact).to(torch.float32 if autocasts else torch.bfloat16)
    x = torch.randn(6, 2, 32, device=device).bfloat16()

    def attend(layer, x):
        return layer(x, x, x, need_weights=False)[0]

    with torch.autocast(device, torch.bfloat16, enabled=autocasts):
        actual = compiled(attend)(layer, x.float() if autocasts else x).float()
    expected = attend(exact, x.float())
    actual.sum().backward()
    expected.sum().backward()

    gradient = exact.in_proj_weight.grad
    assert (actual - expected).norm() < 0.02 * expected.norm()
    assert (layer.in_proj_weight.grad - gradient).norm() < 0.02 * gradient.norm()
    assert dot_operand_types() == {"bf16"}


def test_an_imaginary_number_is_true(device):
    x = torch.tensor([0, 1j, 2], device=device)
    assert compiled(lambda x: x.bool())(x).tolist() == [False, True, True]


def test_a_long_chain_of_views_is_followed():
    def turn(x):
        x = x + 1
        for _ in range(601):
            x = x.T
        return x

    x = whole(2, 3, device="cpu")
    assert torch.equal(compiled(turn)(x), x.T + 1)


def test_training_follows_pytorch(device):
    theirs = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True, device=device)
    ours = copy.deepcopy(theirs)
    x, target = torch.randn(2, 3, 5, 16, device=device)

    for model in (theirs, compiled(ours)):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            functional.mse_loss(model(x), target).backward()
            optimizer.step()

    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert [graph.kind for graph in dotrt.torch_report().graphs] == ["forward", "backward"]
    assert dotrt.torch_report().in_pytorch == {}


def test_what_dotrt_lacks_stays_in_pytorch_and_is_reported(device):
    def model(x, w):
        ordered = (x @ w).cummax(1).values
        return (ordered.T @ x).tanh() + (x @ w).logcumsumexp(0).sum(), x[:0] + 1

    x, w = torch.randn(2, 4, 4, device=device)
    torch.testing.assert_close(compiled(model)(x, w), model(x, w))

    (graph,) = dotrt.torch_report().graphs
    assert graph.in_dotrt["aten.mm"] == 3
    assert len(graph.programs) == 2
    assert graph.in_pytorch == dict.fromkeys(
        ["aten.cummax", "aten.logcumsumexp", "aten.slice", "aten.add"], 1
    )
    assert "1 x aten.cummax: dotrt lacks it" in str(dotrt.torch_report())


def test_a_convolutional_network_keeps_its_statistics(device):
    stages = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3)
    theirs = nn.Sequential(*stages).to(device, torch.float64)
    ours = copy.deepcopy(theirs)
    x = torch.randn(5, 2, 6, 6, device=device, dtype=torch.float64)

    torch.testing.assert_close(compiled(ours)(x), theirs(x))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert dotrt.torch_report().in_pytorch == {"aten.convolution": 1}


def test_views_and_updates_keep_their_meaning(device):
    def model(x, total):
        product = x @ x
        total += product
        return product, product.T[1], x[0]

    x, total = whole(3, 3, device=device), torch.ones(3, 3, device=device)
    product, column, row = compiled(model)(x, total)

    assert torch.equal(total, x @ x + 1)
    assert torch.equal(column, (x @ x)[:, 1])
    assert column.data_ptr() == product[0, 1:].data_ptr()
    assert row.data_ptr() == x.data_ptr()


def test_random_numbers_come_in_pytorchs_order(device):
    def model(x):
        return torch.rand_like(x @ x), torch.rand(3, device=x.device) * 2

    x = whole(3, 3, device=device)
    results = []
    for function in (model, compiled(model)):
        torch.manual_seed(1)
        results.append(function(x))
    torch.testing.assert_close(*results)


def test_symbolic_sizes_share_their_programs(device):
    def model(x, w):
        return (x.flatten(0, 1) @ w).sum() / x.size(0)

    function = compiled(model, dynamic=True)
    w = torch.randn(4, 3, device=device, requires_grad=True)

    for rows in (2, 5, 2):
        x = torch.randn(rows, 6, 4, device=device)
        actual, expected = function(x, w), model(x, w)
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(*(torch.autograd.grad(y, w) for y in (actual, expected)))

    assert [graph.kind for graph in dotrt.torch_report().graphs] == ["forward", "backward"]
    assert dotrt.torch_report().in_pytorch == {}


def test_a_size_that_depends_on_data_stays_in_pytorch(device):
    def model(x):
        return ((x @ x)[x > 0] * 2).sum() + x

    x = whole(4, 4, device=device)
    assert torch.equal(compiled(model)(x), model(x))
    assert dotrt.torch_report().in_dotrt["aten.mm"] == 1


def test_autocast_and_options_are_followed(device):
    layer, x = nn.Linear(8, 4, device=device), torch.randn(3, 8, device=device)
    solver = "loops" if device == "cpu" else "plain"

    with torch.autocast(device, torch.bfloat16), torch.no_grad():
        actual = compiled(layer, options={"solver": solver})(x)
        torch.testing.assert_close(actual, layer(x), rtol=2**-6, atol=2**-6)

        (program,) = dotrt.torch_report().graphs[0].programs
        assert f"by {solver}" in program.explain(layer.weight, layer.bias, x)


def test_opening_a_gpu_first_leaves_pytorch_its_own_cuda_libraries():
    code = """
import dotrt, numpy
dotrt.put(numpy.ones(1))
import torch
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libcublas" in line})
"""
    if not (torch.version.cuda or "").startswith("13."):
        pytest.skip("this PyTorch has no wheels of CUDA 13")

    paths = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert len(paths) == 2 and all("site-packages" in path for path in paths), paths
