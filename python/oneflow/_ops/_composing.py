"""Makes a composition behave as one kernel would: it rounds once, and keeps no temporaries.

An op checks its arguments and makes autocast's casts, and then hands its formula to one of these:

- `rounded_once` gives the formula float32 in place of 16-bit floats, and rounds what it returns.
  The gradient passes through the same two casts, so it too is rounded once.
- `in_blocks` does that for one block of a large result at a time. Only the inputs are saved, and
  the backward pass computes each block again. So a formula may have any number of steps, or
  broadcast to far more elements than it returns, and still need little memory beside its result.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from oneflow import _C
from oneflow._C import Tensor
from oneflow._ops._forms import NARROW, widened, without_autocast
from oneflow.autograd import Function, enable_grad, grad

# It takes tensors, or None for an absent one. If it returns a tuple of tensors and not one, so do
# the functions here.
Formula = Callable[..., Any]
_Block = tuple[slice, ...]

# Elements in a block: enough that a step takes longer to run than Python takes to submit it.
_PER_THREAD, _ON_GPU = 1 << 17, 1 << 24
_REDUCTIONS = {"none": None, "sum": _C.sum, "mean": _C.mean}


def _promoted(tensors: Sequence[Tensor | None]) -> _C.dtype:
    floats = [t for t in tensors if t is not None and t.is_floating_point()]
    deciding = [t for t in floats if t.ndim] or floats
    return functools.reduce(_C.promote_types, (t.dtype for t in deciding))


def _rounded(result: Any, dtype: _C.dtype | None) -> Any:
    if isinstance(result, tuple):
        return tuple(_rounded(part, dtype) for part in result)
    return result.to(dtype) if dtype is not None and result.is_floating_point() else result


def _is_narrow(tensors: Sequence[Tensor | None]) -> bool:
    for tensor in tensors:  # noqa: SIM110 (a generator would take longer than a small op)
        if tensor is not None and tensor.dtype in NARROW:
            return True
    return False


def _widely(formula: Formula, tensors: Sequence[Any]) -> Any:
    with without_autocast(tensors[0]):
        return formula(*[t if t is None else widened(t) for t in tensors])


def rounded_once(formula: Formula, *tensors: Any, dtype: _C.dtype | None = None) -> Tensor:
    """Floating-point results have `dtype`, which by default is that of the tensors' sum."""
    narrow = _is_narrow(tensors)
    autocast = _C._autocast_enabled("cuda" if tensors[0].is_cuda else "cpu")
    result: Tensor = _widely(formula, tensors) if narrow or autocast else formula(*tensors)
    if narrow or dtype is not None:
        result = _rounded(result, dtype or _promoted(tensors))
    return result


def block_size(like: Tensor) -> int:
    """How many elements to work on at a time, on the tensor's device."""
    return _ON_GPU if like.is_cuda else _PER_THREAD * _C.get_num_threads()


class _Plan(NamedTuple):
    formula: Formula
    reduction: str
    dtype: _C.dtype | None
    # Of the broadcast tensors.
    shape: list[int]
    # The length of a block along each dimension that is cut, outermost in memory first.
    steps: dict[int, int]

    def blocks(self) -> Iterator[_Block]:
        block = [slice(None)] * len(self.shape)
        starts = (range(0, self.shape[dim], step) for dim, step in self.steps.items())
        for corner in itertools.product(*starts):
            for (dim, step), start in zip(self.steps.items(), corner, strict=True):
                block[dim] = slice(start, start + step)
            yield tuple(block)

    def is_shared(self, tensor: Tensor) -> bool:
        """Whether several blocks read the same elements of it."""
        sizes = _aligned(tensor, len(self.shape))
        return any(sizes[dim] == 1 for dim in self.steps)

    def blank_for(self, part: Tensor, tensors: Sequence[Tensor | None]) -> Tensor:
        """The whole result that `part` belongs to."""
        shape = [self.shape[d] if d in self.steps else size for d, size in enumerate(part.shape)]
        dtype = self.dtype if self.dtype is not None and part.is_floating_point() else part.dtype
        for tensor in tensors:
            if tensor is not None and list(tensor.shape) == shape == self.shape:
                return _C.empty_like(tensor, dtype=dtype)
        return part.new_empty(shape, dtype=dtype)


