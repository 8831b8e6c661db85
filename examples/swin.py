"""A small Swin Transformer (Liu et al., 2021), written for one device. swin_3d.py spreads it."""

import oneflow as flow
from oneflow import Tensor, nn
from oneflow.nn import functional as F

IMAGE, PATCH, WINDOW, CLASSES = 32, 2, 4, 10


def to_windows(x: Tensor) -> Tensor:
    """From [batch, side, side, width] to [batch, windows, WINDOW * WINDOW, width]."""
    batch, side, _, width = x.shape
    across = side // WINDOW
    tiles = x.reshape(batch, across, WINDOW, across, WINDOW, width).transpose(2, 3)
    return tiles.reshape(batch, across * across, WINDOW * WINDOW, width)


def from_windows(x: Tensor, side: int) -> Tensor:
    batch, width, across = len(x), x.shape[-1], side // WINDOW
    tiles = x.reshape(batch, across, across, WINDOW, WINDOW, width).transpose(2, 3)
    return tiles.reshape(batch, side, side, width)


def relative_positions() -> Tensor:
    """For each pair of a window's cells, the number of the offset between them."""
    cells = flow.arange(WINDOW * WINDOW)
    down, right = (v[:, None] - v[None, :] + WINDOW - 1 for v in (cells // WINDOW, cells % WINDOW))
    return down * (2 * WINDOW - 1) + right


def shift_mask(side: int, shift: int) -> Tensor:
    """Keeps apart the cells that share a window only because the image was rolled."""
    wrapped = (flow.arange(side) >= side - shift).long()
    regions = to_windows((2 * wrapped[:, None] + wrapped[None, :])[None, :, :, None])[0]
    return flow.where(regions == regions.transpose(1, 2), 0.0, -100.0)[:, None]


class WindowAttention(nn.Module):
    def __init__(self, width: int, heads: int, side: int, shift: int) -> None:
        super().__init__()
        self.heads, self.shift = heads, shift
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.position_bias = nn.Parameter(0.02 * flow.randn((2 * WINDOW - 1) ** 2, heads))
        self.positions = nn.Buffer(relative_positions())
        self.mask = nn.Buffer(shift_mask(side, shift))

    def forward(self, x: Tensor) -> Tensor:
        windows = to_windows(x.roll((-self.shift, -self.shift), (1, 2)))
        query, key, value = (
            layer(windows).unflatten(-1, (self.heads, -1)).transpose(2, 3)
            for layer in (self.query, self.key, self.value)
        )
        bias = F.embedding(self.positions, self.position_bias).permute(2, 0, 1)
        scores = query @ key.mT * query.shape[-1] ** -0.5 + bias + self.mask
        mixed = (scores.softmax(-1) @ value).transpose(2, 3).flatten(-2)
        return from_windows(self.out(mixed), x.shape[1]).roll((self.shift, self.shift), (1, 2))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, side: int, shift: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = WindowAttention(width, heads, side, shift)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        mixed: Tensor = x + self.narrow(F.gelu(self.widen(self.norm2(x))))
        return mixed


def blocks(width: int, heads: int, side: int) -> nn.Sequential:
    return nn.Sequential(*(Block(width, heads, side, shift) for shift in (0, WINDOW // 2)))


class FineStage(nn.Module):
    """Embeds the patches, and attends among them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(3, width, PATCH, stride=PATCH)
        self.norm = nn.LayerNorm(width)
        self.blocks = blocks(width, 2, IMAGE // PATCH)

    def forward(self, images: Tensor) -> Tensor:
        patches: Tensor = self.blocks(self.norm(self.embed(images).permute(0, 2, 3, 1)))
        return patches


class CoarseStage(nn.Module):
    """Merges each 2x2 patches, attends among those, and classifies."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.merge = nn.Sequential(
            nn.LayerNorm(4 * width), nn.Linear(4 * width, 2 * width, bias=False)
        )
        self.blocks = blocks(2 * width, 4, IMAGE // PATCH // 2)
        self.norm = nn.LayerNorm(2 * width)
        self.head = nn.Linear(2 * width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        corners = [x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)]
        x = self.blocks(self.merge(flow.cat(corners, -1)))
        scores: Tensor = self.head(self.norm(x).mean((1, 2)))
        return scores


def swin(width: int = 16) -> nn.Sequential:
    return nn.Sequential(FineStage(width), CoarseStage(width))
