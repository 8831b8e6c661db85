"""Ops that sort, search or count."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from oneflow import _C
from oneflow._C import Tensor
from oneflow._creation import tensor
from oneflow._ops._composing import block_size, in_blocks
from oneflow._ops._forms import axis_of, float_on_cpu, method, required, whole, widened, with_out
from oneflow.autograd import Function


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


@method
def aminmax(
    input: Tensor, *, dim: int | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """The least and the greatest elements, as `min` and `max`."""
    return MinAndMax(input.amin(dim, keepdim), input.amax(dim, keepdim))


@method
def argwhere(input: Tensor) -> Tensor:
    """The position of each element that is not zero, one in a row."""
    positions: Tensor = input.nonzero()
    return positions


def places_along(input: Tensor, dim: int) -> Tensor:
    """Each element's index along `dim`, in a shape that broadcasts."""
    places = _C.arange(input.shape[dim], device=input.device)
    return places.view(len(places), *[1] * (input.ndim - dim - 1))


def _ranked(op: str, input: Tensor, dim: int, keepdim: bool, rank: Any) -> ValuesAndIndices:
    """Takes from each sorted line the element at `rank(length, count of NaNs)`, or at a number."""
    dim = axis_of(op, dim, input.ndim)
    lines = input.reshape(1) if input.ndim == 0 else input
    if lines.shape[dim] == 0:
        raise IndexError(f"{op}: dimension {dim} of {list(input.shape)} is empty")

    def formula(part: Tensor) -> Tensor:
        if isinstance(rank, int):
            ranks = part.new_full(part.narrow(dim, 0, 1).shape, rank, dtype=_C.int64)
        else:
            ranks = rank(part.shape[dim], part.isnan().sum(dim, True))
        return _C._index_at_rank(part, dim, ranks)

    # The CPU's kernel reads the lines where they lie, while a GPU may sort copies of them.
    detached = lines.detach()
    is_lean = lines.is_cpu and lines.is_floating_point() and lines.is_contiguous()
    indices = formula(detached) if is_lean else in_blocks(formula, detached, whole=[dim])
    values = lines.gather(dim, indices)
    if keepdim and input.ndim:
        return ValuesAndIndices(values, indices)
    return ValuesAndIndices(values.squeeze(dim), indices.squeeze(dim))


@method
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The `k`-th smallest elements along `dim`, and their indices."""
    length = input.size(dim) if input.ndim else 1
    if not 1 <= k <= length:
        raise RuntimeError(f"kthvalue: k must be from 1 to {length}, but is {k}")
    return _ranked("kthvalue", input, dim, keepdim, whole("kthvalue", "k", k) - 1)


class _SharedByTies(Function):
    """Returns `value`, whose gradient the elements that equal it share."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, value: Tensor) -> Tensor:
        ctx.save_for_backward(input, value)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        input, value = ctx.saved_tensors
        ties = (input == value) | (input.isnan() & value.isnan())
        return _C.where(ties, (widened(grads[0]) / ties.sum()).to(input.dtype), 0), None


def _middle(op: str, input: Tensor, dim: int | None, keepdim: bool, rank: Any) -> Any:
    if dim is not None:
        return _ranked(op, input, dim, keepdim, rank)
    if input.numel() == 0:
        return input.new_full((), math.nan)
    value = _ranked(op, input.detach().flatten(), 0, False, rank).values
    return _SharedByTies.apply(input, value)


