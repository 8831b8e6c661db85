"""The native primitives of `functional`. Pillow does those that are missing or give None."""

import numpy as np

from oneflow import _C
from oneflow.vision._raster import Raster
from oneflow.vision.transforms import _tables
from oneflow.vision.transforms._arguments import (
    Fill,
    InterpolationMode,
    Matrix,
    Sides,
    fill_per_channel,
)
from oneflow.vision.transforms._tables import LEVELS, Table


def _bytes_of(fill: Fill, channels: int) -> list[int]:
    return [min(max(int(value), 0), 255) for value in fill_per_channel(fill, channels)]


def _look_up(image: Raster, table: Table) -> Raster:
    rows = table if table.ndim == 2 else np.array([table] * image.channels)
    return Raster(_C._image_look_up(image.pixels(), rows))


def crop(image: Raster, top: int, left: int, height: int, width: int) -> Raster | None:
    if 0 <= left < left + width <= image.size[0] and 0 <= top < top + height <= image.size[1]:
        return image.crop(left, top, width, height)
    return None


def pad(image: Raster, sides: Sides, fill: Fill, padding_mode: str) -> Raster | None:
    if padding_mode != "constant" or isinstance(fill, str):
        return None
    left, top, right, bottom = sides
    width, height = image.size
    padded = np.empty((top + height + bottom, left + width + right, image.channels), np.uint8)
    padded[0] = _bytes_of(fill, image.channels)
    padded[1:] = padded[0]
    padded[top : top + height, left : left + width] = image.pixels()
    return Raster(padded)


def resize(
    image: Raster, height: int, width: int, mode: InterpolationMode, antialias: bool
) -> Raster | None:
    bicubic = mode is InterpolationMode.BICUBIC
    if bicubic or mode is InterpolationMode.BILINEAR:
        return Raster(_C._image_resize(image.pixels(), width, height, bicubic, True))
    return None


def hflip(image: Raster) -> Raster:
    return Raster(_C._image_mirror(image.pixels()))


def vflip(image: Raster) -> Raster:
    return Raster(image.pixels()[::-1])


def warp(
    image: Raster, matrix: Matrix, size: tuple[int, int], mode: InterpolationMode, fill: Fill
) -> Raster | None:
    if mode is not InterpolationMode.NEAREST:
        return None
    colour = (_bytes_of(fill, image.channels) * 3)[:3]
    return Raster(_C._image_warp(image.pixels(), *size, matrix, colour))


def brightness(image: Raster, factor: float) -> Raster:
    return _look_up(image, _tables.blending(0, factor))


def contrast(image: Raster, factor: float) -> Raster:
    return _look_up(image, _tables.blending(int(_C._image_mean_luma(image.pixels()) + 0.5), factor))


def saturation(image: Raster, factor: float) -> Raster:
    return Raster(_C._image_saturate(image.pixels(), factor))


def sharpness(image: Raster, factor: float) -> Raster:
    return Raster(_C._image_sharpen(image.pixels(), factor))


def posterize(image: Raster, bits: int) -> Raster:
    return Raster(image.pixels() & np.uint8(0xFF00 >> bits & 0xFF))


def solarize(image: Raster, threshold: float) -> Raster:
    return _look_up(image, np.where(threshold > LEVELS, LEVELS, 255 - LEVELS))


def autocontrast(image: Raster) -> Raster:
    return _look_up(image, _tables.stretching(_C._image_histogram(image.pixels())))


def equalize(image: Raster) -> Raster:
    return _look_up(image, _tables.equalising(_C._image_histogram(image.pixels())))
