"""torch.compile of the operators that write by index, sort and scan, against eager PyTorch."""

import math

import pytest
import torch
from torch.nn import functional

import dotrt
from dotrt._torch import runners


def compiled(function, **options):
    torch.manual_seed(0)
    torch.compiler.reset()
    dotrt.torch_report(clear=True)
    return torch.compile(function, backend="dotrt", fullgraph=True, **options)


def whole(*shape, device="cpu"):
    """Sums of small integers are exact in any order."""
    return torch.randint(-3, 4, shape, device=device).float()


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_device=False)


def assert_one_program_each():
    assert dotrt.torch_report().in_pytorch == {}
    assert all(len(graph.programs) == 1 for graph in dotrt.torch_report().graphs)


def updates(x, rows, source, places):
    return [
        x.index_put((rows - x.size(0),), source, accumulate=True),
        x.index_put((rows[:, None], places[:, :2] % 3), source[:, :1], accumulate=True),
        torch.ops.aten.index_put(x.T, [None, -1 - rows], x.new_full((), 7)),
        x.index_copy(0, rows, source),
        x.T.index_add(-1, rows.int(), source.T, alpha=2),
        x.index_fill(0, -1 - rows, 2.5),
        x.scatter(0, places, source),
        x.scatter(0, places[:, :2], 9),
        x.scatter_add(0, places[1:, :2], source),
        x.scatter_reduce(0, places, source, "amax", include_self=False),
        x.long().scatter_reduce(0, places, source.long(), "prod"),
        (x > 0).index_put((rows,), source > 2, accumulate=True),
    ]


@pytest.mark.parametrize("dynamic", [False, True])
def test_updates_by_index(dynamic, device):
    """The last of several assignments wins, as it does in PyTorch's serial loop on the CPU."""
    step = compiled(updates, dynamic=dynamic)

    for size, count in [(11, 70), (9, 100)][: 1 + dynamic]:
        rows, places = torch.randint(size, (count,)), torch.randint(size, (count, 3))
        inputs = whole(size, 3), rows, whole(count, 3), places
        assert_equal(step(*(x.to(device) for x in inputs)), updates(*inputs))
    assert_one_program_each()


def orders(x):
    return [
        *x.sort(stable=True),
        *x.half().sort(dim=0, descending=True, stable=True),
        (x > 0).argsort(stable=True),
        x.topk(3).values,
        x.topk(x.size(0) - 1, dim=0, largest=False).values,
        x.gather(1, x.topk(5).indices),
        (x > 0).cumsum(1),
        (x > 0).to(torch.int8).mul(100).cumsum(0),
        x.bfloat16().cumsum(-1, dtype=torch.float64),
        x.cumprod(0),
    ]


@pytest.mark.parametrize("dynamic", [False, True])
def test_sorts_and_scans(dynamic, device):
    step = compiled(orders, dynamic=dynamic)

    for shape in [(4, 40), (6, 50)][: 1 + dynamic]:
        x = whole(*shape)
        x[1, :8] = torch.tensor([0.0, -0.0, math.nan, math.inf, -math.nan, 0.0, math.nan, -0.0])

        actual, expected = step(x.to(device)), orders(x)
        assert_equal(actual, expected)
        assert_equal(actual[0].signbit(), expected[0].signbit())
    assert_one_program_each()


