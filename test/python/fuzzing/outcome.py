"""Makes a call in one library, and keeps what it did as plain data."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

import oneflow as flow
from op_table.compare import dtype_name, flatten, to_array
from op_table.inputs import Arguments, Call
from op_table.row import Form

from .case import USER_ERRORS

# A view can have more elements than could ever be visited.
READABLE = 10**6


class Array(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    elements: np.ndarray | None

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Outcome(NamedTuple):
    results: tuple = ()
    # The tensors among the arguments, after the call.
    tensors: tuple = ()
    error: str | None = None
    message: str = ""
    is_clear: bool = True

    def __str__(self) -> str:
        if self.error:
            return f"{self.error}: {self.message.strip()[:200]}".splitlines()[0]
        return ", ".join(map(repr, self.results[:4]))


def forget_late_errors(device: str) -> None:
    """One call can leave several."""
    for _ in range(100):
        with contextlib.suppress(*USER_ERRORS):
            return flow._C._synchronize(flow.device(device))


def _read(library, value):
    if not isinstance(value, library.Tensor):
        return str(value).rpartition(".")[2] if isinstance(value, library.dtype) else value
    elements = to_array(value) if 0 < value.numel() <= READABLE else None
    return Array(dtype_name(value), tuple(value.shape), elements)


def _gradients(library, results: list, leaves: list) -> list:
    for value in results:
        if getattr(value, "requires_grad", False) and value.numel() <= READABLE:
            weights = library.arange(value.numel(), device=value.device) % 5 - 1.5
            value.backward(weights.to(value.dtype).view(value.shape), retain_graph=True)
    return [library.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]


def outcome_of(library, form: Form, described: Call, dtype, device="cpu", **options) -> Outcome:
    """With `track`, the results are the gradients of the arguments."""
    arguments = Arguments(library, described, dtype, device, **options)
    args = list(arguments.args)
    if form.in_place and args and getattr(args[0], "requires_grad", False):
        args[0] = args[0].clone()
    try:
        results = flatten(form.invoke(library, *args, **arguments.kwargs))
        if options.get("track"):
            results = _gradients(library, results, arguments.leaves)
        read = [tuple(_read(library, v) for v in each) for each in (results, arguments.storages)]
        if library is flow:
            flow._C._synchronize(flow.device(device))
        return Outcome(*read)
    except Exception as error:
        if library is flow:
            forget_late_errors(device)
        # PyTorch's layers raise AssertionError with a message, so ours do.
        is_usual = isinstance(error, (*USER_ERRORS, AssertionError))
        says_why = bool(str(error)) or isinstance(error, MemoryError)
        is_clear = is_usual and says_why and "internal error" not in str(error)
        return Outcome(error=type(error).__name__, message=str(error), is_clear=is_clear)
