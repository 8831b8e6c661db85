"""All parameters as one vector, and back."""

from __future__ import annotations

from collections.abc import Iterable

from oneflow import _C
from oneflow._C import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all parameters, one after another."""
    return _C.cat([parameter.flatten() for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Makes each parameter share its memory with the next part of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: expected a Tensor, not {type(vec).__name__}")
    targets = list(parameters)
    sizes = [target.numel() for target in targets]
    if vec.ndim != 1 or len(vec) < sum(sizes):
        raise RuntimeError(
            f"vector_to_parameters: {list(vec.shape)} is no vector of {sum(sizes)} elements"
        )
    for target, part in zip(targets, vec.detach()[: sum(sizes)].split(sizes), strict=True):
        target.data = part.view(target.shape)
