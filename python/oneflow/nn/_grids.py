"""Reading an image at arbitrary points, and cutting it into patches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow._determinism import are_deterministic_algorithms_enabled
from oneflow._ops._composing import in_blocks, rounded_once
from oneflow._ops._forms import is_autocast, whole, widened
from oneflow.autograd import Function, enable_grad, grad
from oneflow.nn._resize import cubic_weight

_Sizes = int | Sequence[int]


def _bring_inside(points: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return points
    if padding_mode == "reflection":
        low, span = (0.0, size - 1) if align_corners else (-0.5, size)
        along = (points - low).abs().remainder(2 * max(span, 1))
        points = _C.where(along < span, along, 2 * span - along) + low
    # A point on the border has no gradient.
    inside = (points > 0) & (points < size - 1)
    return _C.where(inside, points, points.detach().nan_to_num().clamp(0, size - 1))


def _taps(
    coordinates: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Along one axis: each neighbour's index, whether it is in the image, and its weight."""
    if align_corners:
        points = (coordinates + 1) * ((size - 1) / 2)
    else:
        points = (coordinates + 1) * (size / 2) - 0.5
    if mode != "bicubic":
        points = _bring_inside(points, size, padding_mode, align_corners)
    left = points.detach().floor()
    fraction = points - left
    if mode == "nearest":
        pairs = [(points.detach().round(), fraction.nan_to_num() * 0 + 1)]
    elif mode == "bilinear":
        pairs = [(left, 1 - fraction), (left + 1, fraction)]
    else:
        distances = {-1: fraction + 1, 0: fraction, 1: 1 - fraction, 2: 2 - fraction}
        pairs = [
            (
                _bring_inside(left + offset, size, padding_mode, align_corners),
                cubic_weight(distance),
            )
            for offset, distance in distances.items()
        ]
    return [
        (place.nan_to_num().clamp(0, size - 1).long(), (place >= 0) & (place < size), weight)
        for place, weight in pairs
    ]


