"""Layers that trade channels for resolution."""

from __future__ import annotations

from oneflow._C import Tensor
from oneflow._ops.shapes import pixel_shuffle, pixel_unshuffle
from oneflow.nn.modules._settings import settings
from oneflow.nn.modules.module import Module


class PixelShuffle(Module):
    """Turns (..., C * r * r, H, W) into (..., C, H * r, W * r)."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_shuffle(input, self.upscale_factor)

    def extra_repr(self) -> str:
        return settings(self, "upscale_factor")


class PixelUnshuffle(Module):
    """Turns (..., C, H * r, W * r) into (..., C * r * r, H, W)."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_unshuffle(input, self.downscale_factor)

    def extra_repr(self) -> str:
        return settings(self, "downscale_factor")
