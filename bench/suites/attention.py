"""Seeded attention through torch.compile, beside the fused kernels that PyTorch ships. The suite
`production` takes its attention cases from this file too."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from ..case import Array, Case, Input, Method, Runners, Step, roofline_us
from ..families import Draw
from ..measure import relative_error
from ..runners import random_tensor, torch_runners, with_own_code
from . import Suite

Attend = Callable[[Array, Array, Array], Array]  # of queries, keys and values, with heads first

TOLERANCE = 0.03
SDPA_MASKS = ("none", "causal")  # which scaled_dot_product_attention takes without an array
MASKS = (*SDPA_MASKS, "causal_end", "window", "lengths")


@dataclass(frozen=True)
class Attention:
    """The mask "causal" aligns the first query with the first key. The masks "causal_end" and
    "window" align the last query with the last key, as a cache of earlier keys requires."""

    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    size: int
    mask: str = "none"
    window: int = 0  # the keys that a query sees, its own included
    lengths: tuple[int, ...] = ()  # the keys that each request has
    type: str = "bf16"

    def is_seen(self, query: Array, key: Array) -> Array:
        """For the masks that depend on positions alone."""
        if self.mask != "causal" and self.keys != self.queries:
            query = query + (self.keys - self.queries)
        if self.mask == "window":
            return (key <= query) & (query - key < self.window)
        return key <= query

    def dense_mask(self, lengths: Array) -> Array:
        """Broadcasts to the scores. The mask "none" gives None."""
        if self.mask == "none":
            return None

        key = torch.arange(self.keys, device=lengths.device)
        if self.mask == "lengths":
            return key < lengths[:, None, None, None]
        return self.is_seen(torch.arange(self.queries, device=lengths.device)[:, None], key)

    def floor_us(self, training: bool = False) -> float:
        """Counts only the pairs of a query and a key that the mask keeps."""
        keys = sum(self.lengths) / self.batch if self.lengths else self.keys
        pairs = self.queries * keys
        if self.mask not in ("none", "lengths"):
            first = 1 if self.mask == "causal" else self.keys - self.queries + 1
            widest = min(self.window or self.keys, self.keys)
            pairs = sum(min(first + query, widest) for query in range(self.queries))
            keys = min(keys, widest + self.queries - 1)

        operations = 4 * self.batch * self.heads * pairs * self.size
        return roofline_us(operations * (3.5 if training else 1), self.bytes(keys))

    def bytes(self, keys: float) -> float:
        """Of the queries, the result, and this many keys and values for each request."""
        return 4 * self.batch * self.size * (self.heads * self.queries + self.kv_heads * keys)

    def __str__(self) -> str:
        mask = f"window={self.window}" if self.window else self.mask
        return (
            f"{self.type} b={self.batch} h={self.heads}/{self.kv_heads} "
            f"q={self.queries} k={self.keys} d={self.size} {mask}"
        )


def random_operands(problem: Attention) -> list[Array]:
    queries = problem.batch, problem.heads, problem.queries, problem.size
    keys = problem.batch, problem.kv_heads, problem.keys, problem.size
    return [random_tensor(Input(problem.type, dims)) for dims in (queries, keys, keys)]


# ---- Runners -------------------------------------------------------------------------------------


def sdpa(problem: Attention, mask: Array, q: Array, k: Array, v: Array) -> Array:
    is_causal, has_groups = problem.mask == "causal", q.size(1) != k.size(1)
    return functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=is_causal, enable_gqa=has_groups
    )


def sdpa_on(backends: list[SDPBackend], problem: Attention, lengths: Array, q: Array) -> Attend:
    """A peer gets its mask ready-made, as a bias whose rows are aligned."""
    bias = None
    if problem.mask not in SDPA_MASKS:
        bias = torch.where(problem.dense_mask(lengths), 0, -math.inf).to(q.dtype)
        bias = functional.pad(bias, (0, -problem.keys % 16))[..., : problem.keys]
        bias = bias.expand(problem.batch, 1, problem.queries, problem.keys)

    def attend(*operands: Array) -> Array:
        with sdpa_kernel(backends):
            return sdpa(problem, bias, *operands)

    return attend


def flash_at_end(problem: Attention, *operands: Array) -> Array:
    """FlashAttention's own operator aligns its masks at the end, and takes a window."""
    q, k, v = (x.transpose(1, 2) for x in operands)
    window = {"window_size_left": problem.window - 1, "window_size_right": 0}
    return torch.ops.aten._flash_attention_forward(
        *(q, k, v, None, None, problem.queries, problem.keys, 0.0, True, False),
        **(window if problem.window else {}),
    )[0].transpose(1, 2)