def _aligned(tensor: Tensor, rank: int) -> tuple[int, ...]:
    return (1,) * (rank - tensor.ndim) + tuple(tensor.shape)


def _part(tensor: Tensor | None, block: _Block) -> Any:
    if tensor is None or tensor.ndim == 0:
        return tensor
    cuts = zip(block[len(block) - tensor.ndim :], tensor.shape, strict=True)
    return tensor[tuple(cut if size > 1 else slice(None) for cut, size in cuts)]


def _as_tuple(result: Any) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def _reduced(formula: Formula, reduction: str) -> Formula:
    reduce: Any = _REDUCTIONS[reduction]
    return formula if reduce is None else lambda *tensors: reduce(formula(*tensors))


def _gradients(results: Sequence[Tensor], sources: Sequence[Tensor], seeds: Sequence[Any]) -> Any:
    """None for a source that they do not depend on."""
    pairs = [
        (result, seed.to(result.dtype).expand(result.shape))
        for result, seed in zip(results, seeds, strict=True)
        if result.requires_grad and seed is not None
    ]
    if not pairs:
        return [None] * len(sources)
    roots, weights = zip(*pairs, strict=True)
    return grad(roots, sources, weights, create_graph=_C.is_grad_enabled(), allow_unused=True)


class Blockwise(Function):
    @staticmethod
    def forward(ctx: Any, plan: _Plan, *tensors: Tensor | None) -> Any:
        ctx.plan, ctx.count = plan, 0
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        results: list[Tensor] = []
        for block in plan.blocks():
            parts = _widely(plan.formula, [_part(t, block) for t in tensors])
            if plan.reduction != "none":
                results.append(parts.sum())
                ctx.count += parts.numel()
                continue
            results = results or [plan.blank_for(part, tensors) for part in _as_tuple(parts)]
            for result, part in zip(results, _as_tuple(parts), strict=True):
                result[block[: result.ndim]].copy_(part)
        if plan.reduction == "none":
            return tuple(results) if isinstance(parts, tuple) else results[0]
        with without_autocast(parts):
            total = _C.stack(results).sum()
        return _rounded(total / ctx.count if plan.reduction == "mean" else total, plan.dtype)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        plan, tensors = ctx.plan, ctx.saved_tensors
        wanted = [i for i, wants in enumerate(ctx.needs_input_grad[1:]) if wants]
        if _C.is_grad_enabled():
            # One input may have been computed from another. Its view has not.
            tensors = [t if t is None else t.view_as(t) for t in tensors]
            results = _as_tuple(_widely(_reduced(plan.formula, plan.reduction), tensors))
            sources = [tensors[i] for i in wanted]
            found = dict(zip(wanted, _gradients(results, sources, grads), strict=True))
            return None, *map(found.get, range(len(tensors)))

        if plan.reduction == "mean" and grads[0] is not None:
            grads = (widened(grads[0]) / ctx.count,)
        found = {}
        for block in plan.blocks():
            parts: list[Any] = [
                t if t is None else widened(_part(t.detach(), block)) for t in tensors
            ]
            sources = [parts[i].requires_grad_() for i in wanted]
            with enable_grad():
                results = _as_tuple(_widely(plan.formula, parts))
            seeds = [g if g is None else g[block[: g.ndim]] for g in grads]
            for i, share in zip(wanted, _gradients(results, sources, seeds), strict=True):
                if share is None:
                    continue
                if not plan.is_shared(tensors[i]):
                    if i not in found:
                        found[i] = _C.empty_like(tensors[i])
                    _part(found[i], block).copy_(share)
                    continue
                if i not in found:
                    found[i] = _C.zeros_like(tensors[i], dtype=share.dtype)
                _part(found[i], block).add_(share)
        return None, *map(found.get, range(len(tensors)))


