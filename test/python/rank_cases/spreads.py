"""What the cases of global tensors share. It works out shards with NumPy alone."""

import itertools
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

import oneflow as flow
from oneflow import _C
from oneflow.sbp import broadcast as B
from oneflow.sbp import partial_sum as P
from oneflow.sbp import split as S
from rank_cases import assert_close

__all__ = ["B", "P", "S"]


def line(me):
    return flow.placement(me.device, list(me.everyone))


def meshes(me):
    """All ranks in a line, and on four ranks also as a square."""
    return [line(me)] + [flow.placement(me.device, [[0, 1], [2, 3]])] * (me.size == 4)


def every_sbp(placement, ndim):
    choices = [B, P, *map(S, range(ndim))]
    return list(itertools.product(choices, repeat=placement.ranks.ndim))


def as_tuple(sbp):
    return tuple(sbp) if isinstance(sbp, list | tuple) else (sbp,)


def shard_of(array, placement, sbp, rank):
    """None outside the placement. The terms of a partial sum all differ, and none is zero."""
    places = np.argwhere(placement.ranks == rank)
    if not len(places):
        return None
    for each, place, count in zip(as_tuple(sbp), places[0], placement.ranks.shape, strict=True):
        if each == P and array.dtype.kind == "f":
            others = sum(range(1, count))
            array = (
                np.full_like(array, place / 4) if place else array - array.dtype.type(others / 4)
            )
        elif each == P:
            array = array if place == count - 1 else np.zeros_like(array)
        elif each != B:
            dim = next(dim for dim in range(array.ndim) if each == S(dim))
            array = np.array_split(array, count, dim)[place]
    return np.asarray(array)


def spread(me, array, placement, sbp, requires_grad=False):
    """A global leaf with the value of `array`, made without any boxing."""
    array = np.asarray(array)
    shard = shard_of(array, placement, sbp, me.rank)
    local = flow.tensor(array if shard is None else shard.copy(), device=placement.type)
    return _C._from_shard(local, array.shape, placement, sbp).requires_grad_(requires_grad)


def assert_holds(me, tensor, array, placement, sbp):
    assert (tensor.placement, tensor.sbp) == (placement, as_tuple(sbp)), (tensor.sbp, sbp)
    assert tuple(tensor.shape) == array.shape
    shard = shard_of(array, placement, sbp, me.rank)
    if shard is None:
        assert tensor.to_local().shape == (0,)
    elif P not in tensor.sbp:
        assert_close(tensor.to_local(), shard)
    if P in tensor.sbp:
        assert_close(tensor.numpy(), array)


class Boxing(NamedTuple):
    name: str
    shape: tuple
    bytes_sent: int


@contextmanager
def boxing_steps():
    """Lists the steps that are taken meanwhile."""
    steps = []

    def note(kind, name, inputs, outputs, bytes_sent):
        if kind == "boxing":
            steps.append(Boxing(name, tuple(inputs[0][0]), bytes_sent))

    previous = _C._observe_global(note)
    try:
        yield steps
    finally:
        _C._observe_global(previous)


def communication(steps):
    """The steps that involve other ranks, as (name, logical shape)."""
    local = ("slice", "keep_first", "pad_zeros", "copy")
    return [(step.name, step.shape) for step in steps if step.name not in local]


def total_sent(steps):
    """By all ranks together."""
    total = flow.tensor(sum(step.bytes_sent for step in steps))
    flow.comm.all_reduce(total)
    return total.item()


@contextmanager
def naming(*facts):
    try:
        yield
    except BaseException as error:
        error.add_note(f"with {facts}")
        raise
