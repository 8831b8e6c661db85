"""Sorting, selecting, scanning and counting, at the sizes where their kernels change method."""

import pytest
import torch

import oneflow as flow
from oneflow._ops._composing import block_size


def twins(shape, dtype, device, distinct=1 << 20, nans=False):
    values = torch.randint(distinct, shape, generator=torch.Generator().manual_seed(0))
    values = values - distinct // 2
    if dtype.startswith(("float", "bfloat")):
        values = values / (distinct / 8)
        values.view(-1)[1::3] *= -1
        if nans:
            values.view(-1)[5::997] = torch.nan
    theirs = (values > 0 if dtype == "bool" else values).to(getattr(torch, dtype))
    return flow.from_dlpack(theirs).to(device, copy=True), theirs


def assert_same(ours, theirs, tolerance=0):
    pairs = zip(ours, theirs, strict=True) if isinstance(theirs, tuple) else [(ours, theirs)]
    for own, other in pairs:
        own = torch.from_dlpack(own.detach().cpu().contiguous())
        torch.testing.assert_close(own, other, rtol=tolerance, atol=tolerance, equal_nan=True)


SHAPES = [(700, 65), (3, 4096), (2, 4097), (3, 50000), (1, 300001)]
DTYPES = ["float32", "bfloat16", "float64", "int64", "int8", "bool"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_sort_is_stable_at_every_length(dtype, device):
    for number, shape in enumerate(SHAPES):
        ours, theirs = twins(shape, dtype, device, 200 if number % 2 else 1 << 20, nans=True)
        for descending in (False, True):
            assert_same(ours.sort(-1, descending), theirs.sort(descending=descending, stable=True))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_of_any_range(dtype, device):
    limits = torch.iinfo(getattr(torch, dtype))
    for distinct, middle in [(1, 7), (256, limits.max - 128), (257, 0), (1 << 24, -(1 << 30))]:
        ours, theirs = (x + middle for x in twins((270001,), dtype, device, distinct))
        assert_same(ours.sort(-1, True), theirs.sort(descending=True, stable=True))
        assert_same(ours.unique(), theirs.unique())
    ours[5], ours[9] = theirs[5], theirs[9] = limits.max, limits.min
    assert_same(ours.sort(), theirs.sort(stable=True))


@pytest.mark.parametrize("dtype", DTYPES[:-1])
def test_topk_and_kthvalue_pick_what_a_stable_sort_would(dtype, device):
    for number, shape in enumerate([(300, 100), (40, 600), *SHAPES[2:], (64, 20000)]):
        ours, theirs = twins(shape, dtype, device, 1 << 20 if number % 2 else 200, nans=True)
        for largest in (True, False):
            order = theirs.sort(descending=largest, stable=True)
            for k in (1, 50, shape[1] // 9, shape[1] // 2 + 1):
                assert_same(ours.topk(k, largest=largest), tuple(part[:, :k] for part in order))
        for k in (1, shape[1] // 3, shape[1]):
            wanted = tuple(part[:, k - 1] for part in order)
            assert_same(ours.kthvalue(k), wanted)
            assert_same(ours.t().kthvalue(k, 0), wanted)


@pytest.mark.parametrize(
    "shape", [(1, 400001, 1), (300, 1000, 1), (2, 9000, 5), (3, 70, 300)], ids=str
)
def test_scans(shape, device):
    ours, theirs = twins(shape, "int64", device)
    assert_same(ours.cumsum(1), theirs.cumsum(1))
    for dtype, nans in (("float32", True), ("bfloat16", False), ("int16", False)):
        ours, theirs = twins(shape, dtype, device, 3000, nans)
        assert_same(ours.cummax(1), theirs.cummax(1))
        assert_same(ours.cummin(1), theirs.cummin(1))
    ours, theirs = twins(shape, "float64", device)
    assert_same(ours.logcumsumexp(1), theirs.logcumsumexp(1), 1e-10)


@pytest.mark.parametrize(
    "shape", [(1, 400001, 1), (300, 1000, 1), (2, 9000, 8), (3, 70, 300)], ids=str
)
def test_variances_and_norms(shape, device):
    ours, theirs = twins(shape, "float32", device)
    ours, theirs = (x + 100 * x[:, :1] for x in (ours, theirs.double()))
    for order in ((0, 1, 2), (2, 1, 0)):
        own, other = ours.permute(order), theirs.permute(order)
        for dims in (1, (0, 1), None):
            assert_same(own.var(dims), other.var(dims).float(), 1e-4)
            assert_same(own.norm(2, dims), other.norm(2, dims).float(), 1e-5)


@pytest.mark.parametrize("shape", [(4096,), (100001,), (301, 7, 65)], ids=str)
def test_masks(shape, device):
    ours, theirs = twins(shape, "float32", device)
    for bound in (-9, 0, 3.99, 9):
        own, other = ours > bound, theirs > bound
        assert_same(own.nonzero(), other.nonzero())
        assert_same(ours[own], theirs[other])
        for dtype in ("int8", "bfloat16", "float64"):
            found = ours.to(getattr(flow, dtype)).masked_select(own)
            assert_same(found, theirs.to(getattr(torch, dtype))[other])
        assert_same(own.nonzero_static(size=3000), other.nonzero_static(size=3000))


@pytest.mark.parametrize("bins", [7, 8192, 20000])
def test_counting_and_searching(bins, device):
    ours, theirs = twins((200001,), "int32", device, 2 * bins - 2)
    assert_same(ours.abs().bincount(), theirs.abs().bincount())
    assert_same(ours.unique(True, True, True), theirs.unique(True, True, True))
    assert_same(flow.isin(ours, ours[:99]), torch.isin(theirs, theirs[:99]))
    for right in (False, True):
        found = flow.bucketize(ours, ours[:bins].sort().values, right=right)
        assert_same(found, torch.bucketize(theirs, theirs[:bins].sort().values, right=right))
    ours, theirs = twins((200001,), "float64", device, 1 << 30)
    assert_same(ours.histc(bins), theirs.histc(bins))
    assert_same(ours.histc(bins, -1, 2), theirs.histc(bins, -1, 2))


def test_extremes_of_a_permuted_tensor(device):
    ours, theirs = (x.permute(2, 0, 1) for x in twins((9, 20, 33), "float32", device, 50))
    assert_same(ours.argmax(), theirs.argmax())
    assert_same(ours.take(ours.argmin()), theirs.min())
    for dim in range(3):
        assert_same(ours.min(dim), theirs.min(dim))
        assert ours.max(dim, True).values.is_contiguous()


def test_masked_scatter_across_several_blocks():
    length = 3 * block_size(flow.empty(0)) + 5
    found = []
    for lib in (flow, torch):
        places = lib.arange(length)
        source = places.float().requires_grad_()
        result = lib.zeros(length).masked_scatter(places % 3 == 0, source)
        found.append((result.detach(), *lib.autograd.grad(result, source, -places.float())))
    assert_same(*found)
    with pytest.raises(RuntimeError, match=f"4 elements for {length} places"):
        flow.zeros(length).masked_scatter(flow.ones(length).bool(), flow.ones(4))
