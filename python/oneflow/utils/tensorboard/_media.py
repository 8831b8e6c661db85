"""Turns tensors into arrays, and those into pictures, films and sounds."""

from __future__ import annotations

import io
import warnings
import wave
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw
from numpy.typing import NDArray

from oneflow import _C


def as_array(value: Any) -> NDArray[Any]:
    if isinstance(value, _C.Tensor):
        value = (value.float() if value.dtype is _C.bfloat16 else value).numpy(force=True)
    return np.array(value)


def picture(images: Any, axes: str, columns: int = 8) -> PIL.Image.Image:
    """Of bytes, or of floats from 0 to 1. A batch is laid out as a grid."""
    images, axes = as_array(images), axes.upper()
    if len(axes) != images.ndim or len({*axes}) < len(axes) or not {*"HW"} <= {*axes} <= {*"NCHW"}:
        raise AssertionError(f"the format {axes!r} does not describe the shape {images.shape}")
    whole = "".join(axis for axis in "NC" if axis not in axes) + axes
    batch = images[(None,) * (4 - images.ndim)].transpose([whole.index(axis) for axis in "NHWC"])
    if batch.dtype != np.uint8:
        batch = (batch.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    count, height, width, channels = batch.shape
    columns = min(columns, count)
    batch = np.pad(batch, [(0, -count % columns), (0, 0), (0, 0), (0, 0)])
    rows = batch.reshape(-1, columns, height, width, channels).swapaxes(1, 2)
    grid = rows.reshape(-1, columns * width, channels)
    return PIL.Image.fromarray(grid.repeat(3, 2) if channels == 1 else grid)


def draw_boxes(image: PIL.Image.Image, boxes: Any, labels: Sequence[str] | None) -> None:
    pen = PIL.ImageDraw.Draw(image)
    corners = as_array(boxes).tolist()
    for box, label in zip(corners, labels or [""] * len(corners), strict=True):
        pen.rectangle(box, outline="red", width=2)
        if label:
            corner = box[0], box[3]
            pen.rectangle(pen.textbbox(corner, label, anchor="lb"), fill="red")
            pen.text(corner, label, fill="black", anchor="lb")


def png(image: PIL.Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def gif(frames: Sequence[PIL.Image.Image], fps: float) -> bytes:
    options = {"save_all": True, "append_images": frames[1:], "duration": 1000 / fps, "loop": 0}
    frames[0].save(file := io.BytesIO(), "GIF", **options)
    return file.getvalue()


def wav(samples: NDArray[Any], sample_rate: int) -> bytes:
    if abs(samples).max() > 1:
        warnings.warn("add_audio: the samples outside -1 to 1 are clipped", stacklevel=4)
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        sound.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return file.getvalue()


def figure_pixels(figure: Any, close: bool) -> NDArray[Any]:
    """The height, width and colours of a Matplotlib figure."""
    figure.savefig(file := io.BytesIO(), format="png", dpi="figure")
    if close:
        import matplotlib.pyplot

        matplotlib.pyplot.close(figure)
    return np.array(PIL.Image.open(file).convert("RGB"))