@method
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower median of all elements, or those along `dim` with their indices. NaN wins."""

    def rank(length: int, nans: Tensor) -> Tensor:
        return _C.where(nans > 0, length - nans, (length - 1) // 2)

    return _middle("median", input, dim, keepdim, rank)


@method
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """As `median`, of the elements that are not NaN."""

    def rank(length: int, nans: Tensor) -> Tensor:
        return (length - 1 - nans).clamp(min=0) // 2

    return _middle("nanmedian", input, dim, keepdim, rank)


def _quantiles(
    op: str, input: Tensor, q: float | Tensor, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    if input.dtype not in (_C.float32, _C.float64) or input.numel() == 0:
        raise RuntimeError(f"{op}: expected a float32 or float64 tensor that is not empty")
    levels = q if isinstance(q, Tensor) else tensor(q, dtype=input.dtype, device="cpu")
    if levels.ndim > 1:
        raise RuntimeError(f"{op}: q must be a number or a vector, not {list(levels.shape)}")
    inside = ((levels >= 0) & (levels <= 1)).all()
    levels = levels * required(op, inside, "q must be from 0 to 1")
    roundings = {"lower": _C.floor, "higher": _C.ceil, "nearest": _C.round}
    if interpolation not in (*roundings, "linear", "midpoint"):
        raise RuntimeError(f"{op}: there is no interpolation {interpolation!r}")
    dim = None if dim is None else axis_of(op, dim, input.ndim)
    of_all = dim is None or input.ndim == 0
    lines = (input.flatten() if of_all else input.movedim(dim or 0, -1)).sort().values
    last = lines.shape[-1] - 1
    fractions = levels.to(input.device).reshape(-1)
    if op == "nanquantile":
        ranks = fractions * (last - lines.isnan().sum(-1, True)).clamp(min=0)
    else:
        ranks = _C.where(lines[..., -1:].isnan(), last, fractions * last)
    below = roundings.get(interpolation, _C.floor)(ranks.detach())
    result = lines.gather(-1, below.long())
    if interpolation not in roundings:
        above = lines.gather(-1, ranks.detach().ceil().long())
        result = result.lerp(above, 0.5 if interpolation == "midpoint" else ranks - below)
    shape = [1] * input.ndim if of_all else list(input.shape)
    if not of_all:
        shape[dim or 0] = 1
    return result.movedim(-1, 0).reshape((*levels.shape, *(shape if keepdim else lines.shape[:-1])))


@method
@float_on_cpu
def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The `q`-th quantiles. Those for a vector of `q` lie along a new first dimension."""
    return _quantiles("quantile", input, q, dim, keepdim, interpolation)


@method
@float_on_cpu
def nanquantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """As `quantile`, of the elements that are not NaN."""
    return _quantiles("nanquantile", input, q, dim, keepdim, interpolation)


@with_out
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in its sorted row: before its equals, or with `right` after."""
    if side not in (None, "left", "right") or (side == "left" and right):
        raise RuntimeError(f"searchsorted: side={side!r} does not go with right={right}")
    rows = sorted_sequence.detach()
    dtype = _C.result_type(rows, input)
    values = input if isinstance(input, Tensor) else tensor(input, dtype=dtype, device=rows.device)
    if rows.ndim == 0 or (rows.ndim > 1 and rows.shape[:-1] != values.shape[:-1]):
        raise RuntimeError(
            f"searchsorted: rows of shape {list(rows.shape)} do not fit values of shape "
            f"{list(values.shape)}"
        )
    if sorter is not None and sorter.shape != rows.shape:
        raise RuntimeError(
            f"searchsorted: a sorter {list(sorter.shape)} does not fit rows {list(rows.shape)}"
        )
    rows = (rows if sorter is None else rows.gather(-1, sorter)).to(dtype)
    height = math.prod(rows.shape[:-1])
    width = values.shape[-1] if rows.ndim > 1 else values.numel()
    matrices = rows.reshape(height, rows.shape[-1]), values.to(dtype).reshape(height, width)
    return _C._search_sorted(*matrices, right or side == "right", out_int32).view(values.shape)


@with_out
def bucketize(
    input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """The bucket of each value, between sorted `boundaries`."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: the boundaries have {boundaries.ndim} dimensions, not 1")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@with_out
def isin(
    elements: Tensor | float,
    test_elements: Tensor | float,
    *,
    assume_unique: bool = False,
    invert: bool = False,
) -> Tensor:
    """Whether each element is among `test_elements`. `assume_unique` is a speed hint."""
    if not isinstance(test_elements, Tensor):
        found = _C.eq(elements, test_elements)
    elif not isinstance(elements, Tensor):
        # The number must not wrap to a short integer.
        known = test_elements if test_elements.is_floating_point() else test_elements.long()
        found = (known == elements).any()
    elif test_elements.numel() <= 16:
        pairs = elements.detach().unsqueeze(-1), test_elements.detach().flatten()
        dtype = _C.result_type(*pairs)
        found = in_blocks(lambda x, y: (x.to(dtype) == y.to(dtype)).any(-1), *pairs, whole=[-1])
    else:
        known = test_elements.detach().flatten().to(_C.result_type(elements, test_elements))
        known = known.sort().values
        # A NaN would mislead the search.
        bounds = (
            known.nan_to_num(math.inf, math.inf, -math.inf) if known.is_floating_point() else known
        )

        def formula(part: Tensor) -> Tensor:
            return known[searchsorted(bounds, part).clamp_(max=len(known) - 1)] == part

        found = in_blocks(formula, elements.detach().to(known.dtype))
    return ~found if invert else found


