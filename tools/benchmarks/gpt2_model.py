"""GPT-2 without dropout, written once for both frameworks. The default size has 124M parameters."""

from framework import flow  # isort: split

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    vocabulary: int = 50257
    context: int = 1024
    width: int = 768
    heads: int = 12
    layers: int = 12


class Attention(flow.nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.heads = size.heads
        self.spread = flow.nn.Linear(size.width, 3 * size.width)
        self.merge = flow.nn.Linear(size.width, size.width)

    def forward(self, x: flow.Tensor) -> flow.Tensor:
        batch, length, width = x.shape
        queries, keys, values = (
            part.view(batch, length, self.heads, -1).transpose(1, 2)
            for part in self.spread(x).split(width, dim=2)
        )
        y = flow.nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        output: flow.Tensor = self.merge(y.transpose(1, 2).reshape(batch, length, width))
        return output


class Block(flow.nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.attention = flow.nn.Sequential(flow.nn.LayerNorm(size.width), Attention(size))
        self.feed_forward = flow.nn.Sequential(
            flow.nn.LayerNorm(size.width),
            flow.nn.Linear(size.width, 4 * size.width),
            flow.nn.GELU(approximate="tanh"),
            flow.nn.Linear(4 * size.width, size.width),
        )

    def forward(self, x: flow.Tensor) -> flow.Tensor:
        x = x + self.attention(x)
        output: flow.Tensor = x + self.feed_forward(x)
        return output


class GPT2(flow.nn.Module):
    """Maps [batch, length] tokens to logits. The output layer shares the tokens' embeddings."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.tokens = flow.nn.Embedding(size.vocabulary, size.width)
        self.positions = flow.nn.Embedding(size.context, size.width)
        self.blocks = flow.nn.Sequential(*(Block(size) for _ in range(size.layers)))
        self.norm = flow.nn.LayerNorm(size.width)

    def forward(self, tokens: flow.Tensor) -> flow.Tensor:
        x = self.tokens(tokens) + self.positions(flow.arange(tokens.size(1), device=tokens.device))
        return flow.nn.functional.linear(self.norm(self.blocks(x)), self.tokens.weight)
