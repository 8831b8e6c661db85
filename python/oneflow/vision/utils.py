"""Looking at batches of images."""

import os
from collections.abc import Sequence
from typing import Any, BinaryIO

from PIL import Image

from oneflow import _C
from oneflow._C import Tensor
from oneflow.autograd import no_grad


def _stretched(images: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    low, high = value_range or (float(images.min()), float(images.max()))
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """One image that shows a batch, with `nrow` images in a row.

    `normalize` maps `value_range` to [0, 1]. That is by default the range of the batch, or with
    `scale_each` of each image.
    """
    with no_grad():
        images = tensor if isinstance(tensor, Tensor) else _C.stack(tensor)
        if not 2 <= images.ndim <= 4 or not images.numel():
            raise ValueError(f"make_grid: expected images, but got shape {list(images.shape)}")
        if nrow < 1 or padding < 0:
            raise ValueError(f"make_grid: cannot lay out nrow={nrow} with padding={padding}")
        images = images[(None,) * (4 - images.ndim)]
        if images.shape[1] == 1:
            images = images.repeat(1, 3, 1, 1)
        if normalize:
            groups = images.split(1) if scale_each else [images]
            images = _C.cat([_stretched(group, value_range) for group in groups])
        count, channels, height, width = images.shape
        if count == 1:
            return images[0]

        columns = min(nrow, count)
        rows = -(-count // columns)
        cells = _C.pad(
            images, (padding, 0, padding, 0, 0, 0, 0, rows * columns - count), value=pad_value
        )
        grid = cells.unflatten(0, (rows, columns)).permute(2, 0, 3, 1, 4)
        grid = grid.reshape(channels, rows * (height + padding), columns * (width + padding))
        return _C.pad(grid, (0, padding, 0, padding), value=pad_value)


def save_image(
    tensor: Tensor | Sequence[Tensor],
    fp: str | os.PathLike[str] | BinaryIO,
    format: str | None = None,
    **kwargs: Any,
) -> None:
    """Writes an image, or a grid of a batch, with values in [0, 1]. `kwargs` are `make_grid`'s."""
    levels = (make_grid(tensor, **kwargs).detach() * 255 + 0.5).clamp(0, 255)
    Image.fromarray(levels.permute(1, 2, 0).to("cpu", _C.uint8).numpy()).save(fp, format=format)
