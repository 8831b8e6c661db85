"""What `segment_reduce` does where PyTorch is no oracle. The op table has the rest."""

import json

import pytest

import oneflow as flow


def test_equal_extremes_share_a_gradient_of_either_sign(device):
    x = flow.tensor([2.0, 2, 1, 5, 5], device=device, requires_grad=True)
    result = flow.segment_reduce(x, "max", lengths=flow.tensor([3, 2], device=device))
    result.backward(x.new_tensor([-1, 4]))
    assert x.grad.tolist() == [-0.5, -0.5, 0, 2, 2]


def test_cuts_outside_the_data_are_errors(device):
    x = flow.ones(4, device=device)
    with pytest.raises(RuntimeError, match="must not fall"):
        flow.segment_reduce(x, "sum", offsets=flow.tensor([0, 3, 1], device=device))
    with pytest.raises(IndexError, match="index 9"):
        flow.segment_reduce(x, "sum", lengths=flow.tensor([9], device=device), unsafe=True).tolist()


def test_second_derivatives_are_right_or_refused(device):
    x = flow.randn(5, 2, dtype=flow.float64, device=device, requires_grad=True)
    lengths = flow.tensor([2, 0, 3], device=device)

    def reduce(how):
        return lambda x: flow.segment_reduce(x, how, lengths=lengths, initial=0.5).square()

    for how in ("sum", "mean", "min"):
        assert flow.autograd.gradgradcheck(reduce(how), (x,))
    (slope,) = flow.autograd.grad(reduce("prod")(x).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        slope.sum().backward()


def test_a_keyword_made_at_run_time_is_not_taken_for_numpys_name_of_dim():
    options = json.loads('{"axis": 1}')
    x = flow.ones(1, 3)
    result = flow.segment_reduce(x, "sum", lengths=flow.tensor([[1, 2]]), **options)
    assert result.tolist() == [[1, 2]]
    assert x.sum(**options).tolist() == [3]
