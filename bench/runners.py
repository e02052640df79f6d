"""The ways to run a case: dotrt's entry points, PyTorch's compilers, and XLA.

Every runner of a case reads the same PyTorch tensors. XLA sees them through DLPack.
"""

import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

import dotrt

from .adapters import Jax, Torch
from .case import Array, Input, Runners, Step
from .timing import Launcher

Tree = Any  # dictionaries and lists of arrays

# Written once for both frameworks: takes an adapter, the state and the inputs, and returns the
# state, which is updated in place, and a list of results.
Portable = Callable[[Any, Tree, Tree], tuple[Tree, list[Array]]]

TORCH_TYPES = {
    "s8": torch.int8,
    "s32": torch.int32,
    "f8e4m3fn": torch.float8_e4m3fn,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "c64": torch.complex64,
    "c128": torch.complex128,
}

# The arguments of torch.compile, by peer.
COMPILERS: dict[str, dict[str, Any]] = {
    "inductor": {},
    "inductor-tuned": {"options": {"coordinate_descent_tuning": True}},
    "inductor-max": {"mode": "max-autotune-no-cudagraphs"},
}

XLA_OPTIONS: dict[str, dict[str, Any]] = {
    "xla": {},
    "xla-concurrent": {
        "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
        "xla_gpu_enable_triton_gemm": False,
    },
}


def random_tensor(spec: Input) -> Array:
    dtype = TORCH_TYPES[spec.type]
    if spec.total is not None:
        groups = torch.multinomial(1 + 2 * torch.rand(spec.dims), spec.total, replacement=True)
        return groups.bincount(minlength=spec.dims[0]).to(dtype)

    # Wide types are drawn at full precision, since the card's power draw depends on the mantissas.
    values = torch.randn(spec.dims, dtype=dtype if dtype.itemsize > 4 else torch.float32)
    values *= spec.deviation
    return (values.clamp(-127, 127) if dtype == torch.int8 else values).to(dtype)


def normal(*shape: int, scale: float = 1.0) -> Array:
    return torch.randn(shape).mul_(scale).bfloat16()


# ---- dotrt and torch.compile ---------------------------------------------------------------------


def dotrt_runners(prepare: Callable[..., Step], name: str = "dotrt") -> Runners:
    """`prepare` takes fields of dotrt.Options as keywords."""
    return {name: prepare, f"{name}-tuned": partial(prepare, tune=True)}


def recorded_step(function: Any, *arguments: Tree) -> Step:
    """A recording is dotrt's own CUDA graph, which has parallel branches. A plain call that
    PyTorch captures would put all of the thunks on one stream."""
    recording = function.record(*arguments)

    def step() -> Any:
        recording.launch()
        return recording.results

    return step


def program_step(text: str, inputs: Sequence[Array], **options: Any) -> Step:
    return recorded_step(dotrt.compile(text, options=dotrt.Options(**options)), *inputs)


def with_own_code(function: Any) -> Any:
    """Dynamo compiles one code object at most eight times, and then runs it eagerly. Cases share
    processes, so each case compiles a copy of the code."""
    code = function.__code__.replace()
    return types.FunctionType(code, function.__globals__, closure=function.__closure__)


def torch_compile(function: Any, compiler: str, **options: Any) -> Any:
    if compiler == "eager":
        return function
    if compiler == "dotrt":
        return torch.compile(function, dynamic=False, backend="dotrt", options=options or None)
    return torch.compile(function, dynamic=False, **COMPILERS[compiler])


def torch_runners(function: Any, bind: Callable[[Any], Step], peers: Sequence[str]) -> Runners:
    """Gives a PyTorch function to the peers and to dotrt's back end. `bind` makes a step of the
    compiled function."""

    def prepare(compiler: str, **options: Any) -> Step:
        return bind(torch_compile(function, compiler, **options))

    theirs: Runners = {peer: partial(prepare, peer) for peer in peers}
    return theirs | dotrt_runners(partial(prepare, "dotrt"))


def compilers(
    function: Any, *inputs: Array, peers: Sequence[str] = ("eager", "inductor")
) -> Runners:
    return torch_runners(function, lambda compiled: partial(compiled, *inputs), peers)


# ---- Functions that are written once for both frameworks -----------------------------------------


def torch_step(
    function: Portable, state: Tree, inputs: Tree, trains: bool, compiler: str, **options: Any
) -> Step:
    """In training, the adapter compiles only the function that autograd differentiates."""

    def compile_function(target: Any) -> Any:
        return torch_compile(target, compiler, **options)

    adapter = Torch(compile_function)

    def dense_results(state: Tree, inputs: Tree) -> list[Array]:
        # XLA and dotrt.jit return row-major results, so PyTorch may not return permuted views.
        return [result.contiguous() for result in function(adapter, state, inputs)[1]]

    if trains:
        return lambda: function(adapter, state, inputs)[1]
    return partial(compile_function(dense_results), state, inputs)


def jit_step(function: Portable, state: Tree, inputs: Tree, **options: Any) -> Step:
    # XLA takes both shortcuts by default.
    shortcuts = dotrt.Options(allow_tf32=True, allow_fast_fp8=True, **options)
    jitted = dotrt.jit(partial(function, Jax()), donate_argnums=0, options=shortcuts)
    step = recorded_step(jitted, state, inputs)
    return lambda: step()[1]


def xla_step(
    function: Portable, state: Tree, inputs: Tree, peer: str = "xla", uses_cudnn: bool = False
) -> Step:
    import jax

    state, inputs = jax.tree.map(jax.dlpack.from_dlpack, (state, inputs))
    state = jax.tree.map(jax.numpy.copy, state)  # XLA cannot take over borrowed memory
    jitted = jax.jit(partial(function, Jax(uses_cudnn)), donate_argnums=0)
    compiled = jitted.lower(state, inputs).compile(XLA_OPTIONS[peer])

    def launch() -> Any:
        nonlocal state
        state, results = compiled(state, inputs)
        return results

    return Launcher(launch, jax.block_until_ready)


def portable_runners(
    function: Portable, state: Tree, inputs: Tree, trains: bool = False
) -> Runners:
    def torch_peer(compiler: str) -> Step:
        torch.backends.cuda.matmul.allow_tf32 = True  # as XLA and dotrt may
        return torch_step(function, state, inputs, trains, compiler)

    runners: Runners = {peer: partial(torch_peer, peer) for peer in ("eager", *COMPILERS)}
    runners |= {peer: partial(xla_step, function, state, inputs, peer) for peer in XLA_OPTIONS}
    return runners | dotrt_runners(partial(jit_step, function, state, inputs))


def reference_results(function: Portable, state: Tree, inputs: Tree) -> list[Array]:
    """Runs eager PyTorch without TF32, on the same values in at least 32 bits."""

    def widen(x: Array) -> Array:
        return x.float() if x.is_floating_point() and x.itemsize < 4 else x

    torch.backends.cuda.matmul.allow_tf32 = False
    return function(Torch(lambda f: f), *pytree.tree_map(widen, (state, inputs)))[1]
