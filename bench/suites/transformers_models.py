"""Architectures of `transformers` through torch.compile, with random weights and a static cache.

Each has the widths of a released model, but few layers and a small vocabulary.
"""

from functools import partial
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from ..case import Array, Case, Method, Runner, Step, roofline_us
from ..runners import compilers
from ..timing import make_launcher
from . import Suite

CONTEXT = 2048
PEERS = ("eager", "inductor")


def sizes(width: int, hidden: int, heads: int, kv_heads: int, head: int) -> dict[str, Any]:
    return {
        "num_hidden_layers": 4,
        "vocab_size": 32000,
        "pad_token_id": None,
        "eos_token_id": None,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head,
    }


# The widths of Llama-3.1-8B, Qwen3-4B, Gemma-2-9B, Phi-3-mini and Qwen3-30B-A3B. No kernel of
# scaled_dot_product_attention has Gemma's soft cap, so its attention goes without.
ARCHITECTURES = {
    "llama": sizes(4096, 14336, 32, 8, 128),
    "qwen3": sizes(2560, 9728, 32, 8, 128),
    "gemma2": sizes(3584, 14336, 16, 8, 256) | {"attn_logit_softcapping": None},
    "phi3": sizes(3072, 8192, 32, 32, 96),
    "qwen3_moe": sizes(2048, 6144, 32, 4, 128)
    | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
}

# Mistral-Nemo, StableLM-3B, Gemma-3-4B, Granite-3-2B and OLMoE-1B-7B. No profile of these has led
# to a change in dotrt, so they show what another model may expect.
ARCHITECTURES |= {
    "mistral": sizes(5120, 14336, 32, 8, 128) | {"sliding_window": None},
    "stablelm": sizes(2560, 6912, 32, 32, 80),
    "gemma3_text": sizes(2560, 10240, 8, 4, 256),
    "granite": sizes(2048, 8192, 32, 8, 64) | {"attention_multiplier": 1 / 64},
    "olmoe": sizes(2048, 1024, 16, 16, 128) | {"num_experts": 64, "num_experts_per_tok": 8},
}

# For a prompt at the start of a cache, `transformers` drops the mask and gets the causal flash
# kernel, but not while it is compiled or captured. An attention under a new name never gets a mask.
transformers.AttentionInterface.register("causal", sdpa_attention_forward)


# ---- The peers' attention ----


def with_fused_attention(runner: Runner, layers: int, kernels: list[str]) -> Step:
    """Refuses a peer unless every layer calls a fused attention kernel, and leaves the kernels'
    names in `kernels`. The step is launched as it will be for timing, since a capture can change
    the path that `transformers` takes."""
    step, calls = runner(), 0
    device = step().device.type

    def counted_step() -> Any:
        nonlocal calls
        calls += 1
        return step()

    with torch.autograd.profiler.profile() as profile:
        make_launcher(counted_step, device, Method(), None)()

    names = (event.name for event in profile.function_events)
    fused = [x for x in names if x.startswith("aten::_scaled_dot_product") and "math" not in x]
    if len(fused) != layers * calls:
        raise ValueError(f"{len(fused)} of {layers * calls} attentions ran in a fused kernel")

    kernels[:] = sorted(set(fused))
    return step


# ---- The cases ----


def floor_us(model: Any, batch: int, tokens: int, seen: int) -> float:
    """A query has `seen` keys on average. Every expert is taken to be equally likely."""
    config, rows = model.config, batch * tokens
    chosen = getattr(config, "num_experts_per_tok", 1) / getattr(config, "num_experts", 1)
    counts = {name: weight.numel() for name, weight in model.model.layers.named_parameters()}
    experts = sum(count for name, count in counts.items() if ".experts." in name)
    dense = sum(counts.values()) - experts

    head = model.lm_head.weight.numel()
    keys = config.num_hidden_layers * seen * config.head_dim
    per_row = dense + chosen * experts + 2 * keys * config.num_attention_heads
    read = dense + (1 - (1 - chosen) ** rows) * experts + head
    cached = 2 * batch * keys * config.num_key_value_heads
    return roofline_us(2 * (rows * per_row + batch * head), 2 * (read + cached))


def language_model(
    name: str, fields: dict[str, Any], batch: int, tokens: int, context: int
) -> Case:
    """A prompt that fills the KV cache, or one token in the middle of the cache."""
    config = transformers.AutoConfig.for_model(name, **fields)
    choices = {"attn_implementation": "sdpa" if tokens == 1 else "causal"}
    if "num_experts" in fields:
        # `generate` decodes with batched_mm, which copies an expert for each row that chose it.
        choices["experts_implementation"] = "batched_mm" if batch * tokens == 1 else "grouped_mm"

    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, **choices)
    model.eval()
    words = torch.randint(config.vocab_size, (batch, tokens))

    cache = transformers.StaticCache(config, max_cache_len=context)
    cache.early_initialization(
        batch, config.num_key_value_heads, config.head_dim, model.dtype, model.device
    )
    for layer in cache.layers:
        layer.keys.normal_()
        layer.values.normal_()

    start = context // 2 if tokens == 1 else 0

    def step(words: Array, position: Array) -> Array:
        # The cache is rewound, so that every call does the same work. A layer with a sliding
        # window counts its tokens on the host too.
        for layer in cache.layers:
            layer.cumulative_length.copy_(position)
            if layer.is_sliding:
                layer.cumulative_length_int = start

        # The cache is passed by position, because its keyword depends on transformers' version.
        return model(words, None, None, cache, logits_to_keep=1).logits

    runners = compilers(step, words, torch.tensor(start), peers=PEERS)
    kernels: dict[str, list[str]] = {peer: [] for peer in PEERS}
    for peer in PEERS:
        layers = config.num_hidden_layers
        runners[peer] = partial(with_fused_attention, runners[peer], layers, kernels[peer])

    floor = floor_us(model, batch, tokens, context // 2)

    # A rounding may send a token to another expert, which changes its logits by up to a fifth.
    tolerance = 0.3 if "num_experts" in fields else 0.1
    return Case(runners, tolerance, floor, details={"attention": kernels})


def suite() -> Suite:
    steps = {"decode_1": (1, 1), "decode_32": (32, 1), "prefill": (1, CONTEXT)}
    return {
        f"{name}_{step}": partial(language_model, name, fields, *shape, CONTEXT)
        for name, fields in ARCHITECTURES.items()
        for step, shape in steps.items()
    }
