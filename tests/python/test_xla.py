"""dotrt.jit inside JAX's transformations. XLA, running the plain function, gives every expected
value."""

import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_jax import assert_close, normal, on_device  # noqa: F401

import dotrt

pytestmark = pytest.mark.skipif(jax.__version_info__ < (0, 10), reason="the FFI is too old")


def calls(lowered):
    return lowered.as_text().count("custom_call @dotrt")


def compare(outer, function, *arguments, tolerance=1e-4, **keywords):
    """`outer` takes the function, and returns what to compile. Returns the report."""
    dotrt.jax_report(clear=True)
    lowered = jax.jit(outer(dotrt.jit(function, **keywords))).lower(*arguments)
    assert_close(lowered.compile()(*arguments), jax.jit(outer(function))(*arguments), tolerance)

    report = dotrt.jax_report()
    assert calls(lowered) > 0
    assert ("dot_general" in lowered.as_text()) == ("dot_general" in report.in_xla)
    return report


def run_python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def layer(x, w):
    return jax.nn.gelu(x @ w.T) @ w


def total(function):
    return lambda *arguments: jnp.sin(function(*arguments)).sum()


def in_scan(f):
    return lambda x, w: jax.lax.scan(lambda x, _: (jnp.tanh(f(x, w)), None), x, length=3)[0]


TRANSFORMATIONS = {
    "jit": lambda f: lambda x, w: jnp.sort(f(x + 1, w)),
    "grad": lambda f: jax.value_and_grad(total(f), (0, 1)),
    "jvp": lambda f: lambda x, w: jax.jvp(f, (x, w), (x * x, -w)),
    "vmap": lambda f: jax.vmap(f, (0, None), 1),
    "vmap_of_grad": lambda f: jax.vmap(jax.grad(total(f), 1), (0, None)),
    "grad_of_vmap": lambda f: jax.grad(total(jax.vmap(f, (0, None))), 1),
    "hessian": lambda f: jax.hessian(total(f)),
    "grad_of_grad": lambda f: jax.grad(total(jax.grad(total(f))), 1),
    "grad_of_scan": lambda f: jax.grad(total(in_scan(f)), (0, 1)),
    "grad_of_checkpoint": lambda f: jax.grad(total(jax.checkpoint(f)), (0, 1)),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_a_transformation_runs_in_dotrt(name):
    report = compare(TRANSFORMATIONS[name], layer, normal(3, 4), normal(5, 4) / 3)
    assert not report.in_xla


def test_a_gradient_outside_jit_compiles_once():
    x, w = normal(3, 4), normal(5, 4)
    gradient = jax.grad(total(dotrt.jit(layer)))

    dotrt.jax_report(clear=True)
    assert_close(gradient(x, w), jax.jit(jax.grad(total(layer)))(x, w), 1e-4)
    names = [graph.name for graph in dotrt.jax_report(clear=True).graphs]
    assert names == ["layer", "transpose(jvp(layer))"]

    gradient(-x, w)
    assert not dotrt.jax_report().graphs


def test_a_gradient_saves_no_copy_of_a_weight():
    report = compare(TRANSFORMATIONS["grad"], layer, normal(3, 4), normal(5, 4))
    assert {port.shape for port in report.graphs[0].programs[0].results} == {(3, 4), (3, 5)}


def test_results_that_a_transformation_does_not_reach_stay_so():
    def function(x, w):
        return x @ w, jax.jit(lambda x, w: (w @ w, x))(x, w)[0], x.argmax()

    def root_of_zero(f):  # an explicit zero tangent would give 0 * inf
        return lambda x, w: jax.jvp(lambda x: jnp.sqrt(0 * f(x, w)[1] ** 2), (x,), (x,))

    x, w = normal(3, 4), normal(4, 4)
    compare(lambda f: jax.vmap(f, (0, None), (0, None, 0)), function, x, w)
    compare(root_of_zero, function, x, w)


def test_custom_derivatives_inside_and_outside():
    @jax.custom_vjp
    def reversed_gradient(x):
        return x

    reversed_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (-cotangent,))
    x, w = normal(3, 4), normal(4, 4)
    compare(TRANSFORMATIONS["grad"], lambda x, w: jax.nn.relu(reversed_gradient(x @ w)), x, w)

    def with_rule(rule):
        product = jax.custom_jvp(jnp.matmul)
        product.defjvp(rule)
        return jax.grad(total(product))

    compare(with_rule, lambda primals, tangents: (primals[0] @ primals[1], 2 * tangents[0]), x, w)


