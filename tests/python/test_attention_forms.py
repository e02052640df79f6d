"""Attention as frameworks write it. Each form is planned for a GPU, and must become an attention
kernel that keeps the scores out of memory. Each form also runs beside its framework."""

import re
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn import functional
from transformers.models.gemma2 import modeling_gemma2
from transformers.models.gpt2 import modeling_gpt2
from transformers.models.llama import modeling_llama

import dotrt
from dotrt._lowering import lower_to_program

BATCH, HEADS, SIZE = 2, 8, 64
PLANNED_TOKENS = 2048  # fusing pays only where the scores are large
RUN_TOKENS = 136  # more than one tile


def assert_is_fused(program, spare_bytes=0):
    plan = program.explain(sizes=dict.fromkeys(program.bounds, PLANNED_TOKENS), target="cuda")
    assert ": attention by " in plan, plan

    # Even one mask that all heads share would take PLANNED_TOKENS**2 bytes.
    intermediates = int(re.search(r"(\d+) bytes of intermediates", plan)[1])
    assert intermediates < PLANNED_TOKENS**2 + spare_bytes, plan


def assert_close(actual, expected):
    """The tolerance covers the framework's rounding of the scores to bf16."""
    np.testing.assert_allclose(np.float32(actual), np.float32(expected), rtol=0.03, atol=0.03)


# ---- JAX, whose operands are [batch, tokens, heads, size] ----


def scores(q, k):
    return jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=jnp.float32) * SIZE**-0.5


def weigh(weights, v):
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)


def causal(logits, fill=-jnp.inf):
    return jnp.where(jnp.tril(jnp.ones(logits.shape[-2:], bool)), logits, fill)


def flax(q, k, v, is_causal=False, softmax_type=jnp.bfloat16):
    """The steps of flax.linen.dot_product_attention, with the mask of make_causal_mask."""
    logits = jnp.einsum("...qhd,...khd->...hqk", q / jnp.sqrt(SIZE).astype(q.dtype), k)
    if is_causal:
        at = jnp.broadcast_to(jnp.arange(q.shape[1]), q.shape[:2])
        mask = (at[:, :, None] >= at[:, None, :])[:, None].astype(jnp.float32)
        logits = jnp.where(mask, logits, jnp.finfo(q.dtype).min)
    return weigh(jax.nn.softmax(logits.astype(softmax_type)), v)


def by_hand(q, k, v, fill=-jnp.inf):
    return weigh(jax.nn.softmax(causal(scores(q, k), fill)), v)


def late_division(q, k, v, change_sums=lambda sums: sums):
    logits = causal(scores(q, k))
    powers = jnp.exp(logits - logits.max(-1, keepdims=True))
    sums = change_sums(powers.sum(-1))
    return (weigh(powers, v) / sums.mT[..., None]).astype(q.dtype)


