"""Transforms that resize, crop, pad, flip and turn."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from oneflow.vision.transforms import functional as F
from oneflow.vision.transforms._arguments import (
    Fill,
    InterpolationMode,
    Size,
    check_probability,
    filter_of,
    height_and_width,
    sides_of,
)
from oneflow.vision.transforms._base import Transform, between, draw, takes_rasters

Box = tuple[int, int, int, int]  # top, left, height, width

_ATTEMPTS = 10


def random_shapes(
    area: int, scale: Sequence[float], ratio: Sequence[float]
) -> Iterator[tuple[int, int]]:
    """A few pairs of sides. Their share of `area` is uniform, and their ratio log-uniform."""
    for _ in range(_ATTEMPTS):
        share, tilt = draw(2)
        size = area * between(scale[0], scale[1], share)
        aspect = ratio[0] * (ratio[1] / ratio[0]) ** tilt
        yield round(math.sqrt(size * aspect)), round(math.sqrt(size / aspect))


def random_box(rows: int, columns: int, height: int, width: int) -> Box:
    down, across = draw(2)
    return int(down * (rows - height + 1)), int(across * (columns - width + 1)), height, width


def check_ranges(scale: Sequence[float], ratio: Sequence[float]) -> None:
    if not all(isinstance(each, Sequence) and len(each) == 2 for each in (scale, ratio)):
        raise TypeError(f"scale={scale} and ratio={ratio} must each be (lowest, highest)")
    if min(scale) < 0 or min(ratio) <= 0:
        raise ValueError(f"scale={scale} and ratio={ratio} must be positive")


@takes_rasters
class Resize(Transform):
    """`size` is (height, width), or the shorter side. Then `max_size` bounds the longer."""

    def __init__(
        self,
        size: Size,
        interpolation: InterpolationMode = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        height_and_width(size)
        self.size = size
        self.interpolation = filter_of(interpolation)
        self.max_size = max_size
        self.antialias = antialias

    def forward(self, img: Any) -> Any:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


@takes_rasters
class CenterCrop(Transform):
    """The middle of the image, which is padded with black if it is too small."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = height_and_width(size)

    def forward(self, img: Any) -> Any:
        return F.center_crop(img, self.size)


@takes_rasters
class Pad(Transform):
    """`padding` is for all sides, for (x, y), or for (left, top, right, bottom)."""

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        sides_of(padding, padding_mode)
        self.padding = padding
        self.fill = fill
        self.padding_mode = padding_mode

    def forward(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


@takes_rasters
class RandomCrop(Transform):
    """A crop at a random place, after `padding` as in `Pad`."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size = height_and_width(size)
        self.padding = padding
        self.pad_if_needed = pad_if_needed
        self.fill = fill
        self.padding_mode = padding_mode

    @staticmethod
    def get_params(img: Any, output_size: Sequence[int]) -> Box:
        _, rows, columns = F.get_dimensions(img)
        height, width = output_size
        if height > rows or width > columns:
            raise ValueError(
                f"RandomCrop: a crop of {(height, width)} is larger than the image's "
                f"{(rows, columns)}. Resize it first, or set pad_if_needed"
            )
        return random_box(rows, columns, height, width)

    def forward(self, img: Any) -> Any:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            _, rows, columns = F.get_dimensions(img)
            missing = (max(self.size[1] - columns, 0), max(self.size[0] - rows, 0))
            img = F.pad(img, missing, self.fill, self.padding_mode) if any(missing) else img
        return F.crop(img, *self.get_params(img, self.size))


@takes_rasters
class RandomResizedCrop(Transform):
    """A random crop, resized. `scale` bounds its share of the area, and `ratio` width / height."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: InterpolationMode = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        check_ranges(scale, ratio)
        self.size = height_and_width(size)
        self.scale = scale
        self.ratio = ratio
        self.interpolation = filter_of(interpolation)
        self.antialias = antialias

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> Box:
        _, rows, columns = F.get_dimensions(img)
        for width, height in random_shapes(rows * columns, scale, ratio):
            if 0 < height <= rows and 0 < width <= columns:
                return random_box(rows, columns, height, width)
        # None fitted, so it is the largest central one whose ratio is allowed.
        height = min(rows, max(round(columns / min(ratio)), 1))
        width = min(columns, max(round(rows * max(ratio)), 1))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Any) -> Any:
        box = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *box, self.size, self.interpolation, self.antialias)


@takes_rasters
class RandomHorizontalFlip(Transform):
    """Swaps left and right with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = check_probability(p)

    def forward(self, img: Any) -> Any:
        return F.hflip(img) if draw(1)[0] < self.p else img


@takes_rasters
class RandomVerticalFlip(Transform):
    """Swaps top and bottom with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = check_probability(p)

    def forward(self, img: Any) -> Any:
        return F.vflip(img) if draw(1)[0] < self.p else img


@takes_rasters
class RandomRotation(Transform):
    """Turns by an angle in the range `degrees`, or up to so many either way."""

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: InterpolationMode = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.degrees = list(degrees) if isinstance(degrees, Sequence) else [-degrees, degrees]
        if len(self.degrees) != 2 or self.degrees[0] > self.degrees[1]:
            raise ValueError(f"degrees must be positive or (lowest, highest), but is {degrees}")
        self.interpolation = filter_of(interpolation)
        self.expand = expand
        self.center = center
        self.fill = fill or 0

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        return between(degrees[0], degrees[1], draw(1)[0])

    def forward(self, img: Any) -> Any:
        angle = self.get_params(self.degrees)
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)
