"""The transforms as functions. Each takes a PIL image or a tensor, and returns the same kind."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from PIL import Image

from oneflow._C import Tensor
from oneflow.vision._raster import Raster, native
from oneflow.vision.transforms import _on_pillow, _on_rasters, _on_tensors
from oneflow.vision.transforms._arguments import (
    Fill,
    InterpolationMode,
    Size,
    filter_of,
    height_and_width,
    sides_of,
)
from oneflow.vision.transforms._converting import (
    convert_image_dtype,
    normalize,
    pil_to_tensor,
    to_pil_image,
    to_tensor,
)

__all__ = [
    "InterpolationMode",
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "adjust_sharpness",
    "affine",
    "autocontrast",
    "center_crop",
    "convert_image_dtype",
    "crop",
    "equalize",
    "erase",
    "get_dimensions",
    "get_image_num_channels",
    "get_image_size",
    "hflip",
    "normalize",
    "pad",
    "pil_to_tensor",
    "posterize",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "rotate",
    "solarize",
    "to_pil_image",
    "to_tensor",
    "vflip",
]


def _not_an_image(value: object) -> TypeError:
    got = f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value)
    return TypeError(f"expected a PIL image or a tensor of shape [..., H, W], but got {got}")


def _run(primitive: str, img: Any, *arguments: Any) -> Any:
    if isinstance(img, Raster):
        function = getattr(_on_rasters, primitive, None)
        result = function and function(img, *arguments)
        return result or native(_run(primitive, img.to_pil(), *arguments))
    if isinstance(img, Image.Image):
        return getattr(_on_pillow, primitive)(img, *arguments)
    if isinstance(img, Tensor) and img.ndim >= 2:
        return getattr(_on_tensors, primitive)(img, *arguments)
    raise _not_an_image(img)


def get_dimensions(img: Any) -> list[int]:
    """[channels, height, width]"""
    if isinstance(img, Raster):
        return [img.channels, img.size[1], img.size[0]]
    if isinstance(img, Image.Image):
        return [len(img.getbands()), img.height, img.width]
    if isinstance(img, Tensor) and img.ndim >= 2:
        return [1, *img.shape][-3:]
    raise _not_an_image(img)


def get_image_size(img: Any) -> list[int]:
    """[width, height]"""
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: Any) -> int:
    return get_dimensions(img)[0]


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """What lies outside the image is black."""
    return _run("crop", img, top, left, height, width)


def center_crop(img: Any, output_size: Size) -> Any:
    def start(size: int, wanted: int) -> int:
        return round((size - wanted) / 2) if wanted <= size else -((wanted - size) // 2)

    _, rows, columns = get_dimensions(img)
    height, width = height_and_width(output_size)
    return crop(img, start(rows, height), start(columns, width), height, width)


def pad(img: Any, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Any:
    """`padding` is for all sides, for (x, y), or for (left, top, right, bottom). Negative crops."""
    sides = sides_of(padding, padding_mode)
    if min(sides) < 0:
        left, top, right, bottom = (max(-side, 0) for side in sides)
        _, height, width = get_dimensions(img)
        img = crop(img, top, left, height - top - bottom, width - left - right)
    return _run("pad", img, tuple(max(side, 0) for side in sides), fill, padding_mode)


def _resized(height: int, width: int, size: Size, max_size: int | None) -> tuple[int, int]:
    wanted = height_and_width(size)
    if isinstance(size, Sequence) and len(size) == 2:
        if max_size is not None:
            raise ValueError("max_size needs a size that is one number: the shorter side's")
        return wanted
    short, long = wanted[0], int(wanted[0] * max(height, width) / min(height, width))
    if max_size is not None and max_size <= short:
        raise ValueError(f"max_size={max_size} must be greater than size={size}")
    if max_size is not None and long > max_size:
        short, long = int(max_size * short / long), max_size
    return height_and_width((long, short) if width <= height else (short, long))


def resize(
    img: Any,
    size: Size,
    interpolation: InterpolationMode = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """`size` is (height, width), or the shorter side. Then `max_size` bounds the longer."""
    mode = filter_of(interpolation)
    _, height, width = get_dimensions(img)
    wanted = _resized(height, width, size, max_size)
    if wanted == (height, width):
        return img
    if antialias is False and not isinstance(img, Tensor):
        warnings.warn("resize: a PIL image is always antialiased", stacklevel=2)
    return _run("resize", img, *wanted, mode, bool(antialias))


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: InterpolationMode = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Any:
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def hflip(img: Any) -> Any:
    return _run("hflip", img)


def vflip(img: Any) -> Any:
    return _run("vflip", img)


def _about(
    linear: Sequence[float], source: Sequence[float], target: Sequence[float]
) -> list[float]:
    """The matrix with this linear part that finds the result's `target` at the image's `source`."""
    a, b, c, d = linear
    x, y = target
    return [a, b, source[0] - (a * x + b * y), c, d, source[1] - (c * x + d * y)]


def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: InterpolationMode = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Any:
    """Shears along x and y, turns clockwise and scales about `center`, then moves. In degrees."""
    shears = [*shear, *shear] if isinstance(shear, Sequence) else [shear, 0.0]
    if scale <= 0 or len(translate) != 2 or len(shears) not in (2, 4):
        raise ValueError(f"affine: cannot use scale={scale}, translate={translate}, shear={shear}")
    tx, ty = (math.tan(math.radians(each)) for each in shears[:2])
    cos, sin = math.cos(math.radians(angle)) / scale, math.sin(math.radians(angle)) / scale
    # The steps are undone in reverse order: the turn, the shear along y, and that along x.
    c, d = ty * cos - sin, ty * sin + cos
    linear = (cos + tx * c, sin + tx * d, c, d)
    width, height = get_image_size(img)
    x, y = (width / 2, height / 2) if center is None else center
    matrix = _about(linear, (x, y), (x + translate[0], y + translate[1]))
    return _run("warp", img, matrix, (width, height), filter_of(interpolation), fill)


def rotate(
    img: Any,
    angle: float,
    interpolation: InterpolationMode = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Any:
    """Turns anticlockwise by `angle` degrees. With `expand`, the result is large enough for it."""
    width, height = size = get_image_size(img)
    # Rounding makes quarter turns exact.
    cos, sin = (round(part(math.radians(angle)), 15) for part in (math.cos, math.sin))
    pivot = (width / 2, height / 2) if center is None else tuple(center)
    linear = (cos, -sin, sin, cos)
    if expand and angle % 90 == 0 and center is None and not isinstance(img, Tensor):
        size = size[::-1] if angle % 180 else size
    elif expand:
        m = _about(linear, pivot, pivot)
        corners = [(x, y) for x in (0, width) for y in (0, height)]
        spans = [[a * x + b * y + c for x, y in corners] for a, b, c in (m[:3], m[3:])]
        size = [math.ceil(max(span)) - math.floor(min(span)) for span in spans]
    target = (pivot[0] + (size[0] - width) / 2, pivot[1] + (size[1] - height) / 2)
    matrix = _about(linear, pivot, target)
    return _run("warp", img, matrix, tuple(size), filter_of(interpolation), fill)


def _adjust(name: str, img: Any, factor: float) -> Any:
    if not math.isfinite(factor) or (factor < 0 and isinstance(img, Tensor)):
        raise ValueError(f"{name}_factor must be finite and not negative, but is {factor}")
    return _run(name, img, factor)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """A factor of 0 gives black, and 1 the image."""
    return _adjust("brightness", img, brightness_factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """A factor of 0 gives one grey, and 1 the image."""
    return _adjust("contrast", img, contrast_factor)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """A factor of 0 gives the image in grey, and 1 as it is."""
    return _adjust("saturation", img, saturation_factor)


def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    """A factor of 0 gives the image blurred, and 1 as it is."""
    return _adjust("sharpness", img, sharpness_factor)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turns the colour wheel by this fraction."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor must be in [-0.5, 0.5], but is {hue_factor}")
    return _run("hue", img, hue_factor)


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels must be 1 or 3, not {num_output_channels}")
    return _run("grayscale", img, num_output_channels)


def posterize(img: Any, bits: int) -> Any:
    """Keeps the highest `bits` of each byte."""
    if not 0 <= bits <= 8:
        raise ValueError(f"bits must be from 0 to 8, not {bits}")
    return _run("posterize", img, int(bits))


def solarize(img: Any, threshold: float) -> Any:
    """Inverts the values from `threshold` up."""
    return _run("solarize", img, threshold)


def autocontrast(img: Any) -> Any:
    """Stretches each channel to the full range."""
    return _run("autocontrast", img)


def equalize(img: Any) -> Any:
    """Makes each channel's histogram flat."""
    return _run("equalize", img)


def erase(
    img: Tensor, i: int, j: int, h: int, w: int, v: Tensor | float, inplace: bool = False
) -> Tensor:
    """Sets the `h` by `w` box at row `i` and column `j` to `v`."""
    if not isinstance(img, Tensor):
        raise TypeError(f"erase: expected a tensor, as ToTensor gives, but got {type(img)}")
    result = img if inplace else img.clone()
    result[..., i : i + h, j : j + w] = v
    return result