@pytest.mark.skipif(not hasattr(jax.config, "jax_remat3"), reason="the setting is gone")
def test_primitives_that_jax_expands_late():
    previous = jax.config.jax_remat3
    jax.config.update("jax_remat3", True)
    try:
        compare(lambda f: f, jax.checkpoint(layer), normal(3, 4), normal(5, 4))
    finally:
        jax.config.update("jax_remat3", previous)


def test_arguments_are_taken_as_outside():
    captured = normal(4, 2)

    def function(tree, count, *, key, scale):
        key, used = jax.random.split(key)
        noise = jax.random.uniform(used, (count, 2))
        return {"y": tree["x"][:count] @ captured * scale + noise, "x": tree["x"], "n": 2}, key

    def outer(f):
        def call(x, key):
            results, key = f({"x": x}, 2, key=key, scale=0.5)
            return results, jax.random.key_data(key)

        return call

    report = compare(outer, function, normal(3, 4), jax.random.key(1), static_argnames="count")
    assert report.in_dotrt["dot_general"] == 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "int8", "bool", "complex64"])
def test_types_are_exchanged(dtype):
    x = jnp.asarray(np.eye(3, 4, 1), dtype)
    compare(lambda f: f, lambda x: (x.T, x[:0]), x, tolerance=0)


def test_64_bits_may_be_enabled_for_the_call_alone():
    def widened(f):
        def call(x):
            with jax.enable_x64():
                return f(x.astype("float64")).astype("float32")

        return call

    compare(widened, lambda x: (x + 2.0**30) - 2.0**30 * jnp.sign(x) ** 2, normal(4))


@pytest.mark.parametrize("dtype", ["int4", "float4_e2m1fn"])
def test_4_bit_arrays_are_widened_by_xla(dtype):
    w = jnp.arange(-8, 7).reshape(3, 5).astype(dtype)
    report = compare(lambda f: f, lambda x, w: x @ w.astype(x.dtype), normal(2, 3), w)
    assert report.in_xla == {"convert_element_type": 1}


def test_lookups_routing_and_their_gradients_are_not_split_off():
    def route(table, w, ids):
        shares, picks = jax.lax.top_k(table[ids] @ w, 2)
        return table.at[picks[:, 0]].add(jnp.sort(shares.cumsum(0), 0) @ w[:2, :4])

    arguments = normal(9, 4), normal(4, 6), jnp.array([3, 8, 3, 0, 1])
    report = compare(lambda f: jax.grad(total(f), (0, 1)), route, *arguments)
    assert not report.in_xla


def test_operations_that_dotrt_lacks_stay_in_xla():
    def function(x, w):
        y = jnp.fft.fft(x @ w).real
        return jnp.linalg.cholesky(y @ y.T + jnp.eye(3)) @ x

    x, w = normal(3, 4), normal(4, 4)
    report = compare(lambda f: f, function, x, w)
    assert report.in_dotrt["dot_general"] == len(report.graphs[0].programs) == 3
    assert {"fft", "cholesky"} <= report.in_xla.keys()
    assert "1 x fft: " in str(report)


def test_a_loop_that_stays_in_xla_runs_its_body_in_dotrt():
    def function(x, w):
        return jax.lax.while_loop(lambda x: abs(x).sum() < 100, lambda x: 2 * x @ w, x)

    report = compare(lambda f: f, function, normal(3, 4), jnp.eye(4)[::-1])
    assert (report.in_dotrt["dot_general"], report.in_xla["while"]) == (1, 1)


def test_effects_and_named_axes_stay_in_xla():
    seen = []

    def function(x, w):
        jax.debug.callback(lambda value: seen.append(float(value)), w[0, 0])
        return jax.lax.psum(x @ w, "rows") @ w

    x, w = normal(3, 4), normal(4, 4)
    report = compare(lambda f: jax.vmap(f, (0, None), axis_name="rows"), function, x, w)
    jax.effects_barrier()
    assert seen == [w[0, 0]] * 2
    assert report.in_xla == {"debug_callback": 1, "psum": 1}


def test_a_donated_argument_is_updated_in_place_only_when_xla_may():
    def store(cache, x, w):
        return jax.lax.dynamic_update_slice(cache, x @ w, (2, 0))

    def outer(f):
        return lambda cache, x, w: (f(cache, x, w), cache + 1)

    report = compare(outer, store, normal(8, 4), normal(1, 4), normal(4, 4), donate_argnums=0)
    assert report.graphs[0].programs[0].results[0].alias is not None


def test_a_function_inside_another_is_inlined():
    inner = dotrt.jit(layer)
    traced = jax.jit(lambda x, w: inner(x, w))  # noqa: PLW0108
    x, w = normal(3, 4), normal(5, 4)
    expected = traced(x, w)

    assert_close(dotrt.jit(traced)(x, w), expected)
    assert calls(jax.jit(dotrt.jit(lambda x, w: inner(traced(x, w), w))).lower(x, w)) == 1


