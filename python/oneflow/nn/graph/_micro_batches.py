"""Cutting a step's inputs into micro-batches, and joining their results."""

from __future__ import annotations

from collections.abc import Iterator

from oneflow import _C
from oneflow._C import Tensor


def cut(inputs: list[Tensor], count: int) -> Iterator[list[Tensor]]:
    """Each micro-batch's inputs. A tensor with no dimensions goes to all of them."""
    if count == 1:
        yield inputs
        return
    for place, tensor in enumerate(inputs):
        if tensor.ndim and (len(tensor) % count or not len(tensor)):
            raise ValueError(
                f"nn.Graph: input {place} has shape {list(tensor.shape)}, which cannot be cut into "
                f"{count} equal micro-batches along axis 0"
            )
    for index in range(count):
        yield [_part(tensor, index, count) if tensor.ndim else tensor for tensor in inputs]


def _part(tensor: Tensor, index: int, count: int) -> Tensor:
    length = len(tensor) // count
    # `data` has a version of its own, so changing one part in place does not spoil the others.
    return tensor.narrow(0, index * length, length).data


def join(parts: tuple[Tensor, ...]) -> Tensor:
    """The micro-batches' results along axis 0. Those with no dimensions make a vector."""
    if len(parts) == 1:
        return parts[0]
    return _C.cat(parts) if parts[0].ndim else _C.stack(parts)
