"""Pools regions of feature maps to one size. No intermediate is much larger than the result."""

from __future__ import annotations

from collections.abc import Sequence

from oneflow import _C
from oneflow._C import Tensor
from oneflow.amp import autocast
from oneflow.autograd import no_grad
from oneflow.nn import functional

Boxes = Tensor | Sequence[Tensor]


def _prepare(
    op: str, input: Tensor, boxes: Boxes, output_size: int | Sequence[int]
) -> tuple[Tensor, Tensor, list[int]]:
    """The image of each box, its corners, and the result's height and width."""
    if not isinstance(boxes, Tensor):
        boxes = _C.cat([functional.pad(each, (1, 0), value=i) for i, each in enumerate(boxes)])
    sizes = [output_size] * 2 if isinstance(output_size, int) else list(output_size)
    if input.ndim != 4 or not input.is_floating_point() or 0 in input.shape[1:]:
        raise RuntimeError(
            f"{op}: expected floating-point maps [N, C, H, W], but got {input.dtype} of shape "
            f"{list(input.shape)}"
        )
    if boxes.ndim != 2 or boxes.shape[1] != 5:
        raise RuntimeError(f"{op}: the boxes must have the shape [K, 5], not {list(boxes.shape)}")
    if len(sizes) != 2 or min(sizes) < 1:
        raise RuntimeError(f"{op}: the output size must be a positive height and width: {sizes}")
    boxes = boxes.detach().to(_C.promote_types(input.dtype, _C.float32))
    return boxes[:, 0].long(), boxes[:, 1:], sizes


def _as_rows(input: Tensor) -> Tensor:
    """A row of channels for each pixel."""
    return input.permute(0, 2, 3, 1).reshape(-1, input.shape[1])


def _taps(
    start: Tensor, extent: Tensor, bins: int, counts: Tensor, size: int
) -> tuple[Tensor, ...]:
    """Along one axis, the pixels that each bin reads and their weights, both [box, bin, tap]."""
    steps = _C.arange(max(1, int(counts.max())), device=start.device)
    counts, length = counts[:, None, None], (extent / bins)[:, None, None]
    edges = start[:, None, None] + _C.arange(bins, device=start.device)[:, None] * length
    at = edges + (steps + 0.5) * length / counts.clamp(min=1)
    share = ((steps < counts) & (at >= -1) & (at <= size)) / counts.clamp(min=1)
    at = at.clamp(0, size - 1)
    low, fraction = at.long(), at.frac()
    pixels = _C.cat([low, (low + 1).clamp(max=size - 1)], -1)
    return pixels, _C.cat([share * (1 - fraction), share * fraction], -1)


def _align(
    rows: Tensor, shape: Sequence[int], images: Tensor, spans: Tensor, sizes: list[int]
) -> Tensor:
    start, extent, counts = spans.unbind(1)
    ys, y_weights = _taps(start[:, 1], extent[:, 1], sizes[0], counts[:, 1], shape[2])
    xs, x_weights = _taps(start[:, 0], extent[:, 0], sizes[1], counts[:, 0], shape[3])
    lines = (images[:, None, None] * shape[2] + ys) * shape[3]
    pixels = lines[:, :, None, :, None] + xs[:, None, :, None, :]
    weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
    # Each bin is a weighted sum of rows, which a bag adds up without gathering them.
    bags = [each.flatten(3).flatten(0, 2) for each in (pixels, weights)]
    sums = functional.embedding_bag(bags[0], rows, mode="sum", per_sample_weights=bags[1])
    return sums.view(len(images), *sizes, -1)


def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Averages bilinear samples in each bin of each box, and returns [box, C, height, width].

    `boxes` has rows (image, left, top, right, bottom), or is a list with each image's corners. A
    bin has `sampling_ratio` samples each way, or by default about one for each pixel. `aligned`
    puts the centre of pixel 0 at 0.5.
    """
    images, corners, sizes = _prepare("roi_align", input, boxes, output_size)
    rows = _as_rows(input).to(corners.dtype)
    if not len(images):
        return rows[:0].view(0, input.shape[1], *sizes).to(input.dtype)
    corners = corners * spatial_scale - (0.5 if aligned else 0)
    start, extent = corners[:, :2], corners[:, 2:] - corners[:, :2]
    extent = extent if aligned else extent.clamp(min=1)
    counts = (extent / extent.new_tensor(sizes[::-1])).ceil().clamp(min=0)
    if sampling_ratio > 0:
        counts = _C.full_like(counts, sampling_ratio)
    spans = _C.stack([start, extent, counts], 1)
    # Boxes with about as many samples go together, so that a large one does not pad all others.
    classes, order = (counts.clamp(min=1).log2().ceil() * counts.new_tensor([64, 1])).sum(1).sort()
    groups = order.split(classes.unique_consecutive(return_counts=True)[1].tolist())
    with autocast(input.device.type, enabled=False):
        parts = [_align(rows, input.shape, images[group], spans[group], sizes) for group in groups]
    result = _C.cat(parts)[order.argsort()].permute(0, 3, 1, 2)
    return result.to(input.dtype).contiguous()


def _bins(first: Tensor, last: Tensor, bins: int, size: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the first pixel of each bin and the one past its last, both [box, bin]."""
    length = (last - first + 1).clamp(min=1)[:, None] / first.new_tensor([bins])
    edges = _C.arange(bins + 1, device=first.device) * length
    start, end = edges[:, :-1].floor() + first[:, None], edges[:, 1:].ceil() + first[:, None]
    return start.clamp(0, size).long(), end.clamp(0, size).long()


def pool_with_indices(
    input: Tensor, boxes: Boxes, output_size: int | Sequence[int], spatial_scale: float
) -> tuple[Tensor, Tensor]:
    """`roi_pool`, and where in its map each maximum lies: -1 for an empty bin."""
    images, corners, sizes = _prepare("roi_pool", input, boxes, output_size)
    channels, height, width = input.shape[1:]
    scaled = corners * spatial_scale
    left, top, right, bottom = (scaled + scaled.sign() / 2).trunc().unbind(1)
    top, bottom = (each[:, :, None] for each in _bins(top, bottom, sizes[0], height))
    left, right = (each[:, None] for each in _bins(left, right, sizes[1], width))
    rows, origins = _as_rows(input), images[:, None, None] * height * width
    places = _C.full((len(images), *sizes, channels), -1, dtype=_C.int32, device=input.device)
    best = rows.new_full(places.shape, float("-inf"))
    reach = [int(span.max()) if len(images) else 0 for span in (bottom - top, right - left)]
    with no_grad():
        for down in range(reach[0]):
            for across in range(reach[1]):
                inside = (top + down < bottom) & (left + across < right)
                place = ((top + down) * width + left + across) * inside
                values = rows[origins + place]
                better = (values > best) & inside[..., None]
                best, places = (
                    values.where(better, best),
                    place.int()[..., None].where(better, places),
                )
    found = rows.gather(0, (origins[..., None] + places.clamp(min=0)).view(-1, channels))
    result = found.view(places.shape).masked_fill(places < 0, 0)
    return result.permute(0, 3, 1, 2).contiguous(), places.permute(0, 3, 1, 2).contiguous()


def roi_pool(
    input: Tensor, boxes: Boxes, output_size: int | Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    """The maximum of each bin of each box, as [box, C, height, width]. `boxes` is `roi_align`'s."""
    return pool_with_indices(input, boxes, output_size, spatial_scale)[0]
