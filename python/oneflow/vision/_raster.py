"""The form in which an image passes between our own datasets and transforms.

Note [Rasters]
A program sees PIL images and tensors, as with torchvision. But between a dataset and the transforms
of this package, an RGB or grey image is a Raster, on which the native code works. A Raster may
still be a JPEG file: a crop then only narrows the region, and the first step that needs pixels
decodes that region alone. `public` makes a PIL image of it before any code of the user's sees it.
"""

import io
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

from oneflow import _C
from oneflow.serialization._foreign import HEAD_BYTES, describe

Pixels = NDArray[np.uint8]  # [height, width, channels], with dense rows

MODES = {1: "L", 3: "RGB"}


def read_with_pillow(path: str, file: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(file)).convert("RGB")
    except UnidentifiedImageError:
        problem = "it is in no known format" if file else "the file is empty"
        if file and (kind := describe(file[:HEAD_BYTES])):
            problem += f". It is {kind}"
        raise UnidentifiedImageError(f"cannot read the image {path}: {problem}") from None
    except Image.DecompressionBombError as error:
        raise Image.DecompressionBombError(f"cannot read the image {path}: {error}") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise OSError(f"cannot read the image {path}: {error}") from error


@dataclass(slots=True)
class JpegRegion:
    path: str
    file: bytes
    left: int
    top: int
    size: tuple[int, int]

    def decode(self) -> Pixels:
        try:
            return _C._jpeg_decode(self.file, self.left, self.top, *self.size)
        except RuntimeError as error:
            problem = str(error)
        # To fail on damage that libjpeg reads past would end training at some random crop.
        if not (problem.startswith("Corrupt JPEG data") or ImageFile.LOAD_TRUNCATED_IMAGES):
            raise OSError(f"cannot read the image {self.path}: {problem}")
        whole = Raster(read_with_pillow(self.path, self.file))
        if not ImageFile.LOAD_TRUNCATED_IMAGES:
            warnings.warn(f"some pixels of {self.path} are lost: {problem}", stacklevel=1)
        return whole.crop(self.left, self.top, *self.size).pixels()


class Raster:
    """Its pixels are never changed, so rasters may share them."""

    __slots__ = ("_source", "channels", "size")

    def __init__(self, source: Pixels | JpegRegion | Image.Image) -> None:
        self._source = source
        if isinstance(source, np.ndarray):
            height, width, self.channels = source.shape
            self.size = (width, height)
        else:
            self.size = source.size
            self.channels = 1 if isinstance(source, Image.Image) and source.mode == "L" else 3

    def pixels(self) -> Pixels:
        if isinstance(self._source, JpegRegion):
            self._source = self._source.decode()
        elif isinstance(self._source, Image.Image):
            self._source = np.atleast_3d(np.asarray(self._source))
        return self._source

    def crop(self, left: int, top: int, width: int, height: int) -> "Raster":
        """The box lies within the image."""
        source = self._source
        if isinstance(source, JpegRegion):
            corner = (source.left + left, source.top + top)
            return Raster(JpegRegion(source.path, source.file, *corner, (width, height)))
        if isinstance(source, Image.Image):
            return Raster(source.crop((left, top, left + width, top + height)))
        return Raster(source[top : top + height, left : left + width])

    def to_pil(self) -> Image.Image:
        if isinstance(self._source, Image.Image):
            return self._source
        pixels = np.ascontiguousarray(self.pixels())
        return Image.frombytes(MODES[self.channels], self.size, pixels)


def image_of(array: NDArray[Any]) -> Raster | Image.Image:
    """Programs replace a dataset's `data`, so it may hold other things than bytes."""
    pixels = np.atleast_3d(np.ascontiguousarray(array))
    is_native = pixels.dtype == np.uint8 and pixels.ndim == 3 and pixels.shape[2] in MODES
    return Raster(pixels) if is_native else Image.fromarray(array)


def native(value: Any) -> Any:
    """A Raster of a PIL image that can be one. Anything else is returned as it is."""
    if isinstance(value, Image.Image) and value.mode in ("RGB", "L") and min(value.size) > 0:
        return Raster(value)
    return value


def public(value: Any) -> Any:
    return value.to_pil() if isinstance(value, Raster) else value
