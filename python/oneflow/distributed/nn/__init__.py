"""Collectives that gradients pass through."""

from oneflow.distributed.nn.functional import all_gather, all_reduce

__all__ = ["all_gather", "all_reduce"]
