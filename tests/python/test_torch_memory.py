"""The backward pass overwrites saved tensors and frees them early, unless they are still needed."""

import weakref

import pytest
import torch
from torch.nn import functional

import dotrt
from dotrt._frameworks import Torch
from dotrt._torch import memory

ROWS, WIDTH, WORDS, LAYERS = 512, 256, 2049, 6


@pytest.fixture(autouse=True)
def small_savings_count(monkeypatch):
    torch.manual_seed(0)
    torch.compiler.reset()
    dotrt.torch_report(clear=True)
    monkeypatch.setattr(memory, "LEAST_SAVED_BYTES", 1 << 16)


@pytest.fixture
def totals(monkeypatch):
    """The bytes of the programs' results that are alive, after each allocation or release."""
    history, plain = [0], Torch.allocator

    def allocator(adapter, device, port):
        new = plain(adapter, device, port)

        def allocate(shape, strides):
            tensor = new(shape, strides)
            size = tensor.untyped_storage().nbytes()
            history.append(history[-1] + size)
            weakref.finalize(tensor.untyped_storage(), lambda: history.append(history[-1] - size))
            return tensor

        return new if port.name == "workspace" else allocate

    monkeypatch.setattr(Torch, "allocator", allocator)
    return history


def find_logits(tokens, table, *layers):
    x = functional.embedding(tokens, table)
    for layer in layers:
        x = (x @ layer).tanh()
    return x @ table.T


def loss(tokens, *weights):
    return functional.cross_entropy(find_logits(tokens, *weights).float(), tokens.roll(1))


def example(device, dtype=torch.bfloat16, words=WORDS):
    shapes = [(words, WIDTH), *[(WIDTH, WIDTH)] * LAYERS]
    weights = [(torch.randn(x, device=device) / 16).to(dtype).requires_grad_() for x in shapes]
    return torch.randint(words, (ROWS,), device=device), *weights


def gradients(function, inputs):
    return torch.autograd.grad(function(*inputs), inputs[1:])


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours - theirs).float().norm() <= 0.02 * theirs.float().norm()


def count_overwrites():
    programs = dotrt.torch_report().graphs[-1].programs
    return sum(port.alias is not None for program in programs for port in program.results)


def test_the_logits_are_overwritten_and_freed_before_most_gradients_exist(device, totals):
    inputs = example(device)
    value = torch.compile(loss, backend="dotrt")(*inputs)

    del totals[:-1]
    assert_close(torch.autograd.grad(value, inputs[1:]), gradients(loss, inputs))

    # One program would allocate every gradient at its start.
    table, layers = inputs[1].nbytes, sum(x.nbytes for x in inputs[2:])
    assert max(totals) - totals[0] < table + layers
    assert count_overwrites() == 1


def test_a_norm_and_an_activation_are_made_again_from_their_inputs(device):
    def layer(x, scale, gate, up):
        x = x + x.flip(0)
        wide = x.float()
        x = scale * (wide * wide.square().mean(-1, keepdim=True).rsqrt()).to(x.dtype)
        return (functional.silu(x @ gate) * (x @ up)).float().sum()

    shapes = (ROWS, 64), (64,), (64, 96), (64, 96)
    inputs = [torch.randn(x, device=device).bfloat16().requires_grad_() for x in shapes]
    saved = []

    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        value = torch.compile(layer, backend="dotrt")(*inputs)

    # These are the norm's input and output, and the results of both products.
    large = sorted(x.nbytes for x in saved if x.numel() >= ROWS * 64)
    assert large == [2 * ROWS * width for width in (64, 64, 96, 96)]
    assert_close(*(torch.autograd.grad(x, inputs) for x in (value, layer(*inputs))))


def test_a_widened_slice_of_an_input_may_be_overwritten(device):
    def scale(x, table):
        return table[1].float() * x

    x = torch.ones(8, device=device, requires_grad=True)
    table = torch.full((4, 8), 3, dtype=torch.bfloat16, device=device)
    y = torch.compile(scale, backend="dotrt")(x, table)

    table.zero_()
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [3] * 8


def test_a_long_chain_is_not_repeated_for_each_of_its_values(device):
    def chain(x, length):
        for _ in range(length):
            x = x.float().sin().bfloat16()
        return x.sum()

    def count_instructions(length):
        torch.compiler.reset()
        x = torch.randn(8, device=device).bfloat16().requires_grad_()
        torch.compile(chain, backend="dotrt")(x, length).backward()
        return sum(p.to_json().count('"op"') for p in dotrt.torch_report().graphs[-1].programs)

    assert count_instructions(40) < 2.5 * count_instructions(20)


def test_a_saved_result_that_is_overwritten_gives_an_error(device):
    x = torch.randn(5, device=device, requires_grad=True)
    y = torch.compile(torch.tanh, backend="dotrt")(x)

    y.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_retained_graph_keeps_its_saved_tensors(device):
    inputs = example(device)
    value = torch.compile(loss, backend="dotrt")(*inputs)

    for _ in range(2):
        actual = torch.autograd.grad(value, inputs[1:], retain_graph=True)
        assert_close(actual, gradients(loss, inputs))


def test_a_result_of_the_forward_pass_is_not_overwritten(device):
    def squash(*inputs):
        return find_logits(*inputs).tanh()

    inputs = example(device, torch.float32, 2048)
    actual, expected = torch.compile(squash, backend="dotrt")(*inputs), squash(*inputs)

    assert_close(*(torch.autograd.grad(x.sum(), inputs[1:]) for x in (actual, expected)))
    assert_close([actual], [expected])


def test_a_saved_tensor_is_not_overwritten_while_a_view_of_it_is_needed(device):
    def both(tokens, *weights):
        logits = find_logits(tokens, *weights)
        scale = logits.detach()[:, :WIDTH]
        return logits.sin().sum() + (weights[0][:ROWS].cummax(0).values * scale).sum()

    inputs = example(device, torch.float32, 2048)
    assert_close(gradients(torch.compile(both, backend="dotrt"), inputs), gradients(both, inputs))
    assert count_overwrites() == 0


def test_cuts_and_overwrites_serve_every_size(device):
    step = torch.compile(loss, backend="dotrt")
    tokens, *weights = example(device, torch.float32, 2048)

    for rows in (ROWS, 77):
        inputs = tokens[:rows].clone(), *weights
        torch._dynamo.mark_dynamic(inputs[0], 0)
        assert_close(gradients(step, inputs), gradients(loss, inputs))

    assert len(dotrt.torch_report().graphs[-1].programs) > 1
    assert count_overwrites() == 1
