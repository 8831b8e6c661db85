"""The loader iterates over the user's objects as a `for` loop does."""

import itertools

import pytest

from oneflow.utils.data import BatchSampler, ChainDataset, DataLoader, IterableDataset


class Rewinding(IterableDataset):
    """Its own iterator, which starts again in `__iter__` and after its end."""

    def __init__(self, items):
        self.items = list(items)

    def __iter__(self):
        self.place = 0
        return self

    def __next__(self):
        if self.place == len(self.items):
            self.place = 0
            raise StopIteration
        self.place += 1
        return self.items[self.place - 1]


class OnlyNext(IterableDataset):
    """Its iterator has no `__iter__`, which a `for` loop does not need."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return type("Cursor", (), {"__next__": iter(self.items).__next__})()


def epoch(loader):
    return [batch.tolist() for batch in itertools.islice(loader, 20)]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", [Rewinding, OnlyNext])
def test_each_item_comes_once(kind, workers):
    def loader(dataset, **options):
        return DataLoader(dataset, num_workers=workers, **options)

    batches = [[0, 1], [2, 3], [4]]
    streaming = loader(kind(range(5)), batch_size=2)
    assert [epoch(streaming), epoch(streaming)] == [batches] * 2
    assert epoch(loader(kind(range(4)), batch_size=2)) == batches[:2]
    assert epoch(loader(kind(range(5)), batch_size=2, drop_last=True)) == batches[:2]
    assert list(itertools.islice(loader(kind(range(3)), batch_size=None), 9)) == [0, 1, 2]
    assert epoch(loader(ChainDataset([kind(range(3)), kind([3, 4])]), batch_size=2)) == batches
    assert epoch(loader(range(5), sampler=kind(range(5)), batch_size=2)) == batches
    assert epoch(loader(range(5), batch_sampler=kind(batches))) == batches
    assert list(itertools.islice(BatchSampler(kind(range(5)), 2, False), 9)) == batches


def test_an_iterator_that_has_ended_stays_so():
    batches = iter(DataLoader(range(5), batch_sampler=Rewinding([[0]])))
    assert len(list(batches)) == 1
    assert next(batches, None) is None


@pytest.mark.parametrize("workers", [0, 1])
def test_stop_iteration_from_collate_does_not_end_the_epoch(workers):
    loader = DataLoader(range(4), num_workers=workers, collate_fn=lambda batch: next(iter(())))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(loader)


def test_a_stream_goes_on_after_an_error():
    class Stream(IterableDataset):
        def __iter__(self):
            return map((6).__floordiv__, [1, 0, 2])

    batches = iter(DataLoader(Stream(), batch_size=None))
    assert next(batches) == 6
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == [3]
