"""Products by groups, against a loop of PyTorch's products in float64."""

from itertools import pairwise

import pytest
import torch

import oneflow as flow
from oneflow.nn.functional import grouped_mm
from twins import assert_same, to_flow

# With empty groups, more groups than a warp has threads, and ends inside tiles.
ENDS = {
    "few": ([0, 5, 5, 140, 300], 300),
    "short of the end": ([7, 130], 270),
    "many": ([n * n // 16 for n in range(70)], 297),
}


def by_loop(a, b, ends):
    parts = [slice(*pair) for pair in pairwise([0, *ends])]
    if a.dim() == 3:
        return by_loop(b.mT, a.mT, ends).mT
    if b.dim() == 2:
        return torch.stack([a[:, part] @ b[part] for part in parts])
    rows = [a[part] @ matrix for part, matrix in zip(parts, b, strict=True)]
    return torch.cat([*rows, a.new_zeros(len(a) - ends[-1], b.shape[2])])


def offsets(ends, device):
    return flow.tensor(ends, dtype=flow.int32, device=device)


def whole_numbers(shape, dtype):
    """Their products' sums are exact in float32, so only the result is rounded."""
    return torch.randint(-2, 3, shape).to(dtype).requires_grad_()


@pytest.mark.parametrize("groups", ENDS)
@pytest.mark.parametrize("split", ["rows", "sum", "columns"])
@pytest.mark.parametrize(
    "dtype, first, second, transposed",
    [
        (torch.bfloat16, 136, 264, (False, True)),
        (torch.float16, 72, 40, (False, False)),
        (torch.bfloat16, 13, 3, (True, True)),
        (torch.float32, 8, 16, (True, False)),
    ],
)
def test_results_and_gradients(device, groups, split, dtype, first, second, transposed):
    torch.manual_seed(0)
    ends, length = ENDS[groups]
    shapes = {
        "rows": [(length, first), (len(ends), first, second)],
        "sum": [(first, length), (length, second)],
        "columns": [(len(ends), first, second), (second, length)],
    }[split]
    theirs = [whole_numbers(shape, dtype) for shape in shapes]
    ours = [
        to_flow(factor.mT, device).mT if flipped else to_flow(factor, device)
        for factor, flipped in zip(theirs, transposed, strict=True)
    ]
    expected = by_loop(*(factor.double() for factor in theirs), ends).to(dtype)
    actual = grouped_mm(*ours, offs=offsets(ends, device))
    assert_same(actual, expected)
    assert actual.is_contiguous()
    seed = whole_numbers(expected.shape, dtype).detach()
    assert_same(
        flow.autograd.grad(actual, ours, to_flow(seed, device)),
        torch.autograd.grad(expected, theirs, seed),
    )


def test_it_agrees_with_pytorchs(device):
    a, b = (whole_numbers(shape, torch.bfloat16) for shape in [(32, 16), (3, 16, 8)])
    ends = torch.tensor([8, 24, 32], dtype=torch.int32)
    for arguments, offs in [((a, b), ends), ((b.mT, b), None)]:
        ours = [to_flow(factor, device) for factor in arguments]
        assert_same(
            grouped_mm(*ours, offs=None if offs is None else to_flow(offs, device)),
            torch.nn.functional.grouped_mm(*arguments, offs=offs),
        )


def test_it_can_be_differentiated_twice(device):
    factors = [
        flow.randn(shape, dtype=flow.float64, device=device, requires_grad=True)
        for shape in [(5, 2), (2, 2, 3)]
    ]
    assert flow.autograd.gradgradcheck(
        lambda a, b: grouped_mm(a, b, offs=offsets([2, 4], device)), factors
    )


@pytest.mark.parametrize("ends", [[4, 2], [-1, 8], [4, 9]])
def test_bad_offsets_are_an_error(device, ends):
    a = flow.ones(8, 8, dtype=flow.bfloat16, device=device)
    with pytest.raises(RuntimeError, match="offs must never fall"):
        grouped_mm(a, a.expand(2, 8, 8), offs=offsets(ends, device)).tolist()


def test_bad_arguments_are_refused_at_the_call():
    a, b, ends = flow.ones(4, 8), flow.ones(2, 8, 8), offsets([2, 4], "cpu")
    for message, call in {
        "offs must be given": lambda: grouped_mm(a, b),
        "int32": lambda: grouped_mm(a, b, offs=ends.long()),
        "1 groups": lambda: grouped_mm(a, b, offs=ends[:1]),
        "cannot multiply": lambda: grouped_mm(a.T, b, offs=ends),
        "bias": lambda: grouped_mm(a, b, offs=ends, bias=b[0]),
        "out_dtype": lambda: grouped_mm(a, b, offs=ends, out_dtype=flow.float64),
    }.items():
        with pytest.raises(RuntimeError, match=message):
            call()
