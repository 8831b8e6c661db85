"""Conversions that distributions share."""

from __future__ import annotations

from functools import cached_property as lazy_property

from oneflow import _C
from oneflow._C import Tensor
from oneflow._creation import tensor
from oneflow._types import finfo

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """The values as tensors of one shape. Numbers take the dtype and device of the first tensor."""
    first = next((value for value in values if isinstance(value, Tensor)), None)
    first = tensor(0.0) if first is None else first
    return _C.broadcast_tensors(
        [v if isinstance(v, Tensor) else first.new_tensor(v) for v in values]
    )


def clamp_probs(probs: Tensor) -> Tensor:
    """Keeps probabilities far enough from 0 and 1 for their logarithms to be finite."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The log-odds if `is_binary`, and otherwise the logarithms."""
    clamped = clamp_probs(probs)
    return clamped.log() - (-clamped).log1p() if is_binary else clamped.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The inverse of `probs_to_logits`."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.flatten(-dim).sum(-1) if dim else value
