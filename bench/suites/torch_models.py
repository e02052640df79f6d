"""The production suite's Llama and GPT-2, in plain PyTorch as their users write them."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional


@dataclass(frozen=True)
class LlamaSizes:
    layers: int = 16  # the defaults are Llama-3.2-1B's
    width: int = 2048
    heads: int = 32
    kv_heads: int = 8
    hidden: int = 8192
    words: int = 128256

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def layer_weights(self) -> int:
        return self.width * (2 * self.width + 2 * self.kv_heads * self.head_size + 3 * self.hidden)


def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat((-high, low), -1) * sin


class LlamaLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, sizes: LlamaSizes, batch: int, context: int) -> None:
        super().__init__()
        self.sizes = sizes
        kv_width = sizes.kv_heads * sizes.head_size
        self.norm_1, self.norm_2 = nn.RMSNorm(sizes.width, 1e-5), nn.RMSNorm(sizes.width, 1e-5)
        self.q, self.o = (nn.Linear(sizes.width, sizes.width, bias=False) for _ in "qo")
        self.k, self.v = (nn.Linear(sizes.width, kv_width, bias=False) for _ in "kv")
        self.gate, self.up = (nn.Linear(sizes.width, sizes.hidden, bias=False) for _ in "gu")
        self.down = nn.Linear(sizes.hidden, sizes.width, bias=False)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.randn(batch, sizes.kv_heads, context, sizes.head_size))

    def forward(
        self, x: torch.Tensor, positions: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
    ) -> torch.Tensor:
        batch, tokens, _ = x.shape
        normed = self.norm_1(x)
        q, k, v = (
            f(normed).view(batch, tokens, -1, self.sizes.head_size).transpose(1, 2)
            for f in (self.q, self.k, self.v)
        )
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        self.keys.index_copy_(2, positions, k)
        self.values.index_copy_(2, positions, v)

        if tokens > 1:
            mixed = functional.scaled_dot_product_attention(
                q, k, v, is_causal=True, enable_gqa=True
            )
        else:
            mask = torch.arange(self.keys.size(2), device=x.device)[None] <= positions[:, None]
            mixed = functional.scaled_dot_product_attention(
                q, self.keys, self.values, mask, enable_gqa=True
            )

        x = x + self.o(mixed.transpose(1, 2).reshape(batch, tokens, -1))
        normed = self.norm_2(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):  # type: ignore[misc]
    """A prompt starts at position 0, and a single token anywhere. Returns the last logits."""

    def __init__(self, sizes: LlamaSizes, batch: int, context: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(sizes.words, sizes.width)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.layers = nn.ModuleList(LlamaLayer(sizes, batch, context) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.width, 1e-5)
        rates = 500000.0 ** -(torch.arange(0, sizes.head_size, 2) / sizes.head_size)
        angles = torch.outer(torch.arange(context), rates).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        x, cos, sin = self.embedding(tokens), self.cos[positions], self.sin[positions]
        for layer in self.layers:
            x = layer(x, positions, cos, sin)
        return functional.linear(self.norm(x[:, -1]), self.embedding.weight)


class Gpt2Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm_1, self.norm_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            part.unflatten(-1, (-1, 64)).transpose(1, 2)
            for part in self.qkv(self.norm_1(x)).chunk(3, -1)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm_2(x)), approximate="tanh"))


class Gpt2(nn.Module):  # type: ignore[misc]
    """Returns the training loss."""

    def __init__(self, layers: int, width: int, words: int, context: int) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(words, width), nn.Embedding(context, width)
        for embedding in (self.words, self.positions):
            nn.init.normal_(embedding.weight, std=0.02)
        self.layers = nn.Sequential(*(Gpt2Layer(width) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        x = self.words(tokens) + self.positions(torch.arange(tokens.size(1), device=tokens.device))
        logits = functional.linear(self.norm(self.layers(x)), self.words.weight)
        return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())