def _cut(
    tensors: Sequence[Tensor], whole: Sequence[int], cost: int | None
) -> tuple[list[int], dict[int, int]] | None:
    """A `_Plan`'s shape and steps; None if the tensors are small, or not to be cut."""
    rank = max(t.ndim for t in tensors)
    shapes = [_aligned(t, rank) for t in tensors]
    shape = [max(sizes) for sizes in zip(*shapes, strict=True)]
    kept = {dim % rank for dim in whole} if rank else set()
    dims = [dim for dim in range(rank) if dim not in kept]
    line = max(math.prod(sizes[dim] for dim in kept) for sizes in shapes)
    size = max(line if cost is None else cost, 1)
    largest = max(tensors, key=Tensor.numel)
    if (
        size * math.prod(shape[dim] for dim in dims) <= block_size(largest)
        # What does not broadcast is left for the formula to refuse.
        or any(sizes[dim] not in (1, shape[dim]) for sizes in shapes for dim in dims)
        or any(t.is_meta or t.is_global or not t.numel() for t in tensors)
    ):
        return None
    if list(largest.shape) == shape:
        dims.sort(key=largest.stride, reverse=True)
    budget = max(block_size(largest), largest.numel() // 32, line)
    steps = {}
    for dim in reversed(dims):
        steps[dim] = min(max(budget // size, 1), shape[dim])
        size *= steps[dim]
    return shape, {dim: steps[dim] for dim in dims if steps[dim] < shape[dim]}


def _may_be_large(tensors: Sequence[Tensor | None], cost: int) -> bool:
    """Quick, since every small call pays for it."""
    bound, previous = cost, None
    for tensor in tensors:
        if tensor is None:
            continue
        grown = bound * tensor.numel()
        if grown <= _PER_THREAD or previous is None or tensor.shape != previous.shape:
            bound = grown
        previous = tensor
    return bound > _PER_THREAD


def in_blocks(
    formula: Formula,
    *tensors: Any,
    whole: Sequence[int] = (),
    cost: int | None = None,
    reduction: str = "none",
    dtype: _C.dtype | None = None,
    recompute: bool = True,
    lean: bool = False,
) -> Tensor:
    """`rounded_once`, for a formula that treats alike all the positions that the tensors broadcast
    to, except along the dimensions in `whole`, where they need not broadcast.

    Its results have the other dimensions in their places. `cost` is how many elements a position
    counts as; by default, as many as lie along `whole`. The "sum" or "mean" of the one result may
    be returned in its place.

    Without `recompute`, a call that needs a gradient is cut only if it has 16-bit floats, and then
    saves copies. That is faster for a formula that saves little, and lets the program go on to
    change the inputs in place.

    A `lean` formula has at most one temporary of its result's size. It is cut only if it has 16-bit
    floats, whose copies would be larger.
    """
    if (not lean or _is_narrow(tensors)) and _may_be_large(tensors, cost or 1):
        present = [t for t in tensors if t is not None]
        narrow = _is_narrow(present)
        spared = not recompute and _C.is_grad_enabled() and any(t.requires_grad for t in present)
        if (narrow or not spared) and (cut := _cut(present, whole, cost)) is not None:
            plan = _Plan(
                formula, reduction, dtype or (_promoted(present) if narrow else None), *cut
            )
            saved = [t.clone() if spared and t is not None else t for t in tensors]
            result: Tensor = Blockwise.apply(plan, *saved)
            return result
    return rounded_once(_reduced(formula, reduction), *tensors, dtype=dtype)


def widened_in_blocks(
    formula: Formula,
    *tensors: Any,
    whole: Sequence[int] = (),
    dtype: _C.dtype | None = None,
    recompute: bool = False,
) -> Tensor:
    """`rounded_once`, but the CPU takes 16-bit floats in blocks. On a GPU, fusion saves copies."""
    if not tensors[0].is_cpu:
        return rounded_once(formula, *tensors, dtype=dtype)
    return in_blocks(formula, *tensors, whole=whole, dtype=dtype, recompute=recompute, lean=True)


def float_on_gpu(input: Tensor) -> Tensor:
    """For the ops that autocast runs in float32 only there."""
    return _C._autocast_float(input) if input.is_cuda else input


def with_zero_curvature(input: Tensor) -> Tensor:
    """For a piecewise linear formula, whose gradient can then be differentiated again."""
    return _C._with_zero_curvature(input) if input.requires_grad and not input.is_global else input
