"""Whole modules that one library saves and the other loads."""

import io
import itertools

import pytest
import torch

import oneflow as flow
from every_layer import every_layer
from twins import assert_same, to_flow

pytestmark = pytest.mark.filterwarnings("ignore")


def moved(value, source, target):
    source.save(value, file := io.BytesIO())
    return target.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "way", [(flow, torch), (torch, flow), (torch, flow, torch), (flow, flow, torch)]
)
def test_every_layer_moves_and_computes_the_same(way):
    for name, layer, inputs in every_layer(way[0].nn):
        layers = {way[0]: layer}
        for source, target in itertools.pairwise(way):
            layers[target] = moved(layers[source], source, target)
        assert type(layers[way[-1]]) is getattr(way[-1].nn, name)
        ours, theirs = layers[flow](*map(to_flow, inputs)), layers[torch](*inputs)
        assert repr(layers[flow]) == repr(layers[torch])
        assert list(layers[flow].state_dict()) == list(layers[torch].state_dict())
        if not name.startswith("Fractional"):
            assert_same(ours, theirs, 1e-5)


@pytest.mark.parametrize("way", [(flow, torch), (torch, flow)])
def test_functions_move(way):
    def functions(library):
        F = library.nn.functional
        natives = [F.gelu, F.logsigmoid, F.softplus, F.conv2d, library.tanh, library.linalg.norm]
        return [*natives, F.relu, F.interpolate, library.einsum, library.special.ndtr]

    assert moved(functions(way[0]), *way) == functions(way[1])


def test_a_loaded_model_trains_in_pytorch():
    nn = flow.nn
    model = nn.Sequential(nn.utils.weight_norm(nn.Linear(2, 3)), nn.ReLU(), nn.LSTM(3, 1))
    theirs = moved(model, flow, torch)
    theirs.register_forward_hook(lambda module, inputs, output: output[0])
    theirs(torch.ones(4, 2)).sum().backward()
    model(flow.ones(4, 2))[0].sum().backward()
    assert_same(*([p.grad for p in each.parameters()] for each in (model, theirs)), 1e-5)
