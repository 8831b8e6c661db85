"""Transforms that change pixels' values."""

import math
from collections.abc import Sequence
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow._creation import tensor
from oneflow.vision.transforms import functional as F
from oneflow.vision.transforms._arguments import check_probability, fill_per_channel
from oneflow.vision.transforms._base import Transform, between, draw, takes_rasters
from oneflow.vision.transforms.geometry import check_ranges, random_box, random_shapes

Range = tuple[float, float] | None

_ADJUSTMENTS = (F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue)


def _range_of(name: str, given: float | Sequence[float]) -> Range:
    """None if it leaves the image as it is."""
    neutral, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
    if not isinstance(given, Sequence):
        low, high = max(neutral - given, least), neutral + given
    elif len(given) == 2:
        low, high = given
    else:
        raise TypeError(f"{name} must be a number or (lowest, highest), but is {given}")
    if not least <= low <= high <= most:
        raise ValueError(f"{name}={given} does not give a range within [{least}, {most}]")
    return None if low == high == neutral else (float(low), float(high))


@takes_rasters
class ColorJitter(Transform):
    """Four random adjustments in a random order. Each is a range of factors, or a distance from 1.

    The hue's is a fraction of a turn, about 0.
    """

    def __init__(
        self,
        brightness: float | Sequence[float] = 0,
        contrast: float | Sequence[float] = 0,
        saturation: float | Sequence[float] = 0,
        hue: float | Sequence[float] = 0,
    ) -> None:
        super().__init__()
        self.brightness = _range_of("brightness", brightness)
        self.contrast = _range_of("contrast", contrast)
        self.saturation = _range_of("saturation", saturation)
        self.hue = _range_of("hue", hue)

    @staticmethod
    def get_params(
        brightness: Range, contrast: Range, saturation: Range, hue: Range
    ) -> tuple[Any, ...]:
        """The order, and then the four factors."""
        ranges = zip((brightness, contrast, saturation, hue), draw(4), strict=True)
        factors = [None if span is None else between(*span, where) for span, where in ranges]
        return _C.randperm(4, device="cpu"), *factors

    def forward(self, img: Any) -> Any:
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        for which in order.tolist():
            if factors[which] is not None:
                img = _ADJUSTMENTS[which](img, factors[which])
        return img


@takes_rasters
class Grayscale(Transform):
    """The image in grey, with one channel or three equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def forward(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, self.num_output_channels)


@takes_rasters
class RandomGrayscale(Transform):
    """With probability `p`, the image in grey. It keeps its number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__()
        self.p = check_probability(p)

    def forward(self, img: Any) -> Any:
        if draw(1)[0] < self.p:
            return F.rgb_to_grayscale(img, F.get_image_num_channels(img))
        return img


class RandomErasing(Transform):
    """With probability `p`, sets a random box of a tensor to `value`, or to noise for "random".

    `scale` bounds the box's share of the area, and `ratio` its height / width.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__()
        check_ranges(scale, ratio)
        if max(scale) > 1:
            raise ValueError(f"scale={scale} must lie within [0, 1]")
        if isinstance(value, str) and value != "random":
            raise ValueError(f'value must be numbers or "random", not {value!r}')
        self.p = check_probability(p)
        self.scale = scale
        self.ratio = ratio
        self.value = value
        self.inplace = inplace

    @staticmethod
    def get_params(
        img: Tensor,
        scale: Sequence[float],
        ratio: Sequence[float],
        value: Sequence[float] | None = None,
    ) -> tuple[int, int, int, int, Tensor]:
        """The arguments of `erase`. If no box fits, they change nothing."""
        channels, rows, columns = F.get_dimensions(img)
        for height, width in random_shapes(rows * columns, scale, ratio):
            if height < rows and width < columns:
                if value is None:
                    content = _C.randn(channels, height, width, dtype=_C.float32)
                else:
                    content = tensor(value).view(-1, 1, 1)
                return *random_box(rows, columns, height, width), content
        return 0, 0, rows, columns, img

    def forward(self, img: Tensor) -> Tensor:
        if not isinstance(img, Tensor):
            raise TypeError(f"RandomErasing takes a tensor, not {type(img)}. Put it after ToTensor")
        if draw(1)[0] >= self.p:
            return img
        value = None
        if not isinstance(self.value, str):
            value = fill_per_channel(self.value, F.get_image_num_channels(img))
        return F.erase(img, *self.get_params(img, self.scale, self.ratio, value), self.inplace)
