"""The orders in which a loader visits a dataset."""

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Generic, TypeVar

from oneflow import _C
from oneflow._C import Generator, Tensor
from oneflow._creation import as_tensor
from oneflow.utils.data._iteration import one_pass

_Index = TypeVar("_Index", covariant=True)

# Indices are drawn, and turned into Python's numbers, this many at a time.
_CHUNK = 1 << 14


def check_count(name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} should be a positive integer, but got {name}={value!r}")


def _device_of(generator: Generator | None) -> _C.device:
    return _C.device("cpu") if generator is None else generator.device


def draw_seed(generator: Generator | None) -> int:
    return int(
        _C.empty((), dtype=_C.int64, device=_device_of(generator)).random_(generator=generator)
    )


def _numbers(indices: Tensor) -> Iterator[int]:
    for start in range(0, len(indices), _CHUNK):
        yield from indices[start : start + _CHUNK].tolist()


class Sampler(Generic[_Index]):
    """A subclass defines `__iter__`, which yields indices, and `__len__` for `len(loader)`."""

    def __iter__(self) -> Iterator[_Index]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Random indices. Without `replacement`, none repeats before all have been drawn."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if not isinstance(replacement, bool):
            raise TypeError(f"replacement should be True or False, but got {replacement!r}")
        self.data_source = data_source
        self.replacement = replacement
        self._num_samples = num_samples
        self.generator = generator
        check_count("num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        # With a generator of its own, the order does not depend on what the training loop draws.
        generator = self.generator or Generator().manual_seed(draw_seed(None))
        size, wanted = len(self.data_source), self.num_samples
        if wanted and not size:
            raise ValueError(f"cannot draw {wanted} samples from an empty dataset")
        device = generator.device
        if self.replacement:
            # The loop may draw from a given generator too, between PyTorch's chunks of 32.
            chunk = _CHUNK if self.generator is None else 32
            for start in range(0, wanted, chunk):
                shape = (min(wanted - start, chunk),)
                yield from _numbers(_C.randint(size, shape, generator=generator, device=device))
        elif size:
            # As in PyTorch, the last permutation is drawn even if none of it is needed.
            for start in range(0, wanted + (self.generator is not None), size):
                order = _C.randperm(size, generator=generator, device=device)
                yield from _numbers(order[: wanted - start])

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        for place in _numbers(_C.randperm(len(self), generator=self.generator)):
            yield self.indices[place]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Draws each index with a probability in proportion to its weight."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        check_count("num_samples", num_samples)
        if not isinstance(replacement, bool):
            raise ValueError(f"replacement should be True or False, but got {replacement!r}")
        self.weights = as_tensor(weights, dtype=_C.float64)
        if self.weights.ndim != 1:
            raise ValueError(f"weights should be 1-d, but have shape {list(self.weights.shape)}")
        self.num_samples = num_samples
        self.replacement = replacement
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        yield from _numbers(
            _C.multinomial(
                self.weights, self.num_samples, self.replacement, generator=self.generator
            )
        )

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Groups another sampler's indices into lists."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        check_count("batch_size", batch_size)
        if not isinstance(drop_last, bool):
            raise ValueError(f"drop_last should be True or False, but got {drop_last!r}")
        self.sampler = sampler
        self.batch_size = batch_size
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        indices = one_pass(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)  # type: ignore[arg-type]


def batch_count(samples: int, batch_size: int, drop_last: bool) -> int:
    return samples // batch_size if drop_last else -(-samples // batch_size)
