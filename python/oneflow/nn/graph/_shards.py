"""Between global tensors and their shards, which are all that a plan knows."""

from __future__ import annotations

from typing import NamedTuple

from oneflow import _C
from oneflow._C import Tensor


class Spread(NamedTuple):
    """What makes a shard a global tensor."""

    shape: _C.Size
    dtype: _C.dtype
    placement: _C.placement
    sbp: tuple[_C.sbp, ...]


def spread_of(tensor: Tensor) -> Spread | None:
    if tensor.is_local:
        return None
    return Spread(tensor.shape, tensor.dtype, tensor.placement, tensor.sbp)


def shard_of(tensor: Tensor) -> Tensor:
    """It has no elements outside the placement. A local tensor is its own shard."""
    return tensor if tensor.is_local else tensor.detach().to_local()


def assemble(shard: Tensor | None, spread: Spread | None) -> Tensor:
    if spread is None:
        assert shard is not None
        return shard
    held = _C.empty(0, dtype=spread.dtype, device="cpu") if shard is None else shard.contiguous()
    return _C._from_shard(held, spread.shape, spread.placement, spread.sbp)


def ranks_of(placement: _C.placement) -> frozenset[int]:
    return frozenset(placement.ranks.ravel().tolist())
