"""Cutting a step's inputs into micro-batches, and joining their results."""

from __future__ import annotations

from oneflow import _C, sbp
from oneflow._C import Tensor


def _with_whole_rows(tensor: Tensor) -> Tensor:
    """Splits the longest other axis in place of axis 0, so that no rank holds the whole batch."""
    free = [dim for dim in range(1, tensor.ndim) if sbp.split(dim) not in tensor.sbp]
    other = sbp.split(max(free, key=tensor.size)) if free else sbp.broadcast
    return tensor.to_global(sbp=[other if each == sbp.split(0) else each for each in tensor.sbp])


def _stacked(tensor: Tensor, count: int) -> Tensor:
    """The micro-batches along a new axis 0. Each is a range of rows, spread as the tensor is."""
    sizes = count, len(tensor) // count
    if tensor.is_local:
        return tensor.unflatten(0, sizes)
    shifted = {sbp.split(dim): sbp.split(dim + 1) for dim in range(tensor.ndim)}
    stack = _with_whole_rows(tensor).unflatten(0, sizes)
    return stack.to_global(sbp=[shifted.get(each, each) for each in tensor.sbp])


class Input:
    """An input, cut along axis 0. One with no dimensions goes to every micro-batch whole."""

    def __init__(self, tensor: Tensor, name: str, count: int) -> None:
        self._is_cut = count > 1 and tensor.ndim > 0
        if self._is_cut and (len(tensor) % count or not len(tensor)):
            raise ValueError(
                f"nn.Graph: {name} has shape {list(tensor.shape)}, which cannot be cut into "
                f"{count} equal micro-batches along axis 0"
            )
        self._whole = _stacked(tensor, count) if self._is_cut else tensor

    def part(self, index: int) -> Tensor:
        # `data` has a version of its own, so changing one part in place does not spoil the others.
        return self._whole[index].data if self._is_cut else self._whole


def join(parts: tuple[Tensor, ...]) -> Tensor:
    """The micro-batches' results along axis 0. Those with no dimensions make a vector."""
    first = parts[0]
    if len(parts) == 1:
        return first
    joined = _C.cat(parts) if first.ndim else _C.stack(parts)
    return joined.to_global(sbp=first.sbp) if first.is_global else joined
