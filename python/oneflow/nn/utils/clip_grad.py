"""Gradient clipping, in a few launches for any number of parameters.

Nothing here waits for the device unless `error_if_nonfinite` is set.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from types import GeneratorType

from oneflow import _C
from oneflow._C import Tensor
from oneflow.autograd import no_grad


def _as_list(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of the tensors' norms, on the first one's device. `foreach` is a speed hint."""
    tensors = _as_list(tensors)
    if not tensors:
        return _C.zeros(())
    order = float(norm_type)
    total = _C.norm_many(tensors, order).norm(order)
    if error_if_nonfinite and not math.isfinite(total.item()):
        raise RuntimeError(
            f"the total norm of order {order} is non-finite ({total.item()}); "
            "pass error_if_nonfinite=False to use it anyway"
        )
    return total


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    total_norm: Tensor,
    foreach: bool | None = None,
) -> None:
    """Scales gradients whose joint norm is `total_norm` down to at most `max_norm`."""
    _, grads = _C.with_grads(_as_list(parameters))
    with no_grad():
        _C.scale_many(grads, (float(max_norm) / (total_norm + 1e-6)).clamp(max=1.0))


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients down to a joint norm of at most `max_norm`; returns the old norm."""
    listed = _as_list(parameters)
    if not listed and isinstance(parameters, GeneratorType):
        warnings.warn(
            "clip_grad_norm_: got an empty generator, so nothing is clipped", stacklevel=2
        )
    parameters, grads = _C.with_grads(listed)
    total = get_total_norm(grads, norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamps every gradient element to [-clip_value, clip_value]."""
    _, grads = _C.with_grads(_as_list(parameters))
    _C.clamp_many(grads, -float(clip_value), float(clip_value))


# The name before the underscore was added.
clip_grad_norm = clip_grad_norm_
