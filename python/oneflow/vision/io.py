"""Reading and writing image files as tensors of uint8, [channels, height, width]."""

import enum
import os
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.vision import _image_ops
from oneflow.vision._image_ops import read_file, write_file

__all__ = [
    "ImageReadMode",
    "decode_gif",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "decode_webp",
    "encode_jpeg",
    "encode_png",
    "read_file",
    "read_image",
    "write_file",
    "write_jpeg",
    "write_png",
]

_Path = str | os.PathLike[str]


class ImageReadMode(enum.Enum):
    """The channels to convert to. A name such as "RGB" does as well."""

    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4
    RGBA = RGB_ALPHA


_Mode = ImageReadMode | str


def _number(mode: _Mode) -> int:
    return (ImageReadMode[mode.upper()] if isinstance(mode, str) else mode).value


def decode_image(
    input: Tensor | _Path, mode: _Mode = "UNCHANGED", apply_exif_orientation: bool = False
) -> Tensor:
    """Decodes a JPEG, PNG, GIF or WebP, given as its bytes or its path."""
    data = input if isinstance(input, Tensor) else read_file(input)
    return _image_ops.decode_image(data, _number(mode), apply_exif_orientation)


def read_image(
    path: _Path, mode: _Mode = "UNCHANGED", apply_exif_orientation: bool = False
) -> Tensor:
    """`decode_image` of a path."""
    return decode_image(path, mode, apply_exif_orientation)


def decode_jpeg(
    input: Tensor | list[Tensor],
    mode: _Mode = "UNCHANGED",
    device: _C.device | str = "cpu",
    apply_exif_orientation: bool = False,
) -> Any:
    """Decodes one file or a list of them on the CPU, and moves the result to `device`."""
    if isinstance(input, list):
        return [decode_jpeg(each, mode, device, apply_exif_orientation) for each in input]
    return _image_ops.decode_jpeg(input, _number(mode), apply_exif_orientation).to(device)


def decode_png(
    input: Tensor, mode: _Mode = "UNCHANGED", apply_exif_orientation: bool = False
) -> Tensor:
    """Unchanged, an image with a palette gives its indices."""
    return _image_ops.decode_png(input, _number(mode), apply_exif_orientation)


def decode_gif(input: Tensor) -> Tensor:
    """In RGB. An animation has its frames as the first dimension."""
    return _image_ops.decode_gif(input)


def decode_webp(input: Tensor, mode: _Mode = "UNCHANGED") -> Tensor:
    """In RGB, with or without alpha."""
    return _image_ops.decode_webp(input, _number(mode))


def encode_jpeg(input: Tensor | list[Tensor], quality: int = 75) -> Any:
    """The file's bytes, for one image or for each of a list."""
    if not 1 <= quality <= 100:
        raise ValueError(f"encode_jpeg: quality must be from 1 to 100, but is {quality}")
    if isinstance(input, list):
        return [encode_jpeg(each, quality) for each in input]
    return _image_ops.encode_jpeg(input, quality)


def encode_png(input: Tensor, compression_level: int = 6) -> Tensor:
    """The file's bytes."""
    return _image_ops.encode_png(input, compression_level)


def write_jpeg(input: Tensor, filename: _Path, quality: int = 75) -> None:
    write_file(filename, encode_jpeg(input, quality).cpu())


def write_png(input: Tensor, filename: _Path, compression_level: int = 6) -> None:
    write_file(filename, encode_png(input, compression_level).cpu())
