"""Initialisers: the same distributions as PyTorch's, from different random streams."""

import numpy as np
import pytest
import torch

import oneflow as flow
from oneflow import nn
from twins import as_array, assert_same


@pytest.fixture(autouse=True)
def _seed():
    flow.manual_seed(0)
    torch.manual_seed(0)


def assert_same_distribution(ours, theirs):
    levels = np.linspace(0.05, 0.95, 19)
    ours, theirs = as_array(ours), as_array(theirs)
    np.testing.assert_allclose(
        np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.06 * theirs.std()
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 2, "std": 0.5}),
        ("trunc_normal_", {"std": 0.02}),
        ("trunc_normal_", {"mean": 1, "std": 2, "a": 0, "b": 5}),
        ("trunc_normal_", {"a": -9, "b": -2}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 2}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("orthogonal_", {"gain": 3}),
    ],
)
def test_distribution_matches_pytorch(name, options, device):
    shape = (200, 50, 2, 3)
    weight = nn.Parameter(flow.empty(shape, device=device))
    assert getattr(nn.init, name)(weight, **options) is weight
    assert weight.is_leaf
    assert_same_distribution(weight, getattr(torch.nn.init, name)(torch.empty(shape), **options))


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.Linear(3, 40_000),
        lambda nn: nn.Conv1d(4, 40_000, 2, groups=2),
        lambda nn: nn.ConvTranspose1d(2, 40_000, 2),
        lambda nn: nn.Embedding(400, 100),
        lambda nn: nn.BatchNorm1d(3),
    ],
)
def test_layers_start_from_pytorchs_distributions(build):
    theirs = build(torch.nn).state_dict()
    for name, tensor in build(nn).state_dict().items():
        assert_same_distribution(tensor, theirs[name])


@pytest.mark.parametrize(
    ("name", "shape", "args"),
    [
        ("constant_", (2, 3), (1.5,)),
        ("eye_", (3, 5), ()),
        ("dirac_", (6, 2, 3, 4), (2,)),
        ("dirac_", (2, 5, 3), ()),
    ],
)
def test_fixed_patterns_match_pytorch(name, shape, args):
    ours = getattr(nn.init, name)(nn.Parameter(flow.ones(shape)), *args)
    assert_same(ours, getattr(torch.nn.init, name)(torch.ones(shape), *args))


@pytest.mark.parametrize("shape", [(3, 8), (8, 3)])
def test_orthogonal_has_equal_singular_values(shape):
    values = np.linalg.svd(as_array(nn.init.orthogonal_(flow.empty(shape), 2)), compute_uv=False)
    np.testing.assert_allclose(values, 2, rtol=1e-5)


def test_sparse_zeroes_a_fraction_of_each_column():
    zeros = as_array(nn.init.sparse_(flow.empty(10, 20), 0.25)) == 0
    assert zeros.sum(0).tolist() == [3] * 20
    assert zeros.sum(1).max() < 20


def test_a_generator_makes_the_draw_repeatable():
    draws = [
        nn.init.kaiming_normal_(flow.empty(3, 3), generator=flow.Generator().manual_seed(seed))
        for seed in (1, 1, 2)
    ]
    assert draws[0].tolist() == draws[1].tolist() != draws[2].tolist()
