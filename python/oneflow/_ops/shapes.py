"""Ops that cut, join and rearrange tensors."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow._creation import placed
from oneflow._ops._composing import block_size, in_blocks, widened_in_blocks
from oneflow._ops._forms import (
    axis_of,
    format_of,
    method,
    method_and_in_place,
    method_only,
    whole,
    with_out,
)

# As for `split` and `chunk`.
_MAX_PIECES = 2**24


@method
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Makes `k` quarter turns from the first of `dims` towards the second."""
    rank, k = input.ndim, whole("rot90", "k", k)
    if (
        len(dims) != 2
        or not all(-rank <= d < rank for d in dims)
        or (dims[0] - dims[1]) % rank == 0
    ):
        raise RuntimeError(f"rot90: {list(dims)} are not two dimensions of {list(input.shape)}")
    if k % 2 == 0:
        return input.flip(dims) if k % 4 else input.clone(memory_format=_C.contiguous_format)
    return input.flip(dims[1] if k % 4 == 1 else dims[0]).transpose(dims[0], dims[1])


def _need_rank(op: str, input: Tensor, least: int) -> None:
    if input.ndim < least:
        raise RuntimeError(f"{op}: needs {least} or more dimensions, but got {list(input.shape)}")


@method
def flipud(input: Tensor) -> Tensor:
    """Reverses the first dimension."""
    _need_rank("flipud", input, 1)
    return input.flip(0)


@method
def fliplr(input: Tensor) -> Tensor:
    """Reverses the second dimension."""
    _need_rank("fliplr", input, 2)
    return input.flip(1)


@method
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of the given lengths along `dim`."""
    return input.split(list(split_sizes), dim)


@method
def tensor_split(
    input: Tensor,
    indices_or_sections: int | Sequence[int] | Tensor | None = None,
    dim: int = 0,
    *,
    indices: Sequence[int] | None = None,
    sections: int | None = None,
) -> tuple[Tensor, ...]:
    """Views along `dim`: so many of nearly equal length, or those between the indices."""
    _need_rank("tensor_split", input, 1)
    given = [cuts for cuts in (indices_or_sections, indices, sections) if cuts is not None]
    if len(given) != 1:
        raise TypeError("tensor_split: give either the indices or the number of sections")
    cuts = given[0]
    cuts = cuts.tolist() if isinstance(cuts, Tensor) else cuts
    if isinstance(cuts, int):
        if not 0 < cuts <= _MAX_PIECES:
            raise RuntimeError(f"tensor_split: cannot make {cuts} pieces: the limit is 2^24")
        least, longer = divmod(input.size(dim), cuts)
        return input.split([least + (i < longer) for i in range(cuts)], dim)
    cuts = [whole("tensor_split", "each index", cut) for cut in cuts]
    leading = (slice(None),) * axis_of("tensor_split", dim, input.ndim)
    return tuple(input[*leading, slice(*ends)] for ends in itertools.pairwise([0, *cuts, None]))


def _at_least(tensors: tuple[Any, ...], lift: Callable[[Tensor], Tensor]) -> Any:
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return lift(tensors[0])
    return tuple(map(lift, tensors[0] if len(tensors) == 1 else tensors))


def atleast_1d(*tensors: Any) -> Any:
    """Each tensor with at least one dimension."""
    return _at_least(tensors, lambda t: t if t.ndim else t[None])


def atleast_2d(*tensors: Any) -> Any:
    """Each tensor with at least two dimensions. A vector becomes a row."""
    return _at_least(tensors, lambda t: t if t.ndim > 1 else atleast_1d(t)[None])


def atleast_3d(*tensors: Any) -> Any:
    """Each tensor with at least three dimensions. A matrix gets a last one."""
    return _at_least(tensors, lambda t: t if t.ndim > 2 else atleast_2d(t)[..., None])


@with_out
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along the third dimension."""
    return _C.cat([atleast_3d(t) for t in tensors], 2)


