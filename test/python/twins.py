"""Builds the same thing in oneflow and in PyTorch, and compares the two."""

import numpy as np
import torch

import oneflow as flow


def to_flow(tensor, device="cpu"):
    """A contiguous copy of a PyTorch tensor."""
    dtype = getattr(flow, str(tensor.dtype).removeprefix("torch."))
    values = tensor.detach().float() if tensor.dtype == torch.bfloat16 else tensor.detach()
    result = flow.tensor(values.numpy().copy()).to(device=device, dtype=dtype)
    return result.requires_grad_(tensor.requires_grad)


def as_array(tensor):
    tensor = tensor.detach().cpu()
    return (tensor.double() if tensor.dtype.is_floating_point else tensor).numpy()


def assert_same(ours, theirs, tolerance=0.0):
    """Compares nested containers of oneflow and PyTorch tensors."""
    if isinstance(theirs, torch.Tensor):
        assert isinstance(ours, flow.Tensor)
        assert str(ours.dtype).split(".")[1] == str(theirs.dtype).split(".")[1]
        assert tuple(ours.shape) == tuple(theirs.shape)
        if tolerance:
            np.testing.assert_allclose(as_array(ours), as_array(theirs), tolerance, tolerance)
        else:
            np.testing.assert_array_equal(as_array(ours), as_array(theirs))
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()), tolerance)
    elif isinstance(theirs, list | tuple):
        for our_item, their_item in zip(ours, theirs, strict=True):
            assert_same(our_item, their_item, tolerance)
    else:
        assert ours == theirs


def copy_state(ours, theirs):
    ours.load_state_dict({name: to_flow(value) for name, value in theirs.state_dict().items()})


def twin_modules(build, device="cpu"):
    """Calls `build(nn)` for each library. The results have equal float64 weights."""
    ours, theirs = build(flow.nn).double(), build(torch.nn).double()
    copy_state(ours, theirs)
    return ours.to(device), theirs


def gradients(module):
    return {name: parameter.grad for name, parameter in module.named_parameters()}


def _leaves(tree):
    if isinstance(tree, list | tuple):
        return [leaf for item in tree for leaf in _leaves(item)]
    return [tree] if hasattr(tree, "requires_grad") and tree.requires_grad else []


def assert_twin_calls(ours, theirs, *args, device, tolerance=1e-9, **kwargs):
    """Calls both, and compares the results and the gradients of the arguments and parameters."""
    copies = {}

    def convert(value):
        if isinstance(value, list | tuple):
            return type(value)(map(convert, value))
        if not isinstance(value, torch.Tensor):
            return value
        if value not in copies:
            copies[value] = to_flow(value, device)
        return copies[value]

    expected = theirs(*args, **kwargs)
    actual = ours(*convert(args), **{name: convert(value) for name, value in kwargs.items()})
    assert_same(actual, expected, tolerance)
    if outputs := _leaves(expected):
        seeds = [torch.randn_like(output) for output in outputs]
        leaves, our_leaves = _leaves(list(copies)), _leaves(list(copies.values()))
        if isinstance(theirs, torch.nn.Module):
            leaves += theirs.parameters()
            our_leaves += ours.parameters()
        assert_same(
            flow.autograd.grad(_leaves(actual), our_leaves, convert(seeds), allow_unused=True),
            torch.autograd.grad(outputs, leaves, seeds, allow_unused=True),
            tolerance,
        )


def random_twins(build, device):
    """As `twin_modules`, with no parameter left at zero or one. Checks names and `repr` too."""
    torch.manual_seed(0)
    ours, theirs = build(flow.nn).double(), build(torch.nn).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert repr(ours) == repr(theirs)
    for parameter in theirs.parameters():
        parameter.data.uniform_(-0.7, 0.7)
    copy_state(ours, theirs)
    return ours.to(device), theirs


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)
