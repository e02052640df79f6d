"""Chats with a Llama model. `transformers` defines the model, and dotrt runs it.

One compiled step reads a token, updates the KV cache in place, and overwrites the token with the
next one. On a GPU the step is a CUDA graph, so the host only has to read each token.
"""

import argparse
import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

import dotrt

PROMPT_CHUNK = 64  # a long prompt is prefilled this many tokens at a time


# ---- Generating tokens ----


def as_cuda_graph(step: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    replay: Callable[[], None] = graph.replay
    return replay


class Generator:
    def __init__(self, model: Any, context: int) -> None:
        self.model, self.context = model.requires_grad_(False), context
        self.cache = transformers.StaticCache(model.config, max_cache_len=context)
        self.token = torch.zeros(1, 1, dtype=torch.int64, device=model.device)
        self.advance(self.token)  # the cache allocates its tensors at its first use

        self.compiled = torch.compile(self.advance, backend="dotrt", fullgraph=True, dynamic=False)
        self.step: Callable[[], None] = lambda: self.compiled(self.token)
        self.step()  # compiles
        if self.token.is_cuda:
            self.step = as_cuda_graph(self.step)

        self.cache.reset()
        self.seen: list[int] = []  # the tokens in the cache

    def advance(self, tokens: torch.Tensor) -> None:
        """Adds the tokens to the cache, and leaves the most likely next token in `self.token`."""
        # The cache is passed by position, because its keyword depends on transformers' version.
        logits = self.model(tokens, None, None, self.cache, logits_to_keep=1).logits
        self.token.copy_(logits.argmax(-1))

    def read(self, prompt: list[int]) -> None:
        """The cache is kept if the prompt continues it, as the next turn of a chat does."""
        if prompt[:-1][: len(self.seen)] != self.seen:
            self.cache.reset()
            self.seen = []

        unread = torch.tensor([prompt[len(self.seen) :]], device=self.token.device)
        for chunk in unread.split(PROMPT_CHUNK, dim=1):
            if chunk.numel() == PROMPT_CHUNK:
                self.compiled(chunk.clone(memory_format=torch.contiguous_format))
            else:
                for token in chunk[0]:
                    self.token.copy_(token)
                    self.step()
        self.seen = list(prompt)

    def generate(self, prompt: list[int]) -> Iterator[int]:
        """Yields the most likely tokens until the context is full."""
        self.read(prompt)
        while len(self.seen) < self.context:
            token = int(self.token)
            yield token

            self.seen.append(token)
            self.step()


# ---- The conversation ----


class Chat:
    def __init__(self, name: str, device: str, dtype: str, context: int) -> None:
        config = transformers.AutoConfig.from_pretrained(name)
        if config.model_type != "llama":
            raise ValueError(f"it is a model of the type {config.model_type}, not llama")

        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
        ends = model.generation_config.eos_token_id
        self.end_tokens = ends if isinstance(ends, list) else [ends]

        print(f"Compiling {name} for {model.device}, in {dtype}...", file=sys.stderr)
        self.generator = Generator(model, context)
        self.turns: list[dict[str, str]] = []

    def encode(self) -> list[int]:
        """A model that has no chat template continues the text instead."""
        if not self.tokenizer.chat_template:
            return list(self.tokenizer.encode("".join(turn["content"] for turn in self.turns)))
        return list(
            self.tokenizer.apply_chat_template(self.turns, add_generation_prompt=True).input_ids
        )

    def answer(self, message: str, most_tokens: int) -> None:
        """The oldest turns are forgotten to make room for the answer."""
        self.turns.append({"role": "user", "content": message})
        while len(self.turns) > 1 and len(self.encode()) + most_tokens > self.generator.context:
            del self.turns[:2]

        if len(prompt := self.encode()) >= self.generator.context:
            self.turns.clear()
            print(f"A prompt of {len(prompt)} tokens needs a larger --context.", file=sys.stderr)
            return

        streamer = transformers.TextStreamer(self.tokenizer, skip_special_tokens=True)
        tokens, times = [], []
        for token in itertools.islice(self.generator.generate(prompt), most_tokens):
            if token in self.end_tokens:
                break
            tokens.append(token)
            times.append(time.perf_counter())
            streamer.put(torch.tensor([token]))
        streamer.end()

        self.turns.append({"role": "assistant", "content": self.tokenizer.decode(tokens)})
        if len(times) > 1:
            rate = (len(times) - 1) / (times[-1] - times[0])
            print(f"[{rate:.1f} tokens a second]", file=sys.stderr)


def typed_messages() -> Iterator[str]:
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Chats with a Llama model, greedily.")
    add = parser.add_argument
    add("message", nargs="?", help="answer this and exit; by default, answer each line of input")
    add(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a name on Hugging Face, or a folder (default: %(default)s)",
    )
    add("--tokens", type=int, default=256, help="the most in an answer (default: 256)")
    add("--context", type=int, default=2048, help="the tokens that the cache holds (default: 2048)")
    add("--device", choices=["cpu", "cuda"], help="by default, a GPU if there is one")
    add(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        help="by default, bfloat16 on a GPU and float32 on the CPU",
    )

    options = parser.parse_args()
    if options.tokens < 0 or options.context < 2:
        parser.error("--tokens cannot be negative, and --context must be at least 2")

    has_gpu = torch.cuda.is_available() and dotrt.put(0).device != "cpu"
    if options.device == "cuda" and not has_gpu:
        parser.error("there is no GPU that both PyTorch and dotrt can use")

    options.device = options.device or ("cuda" if has_gpu else "cpu")
    options.dtype = options.dtype or ("float32" if options.device == "cpu" else "bfloat16")
    return options


def main() -> None:
    options = parse_options()
    try:
        chat = Chat(options.model, options.device, options.dtype, options.context)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot run '{options.model}': {error}")

    for message in [options.message] if options.message else typed_messages():
        chat.answer(message, options.tokens)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
