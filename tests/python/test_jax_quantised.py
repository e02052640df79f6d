"""dotrt.jit of quantised weights, against their arithmetic in NumPy. All sums are exact."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dotrt

GROUP = 64


@pytest.fixture
def random(device):
    with jax.default_device(jax.devices(device)[0]):
        yield np.random.default_rng(0)


def words_of(nibbles):
    """Packs neighbours along the last dimension into int32, the first in the lowest bits."""
    fields = nibbles.reshape(len(nibbles), -1, 8) << np.arange(0, 32, 4)
    return fields.sum(-1).astype(np.int32)


def gptq_words(weights, zeros):
    return words_of(weights.T).T, words_of(zeros - 1)


def gptq(qweight, qzeros):
    shifts = jnp.arange(0, 32, 4)
    return (qweight[:, None] >> shifts[:, None]) & 15, ((qzeros[..., None] >> shifts) & 15) + 1


def awq_words(*arrays):
    shuffled = (x.reshape(len(x), -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]] for x in arrays)
    return [words_of(x) for x in shuffled]


def awq_by_table(*arrays):
    return [(x[..., None] >> 4 * jnp.array([0, 4, 1, 5, 2, 6, 3, 7])) & 15 for x in arrays]


def awq_by_gather(*arrays):
    order = jnp.array([0, 4, 1, 5, 2, 6, 3, 7])
    return [(x[..., None] >> jnp.arange(0, 32, 4))[..., order] & 15 for x in arrays]


def intermediate_bytes(function, *arguments):
    """In the plan for an H100."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    plan = dotrt.compile(text).explain(target="cuda")
    return int(re.search(r"(\d+) bytes of intermediates", plan)[1])


@pytest.mark.parametrize(
    ("pack", "unpack"), [(gptq_words, gptq), (awq_words, awq_by_table), (awq_words, awq_by_gather)]
)
def test_weights_in_words_stay_narrow(pack, unpack, random):
    k, n = 1024, 2048

    def layer(x, qweight, qzeros, scales):
        weights, zeros = unpack(qweight, qzeros)
        centred = weights.reshape(-1, GROUP, n) - zeros.reshape(-1, 1, n)
        return x @ (centred.astype(x.dtype) * scales[:, None]).reshape(k, n)

    x, centred = random.integers(-1, 2, (24, k)), random.integers(-3, 4, (k, n))
    zeros = random.integers(4, 13, (k // GROUP, n))
    scales = random.integers(1, 3, zeros.shape)

    words = map(jnp.asarray, pack(centred + zeros.repeat(GROUP, 0), zeros))
    arguments = jnp.asarray(x, "float16"), *words, jnp.asarray(scales, "float16")
    exact = np.float64(x) @ (centred * scales.repeat(GROUP, 0))

    np.testing.assert_array_equal(dotrt.jit(layer)(*arguments), exact.astype("float16"))
    assert intermediate_bytes(layer, *arguments) < k * n


def test_quantised_experts_stay_narrow_for_the_activations_gradient(random):
    sizes, k, n = np.array([9, 0, 24, 7]), 256, 128

    def step(x, stored, scales, sizes, seed):
        weights = stored.astype(x.dtype) * scales.repeat(GROUP, 1)
        y, pull_back = jax.vjp(lambda x: jax.lax.ragged_dot(x, weights, sizes), x)
        return y, *pull_back(seed)

    x, seed = (random.integers(-1, 2, (sizes.sum(), width)) for width in (k, n))
    stored = random.integers(-3, 4, (len(sizes), k, n), dtype=np.int8)
    scales = random.integers(1, 3, (len(sizes), k // GROUP, n))

    halves = [jnp.asarray(array, "float16") for array in (x, scales, seed)]
    arguments = halves[0], jnp.asarray(stored), halves[1], jnp.asarray(sizes), halves[2]
    of_rows = (stored * scales.repeat(GROUP, 1)).repeat(sizes, 0)

    y, gradient = dotrt.jit(step)(*arguments)
    np.testing.assert_array_equal(y, np.einsum("mk,mkn->mn", x, of_rows))
    np.testing.assert_array_equal(gradient, np.einsum("mn,mkn->mk", seed, of_rows))
    assert 0 <= intermediate_bytes(step, *arguments) < 2 * stored.size
