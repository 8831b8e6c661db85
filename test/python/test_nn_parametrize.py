"""Tensors of a module that are computed from others."""

import copy
import pickle

import pytest
import torch

import oneflow as flow
from oneflow import nn
from oneflow.nn.utils import parametrizations, parametrize
from scenarios import as_in_pytorch, outcome
from twins import assert_same, assert_twin_calls, copy_state, leaf, to_flow


@pytest.mark.parametrize("sizes", [(3, 3), (3, 5), (5, 3)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("weight_norm", {}),
        ("weight_norm", {"dim": None}),
        ("spectral_norm", {"n_power_iterations": 2}),
        ("orthogonal", {}),
        ("orthogonal", {"orthogonal_map": "cayley"}),
        ("orthogonal", {"orthogonal_map": "householder", "use_trivialization": False}),
    ],
)
def test_ready_made_ones_are_pytorchs(name, options, sizes, device):
    torch.manual_seed(0)
    ours, theirs = nn.Linear(*sizes).double().to(device), torch.nn.Linear(*sizes).double()
    copy_state(ours, theirs)
    getattr(parametrizations, name)(ours, **options)
    getattr(torch.nn.utils.parametrizations, name)(theirs, **options)
    assert repr(ours) == repr(theirs)
    assert_same(ours.weight, theirs.weight, 0.1 if name == "spectral_norm" else 1e-9)
    for parameter in theirs.parameters():
        parameter.data += torch.rand_like(parameter).tril(-1) if parameter.ndim == 2 else 0.5
    copy_state(ours, theirs)
    assert_twin_calls(ours, theirs, leaf(2, sizes[0]), device=device)
    assert_same(dict(ours.state_dict()), dict(theirs.state_dict()), 1e-9)


@as_in_pytorch
def test_steps_chain_invert_and_come_off(lib):
    tools = lib.nn.utils.parametrize

    class Double(lib.nn.Module):
        calls = 0

        def forward(self, x):
            Double.calls += 1
            return 2 * x

        def right_inverse(self, x):
            return x / 2

    layer = lib.nn.Linear(2, 1, bias=False)
    weight = lib.nn.init.ones_(layer.weight)
    for step in (Double(), Double()):
        tools.register_parametrization(layer, "weight", step)
    seen = [
        layer.weight,
        list(layer.state_dict()),
        layer.parametrizations.weight.original is weight,
    ]
    layer.weight = lib.full((1, 2), 8.0)
    Double.calls = 0
    with tools.cached():
        seen += [layer.weight is layer.weight, Double.calls, weight.clone()]
    seen.append(outcome(tools.register_parametrization, layer, "weight", lib.nn.Flatten(0)))
    seen.append(outcome(tools.register_parametrization, layer, "absent", Double()))
    other = tools.transfer_parametrizations_and_params(layer, lib.nn.Linear(2, 1, bias=False))
    seen.append(other.weight)
    tools.remove_parametrizations(layer, "weight")
    return seen, layer.weight, layer.weight is weight, type(layer) is lib.nn.Linear


def test_a_copy_is_independent_and_pickling_is_refused():
    layer = parametrizations.weight_norm(nn.Linear(2, 2))
    twin = parametrize.remove_parametrizations(copy.deepcopy(layer), "weight")
    assert isinstance(twin.weight, nn.Parameter) and flow.equal(twin.weight, layer.weight)
    with pytest.raises(RuntimeError, match="state_dict"):
        pickle.dumps(layer)


def test_weight_norm_loads_the_older_keys():
    old, new = nn.utils.weight_norm(nn.Linear(2, 3)), parametrizations.weight_norm(nn.Linear(2, 3))
    new.load_state_dict(old.state_dict())
    assert flow.equal(new.weight, old.weight)


def test_skip_init_draws_nothing():
    state = flow.get_rng_state()
    assert nn.utils.skip_init(nn.Linear, 2, 3).weight.is_cpu
    assert flow.equal(flow.get_rng_state(), state)


def test_the_adaptive_softmax_is_pytorchs(device):
    ours, theirs = (n.AdaptiveLogSoftmaxWithLoss(16, 9, [2, 5], 2).double() for n in (nn, torch.nn))
    copy_state(ours.to(device), theirs)
    x = leaf(6, 16)
    assert_twin_calls(ours, theirs, x, torch.tensor([0, 8, 3, 1, 5, 4]), device=device)
    assert_twin_calls(ours.log_prob, theirs.log_prob, x, device=device)
    assert_same(ours.predict(to_flow(x, device)), theirs.predict(x))