def _marked(items: Tensor, marks: Tensor) -> Tensor:
    """`items[marks]`, whose positions would take more memory than it does."""
    size = block_size(items)
    if items.is_cuda and items.ndim == 1 and not items.is_global:
        return items.masked_select(marks)
    if len(items) <= size or not items.is_cpu or items.is_global:
        return items.index_select(0, marks.nonzero().flatten())
    result, start = items.new_empty((int(marks.count_nonzero()), *items.shape[1:])), 0
    for part, chosen in zip(items.split(size), marks.split(size), strict=True):
        part = _marked(part, chosen)
        result[start : start + len(part)] = part
        start += len(part)
    return result


def _runs(input: Tensor, dim: int | None, ordered: bool, inverse: bool, counts: bool) -> Any:
    """Merges equal neighbours along `dim`, after sorting if `ordered`."""
    items = input.detach().flatten() if dim is None else input.detach().movedim(dim, 0)
    length = len(items)
    width = math.prod(items.shape[1:])
    order = None
    if ordered and dim is None:
        items, order = items.sort() if inverse else (_C._sorted_values(items), None)
    elif ordered:
        order = _C.arange(length, device=input.device)
        # The sort is stable, so the first column decides last.
        for column in reversed(items.reshape(length, width).unbind(1)):
            order = order[column[order].argsort()]
        items = items[order]
    is_first = _C.ones(length, dtype=_C.bool, device=input.device)
    differs = items[1:] != items[:-1]
    is_first[1:] = differs if dim is None else differs.reshape(max(length - 1, 0), width).any(1)
    del differs
    starts = is_first.nonzero().flatten() if counts else None
    kept = _marked(items, is_first) if starts is None else items.index_select(0, starts)
    results = [kept.movedim(0, dim or 0).contiguous()]
    del items, kept
    if inverse:
        runs = is_first.cumsum(0).sub_(1)
        runs = runs if order is None else _C.empty_like(order).index_copy_(0, order, runs)
        results.append(runs.reshape(input.shape) if dim is None else runs)
    if starts is not None:
        results.append(_C.cat([starts, starts.new_full((1,), length)])[1:] - starts)
    return tuple(results) if inverse or counts else results[0]


@method
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always sorted."""
    return _runs(input, dim, True, return_inverse, return_counts)


@method
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal elements, or of equal slices along `dim`."""
    return _runs(input, dim, False, return_inverse, return_counts)


@method
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each whole number occurs, or the sum of its `weights`."""
    if input.is_floating_point():
        raise NotImplementedError(f"bincount: cannot count {input.dtype} values")
    least, most = _C.stack(aminmax(input)).tolist() if input.numel() else (0, -1)
    if input.ndim != 1 or whole("bincount", "minlength", minlength) < 0 or least < 0:
        raise RuntimeError("bincount: expected a vector and a minlength with nothing negative")
    length = max(most + 1, minlength)
    if weights is None or (weights.shape == input.shape and not len(input)):
        return _C._count_bins(input, length)
    if weights.shape != input.shape:
        raise RuntimeError(f"bincount: {list(weights.shape)} weights for {len(input)} values")
    dtype = _C.float32 if weights.dtype is _C.float32 else _C.float64
    result, size = weights.new_zeros(length, dtype=dtype), block_size(input)
    for numbers, terms in zip(input.split(size), weights.detach().split(size), strict=True):
        result.index_add_(0, numbers.long(), terms.to(dtype))
    return result


@method
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts in equal bins from `min` to `max`; if those are equal, over all the values."""
    if bins <= 0 or not (min == max or -math.inf < min < max < math.inf):
        raise RuntimeError(f"histc: cannot divide [{min}, {max}] into {bins} bins")
    if min == max and input.numel():
        ends = _C.stack(aminmax(input.detach())).double()
        ends = ends * required("histc", ends.isfinite().all(), "the values must be finite")
        ends = ends + (ends[0] == ends[1]) * _C.arange(-1, 2, 2, device=input.device)
    else:
        ends = _C.stack([input.new_full((), end, dtype=_C.float64) for end in (min, max)])
    return _C._count_bins(input, bins, ends).to(input.dtype)
