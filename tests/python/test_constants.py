"""Constant parameters, whose packed forms are made once and kept."""

import copy

import numpy as np
import pytest
import torch

import dotrt

SCALED = """
x = f32[4,64] parameter(0)
q = s8[64,48] parameter(1)
w = f32[64,48] convert(q)
y = f32[4,48] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
"""


def whole(*shape, device="cpu"):
    return torch.randint(-3, 4, shape, device=device)


def test_a_constant_is_packed_again_when_it_changes(device):
    function = dotrt.compile(SCALED, options=dotrt.Options(constants=[1]))
    x, q = whole(4, 64, device=device).float(), whole(64, 48, device=device).to(torch.int8)

    for change in (lambda q: q, torch.Tensor.neg_, lambda q: q.flip(0), lambda q: q.roll(1)):
        q = change(q)
        torch.testing.assert_close(function(x, q), x @ q.float(), rtol=0, atol=0)


def test_only_the_caller_sees_a_write_to_a_numpy_constant():
    function = dotrt.compile(SCALED, options=dotrt.Options(constants=[1]))
    x, q = np.ones((4, 64), np.float32), np.ones((64, 48), np.int8)

    assert (function(x, q) == 64).all()
    q[:] = 2
    assert (function(x, q) == 64).all()
    assert (function(x, q.copy()) == 128).all()


@pytest.mark.parametrize("number", [-1, 2])
def test_a_constant_must_be_a_parameter(number):
    with pytest.raises(dotrt.InvalidError, match=str(number)):
        dotrt.compile(SCALED, options=dotrt.Options(constants=[number])).explain(target="cpu")


def test_jit_packs_its_constant_arguments(device):
    function = dotrt.jit(lambda x, w: x @ w["q"].astype("float32") + w["b"], constant_argnums=1)
    x = whole(4, 64, device=device).float()

    for _ in range(2):
        w = {
            "q": whole(64, 48, device=device).to(torch.int8),
            "b": whole(48, device=device).float(),
        }
        torch.testing.assert_close(function(x, w), x @ w["q"].float() + w["b"], rtol=0, atol=0)
    assert device != "cpu" or "pack-once" in function.explain(x, w)


def test_numbered_constants_are_refused_where_parameters_have_no_numbers():
    with pytest.raises(dotrt.InvalidError, match="constant_argnums"):
        dotrt.jit(abs, options=dotrt.Options(constants=[0]))


class Counted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("digits", whole(64, 48).to(torch.int8))
        self.register_buffer("calls", torch.zeros(48))
        self.scales = torch.nn.Parameter(whole(48).float())

    def forward(self, x):
        self.calls += 1
        return x @ (self.digits.float() * self.scales) + self.calls.half()


@pytest.mark.parametrize("is_dynamic", [False, True])
@torch.no_grad()
def test_a_frozen_module_matches_eager(device, is_dynamic):
    torch.compiler.reset()
    dotrt.torch_report(clear=True)
    module = Counted().to(device)
    twin = copy.deepcopy(module)
    compiled = torch.compile(module, backend="dotrt", dynamic=is_dynamic, options={"freeze": True})

    for step in range(3):
        x = whole(4 + is_dynamic * step, 64, device=device).float()
        torch.testing.assert_close(compiled(x), twin(x), rtol=0, atol=0)
        for one in (module, twin):
            one.digits.add_(step)

    (program,) = dotrt.torch_report().graphs[-1].programs
    assert "pack-once" in program.explain(target="cpu")


def test_equal_layers_each_keep_their_packed_forms(monkeypatch):
    function = dotrt.compile(SCALED, options=dotrt.Options(constants=[1]))
    x, layers = torch.ones(4, 64), [torch.full((64, 48), n, dtype=torch.int8) for n in range(3)]
    made, create = [], dotrt._native.create_weights
    monkeypatch.setattr(dotrt._native, "create_weights", lambda d: made.append(d) or create(d))

    for n in [0, 1, 2, 0, 1, 2]:
        assert (function(x, layers[n]) == 64 * n).all()
    assert len(made) == 3

    for n in range(20):
        assert (function(x, torch.full((64, 48), n, dtype=torch.int8)) == 64 * n).all()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_frozen_buffer_may_be_updated_through_a_view(mode):
    class Growing(Counted):
        def forward(self, x):
            y = x @ self.digits.float()
            self.digits.view(-1).add_(1)
            return y

    with mode():
        module, x = Growing(), torch.ones(4, 64)
        compiled = torch.compile(module, backend="dotrt", options={"freeze": True})
        for _ in range(3):
            expected = x @ module.digits.float()
            torch.testing.assert_close(compiled(x), expected, rtol=0, atol=0)
