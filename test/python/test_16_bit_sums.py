"""A 16-bit op adds in float32 and rounds once, however often an element is named."""

import numpy as np
import pytest

import oneflow as flow


@pytest.fixture(params=[flow.bfloat16, flow.float16], ids=["bfloat16", "float16"])
def dtype(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["any_order", "deterministic"])
def _either_order(request):
    flow.use_deterministic_algorithms(request.param)
    yield
    flow.use_deterministic_algorithms(False)


def whole_numbers(*shape, below, device, seed=0):
    """Their sums are exact in float32, in any order."""
    return flow.tensor(np.random.default_rng(seed).integers(0, below, shape), device=device)


def assert_rounded_once(function, dtype, *inputs):
    actual = function(*(x.to(dtype) for x in inputs))
    exact = function(*(x.to(dtype).double() for x in inputs))
    assert actual.dtype == dtype
    assert flow.equal(actual, exact.to(dtype))


WRITES = {
    "index_add": lambda x, at, rows: x.index_add(0, at, rows),
    "alpha": lambda x, at, rows: x.index_add_(0, at, rows, alpha=1.375),
    "columns": lambda x, at, rows: x.T.contiguous().index_add_(1, at, rows.T),
    "with_gaps": lambda x, at, rows: x[:, ::2].index_add_(0, at, rows[:, ::2]),
    "index_put": lambda x, at, rows: x.index_put((at,), rows, accumulate=True),
    "one_value": lambda x, at, rows: x.index_put((at,), rows[1, 1], accumulate=True),
    "two_indices": lambda x, at, rows: x.index_put((at, at % 3), rows[:, 0], accumulate=True),
    "expanded_index": lambda x, at, rows: x.scatter_add(0, at[:, None].expand_as(rows), rows),
    "elements": lambda x, at, rows: x.scatter_add(0, (at[:, None] + rows.long()) % len(x), rows),
    "one_each": lambda x, at, rows: x.scatter_add(0, rows[:1].long() % len(x), rows[:1]),
}


@pytest.mark.usefixtures("_either_order")
@pytest.mark.parametrize("rows", [5, 60_000])
@pytest.mark.parametrize("name", WRITES)
def test_adding_at_repeated_indices(name, rows, dtype, device):
    # Most go to three rows, and some to a row of their own.
    at = whole_numbers(2_000, below=3, device=device)
    at[::7] = whole_numbers(len(at[::7]), below=rows, device=device)
    assert_rounded_once(
        lambda x, values: WRITES[name](x, at, values),
        dtype,
        whole_numbers(rows, 6, below=9, device=device),
        whole_numbers(2_000, 6, below=9, device=device, seed=2),
    )


@pytest.mark.parametrize("count", [1_100, 4_200])
def test_adding_to_a_target_that_is_taken_in_pieces(count, device):
    at = whole_numbers(count, below=4, device=device) * 1_000
    assert_rounded_once(
        lambda x, values: x.index_add_(0, at, values),
        flow.bfloat16,
        flow.ones(4_100, 1_030, device=device),
        whole_numbers(count, 1_030, below=9, device=device),
    )


@pytest.mark.parametrize("rows", [4, 4_000])
def test_a_bad_index_leaves_the_target_as_it_was(rows, dtype, device):
    target = flow.ones(rows, 3, dtype=dtype, device=device)
    at = flow.tensor([0, 0, rows, 1], device=device)
    with pytest.raises(IndexError):
        target.index_add_(0, at, flow.ones(4, 3, dtype=dtype, device=device)).tolist()
    assert target.eq(1).all()