def repeated_keys(q, k, v):
    return by_hand(q, *(jnp.repeat(x, HEADS // x.shape[2], axis=2) for x in (k, v)))


def soft_cap(q, k, v):
    return weigh(jax.nn.softmax(causal(2 * jnp.tanh(scores(q, k) / 2))), v)


def with_lengths(q, k, v, lengths):
    return jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths)


# Each form has its heads of keys, and the names of its further operands.
JAX_FORMS = {
    "jax_plain": (jax.nn.dot_product_attention, HEADS),
    "jax_causal": (partial(jax.nn.dot_product_attention, is_causal=True), HEADS),
    "jax_grouped": (partial(jax.nn.dot_product_attention, is_causal=True), 2),
    "jax_window": (partial(jax.nn.dot_product_attention, local_window_size=(40, 3)), HEADS),
    "jax_lengths": (with_lengths, HEADS, "lengths"),
    "jax_bias": (jax.nn.dot_product_attention, HEADS, "bias"),
    "flax_plain": (flax, HEADS),
    "flax_causal": (partial(flax, is_causal=True), HEADS),
    "flax_f32_softmax": (partial(flax, is_causal=True, softmax_type=jnp.float32), HEADS),
    "by_hand": (by_hand, HEADS),
    "finite_fill": (partial(by_hand, fill=-1e30), HEADS),
    "late_division": (late_division, HEADS),
    "repeated_keys": (repeated_keys, 2),
    "soft_cap": (soft_cap, HEADS),
}


def jax_shapes(tokens, kv_heads, *further):
    heads = HEADS, kv_heads, kv_heads
    known = {
        "lengths": jax.ShapeDtypeStruct((BATCH,), jnp.int32),
        "bias": jax.ShapeDtypeStruct((1, HEADS, tokens, tokens), jnp.bfloat16),
    }
    operands = [jax.ShapeDtypeStruct((BATCH, tokens, n, SIZE), jnp.bfloat16) for n in heads]
    return operands + [known[name] for name in further]


def small_operands(kv_heads, *further):
    random = np.random.default_rng(0)

    def draw(x):
        is_lengths = x.dtype == jnp.int32
        return (
            random.integers(1, RUN_TOKENS, x.shape) if is_lengths else random.normal(size=x.shape)
        )

    return [draw(x).astype(x.dtype) for x in jax_shapes(RUN_TOKENS, kv_heads, *further)]


def assert_agrees_with_xla(function, operands, device):
    operands = jax.device_put(operands, jax.devices(device)[0])
    assert_close(dotrt.jit(function)(*operands), jax.jit(function)(*operands))


def large_program(function, *operands, options=None):
    shapes = jax_shapes(PLANNED_TOKENS, *operands)
    return dotrt.Function(lower_to_program(function, "form", shapes, ()), options)


@pytest.mark.parametrize("name", JAX_FORMS)
def test_a_form_in_jax_is_fused(name):
    assert_is_fused(large_program(*JAX_FORMS[name]))


@pytest.mark.parametrize("name", JAX_FORMS)
def test_a_form_in_jax_agrees_with_xla(name, device):
    function, *operands = JAX_FORMS[name]
    assert_agrees_with_xla(function, small_operands(*operands), device)


# The gradients of the other forms multiply in f32.
DIFFERENTIATED_FORMS = [name for name in JAX_FORMS if name.startswith(("jax", "flax"))]


def with_gradients(function):
    def both(q, k, v, *further):
        result, pull_back = jax.vjp(lambda *operands: function(*operands, *further), q, k, v)
        return result, *pull_back(result)

    return both


@pytest.mark.parametrize("name", DIFFERENTIATED_FORMS)
def test_the_gradient_of_a_form_in_jax_is_fused(name):
    function, *operands = JAX_FORMS[name]
    scaled_queries = 2 * BATCH * PLANNED_TOKENS * HEADS * SIZE
    gradients_of_each_head = 4 * scaled_queries * (operands[0] < HEADS)  # dK and dV, in f32
    program = large_program(with_gradients(function), *operands)
    assert_is_fused(program, scaled_queries + gradients_of_each_head)


def assert_gradients_agree_with_xla_in_f32(function, operands, device, options=None):
    narrow = jax.device_put(operands, jax.devices(device)[0])
    wide = [x.astype(jnp.float32) if x.dtype == jnp.bfloat16 else x for x in narrow]

    both = with_gradients(function)
    ours = dotrt.jit(both, options=options)(*narrow)
    for actual, expected in zip(ours, jax.jit(both)(*wide), strict=True):
        assert np.linalg.norm(np.float32(actual) - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["jax_grouped", "jax_lengths", "flax_causal"])
def test_the_gradient_of_a_form_in_jax_agrees_with_xla_in_f32(name, device):
    function, *operands = JAX_FORMS[name]
    assert_gradients_agree_with_xla_in_f32(function, small_operands(*operands), device)


def test_the_f32_gradients_of_scores_are_fused_if_they_may_use_tf32(device):
    options = dotrt.Options(allow_tf32=True)

    assert_is_fused(large_program(with_gradients(by_hand), HEADS, options=options))
    assert_gradients_agree_with_xla_in_f32(by_hand, small_operands(HEADS), device, options)


def test_a_request_with_no_key_has_gradients_for_its_masked_values_as_in_jax(device):
    operands = [*small_operands(HEADS), np.int32([0, 70])]
    assert_gradients_agree_with_xla_in_f32(with_lengths, operands, device)


def test_a_request_with_no_key_gets_the_mean_of_the_values_as_in_jax(device):
    """JAX hides a key with a finite logit, so a kernel may not skip the tiles of such a row."""
    assert_agrees_with_xla(with_lengths, [*small_operands(HEADS), np.int32([0, 70])], device)


@pytest.mark.parametrize("fill", [-jnp.inf, -1e30])
def test_a_row_with_no_key_follows_the_fill_of_its_mask(fill, device):
    """An infinite fill makes the row NaN, and a finite fill weighs all keys alike."""

    def attend(q, k, v):
        is_seen = jnp.tri(RUN_TOKENS, k=-130, dtype=bool)
        return weigh(jax.nn.softmax(jnp.where(is_seen, scores(q, k), fill)), v)

    assert_agrees_with_xla(attend, small_operands(HEADS), device)


def test_nan_in_masked_keys_stays_hidden_as_in_jax(device):
    q, k, v = small_operands(HEADS)
    k[0, 5:] = k[1, 130:] = np.nan
    assert_agrees_with_xla(with_lengths, [q, k, v, np.int32([5, 130])], device)


def other_axis(q, k, v):
    return weigh(jax.nn.softmax(causal(scores(q, k)), axis=-2), v)


def sum_of_a_column(q, k, v):
    logits = scores(q, k)
    powers = jnp.exp(logits - logits.max(-1, keepdims=True))
    return weigh(powers / powers.sum(-1)[:, :, None, :], v)


LOOKALIKES = {
    "other_axis": other_axis,
    "sum_of_a_column": sum_of_a_column,
    "sum_of_the_next_row": partial(late_division, change_sums=partial(jnp.roll, shift=-1, axis=2)),
    "sum_of_another_head": partial(late_division, change_sums=partial(jnp.flip, axis=1)),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_program_that_only_looks_like_attention_keeps_its_meaning(name, device):
    assert_agrees_with_xla(LOOKALIKES[name], small_operands(HEADS), device)

    # The CPU has no attention kernel, so without a GPU only the plan can show a wrong fusion.
    assert ": attention by " not in large_program(LOOKALIKES[name], HEADS).explain(target="cuda")


# ---- PyTorch, whose operands are [batch, heads, tokens, size] ----


def sdpa(q, k, v, _bias, **options):
    return functional.scaled_dot_product_attention(q, k, v, **options)


def sdpa_window(q, k, v, _bias):
    at = torch.arange(q.size(2), device=q.device)
    distance = at[:, None] - at
    return functional.scaled_dot_product_attention(q, k, v, (distance >= 0) & (distance < 40))


LAYERS = {n: SimpleNamespace(num_key_value_groups=HEADS // n, training=False) for n in (2, HEADS)}


def eager_attention(modeling, q, k, v, bias, **options):
    layer = LAYERS[k.size(1)]
    return modeling.eager_attention_forward(layer, q, k, v, bias, scaling=SIZE**-0.5, **options)[0]


TORCH_FORMS = {
    "sdpa_plain": (sdpa, HEADS),
    "sdpa_grouped": (partial(sdpa, is_causal=True, enable_gqa=True), 2),
    "sdpa_window": (sdpa_window, HEADS),
    "sdpa_bias": (functional.scaled_dot_product_attention, HEADS),
    "llama": (partial(eager_attention, modeling_llama), 2),
    "gemma2": (partial(eager_attention, modeling_gemma2, softcap=2.0), 2),
    "gpt2": (partial(eager_attention, modeling_gpt2), HEADS),
}


def torch_operands(tokens, kv_heads, device):
    """The last operand is the causal mask as transformers makes it."""
    operands = [torch.randn(BATCH, n, tokens, SIZE) for n in (HEADS, kv_heads, kv_heads)]
    bias = torch.full((BATCH, 1, tokens, tokens), torch.finfo(torch.bfloat16).min).triu(1)
    return [x.to(device, torch.bfloat16) for x in (*operands, bias)]


@pytest.mark.parametrize("name", TORCH_FORMS)
def test_a_form_in_pytorch_agrees_with_eager_and_is_fused(name, device):
    """The number of tokens is symbolic, so the program can run small and be planned large."""
    function, kv_heads = TORCH_FORMS[name]
    torch.manual_seed(0)
    operands = torch_operands(RUN_TOKENS, kv_heads, device)
    for x in operands:
        torch._dynamo.mark_dynamic(x, 2)
    torch._dynamo.mark_dynamic(operands[3], 3)

    torch.compiler.reset()
    dotrt.torch_report(clear=True)
    actual = torch.compile(function, backend="dotrt", fullgraph=True)(*operands)
    assert_close(actual.float().cpu(), function(*operands).float().cpu())

    (graph,) = dotrt.torch_report().graphs
    (program,) = graph.programs
    assert_is_fused(program)
