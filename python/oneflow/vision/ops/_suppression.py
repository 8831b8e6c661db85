"""Non-maximum suppression."""

from __future__ import annotations

import numpy as np

from oneflow import _C
from oneflow._C import Tensor
from oneflow._creation import tensor

# The most pairs of boxes that are compared at once.
_PAIRS = 1 << 20


def _overlap(first: Tensor, second: Tensor, threshold: float) -> Tensor:
    """Which of the second boxes each of the first overlaps by more than the threshold."""
    (left, top, right, bottom), others = first[:, :, None].unbind(1), second.T.contiguous()
    width = (right.minimum(others[2]) - left.maximum(others[0])).clamp(min=0)
    shared = width * (bottom.minimum(others[3]) - top.maximum(others[1])).clamp(min=0)
    areas = (right - left) * (bottom - top) + (others[2] - others[0]) * (others[3] - others[1])
    return shared / (areas - shared) > threshold


def _suppress(
    op: str, boxes: Tensor, scores: Tensor, groups: Tensor | None, threshold: float
) -> Tensor:
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise RuntimeError(f"{op}: the boxes must have the shape [N, 4], not {list(boxes.shape)}")
    for name, given in (("scores", scores), ("idxs", groups)):
        if given is not None and given.shape != boxes.shape[:1]:
            raise RuntimeError(f"{op}: {len(boxes)} boxes have {name} of shape {list(given.shape)}")
    boxes = boxes.detach().to(_C.promote_types(boxes.dtype, _C.float32))
    waiting = scores.detach().sort(stable=True, descending=True)[1]
    kept = [waiting[:0]]
    # The device compares the best boxes with all that remain. The host then makes the choices,
    # each of which depends on those before it.
    while len(waiting):
        best = waiting[: max(1, _PAIRS // len(waiting))]
        overlaps = _overlap(boxes[best], boxes[waiting], threshold)
        if groups is not None:
            overlaps &= groups[best, None] == groups[waiting]
        beaten, chosen = np.zeros(len(waiting), bool), []
        for place, row in enumerate(overlaps.numpy(force=True)):
            if not beaten[place]:
                chosen.append(place)
                beaten |= row
        beaten[: len(best)] = True
        kept.append(best[tensor(chosen, device=boxes.device)])
        waiting = waiting[tensor(np.flatnonzero(~beaten), device=boxes.device)]
    return _C.cat(kept)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices, best first, of the boxes that overlap no better box that is kept.

    A box is (left, top, right, bottom). Overlap is the intersection over the union.
    """
    return _suppress("nms", boxes, scores, None, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms`, in which only boxes of the same category, `idxs`, suppress each other."""
    return _suppress("batched_nms", boxes, scores, idxs, iou_threshold)
