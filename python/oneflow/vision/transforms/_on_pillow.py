"""The primitives of `functional` on PIL images of any mode."""

from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from PIL.ImageOps import autocontrast, equalize, posterize, solarize
from PIL.ImageOps import flip as vflip
from PIL.ImageOps import mirror as hflip

from oneflow.vision.transforms._arguments import (
    Fill,
    InterpolationMode,
    Matrix,
    Sides,
    fill_per_channel,
    padded_indices,
)

__all__ = ["autocontrast", "equalize", "hflip", "posterize", "solarize", "vflip"]


def _resampling(mode: InterpolationMode) -> Image.Resampling:
    return Image.Resampling[mode.name.removesuffix("_EXACT")]


def _colour(image: Image.Image, fill: Fill) -> Any:
    if isinstance(fill, str):
        return fill
    values = fill_per_channel(fill, len(image.getbands()))
    colour = tuple(map(float if image.mode == "F" else int, values))
    return colour if len(colour) > 1 else colour[0]


def crop(image: Image.Image, top: int, left: int, height: int, width: int) -> Image.Image:
    return image.crop((left, top, left + width, top + height))


def pad(image: Image.Image, sides: Sides, fill: Fill, padding_mode: str) -> Image.Image:
    padded = ImageOps.expand(image, sides, _colour(image, fill))
    if padding_mode != "constant":
        rows = padded_indices(image.height, *sides[1::2], padding_mode)
        columns = padded_indices(image.width, *sides[::2], padding_mode)
        pixels = np.asarray(image)[rows[:, None], columns]
        padded.frombytes((np.packbits(pixels, axis=1) if image.mode == "1" else pixels).tobytes())
    return padded


def resize(
    image: Image.Image, height: int, width: int, mode: InterpolationMode, antialias: bool
) -> Image.Image:
    return image.resize((width, height), _resampling(mode))


def warp(
    image: Image.Image, matrix: Matrix, size: tuple[int, int], mode: InterpolationMode, fill: Fill
) -> Image.Image:
    colour = _colour(image, fill)
    return image.transform(
        size, Image.Transform.AFFINE, matrix, _resampling(mode), fillcolor=colour
    )


def brightness(image: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(factor)


def contrast(image: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Contrast(image).enhance(factor)


def saturation(image: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Color(image).enhance(factor)


def sharpness(image: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Sharpness(image).enhance(factor)


def hue(image: Image.Image, turn: float) -> Image.Image:
    if image.mode in ("1", "L", "I", "F"):
        return image
    levels = list(range(256))
    start = int(turn * 255) % 256
    turned = image.convert("HSV").point(levels[start:] + levels[:start] + 2 * levels)
    return turned.convert(image.mode)


def grayscale(image: Image.Image, channels: int) -> Image.Image:
    grey = image.convert("L")
    return grey if channels == 1 else grey.convert("RGB")
