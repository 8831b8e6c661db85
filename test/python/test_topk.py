"""topk selects without sorting, and gives exactly the start of a stable sort."""

import math

import pytest
import torch

from twins import assert_same, to_flow


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int64])
@pytest.mark.parametrize(
    "length, count",
    [
        (5, 1),
        (32, 4),
        (60, 20),
        (300, 5),
        (4096, 8),
        (513, 1),
        (4097, 70),
        (50257, 900),
        (5000, 2000),
    ],
)
def test_with_ties_and_special_values(device, length, count, dtype, largest):
    torch.manual_seed(0)
    rows = (torch.randn(4, length) * 20).round().to(dtype)
    if dtype.is_floating_point:
        rows[0, ::11], rows[0, 5::29], rows[0, 3::97] = math.inf, -math.inf, math.nan
        rows[1] *= 0
        rows[2] = math.nan
    else:
        rows[1], rows[2] = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    expected = rows.sort(stable=True, descending=largest)
    actual = to_flow(rows, device).topk(count, largest=largest)
    assert_same(tuple(actual), [part[:, :count] for part in expected])