def packed_flash(q: Array, k: Array, v: Array, lengths: Array) -> Step:
    """FlashAttention takes requests of different lengths end to end. Packing them is not timed."""
    batch, queries, keys = q.size(0), q.size(2), k.size(2)
    is_live = torch.arange(keys) < lengths[:, None]
    packed = [q.transpose(1, 2).flatten(0, 1), *(x.transpose(1, 2)[is_live] for x in (k, v))]
    starts = [queries * torch.arange(batch + 1), functional.pad(lengths.cumsum(0), (1, 0))]
    arguments = *packed, *(x.int() for x in starts), queries, keys, 0.0, False, False

    def step() -> Array:
        result = torch.ops.aten._flash_attention_forward(*arguments)[0]
        return result.unflatten(0, (batch, queries)).transpose(1, 2)

    return step


def flex(problem: Attention, lengths: Array) -> Any:
    def is_seen(request: Array, _head: Array, query: Array, key: Array) -> Array:
        return key < lengths[request] if problem.lengths else problem.is_seen(query, key)

    batch = problem.batch if problem.lengths else None
    mask = create_block_mask(is_seen, batch, None, problem.queries, problem.keys, lengths.device)

    def attend(q: Array, k: Array, v: Array) -> Array:
        return flex_attention(q, k, v, block_mask=mask, enable_gqa=True)

    # There is one kernel to compile, and every worker would start a process for each core.
    return torch.compile(with_own_code(attend), dynamic=False, options={"compile_threads": 1})


def make_runners(
    problem: Attention, inputs: list[Array], lengths: Array, bind: Callable[[Attend], Step]
) -> Runners:
    """`bind` makes a step of a function of the inputs."""

    def on(backend: SDPBackend) -> Step:
        return bind(sdpa_on([backend], problem, lengths, inputs[0]))

    def flash() -> Step:
        if problem.mask in SDPA_MASKS:
            return on(SDPBackend.FLASH_ATTENTION)
        if problem.mask == "lengths":
            q, k, v = inputs
            return packed_flash(q, k, v, lengths)
        return bind(partial(flash_at_end, problem))

    def attend(q: Array, k: Array, v: Array) -> Array:
        mask = None if problem.mask in SDPA_MASKS else problem.dense_mask(lengths)
        return sdpa(problem, mask, q, k, v)

    peers: Runners = {"cudnn": partial(on, SDPBackend.CUDNN_ATTENTION), "flash": flash}

    # FlexAttention compiles slowly, so it runs only where cuDNN cannot skip the masked tiles.
    if problem.mask not in SDPA_MASKS:
        peers["flex"] = lambda: bind(flex(problem, lengths))
    return peers | torch_runners(with_own_code(attend), bind, peers=())


# ---- The cases of `production` -------------------------------------------------------------------


def fixed_case(
    problem: Attention, peers: Sequence[str] = ("cudnn", "flash"), training: bool = False
) -> Case:
    """The first peer is the fastest on an H100, and gives the expected values."""
    inputs = random_operands(problem)
    cotangent = torch.randn_like(inputs[0])

    def step(function: Attend) -> Any:
        if not training:
            return function(*inputs)
        leaves = [x.detach().requires_grad_() for x in inputs]
        with torch.enable_grad():
            return torch.autograd.grad(function(*leaves), leaves, cotangent)

    runners = make_runners(problem, inputs, torch.tensor(problem.lengths), partial(partial, step))
    chosen = {name: runners[name] for name in (*peers, "dotrt", "dotrt-tuned")}
    return Case(chosen, TOLERANCE, problem.floor_us(training), peers[:1], joins_results=True)


