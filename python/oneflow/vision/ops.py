"""The ops of detection models. A box is (x1, y1, x2, y2)."""

from __future__ import annotations

from collections.abc import Sequence

from oneflow import _C
from oneflow._C import Tensor

__all__ = ["batched_nms", "deform_conv2d", "nms", "roi_align", "roi_pool"]


def _pair(value: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(value) if isinstance(value, Sequence) else (value, value)


def _suppress(
    op: str, boxes: Tensor, scores: Tensor, classes: Tensor | None, iou_threshold: float
) -> Tensor:
    for name, values in (("scores", scores), ("idxs", scores if classes is None else classes)):
        if values.dim() != 1 or boxes.shape != (len(values), 4):
            raise RuntimeError(
                f"{op}: {len(boxes)} boxes have {name} of shape {list(values.shape)}. The boxes "
                f"must be [N, 4] and are {list(boxes.shape)}, and the {name} must be [N]"
            )
    order = scores.detach().sort(descending=True, stable=True).indices
    if classes is not None and classes.is_floating_point():
        classes = classes.unique(return_inverse=True)[1]
    ordered_classes = None if classes is None else classes[order]
    return order[_C._suppress_boxes(boxes.detach()[order], ordered_classes, iou_threshold)]


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices, best first, of the boxes that overlap no better one that is kept.

    Two boxes overlap if their intersection is more than `iou_threshold` of their union.
    """
    return _suppress("nms", boxes, scores, None, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """As `nms`, but a box suppresses only those with the same class in `idxs`."""
    return _suppress("batched_nms", boxes, scores, idxs, iou_threshold)


def _with_image_indices(op: str, boxes: Tensor | Sequence[Tensor]) -> Tensor:
    if isinstance(boxes, Tensor):
        return boxes
    if not boxes or any(part.dim() != 2 or part.shape[1] != 4 for part in boxes):
        shapes = [list(part.shape) for part in boxes]
        raise RuntimeError(f"{op}: expected boxes of shape [L, 4] for each image, but got {shapes}")
    # 16-bit floats cannot count the images of a large batch.
    wide = [part if part.dtype is _C.float64 else part.float() for part in boxes]
    return _C.cat([_C.pad(part, (1, 0), value=image) for image, part in enumerate(wide)])


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Cuts each box into `output_size` bins, and averages bilinear samples of `input` in each.

    `boxes` has the index of an image before each box, or is a list with the boxes of each image. A
    bin has `sampling_ratio` squared samples, by default about one for each pixel. With `aligned`,
    pixel i lies at i + 0.5.
    """
    rois, (height, width) = _with_image_indices("roi_align", boxes), _pair(output_size)
    return _C._roi_align(input, rois, spatial_scale, height, width, sampling_ratio, aligned)


def roi_pool(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
) -> Tensor:
    """As `roi_align`, with the largest pixel of each bin, or 0 if it has none."""
    rois, (height, width) = _with_image_indices("roi_pool", boxes), _pair(output_size)
    return _C._roi_pool(input, rois, spatial_scale, height, width)[0]


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] = (0, 0),
    dilation: int | Sequence[int] = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution that samples each tap at an offset, and weights it by `mask`.

    At each position of the result, `offset` has a (y, x) pair and `mask` a number for each group of
    the input's channels and each tap.
    """
    return _C._deform_conv2d(
        input, weight, offset, mask, bias, _pair(stride), _pair(padding), _pair(dilation)
    )