def test_options_reach_the_call():
    x, w = normal(3, 4), normal(5, 4)
    compare(lambda f: f, layer, x, w, options=dotrt.Options(tune=True))

    with pytest.raises(dotrt.InvalidError, match="no_such_solver"):
        jax.jit(dotrt.jit(layer, options=dotrt.Options(solver="no_such_solver")))(x, w)


def test_denormals_are_kept_as_outside():
    tiny = jnp.asarray(np.full(4, 2.0**-130, np.float32))
    assert np.asarray(jax.jit(dotrt.jit(lambda x: x + x))(tiny)).tolist() == [2.0**-129] * 4


def test_a_damaged_plan_is_an_exception():
    x = normal(3)
    jax.jit(dotrt.jit(jnp.negative))(x)

    call = jax.ffi.ffi_call("dotrt_call", [jax.typeof(x), jax.ShapeDtypeStruct((256,), "uint8")])
    with pytest.raises(jax.errors.JaxRuntimeError, match="dotrt: the custom call's plan"):
        call(x, plan=b"dotrt.plan/1\nprogram".hex())


def test_an_exported_module_needs_no_dotrt():
    x, w = normal(3, 4), normal(5, 4)
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 4"), x.dtype)
    exported = jax.export.export(jax.jit(dotrt.jit(layer)), platforms=("cpu", "cuda"))(rows, w)

    assert "custom_call @dotrt" not in exported.mlir_module()
    assert "exported" in dotrt.jax_report().graphs[-1].reasons["dot_general"]
    assert_close(exported.call(x, w), layer(x, w))


@pytest.mark.parametrize("count", [1, 6])
def test_calls_follow_their_buffers_in_and_out_of_command_buffers(count):
    """XLA makes a command buffer of five operations or more."""

    def branches(x, ws):
        return sum(jnp.tanh(x @ w) @ w.T for w in ws) / 8

    def outer(f):
        return jax.jit(lambda x, ws: functools.reduce(lambda x, _: f(x + 1, ws), range(count), x))

    ours, theirs = outer(dotrt.jit(branches)), outer(branches)
    arguments = [(normal(8, 32), [normal(32, n) / 8 for n in (8, 16, 40)]) for _ in range(3)]
    for some in (*arguments, *arguments):
        assert_close(ours(*some), theirs(*some), 1e-4)


CACHED = """
import sys, jax, numpy as np, dotrt
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))

x = jax.device_put(np.ones((4, 4), np.float32), jax.devices(sys.argv[2])[0])
for factor in sys.argv[3:]:
    events.clear()
    y = jax.jit(dotrt.jit(lambda x: x @ x * int(factor)))(x)
    print(int(np.asarray(y)[0, 0]), "/jax/compilation_cache/cache_hits" in events)
"""


def test_another_process_loads_the_right_program_from_the_cache(device, tmp_path):
    run = functools.partial(run_python, CACHED, tmp_path / "jax", device, DOTRT_CACHE=str(tmp_path))
    assert run(2).split() == ["8", "False"]
    assert run(3, 2).split() == ["12", "False", "8", "True"]


SHARDED = """
import jax, numpy as np, dotrt
from jax.sharding import NamedSharding, PartitionSpec as P

mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ["rows"])
x, w = np.arange(12, dtype=np.float32).reshape(4, 3), np.eye(3, dtype=np.float32)[::-1]
rows = jax.device_put(x, NamedSharding(mesh, P("rows")))
product = dotrt.jit(lambda x, w: x @ w)
mapped = jax.shard_map(product, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))

for function in (product, mapped):
    assert (np.asarray(jax.jit(function)(rows, w)) == x[:, ::-1]).all()
    print("dot_general" in dotrt.jax_report(clear=True).in_dotrt)

gradient = jax.jit(jax.grad(lambda x, w: mapped(x, w).sum(), 1))(rows, w)
assert (np.asarray(gradient) == x.sum(0)[:, None]).all()
print("dot_general" in dotrt.jax_report(clear=True).in_dotrt)

try:
    jax.jit(product)(x * np.nan, w).block_until_ready()
except Exception as error:
    print("dotrt: " in str(error))
"""


def test_several_devices_and_an_error_while_running(device):
    if device != "cpu":
        pytest.skip("only the CPU can stand for several devices")

    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "DOTRT_CHECK_NUMERICS": "fail"}
    assert run_python(SHARDED, **settings).split() == ["False", "True", "True", "True"]
