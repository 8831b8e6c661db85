"""Connects global tensors to the job. The core calls this when it first needs the other ranks."""

from oneflow import _C, env
from oneflow.distributed import _groups


def connect() -> tuple[_C.Group, int]:
    """The group of all ranks, and this one's number on its machine."""
    return _groups.connected_world().core, env.get_local_rank()


def make_group(ranks: list[int]) -> _C.Group:
    return _groups.ordered_group("global tensors", ranks).core
