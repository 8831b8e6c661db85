"""The operators of torchvision's C++ extension, as its Python code calls them."""

from collections.abc import Callable
from typing import Any

from oneflow import _C, Tensor
from oneflow.vision import ops


def _roi_align(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int, aligned: bool
) -> Tensor:
    return ops.roi_align(input, rois, (height, width), scale, ratio, aligned)


def _roi_pool(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int
) -> tuple[Tensor, Tensor]:
    values, places = _C._roi_pool(input, rois, scale, height, width)
    return values, places.fmod(max(input.shape[2] * input.shape[3], 1)).where(places >= 0, -1).int()


def _deform_conv2d(
    input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: Any
) -> Tensor:
    stride, padding, dilation, uses_mask = settings[:2], settings[2:4], settings[4:6], settings[8]
    used = mask if uses_mask else None
    return ops.deform_conv2d(input, offset, weight, bias, stride, padding, dilation, used)


OPS: dict[str, Callable[..., Any]] = {
    # That of an extension that was built without CUDA, which torchvision does not check.
    "_cuda_version": lambda: -1,
    "nms": ops.nms,
    "roi_align": _roi_align,
    "roi_pool": _roi_pool,
    "deform_conv2d": _deform_conv2d,
}
