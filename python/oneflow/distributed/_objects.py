"""Collectives on Python objects, which travel pickled in CPU tensors: the size, then the bytes.

Unpickling can run code, so these calls trust the job's other ranks. A tensor inside an object
arrives on the device that it left. The `device` arguments are speed hints with no effect.
"""

import pickle
from collections.abc import Sequence
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow._creation import tensor
from oneflow.distributed._collectives import only_at
from oneflow.distributed._groups import GroupLike, calling_group
from oneflow.distributed._point_to_point import recv, send
from oneflow.distributed._process_group import ProcessGroup


def _pack(obj: object) -> Tensor:
    return tensor(memoryview(pickle.dumps(obj)), device="cpu")


def _unpack(data: Tensor) -> Any:
    return pickle.loads(data.numpy())


def _size_of(data: Tensor) -> Tensor:
    return _C.full((1,), data.numel(), dtype=_C.int64, device="cpu")


def _blank_size() -> Tensor:
    return _C.empty(1, dtype=_C.int64, device="cpu")


def _room_for(size: Tensor) -> Tensor:
    return _C.empty(size.item(), dtype=_C.uint8, device="cpu")


def _check_length(call: str, argument: str, items: Sequence[Any] | None, length: int) -> None:
    if items is None or len(items) != length:
        found = "is None" if items is None else f"has {len(items)}"
        raise ValueError(f"{call}: {argument} must have {length} items, but {found}")


def _exchange(
    label: str, group: ProcessGroup, outgoing: Sequence[Tensor | None], senders: Sequence[int]
) -> list[Any]:
    """Sends `outgoing[r]` to group rank r, and returns the object from each of `senders`."""
    sizes = [_blank_size() if peer in senders else None for peer in range(group.size())]
    own_sizes = [None if data is None else _size_of(data) for data in outgoing]
    group.core.exchange(label, sizes, own_sizes).wait()
    incoming = [None if size is None else _room_for(size) for size in sizes]
    group.core.exchange(label, incoming, outgoing).wait()
    return [_unpack(data) for data in incoming if data is not None]


def gather_from_all(label: str, group: ProcessGroup, obj: object) -> list[Any]:
    """Every rank's `obj`, by group rank."""
    return _exchange(label, group, [_pack(obj)] * group.size(), range(group.size()))


def all_gather_object(object_list: list[Any], obj: object, group: GroupLike = None) -> None:
    """Sets `object_list[r]` to the `obj` of group rank r."""
    call = "all_gather_object"
    if (group := calling_group(call, group)) is None:
        return
    _check_length(call, "object_list", object_list, group.size())
    object_list[:] = gather_from_all(call, group, obj)


def gather_object(
    obj: object,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: GroupLike = None,
    group_dst: int | None = None,
) -> None:
    """As `all_gather_object`, but only `dst` (rank 0 by default) has a list."""
    call = "gather_object"
    if (group := calling_group(call, group)) is None:
        return
    root = group.locate(call, "dst", dst, group_dst, default=0)
    if group.rank() == root:
        _check_length(call, "object_gather_list", object_gather_list, group.size())
    elif object_gather_list:
        raise ValueError(f"{call}: only rank {group.ranks[root]} may give object_gather_list")
    senders = range(group.size() if group.rank() == root else 0)
    label = f"{call} to rank {group.ranks[root]}"
    received = _exchange(label, group, only_at(root, _pack(obj), group), senders)
    if object_gather_list:
        object_gather_list[:] = received


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Sequence[Any] | None = None,
    src: int | None = None,
    group: GroupLike = None,
    group_src: int | None = None,
) -> None:
    """Sets the first output on group rank r to input r of `src`, the only rank whose are read."""
    call = "scatter_object_list"
    if (group := calling_group(call, group)) is None:
        return
    root = group.locate(call, "src", src, group_src, default=0)
    if not isinstance(scatter_object_output_list, list) or not scatter_object_output_list:
        raise ValueError(f"{call}: scatter_object_output_list must be a list of one item or more")
    outgoing: Sequence[Tensor | None] = [None] * group.size()
    if group.rank() == root:
        _check_length(call, "scatter_object_input_list", scatter_object_input_list, group.size())
        outgoing = [_pack(obj) for obj in scatter_object_input_list or ()]
    label = f"{call} from rank {group.ranks[root]}"
    (scatter_object_output_list[0],) = _exchange(label, group, outgoing, [root])


def _fill(call: str, object_list: list[Any], data: Tensor) -> None:
    received = _unpack(data)
    _check_length(call, "object_list", object_list, len(received))
    object_list[:] = received


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: GroupLike = None,
    device: _C.device | None = None,
    group_src: int | None = None,
) -> None:
    """Replaces the items of `object_list` with those of `src` (rank 0 by default)."""
    call = "broadcast_object_list"
    if (group := calling_group(call, group)) is None:
        return
    root = group.locate(call, "src", src, group_src, default=0)
    own = _pack(list(object_list)) if group.rank() == root else None
    size = _blank_size() if own is None else _size_of(own)
    group.core.broadcast(call, size, root).wait()
    data = _room_for(size) if own is None else own
    group.core.broadcast(call, data, root).wait()
    if own is None:
        _fill(call, object_list, data)


def send_object_list(
    object_list: Sequence[Any],
    dst: int | None = None,
    group: GroupLike = None,
    device: _C.device | None = None,
    group_dst: int | None = None,
) -> None:
    """Sends objects to a rank that calls `recv_object_list`."""
    call = "send_object_list"
    if (group := calling_group(call, group)) is None:
        return
    peer = group.locate(call, "dst", dst, group_dst)
    data = _pack(list(object_list))
    send(_size_of(data), group=group, group_dst=peer)
    send(data, group=group, group_dst=peer)


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: GroupLike = None,
    device: _C.device | None = None,
    group_src: int | None = None,
) -> int:
    """Replaces the items of `object_list` with those sent. Returns the sender's global rank."""
    call = "recv_object_list"
    if (group := calling_group(call, group)) is None:
        return -1
    size = _blank_size()
    sender = recv(size, src, group, group_src=group_src)
    data = _room_for(size)
    recv(data, sender, group)
    _fill(call, object_list, data)
    return sender
