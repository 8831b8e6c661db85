"""Kernels must index with 64 bits."""

import pytest

import oneflow as flow

COLUMNS = 2**16 + 1
ROWS = 2**15
COUNT = ROWS * COLUMNS  # 2^31 + 2^15


@pytest.fixture
def ones(device):
    yield flow.ones(COUNT, dtype=flow.uint8, device=device)
    flow.cuda.empty_cache()


def test_fill_add_and_sum_reach_past_2_to_the_31_elements(ones):
    ones[-3:] = 5
    ones.add_(2)
    assert ones[-5:].tolist() == [3, 3, 7, 7, 7]
    assert ones.sum().item() == 3 * COUNT + 12
    assert ones.argmax().item() == COUNT - 3
    matrix = ones.view(ROWS, COLUMNS)
    assert matrix.sum(1)[-2:].tolist() == [3 * COLUMNS, 3 * COLUMNS + 12]
    assert matrix.amax(0)[-4:].tolist() == [3, 7, 7, 7]


def test_indexing_and_copies_reach_past_2_to_the_31_elements(ones, device):
    positions = flow.tensor([2**31 - 1, 2**31, -1], device=device)
    ones[positions] = flow.tensor([7, 8, 9], dtype=flow.uint8, device=device)
    assert ones[2**31 - 2 : 2**31 + 2].tolist() == [1, 7, 8, 1]
    assert ones.clone()[positions].tolist() == [7, 8, 9]
    # Few elements, but offsets that 32 bits cannot hold.
    last_column = ones.view(ROWS, COLUMNS)[:, -1]
    assert (last_column + 1)[-2:].tolist() == [2, 10]
    transposed = ones.view(ROWS, COLUMNS).t().contiguous()
    assert transposed[-1, -2:].tolist() == [1, 9]
