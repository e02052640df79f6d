import copy
import functools
import gc
import pickle
import resource
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import dotrt

random = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def on_device(device):
    # A test's inputs must not depend on which tests ran before it.
    random.bit_generator.state = np.random.default_rng(0).bit_generator.state
    with jax.default_device(jax.devices(device)[0]), jax.default_matmul_precision("highest"):
        yield


def normal(*shape, dtype="float32"):
    return jnp.asarray(random.standard_normal(shape), dtype)


def assert_close(actual, expected, tolerance=1e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)

    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert isinstance(ours, jax.Array)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert ours.weak_type == theirs.weak_type
        assert ours.devices() == theirs.devices()
        np.testing.assert_allclose(np.complex128(ours), np.complex128(theirs), tolerance, tolerance)


def loss(layers, x, labels):
    def layer(x, weights):
        return jax.nn.gelu(x @ weights["w"] + weights["b"]), None

    logits, _ = jax.lax.scan(layer, x, layers)
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, x.shape[-1])).sum(-1).mean()


def test_a_training_step_agrees_with_xla():
    layers = {"w": normal(3, 16, 16) / 4, "b": normal(3, 16)}
    arguments = layers, normal(5, 16), jnp.arange(5)
    step = jax.value_and_grad(loss)
    assert_close(dotrt.jit(step)(*arguments), jax.jit(step)(*arguments))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: jax.scipy.linalg.solve_triangular(jnp.eye(6) * 9 + a, b, lower=True),
        lambda a, b: jax.lax.ragged_dot(a, jnp.stack([b, -b]), jnp.array([2, 4])),
        lambda a, b: b[(a @ b).argmax(0)],
        lambda a, b: (a * 1j + 1) @ b,
        lambda a, b: {"same": a, "again": [a, None], "constant": jnp.ones(2)},
    ],
)
def test_functions_agree_with_xla(function):
    a, b = normal(6, 6), normal(6, 4)
    assert_close(dotrt.jit(function)(a, b), jax.jit(function)(a, b))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "int8"])
def test_narrow_types_are_exchanged(dtype):
    a = jnp.asarray(random.integers(-1, 2, (3, 4)), dtype)
    expected = (a.astype("float32") @ a.T.astype("float32")).astype(dtype)
    assert_close(dotrt.einsum("ij,kj->ik", a, a), expected, 0)

    on_host = dotrt.einsum("ij,kj->ik", np.asarray(a), np.asarray(a))
    np.testing.assert_array_equal(on_host, np.asarray(expected), strict=True)


def test_a_result_is_row_major_whatever_the_program_says():
    x = normal(2, 3)
    assert_close(dotrt.compile("x = f32[2,3] parameter(0)  y = f32[2,3]{0,1} negate(x)")(x), -x, 0)


def test_results_are_never_written_again():
    double = dotrt.jit(lambda x: 2 * x)
    results = [double(jnp.full(4, float(i))) for i in range(4)]
    assert_close(results, [jnp.full(4, 2.0 * i) for i in range(4)], 0)


def test_it_traces_once_for_each_signature():
    traced = []

    @functools.partial(dotrt.jit, static_argnames="power")
    def raise_to(x, power, *, offset=0):
        traced.append((x.shape, x.dtype.name, power))
        return x**power + offset

    x = normal(3)
    assert_close(raise_to(x, 2), x**2)
    assert_close(raise_to(-x, 2), x**2)
    assert_close(raise_to(x, 3), x**3)
    assert_close(raise_to(x[:2], 3), x[:2] ** 3)
    assert traced == [((3,), "float32", 2), ((3,), "float32", 3), ((2,), "float32", 3)]

    assert_close(raise_to(x, power=2, offset=1), x**2 + 1)
    assert_close(raise_to(x, power=2, offset=5), x**2 + 5)
    assert len(traced) == 4


def test_it_traces_again_when_jax_would():
    counts = []
    for jit in (jax.jit, dotrt.jit):
        traced = []
        draw = jit(lambda key, traced=traced: traced.append(1) or jax.random.bits(key, (2,)))
        key = jax.random.PRNGKey(0)

        for is_partitionable in (True, False, True):
            with jax.threefry_partitionable(is_partitionable):
                assert_close(draw(key), jax.random.bits(key, (2,)), 0)
        with jax.disable_jit():
            draw(key), draw(key)
        counts.append(len(traced))
    assert counts[0] == counts[1]


def test_weak_results_stay_weak():
    def function(number, x):
        return number + 1, 2.0, x * number

    arguments = 3, normal(2, dtype="bfloat16")
    assert_close(dotrt.jit(function)(*arguments), jax.jit(function)(*arguments), 0)


