"""Transforms between PIL images and tensors, and between ranges of values."""

from typing import Any

from PIL import Image

from oneflow import _C
from oneflow._C import Tensor
from oneflow.vision.transforms import functional as F
from oneflow.vision.transforms._base import PlainTransform, Transform, takes_rasters


@takes_rasters
class ToTensor(PlainTransform):
    """A PIL image or a [height, width, channels] array, channels first. Bytes go to [0, 1]."""

    def __call__(self, pic: Any) -> Tensor:
        return F.to_tensor(pic)


@takes_rasters
class PILToTensor(PlainTransform):
    """A PIL image's values as they are, channels first."""

    def __call__(self, pic: Any) -> Tensor:
        return F.pil_to_tensor(pic)


class ToPILImage(PlainTransform):
    """The reverse of `ToTensor`."""

    def __init__(self, mode: str | None = None) -> None:
        self.mode = mode

    def __call__(self, pic: Any) -> Image.Image:
        return F.to_pil_image(pic, self.mode)


class ConvertImageDtype(Transform):
    """Converts a tensor's dtype, and scales its values so that white stays white."""

    def __init__(self, dtype: _C.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype)


class Normalize(Transform):
    """Subtracts each channel's `mean` from a float tensor, and divides by its `std`."""

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        super().__init__()
        self.mean = mean
        self.std = std
        self.inplace = inplace

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)
