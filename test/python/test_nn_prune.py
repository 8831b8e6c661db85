"""Masks on parameters."""

import pytest
import torch
import torch.nn.utils.prune

import oneflow as flow
import oneflow.nn.utils.prune
from twins import assert_same, assert_twin_calls, leaf, twin_modules


def prune_in_turns(library, model):
    prune, (first, second) = library.nn.utils.prune, model
    prune.ln_structured(first, "weight", 0.25, 2, 0)
    prune.l1_unstructured(first, "weight", 3)
    prune.ln_structured(first, "weight", 1, 1, -1)
    prune.custom_from_mask(first, "bias", first.bias > 0)
    places = [(first, "weight"), (second, "weight")]
    prune.global_unstructured(places, prune.L1Unstructured, amount=0.3)
    prune.l1_unstructured(second, "bias", 1, importance_scores=1 / second.bias)
    prune.remove(second, "bias")
    return prune.is_pruned(model), dict(model.state_dict())


def test_masks_and_gradients_are_pytorchs(device):
    torch.manual_seed(0)
    ours, theirs = twin_modules(lambda nn: nn.Sequential(nn.Linear(5, 8), nn.Linear(8, 3)), device)
    assert_same(prune_in_turns(flow, ours), prune_in_turns(torch, theirs))
    assert_twin_calls(ours, theirs, leaf(2, 5), device=device)


def test_random_pruning_takes_its_amount_and_a_bad_one_changes_nothing():
    prune, layer = flow.nn.utils.prune, flow.nn.Linear(4, 6)
    with pytest.raises(ValueError, match="25 of 24"):
        prune.random_unstructured(layer, "weight", 25)
    assert list(layer.state_dict()) == ["weight", "bias"] and not prune.is_pruned(layer)
    assert prune.random_structured(layer, "weight", 2, 0).weight.any(1).sum() == 4
    assert prune.random_unstructured(layer, "weight", 0.5).weight_mask.sum() == 8