def test_narrow_sums_are_rounded_once(device):
    def sums(ones, rows):
        return ones.cumsum(0), torch.ops.aten.embedding_dense_backward(ones, rows, 2, -1, False)

    ones = torch.ones(600, 1, dtype=torch.bfloat16, device=device)
    counts, totals = compiled(sums)(ones, torch.zeros(600, dtype=torch.int64, device=device))
    assert_equal(counts[:, 0], torch.arange(1, 601).bfloat16())
    assert totals.tolist() == [[600], [0]]


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_of_lookups(dynamic, device):
    def lookups(table, rows, weights):
        found = functional.embedding(rows, table, padding_idx=2) + table[-1 - rows]
        found = found + table.index_select(0, rows[0]) + table.gather(0, rows.T[:, :1])
        found = found + functional.embedding(rows[:, :1] * 0, table, scale_grad_by_freq=True)
        return (found * weights).cumsum(1).sum() + (table + torch.arange(3).to(table) / 4).topk(2)[
            0
        ].sum()

    step = compiled(lookups, dynamic=dynamic)
    for count in [40, 50][: 1 + dynamic]:
        table = whole(7, 3, device=device).requires_grad_()
        inputs = (
            table,
            torch.randint(7, (2, count), device=device),
            whole(2, count, 3, device=device),
        )
        assert_equal(*(torch.autograd.grad(f(*inputs), table) for f in (step, lookups)))
    assert_one_program_each()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_tied_embedding_adds_its_rows_to_the_other_gradient(dtype, device):
    """In bf16, 256 + 1 is 256, so the repeated rows must be summed before they are rounded."""

    def score(table, rows):
        return functional.embedding(rows, table, padding_idx=2).sum() + (table * 256).sum()

    table = torch.ones(4, 3, dtype=dtype, device=device, requires_grad=True)
    rows = torch.tensor([1] * 8 + [2, 3, 3], device=device)
    (gradient,) = torch.autograd.grad(compiled(score)(table, rows), table)
    assert gradient.tolist() == [[256 + count] * 3 for count in (0, 8, 0, 2)]


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradients_of_slices_stay_in_one_program(dynamic, device):
    def cut(x):
        ends = x[:, -3:], x[:, :-3], x[1:99], x[-99:2]
        return [2 * y for y in (*ends, x[:, ::2], x[:, 1::2], x[1::3], x[:, 2:7:4])]

    step = compiled(cut, dynamic=dynamic)
    for shape in [(8, 11), (9, 14), (13, 9)][: 3 if dynamic else 1]:
        x = whole(*shape, device=device).requires_grad_()
        slopes = [whole(*y.shape, device=device) for y in cut(x)]
        assert_equal(*(torch.autograd.grad(f(x), x, slopes) for f in (step, cut)))
    assert_one_program_each()


@pytest.mark.parametrize("dynamic", [False, True])
def test_histograms_count_edges_as_pytorch_does(dynamic, device):
    def histograms(x):
        counts = [x.histc(7, -1, 1.1), x.double().histc(3000, -2, 2), x.round().histc(4, 0, 3)]
        return [*counts, x.nan_to_num(9, 9, 9).int().histc(4, 0, 3)] if x.is_cuda else counts

    step = compiled(histograms, dynamic=dynamic)
    edges = torch.tensor([math.nan, math.inf, -math.inf, *torch.linspace(-1, 1.1, 8), -2, 2])
    for size in (2000, 50)[: 1 + dynamic]:
        x = torch.cat([edges, 2 * torch.randn(size)]).to(device)
        assert_equal(step(x), histograms(x))
    assert_one_program_each()


def test_a_histogram_whose_range_comes_from_the_data_stays_in_pytorch(device):
    x = whole(50, device=device)
    assert_equal(compiled(lambda x: x.histc(5))(x), x.histc(5))
    assert dotrt.torch_report().in_pytorch == {"aten.histc": 1}


@pytest.mark.parametrize("count", [9, 3000])
def test_a_sort_is_undone_into_an_empty_tensor(count, device):
    def unsort(x):
        values, order = x.sort()
        return torch.empty_like(x).index_copy_(0, order, values)

    x = torch.randn(count, device=device)
    assert_equal(compiled(unsort)(x), x)
    assert_one_program_each()


def test_empty_pieces_of_a_concatenation_still_decide_its_type_and_layout(device):
    def join(x):
        nothing = torch.tensor([], dtype=torch.float64, device=x.device)
        return torch.cat([x * 2, x[:, 3:]], 1), torch.cat([nothing, x, x], -2)

    x = whole(2, 3, 4, 5, device=device).to(memory_format=torch.channels_last).requires_grad_()
    actual, expected = compiled(join)(x), join(x)

    assert_equal(actual, expected)
    assert [y.stride() for y in actual] == [y.stride() for y in expected]
    assert_equal(*(torch.autograd.grad(a.sum() + b.sum(), x) for a, b in (actual, expected)))
    assert_one_program_each()


# ---- In place ----