def paged_case(batch: int, heads: int, kv_heads: int, context: int, size: int, page: int) -> Case:
    """One new token for each request, whose keys lie in scattered pages and have their own length.
    The peer has no pages, so it gets the same keys end to end."""
    lengths = torch.randint(context // 16, context + 1, (batch,))
    table = torch.randperm(batch * context // page).view(batch, -1)
    q = random_tensor(Input("bf16", (batch, heads, 1, size)))
    cache = [random_tensor(Input("bf16", (table.numel(), page, kv_heads, size))) for _ in "kv"]
    problem = Attention(
        batch, heads, kv_heads, 1, context, size, "lengths", lengths=tuple(lengths.tolist())
    )

    def gather(pages: Array) -> Array:
        return pages[table].flatten(1, 2).transpose(1, 2)

    def attend(q: Array, keys: Array, values: Array) -> Array:
        return sdpa(problem, problem.dense_mask(lengths), q, gather(keys), gather(values))

    peers: Runners = {"flash": lambda: packed_flash(q, gather(cache[0]), gather(cache[1]), lengths)}
    ours = torch_runners(attend, lambda compiled: partial(compiled, q, *cache), peers=())
    return Case(peers | ours, TOLERANCE, problem.floor_us())


# ---- Seeded cases --------------------------------------------------------------------------------

DRAWS = 40
HEAD_SIZES = (32, 64, 64, 80, 96, 128, 128, 128, 256)

# Good kernels take about one and a half times the floor, so the cases take from 20 us to 2 ms.
LOWEST_FLOOR_US, HIGHEST_FLOOR_US = 14, 1300
MAX_BYTES = 1 << 30  # all cases are on the GPU at once

GRAPH_US = 200  # a graph of this length hides the cost of its own launch


def draw_problem(d: Draw, mask: str, decodes: bool) -> Attention:
    heads = d.pick([8, 12, 16, 24, 28, 32, 40, 64])
    kv_heads = heads // d.pick([group for group in (1, 1, 2, 4, 7, 8) if heads % group == 0])
    size, element = d.pick(HEAD_SIZES), d.pick(["f16", "bf16"])

    # A mask that is aligned at the end would hide nothing from a lone query.
    has_one_query = mask != "causal_end" and d.pick([False, True, True])
    has_other_keys = mask == "causal_end" or (mask == "none" and d.pick([False, True]))

    while True:
        if decodes:
            batch, keys = d.extent(1, 128), d.extent(512, 65536)
            queries = 1 if has_one_query else d.extent(2, 16)
        else:
            batch, queries = d.extent(1, 32), d.extent(256, 16384)
            keys = d.extent(256, 16384) if has_other_keys else queries
        if mask == "causal_end":
            queries, keys = sorted((queries, keys))

        window = d.extent(128, min(4096, keys // 2)) if mask == "window" else 0
        lengths: tuple[int, ...] = ()
        if mask == "lengths":
            batch = max(batch, 2)
            lengths = (keys, *(d.sizes.randint(keys // 8, keys) for _ in range(batch - 1)))

        drawn = Attention(
            batch, heads, kv_heads, queries, keys, size, mask, window, lengths, element
        )
        if (
            drawn.bytes(keys) <= MAX_BYTES
            and LOWEST_FLOOR_US <= drawn.floor_us() <= HIGHEST_FLOOR_US
        ):
            return drawn


def draw_problems(seed: int) -> dict[str, Attention]:
    """The masks take turns, and every fourth draw decodes, so that each seed covers them all."""
    problems = {}
    for index in range(DRAWS):
        d = Draw(Random(f"choices {seed} {index}"), Random(f"sizes {seed} {index}"))
        mask, decodes = MASKS[index % len(MASKS)], index % 4 == 3
        if decodes and mask == "causal":
            mask = "causal_end"  # new tokens follow the cache

        name = f"{'decode' if decodes else 'prefill'}_{mask}_{index:02}"
        problems[name] = draw_problem(d, mask, decodes)
    return problems


def expected_result(problem: Attention, inputs: list[Array], lengths: Array) -> Array:
    """No peer is sure to run a case. PyTorch's memory-efficient kernel takes any mask, and one
    group of heads at a time."""
    attend = sdpa_on([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH], problem, lengths, inputs[0])
    group = problem.heads // problem.kv_heads

    parts = zip(*(x.chunk(problem.kv_heads, 1) for x in inputs), strict=True)
    return torch.cat([attend(*(x.expand(-1, group, -1, -1) for x in part)) for part in parts], 1)


def f64_error(problem: Attention, inputs: list[Array], lengths: Array) -> Callable[[Array], float]:
    """Returns a function that measures a result on three heads of the last request."""
    heads = sorted({0, problem.heads // 2, problem.heads - 1})
    mask = problem.dense_mask(lengths[-1:])

    def exact(head: int) -> Array:
        kv_head = head * problem.kv_heads // problem.heads
        q, k, v = inputs[0][-1, head], inputs[1][-1, kv_head], inputs[2][-1, kv_head]
        keys, values = k.double().T / math.sqrt(problem.size), v.double()
        seen = torch.tensor([[True]]) if mask is None else mask.flatten(0, -2)

        # A head's scores may take gigabytes, and all workers compute theirs at the same time.
        blocks = zip(q.split(1024), seen.expand(problem.queries, -1).split(1024), strict=True)
        weights = ((x.double() @ keys).where(kept, -math.inf).softmax(-1) for x, kept in blocks)
        return torch.cat([block @ values for block in weights])

    sample = torch.stack([exact(head) for head in heads])
    return lambda result: relative_error([result[-1, heads]], [sample], joined=True)


def drawn_case(problem: Attention) -> Case:
    inputs, lengths = random_operands(problem), torch.tensor(problem.lengths, dtype=torch.int32)
    runners = make_runners(problem, inputs, lengths, lambda attend: partial(attend, *inputs))
    cycles = math.ceil(GRAPH_US / max(problem.floor_us(), LOWEST_FLOOR_US))

    return Case(
        runners,
        TOLERANCE,
        problem.floor_us(),
        expected=[expected_result(problem, inputs, lengths)],
        f64_error=f64_error(problem, inputs, lengths),
        has_optional_peers=True,
        description=str(problem),
        method=Method(rounds=5, burst_seconds=0.004, rest_seconds=0.01, graph_cycles=cycles),
    )


def suite(seed: int) -> Suite:
    return {name: partial(drawn_case, problem) for name, problem in draw_problems(seed).items()}
