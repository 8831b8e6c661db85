"""Batches of sequences of different lengths: as lists, padded, or packed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from oneflow import _C
from oneflow._C import Tensor
from oneflow._creation import as_tensor


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """The first elements of all sequences, longest sequence first, then the second ones, and so on.

    `batch_sizes`, which stays on the CPU, counts the sequences at each step. `sorted_indices`
    holds their places in the original batch, and `unsorted_indices` is its inverse.
    """

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        # Code that maps over tuples rebuilds them from one iterable.
        if batch_sizes is None and isinstance(data, list | tuple):
            return cls(*data)
        if batch_sizes is None or batch_sizes.device.type != "cpu":
            raise ValueError("PackedSequence: batch_sizes must be a tensor on the CPU")
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Converts `data` as `Tensor.to` does. The indices follow it to its device."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        indices = (None if index is None else index.to(data.device) for index in self[2:])
        return type(self)(data, self.batch_sizes, *indices)

    def pin_memory(self) -> Self:
        indices = (None if index is None else index.pin_memory() for index in self[2:])
        return type(self)(self.data.pin_memory(), self.batch_sizes, *indices)

    def is_pinned(self) -> bool:
        return self.data.is_pinned()

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        return self.to(*args, **kwargs) if args or "device" in kwargs else self.to("cuda", **kwargs)

    def cpu(self, **kwargs: Any) -> Self:
        return self.to("cpu", **kwargs)

    def double(self) -> Self:
        return self.to(_C.float64)

    def float(self) -> Self:
        return self.to(_C.float32)

    def half(self) -> Self:
        return self.to(_C.float16)

    def long(self) -> Self:
        return self.to(_C.int64)

    def int(self) -> Self:
        return self.to(_C.int32)

    def short(self) -> Self:
        return self.to(_C.int16)

    def char(self) -> Self:
        return self.to(_C.int8)

    def byte(self) -> Self:
        return self.to(_C.uint8)


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    return None if permutation is None else permutation.argsort()


def _below(counts: Tensor) -> Tensor:
    """Row `i` says which of the descending `counts` exceed `i`."""
    return _C.arange(int(counts[0]), device="cpu").unsqueeze(1) < counts


def _cells(present: Tensor, order: Tensor | None, device: _C.device) -> tuple[Tensor, Tensor]:
    """The step and the sequence of each packed element, from a (steps, sequences) mask."""
    steps, ranks = present.nonzero().t().contiguous().to(device).unbind()
    return steps, ranks if order is None else order[ranks]


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Packs (steps, batch, ...). With `enforce_sorted`, the lengths must not increase."""
    op = "pack_padded_sequence"
    if isinstance(lengths, Tensor) and lengths.device.type != "cpu":
        raise RuntimeError(f"{op}: lengths must be on the CPU, not on {lengths.device}")
    lengths = _C._logical_value(as_tensor(lengths, dtype=_C.int64, device="cpu"))
    if input.ndim < 2 or input.numel() == 0:
        raise RuntimeError(f"{op}: cannot pack a tensor of shape {list(input.shape)}")
    if batch_first:
        input = input.transpose(0, 1)
    steps, batch = input.shape[:2]
    if lengths.shape != (batch,) or lengths.min() < 1 or lengths.max() > steps:
        raise RuntimeError(
            f"{op}: expected {batch} lengths from 1 to {steps}, but got {lengths.tolist()}"
        )
    descending, order = lengths.sort(descending=True)
    if enforce_sorted and not descending.equal(lengths):
        raise RuntimeError(
            f"{op}: the lengths {lengths.tolist()} must be sorted in decreasing order; or pass "
            "enforce_sorted=False"
        )
    places = None if enforce_sorted else order.to(input.device)
    present = _below(descending)
    return PackedSequence(input[_cells(present, places, input.device)], present.sum(1), places)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undoes `pack_padded_sequence`. Returns the padded batch, and the lengths on the CPU."""
    data, batch_sizes, order, inverse = sequence
    steps = len(batch_sizes) if total_length is None else total_length
    if steps < len(batch_sizes):
        raise ValueError(
            f"pad_packed_sequence: {total_length=} is less than the longest sequence's "
            f"{len(batch_sizes)}"
        )
    present = _below(batch_sizes)
    lengths = present.sum(1)
    cells = _cells(present.t(), order, data.device)
    sizes = (len(lengths), steps) if batch_first else (steps, len(lengths))
    padded = data.new_full((*sizes, *data.shape[1:]), padding_value)
    padded[cells[::-1] if batch_first else cells] = data
    return padded, lengths if inverse is None else lengths[_C._logical_value(inverse).cpu()]


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks tensors of shape (length, ...), each padded to the longest."""
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: {padding_side=} must be 'left' or 'right'")
    items = list(sequences)
    if not items:
        raise RuntimeError("pad_sequence: got no sequences")
    first, steps = items[0], max(map(len, items))
    filler = first.new_full((), padding_value).expand(steps, *first.shape[1:])
    pieces: list[Tensor] = []
    for item in items:
        pair = item.to(first), filler[len(item) :]
        pieces += pair if padding_side == "right" else pair[::-1]
    padded = _C.cat(pieces).unflatten(0, (len(items), steps))
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """Undoes `pad_sequence`."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[:n].clone() for row, n in zip(rows, as_tensor(lengths).tolist(), strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs tensors of shape (length, ...)."""
    lengths = list(map(len, sequences))
    return pack_padded_sequence(pad_sequence(sequences, True), lengths, True, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undoes `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences, True), True)
