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
