"""Ops that write into parts of a tensor, or in place where the native op has no such form."""

from __future__ import annotations

from oneflow import _C
from oneflow._C import Tensor
from oneflow._ops._forms import add_in_place_form, axis_of, method, method_and_in_place, method_only

_EXTREMES = {"amax": True, "amin": False}


def _extremes(values: Tensor, places: Tensor, count: int, greatest: bool) -> Tensor:
    """For each of `count` places, the extreme of its values. Equal ones share the gradient."""
    # NaN sorts last, so it wins either way.
    fixed = values.detach()
    key = fixed if greatest else -fixed if fixed.is_floating_point() else ~fixed
    order = key.argsort()
    order = order[places[order].argsort()]
    ends = places.new_zeros(count).index_add_(0, places, _C.ones_like(places)).cumsum(0)
    result = fixed[order[ends - 1]]
    if not values.requires_grad:
        return result
    wins = fixed == result[places]
    zeros = _C.where(wins & fixed.isfinite(), values - fixed, 0)
    winners = result.new_zeros(count).index_add_(0, places, wins.to(result.dtype))
    return result + _C.zeros_like(result).index_add(0, places, zeros) / winners.clamp(min=1)


def _products(values: Tensor, places: Tensor, count: int) -> Tensor:
    order = places.argsort()
    places = places[order]
    sizes = places.new_zeros(count).index_add_(0, places, _C.ones_like(places))
    ranks = _C.arange(len(places), device=places.device) - (sizes.cumsum(0) - sizes)[places]
    table = values.new_ones((count, int(sizes.max()))).index_put((places, ranks), values[order])
    return table.prod(1, dtype=values.dtype)


@method_and_in_place
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """As `scatter`, but what meets in one place is reduced by sum, prod, mean, amax or amin."""
    if reduce not in ("sum", "prod", "mean", *_EXTREMES):
        raise RuntimeError(f"scatter_reduce: there is no reduction {reduce!r}")
    ones = _C.ones_like(src, dtype=_C.int64)
    arrivals = _C.zeros_like(input, dtype=_C.int64).scatter_add_(dim, index, ones)
    kept = (arrivals == 0) | include_self
    if reduce in ("sum", "mean"):
        total = input.masked_fill(~kept, 0).scatter_add(dim, index, src)
        if reduce == "sum":
            return total
        counts = arrivals + kept
        return total / counts if total.is_floating_point() else (total // counts).to(total.dtype)
    if src.dtype != input.dtype:
        raise RuntimeError(f"scatter_reduce: the source is {src.dtype}, not {input.dtype}")
    if index.numel() == 0:
        return input.clone()
    positions = _C.arange(input.numel(), device=input.device).view(input.shape)
    places = _C.cat([positions[kept], positions.gather(dim, index).flatten()])
    values = _C.cat([input[kept], src[tuple(map(slice, index.shape))].flatten()])
    if reduce == "prod":
        return _products(values, places, input.numel()).view(input.shape)
    return _extremes(values, places, input.numel(), _EXTREMES[reduce]).view(input.shape)


def _with_part_replaced(op: str, result: Tensor, part: Tensor, src: Tensor) -> Tensor:
    if part.shape != src.shape:
        raise RuntimeError(f"{op}: the source has shape {list(src.shape)}, not {list(part.shape)}")
    part.copy_(src)
    return result


@method
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of `select(dim, index)`."""
    result = input.clone()
    return _with_part_replaced("select_scatter", result, result.select(dim, index), src)


@method
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` in place of a slice along `dim`."""
    result = input.clone()
    leading = (slice(None),) * axis_of("slice_scatter", dim, input.ndim)
    return _with_part_replaced("slice_scatter", result, result[*leading, start:end:step], src)


@method_only
def fill_diagonal_(input: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """Fills the main diagonal. With `wrap`, that of a tall matrix starts again after a gap."""
    if input.ndim < 2 or (input.ndim > 2 and len({*input.shape}) > 1):
        raise RuntimeError(f"fill_diagonal_: the shape {list(input.shape)} has no main diagonal")
    for top in range(0, len(input), input.shape[1] + 1) if wrap else (0,):
        diagonal = input[top:]
        while diagonal.ndim > 1:
            diagonal = diagonal.diagonal()
        diagonal.fill_(fill_value)
    return input


for _native in (_C.addmm, _C.addmv, _C.baddbmm, _C.cumprod, _C.cumsum):
    add_in_place_form(_native)