def _composed_sample(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    sizes = input.shape[2:]

    def formula(pixels: Tensor, points: Tensor) -> Tensor:
        pixels = pixels.squeeze(2)
        axes = [
            _taps(values, size, mode, padding_mode, align_corners)
            for values, size in zip(points.unbind(-1)[::-1], sizes, strict=True)
        ]
        total = None
        for (index, inside, weight), *others in itertools.product(*axes):
            for size, tap in zip(sizes[1:], others, strict=True):
                index, inside, weight = index * size + tap[0], inside & tap[1], weight * tap[2]
            values = pixels.gather(2, index.expand(-1, pixels.shape[1], -1))
            term = _C.where(inside, values, 0) * weight
            total = term if total is None else total + term
        assert total is not None
        return total

    tensors = input.flatten(2).unsqueeze(2), grid.flatten(1, -2).unsqueeze(1)
    return in_blocks(formula, *tensors, whole=[-1], cost=4).unflatten(2, grid.shape[1:-1])


class GridSample(Function):
    """The composition serves where the gradient's kernel cannot: to be differentiated again, and
    to add in a fixed order on a GPU.
    """

    @staticmethod
    def forward(ctx: Any, input: Tensor, grid: Tensor, *options: Any) -> Tensor:
        ctx.options = options
        ctx.save_for_backward(input, grid)
        return _C._grid_sample(input, grid, *options)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (input, grid), wanted = ctx.saved_tensors, ctx.needs_input_grad[:2]
        higher = _C.is_grad_enabled()
        if higher or (input.is_cuda and are_deterministic_algorithms_enabled()):
            with enable_grad():
                # One input may have been computed from the other. Its view has not.
                input, grid = input.view_as(input), grid.view_as(grid)
                result = _composed_sample(input, grid, *ctx.options)
            sources = list(itertools.compress((input, grid), wanted))
            found: Any = grad(result, sources, grads, create_graph=higher)
        else:
            found = _C._grid_sample_gradient(grads[0], input, grid, *ctx.options, *wanted)
        results = iter(found)
        return *(next(results) if wants else None for wants in wanted), None, None, None


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Reads (N, C, H, W) at the (x, y) points of (N, H', W', 2), or the same in three dimensions.

    The image spans -1 to 1: its outer edges, or with `align_corners` its outer pixels' centres.
    """
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(f"grid_sample: mode must be bilinear, nearest or bicubic, not {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample: there is no padding_mode {padding_mode!r}")
    sizes = input.shape[2:]
    if (
        len(sizes) not in ((2,) if mode == "bicubic" else (2, 3))
        or grid.ndim != input.ndim
        or (len(grid), grid.shape[-1]) != (len(input), len(sizes))
        or 0 in sizes
    ):
        raise RuntimeError(
            f"grid_sample: a {mode} grid of shape {list(grid.shape)} does not fit an input of "
            f"shape {list(input.shape)}"
        )
    if input.is_cpu or input.dtype != grid.dtype:
        input, grid = _C._autocast_float(input), _C._autocast_float(grid)
    if input.dtype != grid.dtype or not input.is_floating_point():
        raise RuntimeError(f"grid_sample: cannot read {input.dtype} with a {grid.dtype} grid")

    result: Tensor = GridSample.apply(input, grid, mode, padding_mode, bool(align_corners))
    return result


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies (N, 2, 3) or (N, 3, 4) matrices, giving `size`."""
    size = [whole("affine_grid", "each size", n) for n in size]
    rank = len(size) - 2
    if rank not in (2, 3):
        raise NotImplementedError(f"affine_grid: size must have 4 or 5 values, not {list(size)}")
    if not theta.is_floating_point() or theta.shape != (size[0], rank, rank + 1) or min(size) <= 0:
        raise ValueError(
            f"affine_grid: {theta.dtype} matrices of shape {list(theta.shape)} do not fit the "
            f"size {list(size)}"
        )

    if theta.itemsize == 2 and not is_autocast(theta):
        return rounded_once(lambda wide: affine_grid(wide, size, align_corners), theta)

    def centres(count: int) -> Tensor:
        end = 1 if align_corners and count > 1 else (count - 1) / count
        return _C.linspace(-end, end, count, dtype=theta.dtype, device=theta.device)

    axes = _C.meshgrid([centres(count) for count in size[2:]], indexing="ij")
    points = _C.stack([*axes[::-1], _C.ones_like(axes[0])], -1)
    return (points.flatten(0, -2) @ theta.mT).unflatten(1, size[2:])


def _pair(sizes: _Sizes) -> tuple[int, ...]:
    return tuple(sizes) if isinstance(sizes, Sequence) else (sizes, sizes)


class _Patches:
    """Where the windows lie in a padded image."""

    def __init__(self, op: str, image: Sequence[int], *settings: _Sizes) -> None:
        self.kernel, self.dilation, self.padding, self.stride = pairs = list(map(_pair, settings))
        if (
            any(len(pair) != 2 for pair in (image, *pairs))
            or min(image) < 0
            or min(*self.kernel, *self.dilation, *self.stride) <= 0
            or min(self.padding) < 0
        ):
            raise RuntimeError(f"{op}: bad kernel_size, dilation, padding or stride in {pairs}")
        self.padded = [size + 2 * pad for size, pad in zip(image, self.padding, strict=True)]
        self.counts = [
            (self.padded[i] - self.dilation[i] * (self.kernel[i] - 1) - 1) // self.stride[i] + 1
            for i in (0, 1)
        ]
        if min(self.counts) < 1:
            raise RuntimeError(f"{op}: the kernel does not fit in the padded size {self.padded}")

    def windows(self, padded: Tensor) -> Tensor:
        """A view, as (..., kernel height, kernel width, rows of windows, columns of windows)."""
        for i in (0, 1):
            span = self.dilation[i] * (self.kernel[i] - 1) + 1
            padded = padded.unfold(padded.ndim - 2, span, self.stride[i])
        return padded[..., :: self.dilation[0], :: self.dilation[1]].movedim((-2, -1), (-4, -3))

    def apart(self) -> Iterator[tuple[slice, ...]]:
        """Cuts the kernel into parts, each so small that it does not overlap its neighbours."""
        cuts = []
        for size, dilation, stride in zip(self.kernel, self.dilation, self.stride, strict=True):
            step = (stride - 1) // dilation + 1
            cuts.append([slice(start, start + step) for start in range(0, size, step)])
        return itertools.product(*cuts)


class Unfold(Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, patches: _Patches) -> Tensor:
        ctx.patches, (rows, columns) = patches, patches.padding
        padded = _C.pad(input, (columns, columns, rows, rows)) if rows or columns else input
        windows = patches.windows(padded)
        *batch, channels = input.shape[:-2]
        area, count = math.prod(patches.kernel), math.prod(patches.counts)
        result = input.new_empty((*batch, channels * area, count))
        result.view(windows.shape).copy_(windows)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return Fold.apply(grads[0], ctx.patches), None


class Fold(Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, patches: _Patches) -> Tensor:
        ctx.patches, (top, left) = patches, patches.padding
        channels = input.shape[-2] // math.prod(patches.kernel)
        parts = input.unflatten(-1, patches.counts).unflatten(-3, (channels, *patches.kernel))
        image = widened(input.new_empty(0)).new_zeros((*parts.shape[:-4], *patches.padded))
        windows = patches.windows(image)
        for cut in patches.apart():
            windows[..., *cut, :, :].add_(parts[..., *cut, :, :])
        if not (top or left):
            return image.to(input.dtype)
        inside = image[..., top : patches.padded[0] - top, left : patches.padded[1] - left]
        return inside.to(input.dtype, copy=True, memory_format=_C.contiguous_format)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return Unfold.apply(grads[0], ctx.patches), None


def unfold(
    input: Tensor,
    kernel_size: _Sizes,
    dilation: _Sizes = 1,
    padding: _Sizes = 0,
    stride: _Sizes = 1,
) -> Tensor:
    """Turns each window of (N, C, H, W) into a column of (N, C * kernel area, windows)."""
    if input.ndim not in (3, 4):
        raise RuntimeError(f"unfold: expected a 3-d or 4-d input, but got {list(input.shape)}")
    patches = _Patches("unfold", input.shape[-2:], kernel_size, dilation, padding, stride)
    columns: Tensor = Unfold.apply(input, patches)
    return columns


def fold(
    input: Tensor,
    output_size: _Sizes,
    kernel_size: _Sizes,
    dilation: _Sizes = 1,
    padding: _Sizes = 0,
    stride: _Sizes = 1,
) -> Tensor:
    """Adds the columns that `unfold` makes back into an image."""
    patches = _Patches("fold", _pair(output_size), kernel_size, dilation, padding, stride)
    area = math.prod(patches.kernel)
    if (
        input.ndim not in (2, 3)
        or input.size(-2) % area
        or input.size(-1) != math.prod(patches.counts)
    ):
        raise RuntimeError(
            f"fold: {list(input.shape)} does not hold {patches.counts} windows of {patches.kernel}"
        )
    image: Tensor = Fold.apply(input, patches)
    return image
