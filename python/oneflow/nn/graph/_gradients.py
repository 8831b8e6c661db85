"""Summing the parameters' gradients over the micro-batches."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from oneflow import _C
from oneflow._C import Tensor


def _start_sum(param: Tensor, sbp: tuple[_C.sbp, ...] | None, grad: Tensor) -> None:
    # Gradients are boxed to the SBP of the `grad` that is there.
    if param.grad is None and grad.placement == param.placement:
        param.grad = _C.zeros(
            param.shape, dtype=param.dtype, placement=param.placement, sbp=sbp or grad.sbp
        )


@contextlib.contextmanager
def summed_as(sbps: dict[Tensor, tuple[_C.sbp, ...] | None]) -> Iterator[None]:
    """With None, the gradients stay as they arrive, so partial sums are reduced once in a step."""
    with contextlib.ExitStack() as stack:
        for param, sbp in sbps.items():
            stack.callback(param.register_hook(functools.partial(_start_sum, param, sbp)).remove)
        yield


class Sums:
    """The gradients that the micro-batches so far have left."""

    def __init__(self, params: list[Tensor]) -> None:
        self._versions = {param: param.grad._version for param in params if param.grad is not None}

    def check_kept(self, are_untouched: bool) -> None:
        for param, version in self._versions.items():
            if param.grad is None or (are_untouched and param.grad._version != version):
                raise RuntimeError(
                    "nn.Graph: build clears the gradients, which would lose those of the earlier "
                    "micro-batches. Remove zero_grad(): each call starts without gradients"
                )


def give_own_sbp(params: list[Tensor]) -> None:
    """Gives each gradient the SBP of its parameter."""
    for param in params:
        if param.is_global and param.grad is not None:
            param.grad = param.grad.to_global(param.placement, param.sbp)
