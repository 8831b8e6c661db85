"""The forms that sizes, paddings, fills and filters may be given in."""

import enum
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Resampling

Size = int | Sequence[int]
Fill = float | Sequence[float] | None
Sides = tuple[int, int, int, int]  # left, top, right, bottom
# The first two rows of the matrix that takes a point of the result to its place in the source.
Matrix = Sequence[float]


class InterpolationMode(enum.Enum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


def filter_of(interpolation: InterpolationMode | int) -> InterpolationMode:
    if isinstance(interpolation, InterpolationMode):
        return interpolation
    if not isinstance(interpolation, int):
        raise TypeError(
            f"interpolation must be an InterpolationMode or Pillow's number, not {interpolation!r}"
        )
    return InterpolationMode[Resampling(interpolation).name]


def integers_of(value: Any, name: str, lengths: tuple[int, ...]) -> list[int]:
    values = list(value) if isinstance(value, Sequence) else [value]
    if not all(isinstance(each, int | numbers.Integral) for each in values):
        raise TypeError(f"{name} must be an integer or a sequence of them, not {value!r}")
    if len(values) not in lengths:
        raise ValueError(f"{name} must have {' or '.join(map(str, lengths))} values: {value!r}")
    return list(map(int, values))


def height_and_width(size: Size) -> tuple[int, int]:
    values = integers_of(int(size) if isinstance(size, float) else size, "size", (1, 2))
    if min(values) < 1:
        raise ValueError(f"size must be positive, but is {size}")
    return values[0], values[-1]


def sides_of(padding: Size, padding_mode: str) -> Sides:
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(
            f"padding_mode must be constant, edge, reflect or symmetric, not {padding_mode!r}"
        )
    left, top, right, bottom = (integers_of(padding, "padding", (1, 2, 4)) * 4)[:4]
    return left, top, right, bottom


def padded_indices(size: int, before: int, after: int, padding_mode: Any) -> NDArray[np.int64]:
    """Which row or column each one of the padded image repeats."""
    indices: NDArray[np.int64] = np.pad(np.arange(size), (before, after), padding_mode)
    return indices


def fill_per_channel(fill: Fill, channels: int) -> list[float]:
    values = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    if len(values) not in (1, channels):
        raise ValueError(f"fill has {len(values)} values, but the image has {channels} channel(s)")
    return values * (channels // len(values))


def check_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"a probability must be in [0, 1], but p={p}")
    return p
