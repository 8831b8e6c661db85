"""Resizing and warping tensors: each result is a weighted sum of gathered pixels."""

import itertools

import numpy as np
from numpy.typing import NDArray

from oneflow import _C
from oneflow._C import Tensor
from oneflow._creation import tensor
from oneflow._types import iinfo
from oneflow.vision.transforms._arguments import Fill, InterpolationMode, Matrix, fill_per_channel

_NEAREST = (InterpolationMode.NEAREST, InterpolationMode.NEAREST_EXACT)


def as_float(image: Tensor) -> Tensor:
    return image if image.dtype is _C.float64 else image.float()


def rounded_to(values: Tensor, dtype: _C.dtype) -> Tensor:
    if not dtype.is_floating_point and dtype is not _C.bool:
        values = values.round().clamp(iinfo(dtype).min, iinfo(dtype).max)
    return values.to(dtype)


def _cubic(d: NDArray[np.float64], a: float) -> NDArray[np.float64]:
    near = 1 + d * d * ((a + 2) * d - (a + 3))
    return np.where(d < 1, near, np.where(d < 2, a * (d - 1) * (d - 2) ** 2, 0))


def _taps(
    inputs: int, outputs: int, bicubic: bool, antialias: bool
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """A row of indices and one of weights for each output."""
    stretch = max(inputs / outputs, 1) if antialias else 1
    reach = int(np.ceil((2 if bicubic else 1) * stretch))
    centres = (np.arange(outputs)[:, None] + 0.5) * inputs / outputs - 0.5
    indices = np.floor(centres).astype(np.int64) + np.arange(1 - reach, 1 + reach)
    distances = np.abs(indices - centres) / stretch
    # With antialiasing, PyTorch has Pillow's cubic and leaves out what lies beyond the edge.
    # Without, it has a sharper one and repeats the edge.
    weights = (
        _cubic(distances, -0.5 if antialias else -0.75) if bicubic else 1 - distances.clip(0, 1)
    )
    if antialias:
        weights *= (indices >= 0) & (indices < inputs)
    return indices.clip(0, inputs - 1), weights / weights.sum(axis=1, keepdims=True)


def resize(
    image: Tensor, height: int, width: int, mode: InterpolationMode, antialias: bool
) -> Tensor:
    if mode in _NEAREST:
        offset = np.float32(0 if mode is InterpolationMode.NEAREST else 0.5)
        for axis, outputs in ((-2, height), (-1, width)):
            inputs = image.shape[axis]
            places = (np.arange(outputs, dtype=np.float32) + offset) * np.float32(inputs / outputs)
            nearest = places.astype(np.int64).clip(0, inputs - 1)
            image = image.index_select(axis, tensor(nearest, device=image.device))
        return image
    if mode not in (InterpolationMode.BILINEAR, InterpolationMode.BICUBIC):
        raise NotImplementedError(f"{mode.value} interpolation needs a PIL image, not a tensor")
    values = as_float(image)
    for outputs in (width, height):
        indices, weights = _taps(
            values.shape[-1], outputs, mode is InterpolationMode.BICUBIC, antialias
        )
        gathered = values.index_select(-1, tensor(indices.ravel(), device=image.device))
        values = (gathered.unflatten(-1, indices.shape) * values.new_tensor(weights)).sum(-1).mT
    return rounded_to(values, image.dtype).contiguous()


def warp(
    image: Tensor, matrix: Matrix, size: tuple[int, int], mode: InterpolationMode, fill: Fill
) -> Tensor:
    height, width = image.shape[-2:]
    x, y = np.meshgrid(np.arange(size[0]) + 0.5, np.arange(size[1]) + 0.5)
    u = matrix[0] * x + matrix[1] * y + matrix[2] - 0.5
    v = matrix[3] * x + matrix[4] * y + matrix[5] - 0.5
    if mode is InterpolationMode.NEAREST:
        taps = [(np.rint(u), np.rint(v), np.ones_like(u))]
    elif mode is InterpolationMode.BILINEAR:
        corners = itertools.product((np.floor(u), np.floor(u) + 1), (np.floor(v), np.floor(v) + 1))
        taps = [(i, j, (1 - abs(u - i)) * (1 - abs(v - j))) for i, j in corners]
    else:
        raise ValueError(f"a tensor is warped with nearest or bilinear, not {mode.value}")

    pixels = as_float(image).flatten(-2)
    values, coverage = pixels.new_zeros(()), np.zeros_like(u)
    for column, row, weight in taps:
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        places = tensor(np.where(inside, row * width + column, 0).astype(np.int64).ravel())
        gathered = pixels.index_select(-1, places.to(image.device)).unflatten(-1, u.shape)
        values = values + gathered * pixels.new_tensor(weight * inside)
        coverage += weight * inside
    if fill is not None:
        colour = pixels.new_tensor(fill_per_channel(fill, image.shape[-3])).view(-1, 1, 1)
        share = pixels.new_tensor(coverage)
        values = values * share + colour * (1 - share)
    return rounded_to(values, image.dtype)
