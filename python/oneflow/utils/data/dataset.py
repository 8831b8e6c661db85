"""The two kinds of dataset, and ways to combine and split them."""

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from oneflow import _C
from oneflow._C import Generator, Tensor

_Sample = TypeVar("_Sample", covariant=True)
_T = TypeVar("_T")


class Dataset(Generic[_Sample]):
    """Samples by index. A subclass defines `__getitem__`, and `__len__` for the samplers.

    It may also define `__getitems__`, which takes a batch's indices and returns a list of samples.
    """

    def __getitem__(self, index: Any) -> _Sample:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __add__(self, other: "Dataset[_Sample]") -> "Dataset[_Sample]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_Sample], Iterable[_Sample]):
    """A stream of samples. Each worker iterates over its own copy: see `get_worker_info`."""

    def __add__(self, other: Dataset[_Sample]) -> Dataset[_Sample]:
        return ChainDataset([self, other])


def samples_at(dataset: Any, indices: Iterable[Any]) -> Any:
    if fetch_all := getattr(dataset, "__getitems__", None):
        return fetch_all(indices)
    return [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        lengths = [len(tensor) for tensor in tensors]
        if len(set(lengths)) > 1:
            raise AssertionError(f"Size mismatch between tensors: they have {lengths} rows")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset[Any]):
    """Sample `i` is sample `i` of each dataset: a tuple, or a dict if they are given by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset takes datasets either by position or by name")
        lengths = [len(dataset) for dataset in args or kwargs.values()]
        if len(set(lengths)) > 1:
            raise ValueError(f"Size mismatch between datasets: they have {lengths} samples")
        self.datasets = args or kwargs
        self._length = lengths[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[_Sample]):
    """Indexed datasets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[_Sample]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets:
            raise AssertionError("ConcatDataset needs at least one dataset")
        if any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise AssertionError("ConcatDataset cannot index an IterableDataset. Use ChainDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> _Sample:
        if not -len(self) <= index < len(self):
            kind = ValueError if index < 0 else IndexError
            raise kind(f"index {index} is out of range for {len(self)} samples")
        place = index % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, place)
        start = self.cumulative_sizes[part - 1] if part else 0
        sample: _Sample = self.datasets[part][place - start]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    """Streams, one after another."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = datasets

    def _streams(self) -> Iterator[Any]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                raise AssertionError("ChainDataset takes only IterableDatasets. Use ConcatDataset")
            yield dataset

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._streams())

    def __len__(self) -> int:
        return sum(map(len, self._streams()))


class Subset(Dataset[_Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_Sample], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: Any) -> _Sample:
        if isinstance(index, list):
            return self.dataset[[self.indices[each] for each in index]]
        return self.dataset[self.indices[index]]

    def __getitems__(self, indices: list[int]) -> Any:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        return samples_at(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def _counts_of(fractions: Sequence[float], total: int) -> list[int]:
    counts = [math.floor(fraction * total) for fraction in fractions]
    for extra in range(total - sum(counts)):
        counts[extra % len(counts)] += 1
    if 0 in counts:
        warnings.warn(f"random_split: part {counts.index(0)} is empty", stacklevel=3)
    return counts


def random_split(
    dataset: Dataset[_T], lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[_T]]:
    """Disjoint random parts. `lengths` are their sizes, or fractions that add up to 1."""
    total = len(dataset)  # type: ignore[arg-type]
    if any(length < 0 for length in lengths):
        raise ValueError(f"random_split: the lengths {list(lengths)} must not be negative")
    if math.isclose(sum(lengths), 1):
        lengths = _counts_of(lengths, total)
    if sum(lengths) != total or any(length != int(length) for length in lengths):
        raise ValueError(
            f"random_split: the lengths {list(lengths)} must be whole numbers that add up to the "
            f"dataset's {total} samples, or fractions that add up to 1"
        )
    order = _C.randperm(total, generator=generator).tolist()
    bounds = itertools.accumulate(map(int, lengths), initial=0)
    return [Subset(dataset, order[start:end]) for start, end in itertools.pairwise(bounds)]
