"""OneFlow's spellings of the collectives. They span all ranks and need no set-up call.

The first one connects to the job that the environment describes. `oneflow.distributed` shares that
connection, and has groups, other reductions than the sum, and handles.
"""

from collections.abc import Sequence
from typing import Any

from oneflow import _C, distributed
from oneflow._C import Tensor
from oneflow.distributed._groups import connected_world

__all__ = [
    "all_gather",
    "all_gather_into_tensor",
    "all_reduce",
    "all_to_all",
    "barrier",
    "broadcast",
    "gather",
    "recv",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "scatter",
    "send",
]


def broadcast(tensor: Tensor, src: int) -> None:
    """Overwrites `tensor` on every rank with that of `src`."""
    distributed.broadcast(tensor, src, connected_world())


def all_reduce(tensor: Tensor) -> None:
    """Overwrites `tensor` on every rank with the sum over all ranks."""
    distributed.all_reduce(tensor, group=connected_world())


def reduce(tensor: Tensor, dst: int) -> None:
    """Overwrites the `tensor` of `dst` with the sum over all ranks."""
    distributed.reduce(tensor, dst, group=connected_world())


def all_gather(tensor_list: Sequence[Tensor], tensor: Tensor) -> None:
    """Fills `tensor_list[r]` with the `tensor` of rank r."""
    distributed.all_gather(tensor_list, tensor, connected_world())


def all_gather_into_tensor(output_tensor: Tensor, input_tensor: Tensor) -> None:
    """Fills `output_tensor` with the ranks' inputs, one after another along dimension 0."""
    distributed.all_gather_into_tensor(output_tensor, input_tensor, connected_world())


def reduce_scatter(output: Tensor, input_list: Sequence[Tensor]) -> None:
    """Gives rank r the sum of all ranks' `input_list[r]`."""
    distributed.reduce_scatter(output, input_list, group=connected_world())


def reduce_scatter_tensor(output_tensor: Tensor, input_tensor: Tensor) -> None:
    """Sums the ranks' inputs, and gives rank r part r of that along dimension 0."""
    distributed.reduce_scatter_tensor(output_tensor, input_tensor, group=connected_world())


def gather(tensor: Tensor, gather_list: Sequence[Tensor] | None = None, dst: int = 0) -> None:
    """Fills `gather_list[r]` on `dst` with the `tensor` of rank r. Other lists are not used."""
    world = connected_world()
    distributed.gather(tensor, gather_list if world.rank() == dst else None, dst, world)


def scatter(tensor: Tensor, scatter_list: Sequence[Tensor] | None = None, src: int = 0) -> None:
    """Fills `tensor` on rank r with `scatter_list[r]` of `src`. Other lists are not used."""
    world = connected_world()
    distributed.scatter(tensor, scatter_list if world.rank() == src else None, src, world)


def all_to_all(output_tensor_list: Sequence[Tensor], input_tensor_list: Sequence[Tensor]) -> None:
    """Sends input r to rank r, and fills output r from it."""
    distributed.all_to_all(output_tensor_list, input_tensor_list, connected_world())


def barrier() -> None:
    """Waits until every rank has arrived, each with the work on its GPU finished."""
    distributed.barrier(connected_world())


def send(input: Tensor, dst: int, send_meta: bool = True) -> None:
    """Sends a tensor to `dst`; with `send_meta`, its shape, dtype and kind of device go first."""
    world = connected_world()
    if send_meta:
        distributed.send_object_list(
            [list(input.shape), input.dtype, input.device.type], dst, world
        )
    distributed.send(input, dst, world)


def recv(
    src: int,
    shape: Sequence[int] | None = None,
    dtype: _C.dtype | None = None,
    device: _C.device | str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Returns the tensor that `src` sends, in `out` if that is given.

    Give `shape`, `dtype` and `device` if the sender has `send_meta=False`, and otherwise none.
    """
    world = connected_world()
    meta: list[Any] = [shape, dtype, device]
    if all(item is None for item in meta):
        distributed.recv_object_list(meta, src, world)
    elif any(item is None for item in meta):
        raise ValueError("recv: give all of shape, dtype and device, or none of them")
    sizes, dtype, device = list(meta[0]), meta[1], _C.device(meta[2])
    if out is None:
        out = _C.empty(sizes, dtype=dtype, device=device)
    elif (list(out.shape), out.dtype, out.device.type) != (sizes, dtype, device.type):
        raise RuntimeError(
            f"recv: expected {sizes} {dtype} on {device}, but out is {list(out.shape)} "
            f"{out.dtype} on {out.device}"
        )
    distributed.recv(out, src, world)
    return out
