"""The primitives of `functional` on tensors of shape [..., channels, height, width].

They are made of ops, so they work on any device and on batches, and have gradients.
"""

import numpy as np

from oneflow import _C
from oneflow._C import Tensor
from oneflow._creation import tensor
from oneflow._types import iinfo
from oneflow.vision.transforms import _tables
from oneflow.vision.transforms._arguments import Fill, Sides, fill_per_channel, padded_indices
from oneflow.vision.transforms._resampling import as_float, resize, rounded_to, warp

__all__ = ["resize", "warp"]


def white_of(dtype: _C.dtype) -> int:
    return 1 if dtype.is_floating_point else iinfo(dtype).max


def convert_dtype(image: Tensor, dtype: _C.dtype) -> Tensor:
    source, target = white_of(image.dtype), white_of(dtype)
    if dtype.is_floating_point:
        return image.to(dtype) if source == 1 else image.to(dtype) / source
    if image.dtype.is_floating_point:
        if dtype is _C.int64 or (dtype is _C.int32 and image.dtype is not _C.float64):
            raise RuntimeError(f"{image.dtype} is too coarse to be scaled to the range of {dtype}")
        # Every level gets an equal share of [0, 1], and 1 itself stays within the last.
        return (image * (target + 1 - 1e-3)).to(dtype)
    if source > target:
        return (image // ((source + 1) // (target + 1))).to(dtype)
    return image.to(dtype) * ((target + 1) // (source + 1)) if source < target else image


def _is_grey(image: Tensor) -> bool:
    if image.ndim < 3 or image.shape[-3] not in (1, 3):
        raise TypeError(f"expected 1 or 3 channels, but the image has shape {list(image.shape)}")
    return image.shape[-3] == 1


def _need_bytes(image: Tensor, name: str) -> None:
    if image.dtype is not _C.uint8:
        raise TypeError(f"{name} needs a uint8 image, but got {image.dtype}")


def _blend(start: Tensor | float, image: Tensor, factor: float) -> Tensor:
    blended = float(factor) * image + (1.0 - factor) * start
    return blended.clamp(0, white_of(image.dtype)).to(image.dtype)


def crop(image: Tensor, top: int, left: int, height: int, width: int) -> Tensor:
    rows, columns = image.shape[-2:]
    missing = (-left, -top, left + width - columns, top + height - rows)
    if max(missing) > 0:
        west, north, east, south = (max(side, 0) for side in missing)
        image = _C.pad(image, (west, east, north, south))
        top, left = top + north, left + west
    return image[..., top : top + height, left : left + width]


def pad(image: Tensor, sides: Sides, fill: Fill, padding_mode: str) -> Tensor:
    left, top, right, bottom = sides
    if padding_mode == "constant":
        (value,) = fill_per_channel(fill, 1)
        return _C.pad(image, (left, right, top, bottom), value=value)
    for axis, (before, after) in ((-2, (top, bottom)), (-1, (left, right))):
        indices = padded_indices(image.shape[axis], before, after, padding_mode)
        image = image.index_select(axis, tensor(indices, device=image.device))
    return image


def hflip(image: Tensor) -> Tensor:
    return image.flip(-1)


def vflip(image: Tensor) -> Tensor:
    return image.flip(-2)


def grayscale(image: Tensor, channels: int) -> Tensor:
    if _is_grey(image):
        grey = image.clone()
    else:
        red, green, blue = image.split(1, dim=-3)
        grey = (0.2989 * red + 0.587 * green + 0.114 * blue).to(image.dtype)
    return grey.expand(*image.shape[:-3], channels, *image.shape[-2:])


def brightness(image: Tensor, factor: float) -> Tensor:
    return _blend(0, image, factor)


def contrast(image: Tensor, factor: float) -> Tensor:
    return _blend(as_float(grayscale(image, 1)).mean(dim=(-3, -2, -1), keepdim=True), image, factor)


def saturation(image: Tensor, factor: float) -> Tensor:
    return image if _is_grey(image) else _blend(grayscale(image, 1), image, factor)


def sharpness(image: Tensor, factor: float) -> Tensor:
    if min(image.shape[-2:]) < 3:
        return image
    values = as_float(image)
    columns = values[..., :-2, :] + values[..., 1:-1, :] + values[..., 2:, :]
    boxes = columns[..., :-2] + columns[..., 1:-1] + columns[..., 2:]
    blurred = image.clone()
    blurred[..., 1:-1, 1:-1] = rounded_to((boxes + 4 * values[..., 1:-1, 1:-1]) / 13, image.dtype)
    return _blend(blurred, image, factor)


def hue(image: Tensor, turn: float) -> Tensor:
    if _is_grey(image):
        return image
    values = convert_dtype(image, _C.float32)
    red, green, blue = values.split(1, dim=-3)
    top = values.amax(dim=-3, keepdim=True)
    chroma = top - values.amin(dim=-3, keepdim=True)
    # The hue in sixths of a turn: the strongest channel's, moved towards the second strongest.
    others = _C.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = _C.where(top == red, green - blue, others) / _C.where(chroma > 0, chroma, 1.0)
    # A channel is at the top within one sixth of its own hue, and at the bottom beyond two.
    own = values.new_tensor([0, 2, 4]).view(3, 1, 1)
    distance = ((sixths + 6 * turn - own + 3) % 6 - 3).abs()
    return convert_dtype(top - chroma * (distance - 1).clamp(0, 1), image.dtype)


def posterize(image: Tensor, bits: int) -> Tensor:
    _need_bytes(image, "posterize")
    return image & (0xFF00 >> bits & 0xFF)


def solarize(image: Tensor, threshold: float) -> Tensor:
    white = white_of(image.dtype)
    if threshold > white:
        raise ValueError(f"the threshold {threshold} is above a {image.dtype} image's {white}")
    return _C.where(image >= threshold, white - image, image)


def autocontrast(image: Tensor) -> Tensor:
    values, white = as_float(image), white_of(image.dtype)
    low = values.amin(dim=(-2, -1), keepdim=True)
    span = values.amax(dim=(-2, -1), keepdim=True) - low
    stretched = (values - low) * (_C.where(span > 0, span, 1.0).reciprocal() * white)
    return _C.where(span > 0, stretched, values).clamp(0, white).to(image.dtype)


def equalize(image: Tensor) -> Tensor:
    _need_bytes(image, "equalize")
    planes = image.flatten(-2).flatten(0, -2) if image.ndim > 2 else image.reshape(1, -1)
    histograms = np.array([np.bincount(plane, minlength=256) for plane in planes.numpy(force=True)])
    tables = tensor(_tables.equalising(histograms), device=image.device)
    return tables.gather(1, planes.long()).view(image.shape)
