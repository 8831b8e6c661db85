"""How a global tensor is laid over one axis of a mesh; docs/global-tensors.md explains."""

import operator

from oneflow._C import sbp

__all__ = ["broadcast", "partial_sum", "sbp", "split"]

# Every rank holds the whole tensor.
broadcast = sbp(0, -1)
# Every rank holds a tensor of the whole shape, and the value is their sum.
partial_sum = sbp(2, -1)


def split(dim: int) -> sbp:
    """Each rank holds a range of dimension `dim`."""
    return sbp(1, operator.index(dim))
