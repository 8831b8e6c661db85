"""repeat_interleave with a known length, and of positions."""

import pytest
import torch

import oneflow as flow
from twins import assert_twin_calls


@pytest.mark.parametrize(("repeats", "size"), [([2, 0, 3], 5), ([2], 6), ([0, 0, 0], 0), (2, 6)])
def test_a_given_output_size_changes_no_value(repeats, size, device):
    x = torch.arange(6.0).view(2, 3).requires_grad_()
    repeats = repeats if isinstance(repeats, int) else torch.tensor(repeats)
    functions = flow.repeat_interleave, torch.repeat_interleave
    assert_twin_calls(*functions, x, repeats, 1, output_size=size, device=device, tolerance=1e-6)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("size", [None, 5])
def test_repeats_alone_give_the_positions(size, dtype, device):
    functions = flow.repeat_interleave, torch.repeat_interleave
    repeats = torch.tensor([2, 0, 3], dtype=dtype)
    assert_twin_calls(*functions, repeats, output_size=size, device=device)


@pytest.mark.parametrize("repeats", [[2, 0, 2], [2, 9, 3], [3, -1, 3], 2])
def test_a_wrong_output_size_is_an_error(repeats, device):
    x = flow.ones(3, device=device)
    repeats = repeats if isinstance(repeats, int) else flow.tensor(repeats, device=device)
    with pytest.raises(RuntimeError, match="output_size"):
        x.repeat_interleave(repeats, output_size=5).tolist()
    assert x.sum().item() == 3


def test_with_an_output_size_no_value_is_needed():
    x, repeats = flow.ones(3, 2, device="meta"), flow.ones(3, dtype=flow.int64, device="meta")
    assert x.repeat_interleave(repeats, 0, output_size=7).shape == (7, 2)