@pytest.mark.parametrize(
    ("left", "right"),
    [("int8", "uint8"), ("int32", "float16"), ("bfloat16", "float16"), ("int8", None)],
)
def test_einsum_promotes_as_jax_does(left, right):
    a, b = jnp.array([100, -3], left), jnp.full(2, 200.0, right)
    assert_close(dotrt.einsum("i,i", a, b), jnp.einsum("i,i", a, b), 0)


def test_types_that_jax_cannot_mix_follow_a_dot():
    a, b = jnp.full(2, 3, "float8_e4m3fn"), jnp.full(2, 7, "float8_e5m2")
    assert_close(dotrt.einsum("i,i", a, b), jnp.array(42, "float32"), 0)


def test_typed_keys_go_in_and_come_out():
    def draw(key):
        key, used = jax.random.split(key)
        return key, jax.random.uniform(used, (3,))

    key = jax.random.key(7)
    (our_key, ours), (their_key, theirs) = dotrt.jit(draw)(key), draw(key)
    assert our_key == their_key
    assert_close(ours, theirs)


def test_results_may_be_none_or_the_gradients_of_integers():
    assert dotrt.jit(lambda x: {"nothing": None})(normal(2)) == {"nothing": None}

    gradient = jax.grad(lambda count: (count * 2.0).sum(), allow_int=True)
    assert dotrt.jit(gradient)(jnp.arange(3)).dtype == jax.dtypes.float0


@dotrt.jit(static_argnums=-1)
def head(x, count):
    return x[:count]


def test_a_jitted_function_can_be_copied_and_pickled():
    x = normal(4)
    assert_close(pickle.loads(pickle.dumps(head))(x, 2), x[:2], 0)
    assert_close(copy.deepcopy(dotrt.jit(lambda x: -x))(x), -x, 0)


def test_numbers_and_numpy_arrays_are_taken_as_jax_takes_them():
    def scale(x, factor):
        return x * factor

    for arguments in [(normal(3, dtype="bfloat16"), 2.0), (np.arange(3.0), np.int64(2)), (2, 3)]:
        assert_close(dotrt.jit(scale)(*arguments), jax.jit(scale)(*arguments), 0)

    np.testing.assert_array_equal(dotrt.jit(lambda: jnp.arange(3))(), [0, 1, 2])


def test_a_method_and_an_outer_transformation():
    class Layer:
        size = 3

        @functools.partial(dotrt.jit, static_argnums=0)
        def apply(self, x):
            return (x * x).sum() * self.size

    x = normal(4)
    assert_close(Layer().apply(x), 3 * (x * x).sum())
    assert_close(jax.grad(Layer().apply)(x), 6 * x)
    assert "thunk" in Layer().apply.explain(x)


def test_an_outer_transformation_need_not_reach_the_arguments():
    x, w = normal(4), normal(4)

    assert_close(jax.grad(lambda w: dotrt.jit(lambda v: v @ w)(x))(w), x)
    assert_close(jax.jit(lambda w: dotrt.jit(jnp.sin)(x) + w)(w), jnp.sin(x) + w)


@pytest.mark.parametrize("rows", [3, 6, 9])
def test_a_mapped_product_gives_every_row(rows):
    x, w = normal(rows, 3), normal(3, 3)
    assert_close(dotrt.jit(lambda x, w: jax.lax.map(lambda row: row @ w, x))(x, w), x @ w)


def store(cache, row, position):
    return jax.lax.dynamic_update_slice(cache, row, (position, 0)), position + 1


def test_a_donated_array_of_jax_keeps_its_value():
    cache, row = jnp.zeros((3, 2)), normal(1, 2)
    assert_close(dotrt.jit(store, donate_argnums=0)(cache, row, 1), jax.jit(store)(cache, row, 1))
    assert not cache.any()


def test_a_recording_updates_donated_arrays_in_place(device):
    cache, row = (
        dotrt.put(np.zeros(shape, ml_dtypes.bfloat16), device) for shape in [(3, 2), (1, 2)]
    )
    step = dotrt.jit(store, donate_argnames=("cache", "position")).record(cache, row, np.int32(0))

    for value in (4, 5):
        row.write(value)
        step.launch()

    assert step.results[0] is cache
    assert step.results[1].numpy() == 2
    assert jnp.from_dlpack(cache).tolist() == [[4, 4], [5, 5], [0, 0]]


def indexed(x, rows, new):
    return (
        x.at[jnp.array([-1, 99, 2])].set(new[:3]),
        x.at[rows].add(new),
        x.at[rows, rows % 4].max(new[:, 0]),
        x.at[1:5:2, 3].multiply(2),
        jax.vmap(lambda line, i: line.at[i].add(1))(new, rows),
        jax.grad(lambda x: (x[rows] * new).sum())(x),
        jax.grad(lambda new: (jax.lax.top_k(new, 2)[0] ** 2).sum())(new),
    )