@with_out
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along the second dimension, with vectors as columns."""
    return _C.cat([t if t.ndim > 1 else t.reshape(t.numel(), 1) for t in tensors], 1)


def broadcast_shapes(*shapes: int | Sequence[int]) -> _C.Size:
    """The shape that tensors of these shapes broadcast to."""
    backwards = [[shape] if isinstance(shape, int) else shape[::-1] for shape in shapes]
    result = []
    for sizes in itertools.zip_longest(*backwards, fillvalue=1):
        if len(others := {*sizes} - {1}) > 1 or min(sizes) < 0:
            raise RuntimeError(f"broadcast_shapes: {shapes} do not broadcast")
        result.append(others.pop() if others else 1)
    return _C.Size(result[::-1])


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Every choice of one element from each vector, one in a row."""
    if any(t.ndim != 1 for t in tensors):
        raise RuntimeError("cartesian_prod: expected vectors")
    if len(tensors) == 1:
        return tensors[0]
    return _C.stack([grid.flatten() for grid in _C.meshgrid(tensors, indexing="ij")], 1)


@method
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The differences of neighbours along `dim`, taken `n` times."""
    _need_rank("diff", input, 1)
    if whole("diff", "n", n) < 0:
        raise RuntimeError(f"diff: n must not be negative, but is {n}")
    if n == 0:
        return input.clone()
    parts = [part for part in (prepend, input, append) if part is not None]

    def formula(result: Tensor) -> Tensor:
        for _ in range(min(n, result.size(dim))):
            length = result.size(dim) - 1
            later, earlier = result.narrow(dim, 1, length), result.narrow(dim, 0, length)
            result = later ^ earlier if result.dtype == _C.bool else later - earlier
        return result

    joined = _C.cat(parts, dim) if len(parts) > 1 else input
    return formula(joined) if n == 1 else widened_in_blocks(formula, joined, whole=[dim])


@method
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices of zeros, with the last dimension of `input` on a diagonal."""
    side = input.size(-1) + abs(offset)
    shape = list(input.shape[:-1])
    for dim in sorted(axis_of("diag_embed", d, input.ndim + 1) for d in (dim1, dim2)):
        shape.insert(dim, side)
    result = input.new_zeros(shape)
    result.diagonal(offset, dim1, dim2).copy_(input)
    return result


def _up_to_diagonal(rows: int, columns: int, offset: int) -> int:
    """How many elements of a matrix lie on or under a diagonal."""

    def in_rows_up_to(longest: int) -> int:
        growing = min(max(longest, 0), columns)
        return growing * (growing + 1) // 2 + max(longest - growing, 0) * columns

    return in_rows_up_to(rows + offset) - in_rows_up_to(offset)


def _triangle(
    op: str, rows: int, columns: int, offset: int, dtype: _C.dtype, device: Any
) -> Tensor:
    """Adds up the steps from each position to the next. Their number is known without a wait."""
    rows, columns = whole(op, "row", rows), whole(op, "col", columns)
    offset = min(max(whole(op, "offset", offset), -rows), columns)
    if rows < 0 or columns < 0:
        raise RuntimeError(f"{op}: a matrix cannot have {rows} rows and {columns} columns")
    if is_lower := op == "tril_indices":
        top, bottom, count = max(-offset, 0), rows, _up_to_diagonal(rows, columns, offset)
    else:
        top, bottom = 0, min(rows, columns - offset)
        count = rows * columns - _up_to_diagonal(rows, columns, offset - 1)
    if count == 0:
        return _C.empty(2, 0, dtype=dtype, device=device)
    diagonal = _C.arange(top + offset, bottom + offset, device=device)
    firsts = _C.zeros_like(diagonal) if is_lower else diagonal.clamp(min=0)
    lengths = (diagonal + 1).clamp(max=columns) if is_lower else columns - firsts
    starts = lengths[:-1].cumsum(0)
    steps = _C.arange(2, device=device)[:, None].repeat(1, count)
    steps[0, 0], steps[1, 0] = top, firsts[0]
    steps[0, starts] = 1
    steps[1, starts] = firsts.diff() - lengths[:-1] + 1
    return steps.cumsum(1).to(dtype)


