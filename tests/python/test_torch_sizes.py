"""torch.compile with symbolic sizes: one program serves them all."""

import pytest
import torch
import transformers
from torch.nn import functional

import dotrt


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()
    dotrt.torch_report(clear=True)


class Counting:
    """The back end, with a count of Dynamo's graphs, each of which may write its programs once."""

    def __init__(self):
        self.graphs = 0

    def __call__(self, graph, examples):
        self.graphs += 1
        return torch._dynamo.lookup_backend("dotrt")(graph, examples)


def graphs(kind="inference"):
    return [graph for graph in dotrt.torch_report().graphs if graph.kind == kind]


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    strides = [[x.stride() for x in torch.utils._pytree.tree_leaves(y)] for y in (actual, expected)]
    assert strides[0] == strides[1]


def patched(x, table):
    y = x * 2
    y[:, -1], y[:, 1:3] = 7, table[:2]
    return y


def causal(x, table):
    places = torch.arange(x.size(1), device=x.device)
    return (x @ x.mT).masked_fill(places[:, None] < places, -torch.inf).softmax(-1)


CASES = {
    "ends": lambda x, table: (x[:, -1] + x[:, 0], x[:, 1:] - x[:, :-1], x[:, -3:] * 2),
    "positions": lambda x, table: x + table[: x.size(1)] - table[-x.size(1) :],
    "cache": lambda x, table: torch.cat([x, x[:, :1] * 2, x], 1) @ table.T,
    "values": lambda x, table: (x.mean(1) + x.size(0) * x.size(1), x.var(1) / x.size(1) ** 0.5),
    "halves": lambda x, table: (x[:, : x.size(1) // 2] * 2, x[:, ::2].sum(-1).flatten() + 1),
    "pad": lambda x, table: functional.pad(x, (0, 0, 2, 62 - x.size(1))) + table,
    "strides": lambda x, table: (x.transpose(0, 1) * 2, x[:, None].permute(2, 1, 3, 0).tanh()),
    "gather": lambda x, table: x[:, x[0].argmax(0)] + x.flip(1).repeat(1, 2, 1).amax(1, True),
    "roll": lambda x, table: x.roll(2, 1) + 1,
    "patched": patched,
    "causal": causal,
}


@pytest.mark.parametrize("name", CASES)
def test_one_program_serves_all_sizes(name, device):
    backend, table = Counting(), torch.randn(64, 8, device=device)
    function = torch.compile(CASES[name], backend=backend, fullgraph=True)

    for batch, tokens in ((3, 21), (2, 6), (5, 22), (5, 23), (4, 40)):
        x = torch.randn(batch, tokens, 8, device=device)
        torch._dynamo.maybe_mark_dynamic(x, (0, 1))
        assert_same(function(x, table), CASES[name](x, table))

    assert len(graphs()) == backend.graphs <= 2
    assert all(program.bounds for graph in graphs() for program in graph.programs)
    assert dotrt.torch_report().in_pytorch == {}


def test_attention_trains_at_any_length(device):
    def layer(x, w):
        q, k, v = (y.unflatten(-1, (2, 8)).transpose(1, 2) for y in (x @ w).chunk(3, -1))
        return (
            functional.scaled_dot_product_attention(q, k, v, is_causal=True).square().mean((1, 2))
        )

    function = torch.compile(layer, backend="dotrt", fullgraph=True, dynamic=True)
    w = torch.nn.Parameter(torch.randn(12, 48, device=device) / 3)

    for batch, tokens in ((3, 5), (2, 18), (2, 19)):
        x = torch.randn(batch, tokens, 12, device=device, requires_grad=True)
        results = function(x, w), layer(x, w)
        assert_same(*results)
        assert_same(*(torch.autograd.grad(y.sum(), (x, w)) for y in results))

    assert [graph.kind for graph in dotrt.torch_report().graphs] == ["forward", "backward"]


def test_a_counter_needs_no_program_of_its_own(device):
    function = torch.compile(lambda x, n: x * n + (x < n), backend="dotrt", dynamic=True)
    x = torch.arange(5, device=device)

    for n in (2, 3, -7, 10**12):
        assert_same(function(x, n), x * n + (x < n))
    assert len(graphs()) == 1


def test_strides_with_gaps_may_follow_the_sizes(device):
    function = torch.compile(lambda x: x @ x.mT, backend="dotrt", dynamic=True)

    for tokens in (5, 6, 7, 20):
        x = torch.randn(3, tokens + 1, 12, device=device)[:, 1:, :4]
        assert_same(function(x), x @ x.mT)
    assert len(graphs()) == 1


def test_a_size_that_a_layer_fixes_leaves_the_batch_free(device):
    def model(x):
        return linear((x[:, 1:, 1:] * 2).flatten(1))

    linear = torch.nn.Linear(16, 3, device=device).requires_grad_(False)
    function = torch.compile(model, backend="dotrt", dynamic=True)

    for batch in (2, 3, 9):
        x = torch.randn(batch, 5, 5, device=device)
        assert_same(function(x), model(x))
    assert len(graphs()) == 1


def test_a_slice_may_be_clipped_or_empty_at_some_sizes(device):
    def model(x):
        return x[-5:] * 2, (x[4:] * 2).sum(0)

    function = torch.compile(model, backend="dotrt", dynamic=True)
    for rows in (3, 4, 9, 5, 6, 2):
        x = torch.randn(rows, 7, device=device)
        assert_same(function(x), model(x))


def test_a_bound_grows(device):
    function = torch.compile(lambda x: x.cos().sum(1), backend="dotrt", dynamic=True)

    for rows in (5, 70_000, 200_000, 9):
        x = torch.randn(rows, 2, device=device)
        assert_same(function(x), x.cos().sum(1))
    assert len(graphs()) == 2


def test_a_marked_range_is_the_bound_and_can_be_prepared(device, monkeypatch):
    prepared, prepare = [], dotrt._native.prepare_buckets
    spy = lambda *arguments: prepared.append(arguments[1:]) or prepare(*arguments)  # noqa: E731
    monkeypatch.setattr(dotrt._native, "prepare_buckets", spy)
    function = torch.compile(lambda x: x.tanh(), backend="dotrt", options={"prepare": True})

    for rows in (5, 12):
        x = torch.randn(rows, 4, device=device)
        torch._dynamo.mark_dynamic(x, 0, min=3, max=12)
        assert_same(function(x), x.tanh())

    (graph,) = graphs()
    assert list(graph.programs[0].bounds.values()) == [12]
    assert [[*lowest.values(), *highest.values()] for lowest, highest in prepared] == [[3, 12]]


def test_only_what_cannot_be_symbolic_gets_a_program_for_each_size(device):
    def model(x):
        return ((x * 2).cummax(0).values ** x.size(0)).to(torch.uint8) + x.size(0)

    function = torch.compile(model, backend="dotrt", dynamic=True)
    for rows in (3, 4, 3, 300):
        x = torch.randint(2, (rows,), device=device) / 2
        assert_same(function(x), model(x))

    symbolic, fixed = zip(*(graph.programs for graph in graphs()), strict=True)
    assert len(set(symbolic)) == 1
    assert [program.parameters[0].shape for program in fixed] == [(3,), (4,)]


LLAMA = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2}
CONFIGS = {
    "llama": transformers.LlamaConfig(vocab_size=99, initializer_range=0.3, **LLAMA),
    "gpt2": transformers.GPT2Config(
        vocab_size=99, n_layer=2, n_head=2, n_embd=32, n_positions=64, initializer_range=0.3
    ),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_generate_makes_no_program_after_its_first_tokens(name, device):
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[name]).to(device).eval()
    prompt, counts = torch.randint(99, (1, 5), device=device), []

    def count(_, scores):
        counts.append(len(graphs()))
        return scores

    def generate():
        return model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=36,
            do_sample=False,
            eos_token_id=None,
            output_logits=True,
            return_dict_in_generate=True,
            logits_processor=[count],
        )

    expected = generate()
    model.forward = torch.compile(model.forward, backend="dotrt")
    actual = generate()

    assert torch.equal(actual.sequences, expected.sequences)
    torch.testing.assert_close(actual.logits, expected.logits, rtol=1e-3, atol=1e-3)
    assert len(counts) == 2 * 36
    assert counts[36 + 2] == counts[-1] <= 3
    assert graphs()[-1].in_dotrt["aten.bmm"] >= 4
