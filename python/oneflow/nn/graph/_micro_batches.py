"""Cutting a step's inputs into micro-batches, and joining their results."""

from __future__ import annotations

from oneflow import _C, sbp
from oneflow._C import Tensor


class Input:
    """An input, cut along axis 0. One with no dimensions goes to every micro-batch whole."""

    def __init__(self, tensor: Tensor, name: str, count: int) -> None:
        self._is_cut = count > 1 and tensor.ndim > 0
        if self._is_cut and (len(tensor) % count or not len(tensor)):
            raise ValueError(
                f"nn.Graph: {name} has shape {list(tensor.shape)}, which cannot be cut into "
                f"{count} equal micro-batches along axis 0"
            )
        self._whole, self._count = tensor, count
        self._sbp = tensor.sbp if tensor.is_global else None
        # A micro-batch is a range of logical rows, which each rank must then have a share of.
        if self._is_cut and self._sbp:
            rows_whole = [sbp.broadcast if each == sbp.split(0) else each for each in self._sbp]
            self._whole = tensor.to_global(sbp=rows_whole)

    def part(self, index: int) -> Tensor:
        if not self._is_cut:
            return self._whole
        length = len(self._whole) // self._count
        # `data` has a version of its own, so changing one part in place does not spoil the others.
        rows = self._whole.narrow(0, index * length, length).data
        return rows.to_global(sbp=self._sbp) if self._sbp else rows


def join(parts: tuple[Tensor, ...]) -> Tensor:
    """The micro-batches' results along axis 0. Those with no dimensions make a vector."""
    first = parts[0]
    if len(parts) == 1:
        return first
    joined = _C.cat(parts) if first.ndim else _C.stack(parts)
    return joined.to_global(sbp=first.sbp) if first.is_global else joined
