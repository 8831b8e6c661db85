"""Layers that take their sizes from their first input."""

import copy
import io

import pytest
import torch

import oneflow as flow
from oneflow import nn
from twins import assert_same, assert_twin_calls, copy_state, leaf, to_flow

LAYERS = [
    (lambda nn: nn.LazyLinear(3), (2, 4)),
    (lambda nn: nn.LazyLinear(out_features=3, bias=False), (4,)),
    (lambda nn: nn.LazyConv1d(4, 2, groups=2), (6, 5)),
    (lambda nn: nn.LazyConv2d(4, 3, padding="same"), (2, 3, 5, 5)),
    (lambda nn: nn.LazyConvTranspose3d(4, 2, 2, groups=2), (1, 6, 2, 2, 2)),
    (lambda nn: nn.LazyBatchNorm1d(), (5, 3)),
    (lambda nn: nn.LazyBatchNorm2d(affine=False), (2, 3, 2, 2)),
    (lambda nn: nn.LazyInstanceNorm2d(), (2, 3, 4, 4)),
]


@pytest.mark.parametrize(("build", "shape"), LAYERS)
def test_a_lazy_layer_becomes_the_plain_one(build, shape, device):
    ours, theirs, x = build(nn).double().to(device), build(torch.nn).double(), leaf(*shape)
    assert repr(ours) == repr(theirs) and list(ours.state_dict()) == list(theirs.state_dict())
    parameters = list(ours.parameters())
    assert ours(to_flow(x, device)).shape == theirs(x).shape
    assert repr(ours) == repr(theirs)
    assert all(a is b for a, b in zip(parameters, ours.parameters(), strict=True))
    copy_state(ours, theirs)
    assert_twin_calls(ours, theirs, x, device=device)


@pytest.mark.parametrize(("build", "shape"), LAYERS)
def test_a_state_dict_gives_the_sizes_too(build, shape):
    ours, theirs, x = build(nn), build(torch.nn), torch.randn(shape)
    theirs(x)
    copy_state(ours, theirs)
    assert_same(ours.eval()(to_flow(x)), theirs.eval()(x), 1e-5)


def test_tensors_without_a_shape_can_be_copied_but_not_used():
    layer = nn.LazyLinear(2)
    with pytest.raises(ValueError, match="no values"):
        layer.weight.sum()
    with pytest.raises(RuntimeError, match="no shape"):
        _ = layer.weight.shape
    flow.save(layer, file := io.BytesIO())
    twins = copy.deepcopy(layer), flow.load(io.BytesIO(file.getvalue()), weights_only=False)
    for size, twin in enumerate(twins, 3):
        twin.load_state_dict(layer.state_dict())
        assert twin(flow.ones(size)).shape == (2,) and twin.in_features == size
    assert layer.has_uninitialized_params()
