"""Datasets, samplers and collation, beside PyTorch's."""

import collections

import numpy as np
import pytest
import torch

import oneflow as flow
from oneflow.utils import data

Pair = collections.namedtuple("Pair", "left right")


def described(value):
    """A batch of either framework, in a form that compares."""
    if isinstance(value, flow.Tensor | torch.Tensor):
        return str(value.dtype).partition(".")[2], tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return type(value), {key: described(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [described(member) for member in value]
    return value


def nested_sample(framework, i):
    return {
        "numbers": (i, i / 2, i % 2 == 0, np.float32(i), np.int16(i), np.float64(i), np.bool_(i)),
        "text": f"name {i}",
        "arrays": [np.full((2, 3), i, np.uint8), np.array(i, np.float16), np.zeros((0, 2))],
        "pair": Pair(framework.full((2,), i, dtype=framework.bfloat16), b"raw"),
        "mixed": np.ones(2, np.float32 if i else np.int64),
        "ordered": collections.OrderedDict(large=np.full(9000, i, np.int32)),
    }


@pytest.mark.parametrize("name", ["default_collate", "default_convert"])
def test_nested_samples_are_collated_as_in_pytorch(name):
    ours = getattr(data, name)([nested_sample(flow, i) for i in range(3)])
    theirs = getattr(torch.utils.data, name)([nested_sample(torch, i) for i in range(3)])
    assert described(ours) == described(theirs)


@pytest.mark.parametrize(
    ("batch", "kind", "message"),
    [
        ([np.zeros((2, 3)), np.zeros((1, 3))], RuntimeError, r"\[2, 3\] and sample 1 has \[1, 3\]"),
        ([flow.zeros(2), flow.zeros(3)], RuntimeError, "equal size"),
        ([[1, 2], [1]], RuntimeError, r"lengths \[1, 2\]"),
        ([None], TypeError, "NoneType"),
        ([np.array(["a"])], TypeError, "<U1"),
        ([flow.zeros(()), 1.0], TypeError, "not in others"),
    ],
)
def test_samples_that_cannot_be_stacked_are_explained(batch, kind, message):
    with pytest.raises(kind, match=message):
        data.default_collate(batch)


def test_datasets_combine():
    rows = data.TensorDataset(flow.arange(3), flow.arange(6).view(3, 2))
    joined = data.ConcatDataset([[7, 8], [], range(3)])
    assert described(rows[1]) == described((torch.tensor(1), torch.tensor([2, 3])))
    assert list(joined) == [7, 8, 0, 1, 2]
    assert joined[-4] == 8
    assert len(rows + rows) == 6
    assert list(data.Subset(joined, [4, 0])) == [2, 7]
    assert data.StackDataset(a="xyz", b=range(3))[2] == {"a": "z", "b": 2}
    with pytest.raises(AssertionError, match="Size mismatch"):
        data.TensorDataset(flow.zeros(2), flow.zeros(3))


def test_a_subclass_of_subset_is_asked_for_its_own_samples():
    class Doubled(data.Subset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    assert next(iter(data.DataLoader(Doubled(range(9), [1, 4]), 2))).tolist() == [2, 8]


@pytest.mark.parametrize("lengths", [[3, 8], [0.3, 0.3, 0.4], [0.55, 0.45], [1]])
def test_random_split_has_pytorchs_sizes_and_loses_nothing(lengths):
    def split():
        generator = flow.Generator().manual_seed(1)
        return [list(part) for part in data.random_split(range(11), lengths, generator)]

    expected = torch.utils.data.random_split(range(11), lengths)
    assert list(map(len, split())) == list(map(len, expected))
    assert sorted(i for part in split() for i in part) == list(range(11))
    assert split() == split()


@pytest.mark.parametrize("lengths", [[3, 3], [12, -1], [5.5, 5.5], [0.5, 0.4]])
def test_random_split_refuses_lengths_that_do_not_fit(lengths):
    with pytest.raises(ValueError, match="random_split"):
        data.random_split(range(11), lengths)


def test_random_samplers_visit_what_they_should():
    flow.manual_seed(0)
    sampler = data.RandomSampler(range(20000))
    first, second = list(sampler), list(sampler)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(20000))
    counts = collections.Counter(data.RandomSampler(range(5), num_samples=12))
    assert sorted(counts.values()) == [2, 2, 2, 3, 3]
    drawn = list(data.RandomSampler(range(50), replacement=True))
    assert len(set(drawn)) < len(drawn) == 50
    assert sorted(data.SubsetRandomSampler([9, 4, 6])) == [4, 6, 9]


def test_weighted_sampler_follows_the_weights():
    flow.manual_seed(0)
    drawn = list(data.WeightedRandomSampler([1, 0, 3], 8000))
    np.testing.assert_allclose(np.bincount(drawn) / 8000, [0.25, 0, 0.75], atol=0.02)
    once = data.WeightedRandomSampler(flow.tensor([1, 0, 3]), 2, replacement=False)
    orders = collections.Counter(tuple(once) for _ in range(1000))
    assert orders.keys() == {(0, 2), (2, 0)}
    assert orders[2, 0] == pytest.approx(750, abs=50)
    with pytest.raises(RuntimeError, match="not negative"):
        list(data.WeightedRandomSampler([1, -1], 1))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("size", "ranks"), [(10, 3), (9, 3), (2, 5), (0, 2)])
def test_distributed_sampler_shares_indices_as_pytorch_does(size, ranks, drop_last):
    for rank in range(ranks):
        arguments = (range(size), ranks, rank, False, 0, drop_last)
        ours = data.DistributedSampler(*arguments)
        theirs = torch.utils.data.DistributedSampler(*arguments)
        assert (len(ours), list(ours)) == (len(theirs), list(theirs))


def test_ranks_shuffle_alike_and_anew_in_each_epoch():
    def epoch(number):
        samplers = [data.DistributedSampler(range(30), 3, rank) for rank in range(3)]
        for sampler in samplers:
            sampler.set_epoch(number)
        return [index for sampler in samplers for index in sampler]

    assert sorted(epoch(0)) == sorted(epoch(1)) == list(range(30))
    assert epoch(0) == epoch(0) != epoch(1)