def ordered(x):
    return (
        jnp.sort(x),
        jnp.argsort(x, 0),
        jnp.argsort(x, descending=True),
        jax.lax.sort_key_val(x, jnp.arange(x.size).reshape(x.shape)),
        jax.lax.top_k(jnp.nan_to_num(x) + 5, 3),
        jnp.cumsum(x > 0, 0),
        jnp.cumsum(x, 1),
        jnp.cumprod(x, 0),
        jax.lax.cummax(jnp.nan_to_num(x), 1, reverse=True),
    )


def test_updates_by_index_agree_with_xla():
    """Some of the rows repeat, some count from the end, and some are out of range."""
    arguments = normal(9, 4), jnp.asarray(random.integers(-12, 12, 80)), normal(80, 4)
    assert_close(dotrt.jit(indexed)(*arguments), jax.jit(indexed)(*arguments))


def test_sorts_and_scans_agree_with_xla():
    x = normal(4, 30).round().at[1, :6].set([0.0, -0.0, np.nan, -np.inf, -np.nan, 0.0])
    assert_close(dotrt.jit(ordered)(x), jax.jit(ordered)(x))


def test_a_loop_and_its_branches_follow_the_data():
    def power_iteration(x, w, tolerance):
        def step(state):
            x, _, count = state
            y = jax.lax.switch(count % 3, [lambda: w @ x, lambda: w @ (w @ x), lambda: x @ w])
            y /= jnp.linalg.norm(y)
            return y, abs(y - x).max(), count + 1

        x, _, count = jax.lax.while_loop(lambda s: s[1] > tolerance, step, (x, 1.0, 0))
        return x, count

    ours, w = dotrt.jit(power_iteration), jnp.diag(2.0 ** jnp.arange(6)) + 0.1
    for tolerance in (2.0, 1e-1, 1e-4):
        arguments = jnp.ones(6), w, jnp.float32(tolerance)
        assert_close(ours(*arguments), jax.jit(power_iteration)(*arguments))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_scan_and_its_gradient_agree_with_xla(reverse):
    def recurrence(w, inputs):
        def step(h, x):
            h = jnp.tanh(h @ w + x)
            return h, h.sum()

        last, sums = jax.lax.scan(step, jnp.zeros(inputs.shape[1:]), inputs, reverse=reverse)
        return last.sum() + jnp.sin(sums).mean()

    function = jax.value_and_grad(recurrence, (0, 1))
    arguments = normal(16, 16) / 8, normal(301, 3, 16)
    assert_close(dotrt.jit(function)(*arguments), jax.jit(function)(*arguments), 1e-4)


def test_a_donated_cache_is_scattered_to_in_place(device):
    store = dotrt.jit(lambda cache, rows: cache.at[rows].set(1), donate_argnums=0)
    cache = dotrt.put(np.zeros((3, 2), np.float32), device)

    assert store(cache, np.array([-1, 0], np.int32)) is cache
    assert cache.numpy().tolist() == [[1, 1], [0, 0], [1, 1]]


def test_refusals_name_their_cause():
    x = normal(4)

    with pytest.raises(dotrt.UnsupportedError, match="fft"):
        dotrt.jit(jnp.fft.fft)(x)
    with pytest.raises(dotrt.InvalidError, match=r"use dotrt\.put"):
        dotrt.jit(jnp.negative).record(x)
    with pytest.raises(dotrt.InvalidError, match="jax_enable_x64"):
        dotrt.compile("x = f32[4] parameter(0)  y = f64[4] convert(x)")(x)
    with pytest.raises(dotrt.InvalidError, match="JAX is tracing"):
        jax.jit(lambda x: dotrt.einsum("i,i", x, x))(x)


@pytest.mark.parametrize(
    "result",
    [lambda y: y, lambda y: 2, lambda y: (), lambda y: {"a": np.float64(1), "b": y}],
    ids=["argument", "number", "nothing", "tree"],
)
def test_arguments_may_go_unused(result):
    def function(x, y, key):
        return result(y)

    arguments = normal(3), normal(4), jax.random.key(0)
    assert_close(dotrt.jit(function)(*arguments), jax.jit(function)(*arguments))


def test_jax_does_not_keep_what_a_trace_captured():
    captured = [np.ones(4, np.float32)]
    alive = weakref.ref(captured[0])
    assert dotrt.jit(lambda x: jax.lax.add(x, captured[0]))(jnp.ones(4)).tolist() == [2] * 4

    captured.clear()
    gc.collect()
    assert alive() is None


def test_memory_levels_off_over_growing_host_arrays(device):
    if device != "cpu":
        pytest.skip("it is about the host's heap")

    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    gram = dotrt.jit(lambda x: x.T @ x)
    x = np.ones((4000, 64), np.float32)

    def run(sizes):
        for rows in sizes:
            assert np.asarray(gram(x[:rows]))[0, 0] == rows
        return resident_bytes()

    with_full_cache = run(range(3000, 3300))
    assert run(range(3300, 3600)) - with_full_cache < 300 * x.nbytes / 10
