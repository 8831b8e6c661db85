"""The lines of a plan's listing that show global ops and boxing."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from oneflow import _C, env, sbp
from oneflow.nn.graph._shards import Spread, ranks_of


def _letter(each: _C.sbp) -> str:
    if each in (sbp.broadcast, sbp.partial_sum):
        return "B" if each == sbp.broadcast else "P"
    return f"S{each._dim}"


def _describe(tensors: Sequence[Spread], with_ranks: bool) -> str:
    return ", ".join(
        f"{list(tensor.shape)} ({','.join(map(_letter, tensor.sbp))})"
        + (f" on {tensor.placement.type} {tensor.placement.ranks.tolist()}" if with_ranks else "")
        for tensor in tensors
    )


@contextlib.contextmanager
def noting(recorder: _C.Recorder, placements: set[_C.placement]) -> Iterator[None]:
    """Notes what this rank has a part in, and adds every placement that occurs to the set."""
    rank = env.get_rank()
    is_member = functools.cache(lambda placement: rank in ranks_of(placement))

    def observe(kind: str, name: str, inputs: list[Any], outputs: list[Any], sent: int) -> None:
        if not _C._is_recording():
            return
        before, after = ([Spread(*each) for each in side] for side in (inputs, outputs))
        own = {tensor.placement for tensor in before + after}
        placements.update(own)
        if any(map(is_member, own)):
            sides = (_describe(side, len(own) > 1) for side in (before, after))
            cost = f", sending {sent} bytes" if sent else ""
            recorder.add_note(f"{kind} {name}: {' -> '.join(sides)}{cost}")

    previous = _C._observe_global(observe)
    try:
        yield
    finally:
        _C._observe_global(previous)