def tril_indices(
    row: int,
    col: int,
    offset: int = 0,
    *,
    dtype: _C.dtype = _C.int64,
    device: Any = None,
    placement: _C.placement | None = None,
    sbp: _C.sbp | Sequence[_C.sbp] | None = None,
) -> Tensor:
    """The rows and the columns of a matrix's lower triangle."""
    positions = _triangle("tril_indices", row, col, offset, dtype, device)
    return placed(positions, device, placement, sbp)


def triu_indices(
    row: int,
    col: int,
    offset: int = 0,
    *,
    dtype: _C.dtype = _C.int64,
    device: Any = None,
    placement: _C.placement | None = None,
    sbp: _C.sbp | Sequence[_C.sbp] | None = None,
) -> Tensor:
    """The rows and the columns of a matrix's upper triangle."""
    positions = _triangle("triu_indices", row, col, offset, dtype, device)
    return placed(positions, device, placement, sbp)


@method
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """As `gather`, with the other dimensions broadcast. Without `dim`, both are flattened."""
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    if input.ndim != indices.ndim:
        raise RuntimeError(f"take_along_dim: {input.ndim}-d input, but {indices.ndim}-d indices")
    dim = axis_of("take_along_dim", dim, input.ndim)
    shape = list(
        broadcast_shapes(*((*t.shape[:dim], 1, *t.shape[dim + 1 :]) for t in (input, indices)))
    )
    shape[dim] = -1
    indices = _C.where(indices < 0, indices + input.shape[dim], indices)
    return input.expand(shape).gather(dim, indices.expand(shape))


