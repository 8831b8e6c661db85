"""Tests that run one function under oneflow and under PyTorch, and compare what it returns."""

import inspect

import numpy as np
import pytest
import torch

import oneflow as flow


def plain(value):
    """The value with its tensors and arrays as dicts of Python values."""
    if isinstance(value, flow.Tensor | torch.Tensor):
        return {
            "dtype": str(value.dtype).partition(".")[2],
            "shape": tuple(value.shape),
            "requires_grad": value.requires_grad,
            "values": value.detach().reshape(-1).tolist(),
        }
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.name, "shape": value.shape, "values": value.ravel().tolist()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def roughly(value):
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, 1e-6, 1e-9, nan_ok=True) if isinstance(value, float) else value


def as_in_pytorch(scenario):
    """Makes a test of `scenario(lib, **parameters)`."""

    def test(**parameters):
        expected = plain(scenario(torch, **parameters))
        assert expected is not None
        found = plain(scenario(flow, **parameters))
        assert found == roughly(expected), f"\noneflow: {found}\nPyTorch: {expected}"

    test.__name__ = scenario.__name__
    test.__signature__ = inspect.Signature([*inspect.signature(scenario).parameters.values()][1:])
    return test


def outcome(call, *args, **kwargs):
    """What the call returns, or the name of the error that it raises."""
    try:
        return call(*args, **kwargs)
    except (RuntimeError, TypeError, ValueError, IndexError, BufferError, OverflowError) as error:
        return type(error).__name__


def leaf(lib, *values):
    return lib.tensor(values or (1.0, 2.0, 3.0), dtype=lib.float64, requires_grad=True)
