"""The operators of torchvision's C++ extension, as its Python code calls them."""

from collections.abc import Callable
from typing import Any

from oneflow import Tensor
from oneflow.vision import ops
from oneflow.vision.ops._regions import pool_with_indices


def _roi_align(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int, aligned: bool
) -> Tensor:
    return ops.roi_align(input, rois, (height, width), scale, ratio, aligned)


def _roi_pool(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int
) -> tuple[Tensor, Tensor]:
    return pool_with_indices(input, rois, (height, width), scale)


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
