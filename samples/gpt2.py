"""Generates text with GPT-2. JAX only traces the model, and dotrt runs it.

One command buffer is recorded, and replayed for each token. It updates the KV cache, the position
and the token in place, so the host only has to read each token.
"""

import argparse
import functools
import itertools
import json
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import dotrt

Array = Any
Weights = dict[str, Array]
Cache = list[tuple[Array, Array]]  # each layer's keys and values: [heads, context, head size]

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
PROMPT_CHUNK = 32  # a long prompt is prefilled this many tokens at a time


@dataclass(frozen=True)
class Config:
    layers: int
    heads: int
    width: int
    context: int
    epsilon: float
    end_token: int


# ---- The model ----


def normalize(config: Config, weights: Weights, name: str, x: Array) -> Array:
    wide = x.astype(jnp.float32)
    centred = wide - wide.mean(-1, keepdims=True)
    unit = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + config.epsilon)
    return (unit * weights[f"{name}.weight"] + weights[f"{name}.bias"]).astype(x.dtype)


def linear(weights: Weights, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def attend(queries: Array, keys: Array, values: Array, position: Array) -> Array:
    _, count, size = queries.shape
    is_visible = jnp.arange(keys.shape[1]) <= position + jnp.arange(count)[:, None]

    scores = jnp.einsum("hqd,hkd->hqk", queries, keys, preferred_element_type=jnp.float32)
    probabilities = jax.nn.softmax(jnp.where(is_visible, scores * size**-0.5, -jnp.inf))
    return jnp.einsum("hqk,hkd->qhd", probabilities.astype(values.dtype), values).reshape(count, -1)


def advance(
    config: Config, weights: Weights, cache: Cache, position: Array, tokens: Array
) -> tuple[Cache, Array, Array]:
    """Runs the tokens from `position` on. Returns the updated cache and position, and the most
    likely next token."""
    count = len(tokens)
    places = jax.lax.dynamic_slice_in_dim(weights["wpe.weight"], position, count)
    x = weights["wte.weight"][tokens] + places
    updated = []

    for layer, (past_keys, past_values) in enumerate(cache):
        name = f"h.{layer}"
        mixed = linear(
            weights, f"{name}.attn.c_attn", normalize(config, weights, f"{name}.ln_1", x)
        )
        query, key, value = mixed.reshape(count, 3, config.heads, -1).transpose(1, 2, 0, 3)

        keys = jax.lax.dynamic_update_slice_in_dim(past_keys, key, position, axis=1)
        values = jax.lax.dynamic_update_slice_in_dim(past_values, value, position, axis=1)
        updated.append((keys, values))
        x += linear(weights, f"{name}.attn.c_proj", attend(query, keys, values, position))

        hidden = linear(weights, f"{name}.mlp.c_fc", normalize(config, weights, f"{name}.ln_2", x))
        x += linear(weights, f"{name}.mlp.c_proj", jax.nn.gelu(hidden))

    last = normalize(config, weights, "ln_f", x[-1:])
    logits = jnp.einsum("qd,vd->qv", last, weights["wte.weight"], preferred_element_type="float32")
    return updated, position + count, logits.argmax(-1).astype(tokens.dtype)


# ---- Running it ----


class Generator:
    def __init__(self, config: Config, weights: Weights, device: str, dtype: Any) -> None:
        self.config = config
        self.weights = {name: dotrt.put(w.astype(dtype), device) for name, w in weights.items()}

        empty = np.zeros((config.heads, config.context, config.width // config.heads), dtype)
        self.cache = [
            (dotrt.put(empty, device), dotrt.put(empty, device)) for _ in range(config.layers)
        ]
        self.position = dotrt.put(np.int32(0), device)
        self.token = dotrt.put(np.zeros(1, np.int32), device)

        # Each donated argument is overwritten by the result of its shape.
        model = functools.partial(advance, config)
        self.read_chunk = dotrt.jit(model, donate_argnums=(1, 2))
        self.step = dotrt.jit(model, donate_argnums=(1, 2, 3)).record(
            self.weights, self.cache, self.position, self.token
        )

    def read(self, tokens: Sequence[int]) -> None:
        """Resets the cache, feeds it these tokens, and leaves the next token in `self.token`."""
        self.position.write(0)
        in_chunks = (len(tokens) - 1) // PROMPT_CHUNK * PROMPT_CHUNK

        for chunk in np.array(tokens[:in_chunks], np.int32).reshape(-1, PROMPT_CHUNK):
            self.read_chunk(self.weights, self.cache, self.position, chunk)
        for token in tokens[in_chunks:]:
            self.token.write(token)
            self.step.launch()

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """Yields tokens. When the model's context is full, its older half is dropped."""
        context = self.config.context
        seen = list(prompt[-context:]) or [self.config.end_token]
        self.read(seen)

        while (token := int(self.token.numpy()[0])) != self.config.end_token:
            yield token

            seen.append(token)
            if len(seen) <= context:
                self.step.launch()
            else:
                seen = seen[-context // 2 :]
                self.read(seen)


def find_model(name: str) -> Path:
    is_local = Path(name).is_dir()
    folder = Path(
        name if is_local else huggingface_hub.snapshot_download(name, allow_patterns=FILES)
    )

    if missing := [file for file in FILES if not (folder / file).is_file()]:
        raise FileNotFoundError(f"it has no {missing[0]}")
    return folder


def load_config(folder: Path) -> Config:
    stored = json.loads((folder / "config.json").read_text())
    if stored.get("model_type") != "gpt2":
        raise ValueError(f"it is a model of the type {stored.get('model_type')}, not gpt2")

    keys = ("n_layer", "n_head", "n_embd", "n_positions", "layer_norm_epsilon", "eos_token_id")
    return Config(*(stored[key] for key in keys))


def load_weights(folder: Path) -> Weights:
    """Leaves out the causal masks that old checkpoints store for each layer."""
    stored = safetensors.numpy.load_file(folder / "model.safetensors")
    return {
        name.removeprefix("transformer."): array
        for name, array in stored.items()
        if not name.endswith((".attn.bias", ".attn.masked_bias"))
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Generates text with GPT-2, greedily.")
    parser.add_argument("prompt", nargs="?", default="The best way to multiply two matrices is")
    parser.add_argument("--tokens", type=int, default=50, help="the most to generate (default: 50)")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument(
        "--model",
        default="openai-community/gpt2",
        help="a name on Hugging Face, or a folder (default: %(default)s)",
    )

    options = parser.parse_args()
    if options.tokens < 0:
        parser.error("--tokens cannot be negative")
    return options


def main() -> None:
    options = parse_options()

    # JAX runs nothing here, so it need not take the GPU's memory.
    jax.config.update("jax_platforms", "cpu")

    try:
        folder = find_model(options.model)
        config, weights = load_config(folder), load_weights(folder)
        generator = Generator(config, weights, options.device, jnp.dtype(options.dtype))
    except (OSError, ValueError, dotrt.Error) as error:
        sys.exit(f"cannot run '{options.model}': {error}")

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    text, times = DecodeStream(skip_special_tokens=True), []
    print(options.prompt, end="", flush=True)

    tokens = generator.generate(tokenizer.encode(options.prompt).ids)
    for token in itertools.islice(tokens, options.tokens):
        times.append(time.perf_counter())
        print(text.step(tokenizer, token) or "", end="", flush=True)

    print()
    if len(times) > 1:
        each = 1e3 * (times[-1] - times[0]) / (len(times) - 1)
        print(f"{each:.2f} ms a token on {generator.token.device}", file=sys.stderr)


if __name__ == "__main__":
    main()
