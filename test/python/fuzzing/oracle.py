"""PyTorch's side of `calls`, in a process of its own: bad calls crash it and corrupt its heap."""

from __future__ import annotations

import functools

import torch

from op_table.inputs import Call
from op_table.row import Form

from .outcome import Outcome, outcome_of
from .sandbox import announce
from .spoiling import filled
from .subjects import spoiled_call


def ask(form: Form, described: Call, dtype: str, *, fill=False, **options) -> Outcome:
    return outcome_of(torch, form, filled(described) if fill else described, dtype, **options)


@functools.cache
def _warm_up() -> None:
    """Where there is a GPU, the first backward pass starts CUDA. No case should pay for that."""
    torch.ones(1, requires_grad=True).backward(torch.ones(1))


def check(name: str, question: tuple[bytes, dict], device: str) -> Outcome:
    data, options = question
    _warm_up()
    announce(name, 30 if "device" in options else 1, ours=False)
    return ask(*spoiled_call(name, data)[1:], **options)