def assert_in_place(count, device):
    assert_one_program_each()
    (program,) = dotrt.torch_report().graphs[0].programs
    assert sum(port.alias is not None for port in program.results) == count
    assert "the updated array is still needed" not in program.explain(target=device)


def attend(keys, values, positions, new):
    keys.index_copy_(1, positions, new)
    values[:, positions] = new * 2
    return new @ keys.mT @ values


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_cache_is_updated_in_place(dynamic, device):
    step = compiled(attend, dynamic=dynamic)
    ours = [whole(2, 512, 8, device=device) for _ in range(2)]
    theirs = [x.clone() for x in ours]

    for positions in ([5, 0, 3], [511, 7, 8, 9] if dynamic else [511, 7, 8]):
        inputs = torch.tensor(positions, device=device), whole(2, len(positions), 8, device=device)
        assert_equal([step(*ours, *inputs), ours], [attend(*theirs, *inputs), theirs])
    assert_in_place(2, device)


def test_the_bounds_of_a_dynamic_cache_fit_a_gpu(monkeypatch):
    """With the widest bounds the cache has 2**48 elements, which no CUDA grid covers."""
    monkeypatch.setitem(runners.LIMITED_TARGETS, "cpu", "cuda")
    step = compiled(attend, dynamic=True)

    for count in (3, 40):
        inputs = whole(2, 512, 8), whole(2, 512, 8), torch.arange(count), whole(2, count, 8)
        assert_equal(step(*(x.clone() for x in inputs)), attend(*inputs))
    assert_in_place(2, "cuda")


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_stacked_cache_is_updated_in_place(dynamic, device):
    def layers(cache, positions, new):
        for layer in (0, -1):
            new = attend(cache[layer, 0], cache[layer, 1], positions, new).sign()
        return new

    step, ours = compiled(layers, dynamic=dynamic), whole(4, 2, 5, 512, 8, device=device)
    theirs = ours.clone()
    inputs = torch.tensor([5, 0, 3], device=device), whole(5, 3, 8, device=device)
    assert_equal([step(ours, *inputs), ours], [layers(theirs, *inputs), theirs])
    assert_in_place(1, device)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_counter_and_a_slice_are_updated_in_place(dynamic, device):
    def append(cache, length, new):
        cache[:, 2:5] = new * length
        length.add_(3)
        return cache.sum(1)

    step, new = compiled(append, dynamic=dynamic), whole(2, 3, 8, device=device)
    ours = [whole(2, 512, 8, device=device), torch.tensor(2, device=device)]
    theirs = [x.clone() for x in ours]

    for _ in range(2):
        assert_equal([step(*ours, new), ours], [append(*theirs, new), theirs])
    assert_in_place(2, device)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_a_parameter_is_updated_in_place_and_autograd_notices(mode, device):
    @torch.no_grad()
    def descend(weights, gradient):
        weights.sub_(gradient)

    weights = torch.full((4,), 5.0, device=device, requires_grad=True)
    total = weights.square().sum()
    with mode():
        compiled(descend)(weights, torch.ones(4, device=device))

    assert weights.tolist() == [4.0] * 4
    assert_in_place(1, device)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_step_that_returns_a_view_of_a_parameter_still_updates_in_place(mode, device):
    def step(count, weights):
        count.add_(weights)
        return weights[1:]

    weights = torch.full((4,), 5.0, device=device, requires_grad=True)
    with mode():
        count = torch.ones(4, device=device)
        assert compiled(step)(count, weights).tolist() == [5.0] * 3

    assert count.tolist() == [6.0] * 4
    assert_in_place(1, device)


def test_an_update_with_no_result_keeps_its_gradient(device):
    def gradient(function):
        weights = torch.full((4,), 3.0, device=device, requires_grad=True)
        total, count = weights * 2, torch.ones(4, device=device)
        function(total, weights, count)
        return torch.autograd.grad(total.sum(), weights), count

    def update(total, weights, count):
        total.add_(weights * weights)
        count.add_(1)

    assert_equal(gradient(compiled(update)), gradient(update))


def read_before_and_after(cache, other, rows):
    old = cache.clone()
    cache.index_add_(0, rows, other[:2])
    return old, cache.clone(), cache[1]


