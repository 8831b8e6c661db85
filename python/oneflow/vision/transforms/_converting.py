"""The functions that go between PIL images, arrays and tensors."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oneflow import _C
from oneflow._C import Tensor
from oneflow._creation import as_tensor, tensor
from oneflow.vision._raster import MODES, Pixels, Raster
from oneflow.vision.transforms import _on_tensors

# The first is the default for so many channels of that type.
_PIL_MODES = {
    (1, "uint8"): ("L",),
    (1, "int16"): ("I;16",),
    (1, "int32"): ("I",),
    (1, "float32"): ("F",),
    (2, "uint8"): ("LA",),
    (3, "uint8"): ("RGB", "YCbCr", "HSV"),
    (4, "uint8"): ("RGBA", "CMYK", "RGBX"),
}


def _array_of(pic: Any, name: str) -> NDArray[Any]:
    """As [height, width, channels]."""
    if isinstance(pic, Raster):
        return pic.pixels()
    if not isinstance(pic, Image.Image | np.ndarray):
        raise TypeError(f"{name}: expected a PIL image or an array, but got {type(pic)}")
    array = np.asarray(pic)
    if array.ndim not in (2, 3):
        raise ValueError(f"{name}: an image has 2 or 3 dimensions, but got shape {array.shape}")
    return np.atleast_3d(array)


def _planar(array: NDArray[Any]) -> Tensor:
    return tensor(np.ascontiguousarray(array.transpose(2, 0, 1)))


@functools.lru_cache(64)
def _float_table(channels: int, mean: tuple[float, ...], std: tuple[float, ...]) -> NDArray[Any]:
    levels = np.tile(np.arange(256, dtype=np.float32) / 255, (channels, 1))
    shift, scale = (np.array(each, np.float32)[:, None] for each in (mean, std))
    table: NDArray[Any] = (levels - shift) / scale
    return table


def _to_float32(pixels: Pixels, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    table = _float_table(pixels.shape[2], tuple(map(float, mean)), tuple(map(float, std)))
    return _C._image_to_tensor(pixels, table)


def to_tensor(pic: Any) -> Tensor:
    """A PIL image or a [height, width, channels] array, channels first. Bytes go to [0, 1]."""
    array = _array_of(pic, "to_tensor")
    if isinstance(pic, Image.Image) and pic.mode == "1":
        array = np.where(array, 255, 0).astype(np.uint8)
    elif isinstance(pic, Image.Image) and pic.mode == "I;16":
        array = array.view(np.int16)
    if array.dtype != np.uint8:
        return _planar(array)
    if array.size and array.shape[2] in MODES and _C.get_default_dtype() is _C.float32:
        return _to_float32(np.ascontiguousarray(array), (0,), (1,))
    return _planar(array).to(_C.get_default_dtype()) / 255


def to_normalized_tensor(image: Raster, mean: Any, std: Any) -> Tensor:
    """`to_tensor` and `normalize` in one pass, with the same bits."""
    fits = all(
        isinstance(each, list | tuple) and len(each) in (1, image.channels) for each in (mean, std)
    )
    if fits and 0 not in std and _C.get_default_dtype() is _C.float32:
        return _to_float32(image.pixels(), mean, std)
    return normalize(to_tensor(image), mean, std, inplace=True)


def pil_to_tensor(pic: Any) -> Tensor:
    """A PIL image's values as they are, channels first."""
    if not isinstance(pic, Image.Image | Raster):
        raise TypeError(f"pil_to_tensor: expected a PIL image, but got {type(pic)}")
    return _planar(_array_of(pic, "pil_to_tensor"))


def to_pil_image(pic: Tensor | NDArray[Any], mode: str | None = None) -> Image.Image:
    """The reverse of `to_tensor`. Floats are taken to be in [0, 1], unless `mode` is "F"."""
    if isinstance(pic, Tensor):
        pic = (pic.permute(1, 2, 0) if pic.ndim == 3 else pic).numpy(force=True)
    elif not isinstance(pic, np.ndarray):
        raise TypeError(f"to_pil_image: expected a tensor or an array, but got {type(pic)}")
    array = _array_of(pic, "to_pil_image")
    if array.dtype.kind == "f" and mode != "F":
        array = (array * 255).astype(np.uint8)
    height, width, channels = array.shape
    if not (modes := _PIL_MODES.get((channels, array.dtype.name))):
        kind = ValueError if channels > 4 else TypeError
        raise kind(f"to_pil_image: no mode has {channels} channel(s) of {array.dtype}")
    if mode is not None and mode not in modes:
        raise ValueError(f"to_pil_image: this image's mode is one of {modes}, not {mode!r}")
    return Image.frombytes(mode or modes[0], (width, height), array.tobytes())


def convert_image_dtype(image: Tensor, dtype: _C.dtype = _C.float32) -> Tensor:
    """Converts the dtype, and scales the values so that white stays white."""
    if not isinstance(image, Tensor):
        raise TypeError(f"convert_image_dtype: expected a tensor, but got {type(image)}")
    return _on_tensors.convert_dtype(image, dtype)


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """Subtracts each channel's `mean`, and divides by its `std`."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        got = tensor.dtype if isinstance(tensor, Tensor) else type(tensor)
        raise TypeError(f"normalize: expected a float tensor, as ToTensor gives, but got {got}")
    if tensor.ndim < 3:
        raise ValueError(f"normalize: expected [..., C, H, W], but got {list(tensor.shape)}")
    shift, scale = (as_tensor(each, tensor.dtype) for each in (mean, std))
    if 0 in scale.flatten().tolist():
        raise ValueError(f"normalize: std={std} has a zero in {tensor.dtype}")
    shift, scale = (each.view(-1, 1, 1) if each.ndim == 1 else each for each in (shift, scale))
    if any(each.ndim == 3 and len(each) not in (1, tensor.shape[-3]) for each in (shift, scale)):
        raise RuntimeError(
            f"normalize: the image has {tensor.shape[-3]} channel(s), but mean={mean} and std={std}"
        )
    result = tensor if inplace else tensor.clone()
    return result.sub_(shift.to(tensor.device)).div_(scale.to(tensor.device))
