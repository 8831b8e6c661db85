"""A convolution whose taps are moved by learned offsets."""

from __future__ import annotations

from collections.abc import Sequence

from oneflow import _C
from oneflow._C import Tensor
from oneflow.amp import autocast
from oneflow.nn import functional
from oneflow.nn.modules.utils import _pair

Pair = int | Sequence[int]


def _sample(rows: Tensor, ys: Tensor, xs: Tensor, mask: Tensor | None, size: Pair) -> Tensor:
    """Bilinear samples of maps that are 0 outside. `ys` and `xs` are [map, tap, H, W]."""
    height, width = _pair(size)
    sides = _C.arange(2, device=ys.device)
    maps = _C.arange(len(ys), device=ys.device).view(-1, 1, 1, 1, 1, 1)

    def neighbours(at: Tensor, length: int) -> tuple[Tensor, Tensor]:
        low = at.detach().floor()
        pixels, fraction = low[..., None] + sides, at - low
        weights = _C.stack([1 - fraction, fraction], -1) * ((pixels >= 0) & (pixels < length))
        return pixels.long().clamp(0, length - 1), weights

    (lines, down), (columns, across) = neighbours(ys, height), neighbours(xs, width)
    pixels = (maps * height + lines[..., None]) * width + columns[..., None, :]
    weights = (down if mask is None else down * mask[..., None])[..., None] * across[..., None, :]
    shares = weights.reshape(-1, 4)
    sums = functional.embedding_bag(
        pixels.reshape(-1, 4), rows, mode="sum", per_sample_weights=shares
    )
    return sums.view(*ys.shape, rows.shape[1])


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """`conv2d`, with each tap at each position moved by `offset` and scaled by `mask`.

    `offset` is [N, groups * taps * 2, H, W] with pairs (down, across), and `mask` is
    [N, groups * taps, H, W], where each of those groups is an equal share of the input's channels.
    """
    shapes = f"input {list(input.shape)}, offset {list(offset.shape)}, weight {list(weight.shape)}"
    if not input.ndim == offset.ndim == weight.ndim == 4 or 0 in weight.shape:
        raise RuntimeError(f"deform_conv2d: each tensor needs 4 dimensions, but got {shapes}")
    (batch, channels, *size), (filters, per_group, *kernel) = input.shape, weight.shape
    axes = list(zip(size, kernel, _pair(stride), _pair(padding), _pair(dilation), strict=True))
    if any(s < 1 or p < 0 or d < 1 for _, _, s, p, d in axes):
        raise RuntimeError(
            f"deform_conv2d: bad stride, padding or dilation: {stride, padding, dilation}"
        )
    out = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
    taps, groups = kernel[0] * kernel[1], channels // per_group
    moved = offset.shape[1] // (2 * taps)
    if not groups or channels % per_group or filters % groups or not moved or channels % moved:
        raise RuntimeError(f"deform_conv2d: the channels do not divide into groups: {shapes}")
    for name, given, count in (("offset", offset, 2), ("mask", mask, 1)):
        if given is not None and list(given.shape) != (
            wanted := [batch, moved * taps * count, *out]
        ):
            raise RuntimeError(
                f"deform_conv2d: the {name} must be {wanted}, not {list(given.shape)}"
            )

    # Positions need more than 16 bits.
    wide = _C.promote_types(input.dtype, _C.float32)
    y_grid, x_grid = (
        _C.arange(k, device=input.device)[:, None] * d + _C.arange(n, device=input.device) * s - p
        for n, (_, k, s, p, d) in zip(out, axes, strict=True)
    )
    down, across = offset.to(wide).reshape(batch * moved, *kernel, 2, *out).unbind(3)
    ys, xs = (
        (down + y_grid[:, None, :, None]).flatten(1, 2),
        (across + x_grid[:, None]).flatten(1, 2),
    )
    rows = input.to(wide).unflatten(1, (moved, -1)).movedim(2, -1).flatten(0, 3)
    with autocast(input.device.type, enabled=False):
        samples = _sample(
            rows, ys, xs, mask if mask is None else mask.to(wide).reshape(ys.shape), size
        )
        patches = samples.movedim(-1, 1).reshape(batch, groups, per_group * taps, out[0] * out[1])
        result = weight.to(wide).reshape(groups, -1, per_group * taps) @ patches
    result = result.reshape(batch, filters, *out)
    return (result if bias is None else result + bias[:, None, None]).to(input.dtype)