def read_in_a_later_program(cache, other, rows):
    later = cache.T @ other.cummax(0).values.abs().cummax(0).values
    cache[rows] = other[:2]
    return later


def update_both(cache, other, rows):
    cache.index_fill_(0, rows, 5)
    other[rows] += 1
    return cache.cummax(0).values


def write_to_another(cache, other, rows):
    torch.index_add(other, 0, rows, other[:2], out=cache)
    return other.index_fill(0, rows, 1)


def swap(cache, other, rows):
    old = cache.T * 1
    cache.copy_(other)
    other.copy_(old)
    return old


def return_what_was_copied(cache, other, rows):
    new = other @ cache
    cache.copy_(new)
    other.T.mul_(2)
    return new, new[0]


def shift(cache, other, rows):
    cache.copy_(cache.roll(-1, 0))
    cache[-1:] = other[rows].sum(0)
    return cache @ other.add_(1)


@pytest.mark.parametrize(
    "function",
    [
        *(read_before_and_after, read_in_a_later_program, update_both, write_to_another),
        *(swap, return_what_was_copied, shift),
    ],
)
def test_an_update_in_place_changes_nothing_else(function, device):
    step, rows = compiled(function), torch.tensor([3, 1], device=device)

    # The address ranges of the two tensors are first apart, and then interleaved.
    for dim in (0, 1) if function is update_both else (0,):
        ours = whole(4, 4, 4, device=device)
        theirs = ours.clone()
        actual = step(*(x.detach() for x in ours.unbind(dim)[:2]), rows)
        expected = function(*(x.detach() for x in theirs.unbind(dim)[:2]), rows)
        assert_equal([actual, ours], [expected, theirs])

        # A result shares memory with an input only if it does in eager PyTorch.
        ours.zero_()
        theirs.zero_()
        assert_equal(actual, expected)


def test_a_bad_index_on_the_cpu_leaves_the_cache_intact():
    def store(cache, table, tokens, positions):
        cache.index_copy_(0, positions, table[tokens])

    step, cache, good = compiled(store), torch.zeros(4, 2), torch.tensor([0, 1])
    for inputs in ((good + 3, good), (good, good + 3), (good, good - 1)):
        with pytest.raises(IndexError, match="out of range"):
            step(cache, torch.ones(4, 2), *inputs)
        assert not cache.any()


def test_a_bad_index_on_the_cpu_stops_the_updates_after_it():
    def accumulate(total, cache, table, tokens):
        total.add_(table[tokens])
        cache[1:3] = table[tokens]

    total, cache = torch.zeros(2, 2), torch.zeros(4, 2)
    with pytest.raises(IndexError, match="out of range"):
        compiled(accumulate)(total, cache, torch.ones(4, 2), torch.tensor([0, 4]))
    assert not total.any()
    assert not cache.any()


@pytest.mark.parametrize(("rows", "is_checked"), [(6, False), (5, True)])
def test_the_positions_of_a_sort_are_checked_only_if_they_may_be_too_large(rows, is_checked):
    def route(x, picks):
        return x[picks.flatten().sort(stable=True).indices // 2]

    x, picks = whole(rows, 3), whole(6, 2)
    if is_checked:
        with pytest.raises(IndexError):
            compiled(route)(x, picks)
    else:
        assert_equal(compiled(route)(x, picks), route(x, picks))
        assert len(dotrt.torch_report().graphs[0].programs[0].results) == 1


def test_the_positions_of_a_sort_of_any_length_are_not_checked_against_that_length():
    def arrange(x):
        return x[x[:, 0].sort(stable=True).indices]

    step = compiled(arrange, dynamic=True)
    for x in (whole(6, 3), whole(9, 3)):
        assert_equal(step(x), arrange(x))
    assert len(dotrt.torch_report().graphs[0].programs[0].results) == 1


def test_a_list_of_indices_may_stay_in_pytorch():
    def pick(x):
        return x[:, [1, 2]], torch.tensor([3, 1]).view(2, 1)

    assert_equal(compiled(pick)(whole(0, 4)), pick(whole(0, 4)))
