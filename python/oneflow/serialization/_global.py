"""Checkpoints of global tensors. The file has their logical values, and so fits any mesh."""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Callable
from typing import Any

from oneflow import _C, sbp
from oneflow._C import Tensor
from oneflow.distributed._groups import connected_world
from oneflow.serialization._saving import find_global_tensors


def _checked_rank(op: str, name: str, rank: object) -> int:
    size = connected_world().size()
    if not isinstance(rank, int) or isinstance(rank, bool):
        raise TypeError(f"{op}: {name} must be an int, but is {rank!r}")
    if not 0 <= rank < size:
        raise ValueError(f"{op}: {name} is {rank}, but the job has {size} ranks")
    return rank


def _meet(op: str, call: str, said: bytes = b"") -> list[bytes]:
    return _C._meet(call, said, f". All ranks must call {op}, not only the one that has the file")


def _on_one_rank(op: str, rank: int, work: Callable[[], bytes]) -> bytes:
    """Every rank gets the result, or an error if `work` failed."""
    said, failure = b"", None
    if connected_world().rank() == rank:
        try:
            said = b"+" + work()
        except Exception as error:
            said, failure = f"-{type(error).__name__}: {error}".encode(errors="replace"), error
    heard = _meet(op, f"the end of {op}", said)[rank]
    if failure is not None:
        raise failure
    if heard.startswith(b"-"):
        raise RuntimeError(f"{op}: failed on rank {rank}: {heard[1:].decode()}")
    return heard[1:]


def save_on(rank: int, obj: object, write: Callable[[list[Tensor]], None]) -> None:
    """Calls `write` on `rank`, with the values of the global tensors in `obj`."""
    rank = _checked_rank("save", "global_dst_rank", rank)
    tensors = find_global_tensors(obj)
    contents = repr([(each.shape, each.dtype, each.placement, each.sbp) for each in tensors])
    digest = hashlib.sha256(contents.encode()).digest()
    heard = _meet("save", f"save(global_dst_rank={rank})", digest)
    if others := [other for other, theirs in enumerate(heard) if theirs != heard[0]]:
        raise RuntimeError(
            f"save: all ranks must pass the same global tensors in the same order, but those of "
            f"rank {others[0]} differ from those of rank 0"
        )
    home = _C.placement("cpu", [rank])
    values = [each.detach().to_global(home, sbp.broadcast).to_local() for each in tensors]

    def work() -> bytes:
        write(values)
        return b""

    _on_one_rank("save", rank, work)


class _OutlinePickler(pickle.Pickler):
    """Pickles all but the tensors' values."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: dict[int, Tensor] = {}

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, Tensor):
            return None
        self.tensors[id(obj)] = obj
        facts = (tuple(obj.shape), obj.dtype, obj.device.type, type(obj), obj.requires_grad)
        return id(obj), *facts, vars(obj)


class _OutlineUnpickler(pickle.Unpickler):
    def __init__(
        self, outline: bytes, rank: int, read: dict[int, Tensor], target: _C.placement | None
    ) -> None:
        super().__init__(io.BytesIO(outline))
        self._rank, self._read, self._target = rank, read, target
        self._made: dict[int, Tensor] = {}

    def persistent_load(self, pid: Any) -> Tensor:
        key, shape, dtype, device, kind, requires_grad, attributes = pid
        if key not in self._made:
            # The other ranks need only its shape and dtype.
            local = self._read[key] if self._read else _C.empty((), dtype=dtype).expand(shape)
            home = _C.placement(device, [self._rank])
            value = local.detach().to_global(home, sbp.broadcast, check_meta=False)
            if self._target is not None:
                value = value.to_global(self._target, [sbp.broadcast] * self._target.ranks.ndim)
            self._made[key] = Tensor._make_subclass(kind, value, requires_grad)
            vars(self._made[key]).update(attributes)
        return self._made[key]


def load_on(rank: int, read: Callable[[], Any], target: _C.placement | None) -> Any:
    """Calls `read` on `rank`, and gives every rank the result, with its tensors made global."""
    rank = _checked_rank("load", "global_src_rank", rank)
    _meet("load", f"load(global_src_rank={rank})")
    outline = io.BytesIO()
    pickler = _OutlinePickler(outline)

    def work() -> bytes:
        pickler.dump(read())
        return outline.getvalue()

    return _OutlineUnpickler(_on_one_rank("load", rank, work), rank, pickler.tensors, target).load()
