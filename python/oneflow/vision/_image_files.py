"""Opening an image file, whatever its format."""

import os

from PIL import Image

from oneflow import _C
from oneflow.vision._raster import JpegRegion, Raster, read_with_pillow

_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"


def _check_size(path: str, width: int, height: int) -> None:
    # Pillow's setting, and its rule: it refuses an image that has twice as many pixels.
    if Image.MAX_IMAGE_PIXELS is not None and width * height > 2 * Image.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError(
            f"cannot read the image {path}: its {width}x{height} pixels exceed the limit of "
            f"{2 * Image.MAX_IMAGE_PIXELS}, which is twice PIL.Image.MAX_IMAGE_PIXELS"
        )


def open_image(path: str | os.PathLike[str]) -> Raster:
    """The image in RGB. Its content decides the format, not its name."""
    name = os.fsdecode(path)
    with open(name, "rb", buffering=0) as stream:
        file = stream.read()
    # A file that was cut short goes to Pillow, which reads it to the end. So it fails whichever
    # region is wanted, or is forgiven if the program has asked for that.
    is_whole = file.startswith(_JPEG_START) and file[-4096:].rstrip(b"\0\r\n").endswith(_JPEG_END)
    if is_whole and (size := _C._jpeg_size(file)):
        _check_size(name, *size)
        return Raster(JpegRegion(name, file, 0, 0, size))
    return Raster(read_with_pillow(name, file))