@method_and_in_place
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Puts the elements of `source`, in order, where `mask` is true."""
    if mask.dtype != _C.bool or source.dtype != input.dtype:
        raise RuntimeError(
            f"masked_scatter: expected a bool mask and a {input.dtype} source, but got "
            f"{mask.dtype} and {source.dtype}"
        )
    input, mask = _C.broadcast_tensors(input, mask)
    # In parts, because a mask becomes a list of int64 positions.
    parts, masks = (t.flatten().split(block_size(input)) for t in (input, mask))
    last = masks[-1].nonzero().flatten()
    counts = [*(int(each.sum()) for each in masks[:-1]), len(last)]
    if (count := sum(counts)) > source.numel():
        raise RuntimeError(f"masked_scatter: {source.numel()} elements for {count} places")
    # The gradient of each of several slices would be as large as the source.
    *sources, end, _ = source.flatten().split([*counts, source.numel() - count])
    filled = [
        part.index_copy(0, each.nonzero().flatten(), values)
        for part, each, values in zip(parts[:-1], masks[:-1], sources, strict=True)
    ]
    filled.append(parts[-1].index_copy(0, last, end))
    return (_C.cat(filled) if len(filled) > 1 else filled[0]).view(input.shape)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turns (..., C * r * r, H, W) into (..., C, H * r, W * r)."""
    _need_rank("pixel_shuffle", input, 3)
    *batch, channels, height, width = input.shape
    r = upscale_factor
    if r <= 0 or channels % (r * r):
        raise RuntimeError(f"pixel_shuffle: {channels} channels do not fill blocks of {r} x {r}")
    blocks = input.unflatten(-3, (channels // (r * r), r, r)).movedim((-4, -3), (-3, -1))
    return _image(input, blocks, (*batch, channels // (r * r), height * r, width * r))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Turns (..., C, H * r, W * r) into (..., C * r * r, H, W)."""
    _need_rank("pixel_unshuffle", input, 3)
    *batch, channels, height, width = input.shape
    r = downscale_factor
    if r <= 0 or height % r or width % r:
        raise RuntimeError(f"pixel_unshuffle: blocks of {r} x {r} do not tile {height} x {width}")
    blocks = input.reshape((*batch, channels, height // r, r, width // r, r))
    shape = *batch, channels * r * r, height // r, width // r
    return _image(input, blocks.movedim((-3, -1), (-4, -3)), shape)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves `groups` runs of channels."""
    _need_rank("channel_shuffle", input, 3)
    if groups <= 0 or input.shape[1] % groups:
        raise RuntimeError(f"channel_shuffle: {input.shape[1]} channels make no {groups} groups")
    runs = input.unflatten(1, (groups, input.shape[1] // groups))
    return _image(input, runs.transpose(1, 2), input.shape)


def _image(like: Tensor, view: Tensor, shape: Sequence[int]) -> Tensor:
    """A copy of `view` in that shape. On the CPU it has the memory format of `like`."""
    result = _dense(view).view(shape)
    return result.contiguous(memory_format=format_of(like)) if like.is_cpu else result


def _dense(view: Tensor) -> Tensor:
    return view.clone(memory_format=_C.contiguous_format)


def _split_evenly(
    op: str, input: Tensor, cuts: int | Sequence[int], dim: int
) -> tuple[Tensor, ...]:
    if isinstance(cuts, int) and (cuts <= 0 or input.shape[dim] % cuts):
        raise RuntimeError(f"{op}: {input.shape[dim]} slices make no {cuts} equal sections")
    return tensor_split(input, cuts, dim)


@method_only
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along the second dimension, or a vector's only one. Sections must be equal."""
    _need_rank("hsplit", input, 1)
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1))


@method_only
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along the first dimension. Sections must be equal."""
    _need_rank("vsplit", input, 2)
    return _split_evenly("vsplit", input, indices_or_sections, 0)


@method_only
def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` along the third dimension. Sections must be equal."""
    _need_rank("dsplit", input, 3)
    return _split_evenly("dsplit", input, indices_or_sections, 2)


@method
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A copy of what `narrow` gives."""
    return _dense(input.narrow(dim, start, length))


@method_only
def adjoint(input: Tensor) -> Tensor:
    """The conjugates, with the last two dimensions swapped."""
    return input.mH


@method_only
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix of zeros, with all the elements on a diagonal."""
    return diag_embed(input.flatten(), offset)


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix of zeros, with the given matrices down its diagonal."""
    if any(t.ndim > 2 for t in tensors):
        raise RuntimeError("block_diag: a block has more than two dimensions")
    # As in arithmetic, a 0-d block widens the dtype only from integers to floats, and the like.
    dtypes = [{t.dtype for t in tensors if bool(t.ndim) == has_dims} for has_dims in (True, False)]
    of_blocks, of_numbers = (functools.reduce(_C.promote_types, each, _C.bool) for each in dtypes)
    dtype = _C.result_type(_C.empty(0, dtype=of_blocks), _C.empty((), dtype=of_numbers))
    blocks = [atleast_2d(t).to(dtype) for t in tensors] or [_C.empty(1, 0)]
    edges = [0, *itertools.accumulate(block.shape[1] for block in blocks)]
    margins = ((left, edges[-1] - right) for left, right in itertools.pairwise(edges))
    return _C.cat([_C.pad(block, margin) for block, margin in zip(blocks, margins, strict=True)])


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Every choice of `r` elements of a vector, one in a row."""
    if input.ndim != 1 or not 0 <= whole("combinations", "r", r) < 2**31:
        raise RuntimeError(f"combinations: cannot choose {r} elements of {list(input.shape)}")
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    choices = input.new_tensor(list(choose(range(len(input)), r)), dtype=_C.int64)
    return input[choices.view(-1, r)] if r else input.new_empty(0)


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """For each dimension of `shape`, the coordinates of positions that count all its elements."""
    if indices.is_floating_point() or indices.dtype is _C.bool:
        raise TypeError(f"unravel_index: expected integers, but got {indices.dtype}")
    sizes = [shape] if isinstance(shape, int) else list(shape)
    if any(whole("unravel_index", "each size", size) < 0 for size in sizes):
        raise ValueError(f"unravel_index: the shape {sizes} has a negative size")
    return tuple(indices.long() // math.prod(sizes[d + 1 :]) % size for d, size in enumerate(sizes))


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The first `N` powers of each element, one element in a row."""
    if x.ndim != 1 or (N or 0) < 0:
        raise RuntimeError(f"vander: cannot take {N} powers of {list(x.shape)}")
    exponents = _C.arange(len(x) if N is None else N, device=x.device)

    def powers(column: Tensor) -> Tensor:
        rising = _C.where(exponents > 0, column, column.new_ones(())).cumprod(1)
        return rising if increasing else rising.flip(1)

    return in_blocks(powers, x[:, None], whole=[1], cost=len(exponents))


row_stack = _C.vstack
