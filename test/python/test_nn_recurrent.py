"""Recurrent layers, cells and packed sequences against PyTorch."""

import copy
import pickle

import pytest
import torch

import oneflow as flow
from oneflow import nn
from twins import assert_same, assert_twin_calls, leaf, random_twins, to_flow

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DEEP = {"num_layers": 2, "bidirectional": True}
LAYERS = [
    ("RNN", {}),
    ("RNN", {"nonlinearity": "relu", "bias": False, **DEEP}),
    ("GRU", {"batch_first": True, **DEEP}),
    ("GRU", {"num_layers": 2, "dropout": 1.0}),
    ("LSTM", {}),
    ("LSTM", {"proj_size": 2, "batch_first": True, **DEEP}),
    ("LSTM", {"proj_size": 2, "bias": False}),
]
each_layer = pytest.mark.parametrize(("name", "options"), LAYERS, ids=str)


def state_for(layer, *batch):
    count = layer.num_layers * (1 + layer.bidirectional)
    h = leaf(count, *batch, layer.proj_size or layer.hidden_size)
    return (h, leaf(count, *batch, layer.hidden_size)) if layer.mode == "LSTM" else h


@each_layer
def test_layer_matches_pytorch(name, options, device):
    ours, theirs = twins = random_twins(lambda nn: getattr(nn, name)(3, 4, **options), device)
    x = leaf(2, 5, 3) if theirs.batch_first else leaf(5, 2, 3)
    assert_twin_calls(*twins, x, device=device)
    assert_twin_calls(*twins, x, state_for(theirs, 2), device=device)
    assert_twin_calls(ours.eval(), theirs.eval(), leaf(5, 3), state_for(theirs), device=device)
    assert_same(ours.all_weights, theirs.all_weights)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_a_wide_layer_matches_pytorch_step_after_step(name, device):
    twins = random_twins(lambda nn: getattr(nn, name)(5, 67, bidirectional=True), device)
    for layer in twins:
        for parameter in layer.parameters():
            parameter.detach().mul_(0.125)
    for _ in range(5):
        assert_twin_calls(*twins, leaf(6, 9, 5), state_for(twins[1], 9), device=device)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize(
    ("dtype", "tf32", "tolerance"),
    [("float32", False, 1e-5), ("float32", True, 3e-3), ("bfloat16", True, 3e-2)],
)
def test_narrow_floats_follow_float64(name, dtype, tf32, tolerance, device, monkeypatch):
    monkeypatch.setattr(flow.backends.cudnn, "allow_tf32", tf32)
    flow.manual_seed(0)
    layer, x = getattr(nn, name)(10, 50, 2), flow.randn(7, 6, 10)

    def results(dtype, device):
        moved = copy.deepcopy(layer).to(device, dtype)
        output = moved(x.to(device, dtype))[0]
        output.square().sum().backward()
        return [t.cpu().double() for t in (output, *(p.grad for p in moved.parameters()))]

    exact = results(flow.float64, "cpu")
    for actual, expected in zip(results(getattr(flow, dtype), device), exact, strict=True):
        assert (actual - expected).norm() < tolerance * expected.norm()


def test_only_the_wanted_gradients_are_returned(device):
    twins = random_twins(lambda nn: nn.GRU(3, 4), device)
    for layer in twins:
        layer.weight_ih_l0.requires_grad_(False)
        layer.bias_ih_l0.requires_grad_(False)
    x = leaf(5, 2, 3).detach()
    twins[0](to_flow(x, device))[0].sum().backward()
    twins[1](x)[0].sum().backward()
    assert_same(*([layer.weight_hh_l0.grad, layer.bias_hh_l0.grad] for layer in twins), 1e-9)
    assert twins[0].weight_ih_l0.grad is None


def test_a_replaced_weight_of_another_shape_is_refused():
    layer = nn.LSTM(3, 4)
    layer.weight_ih_l0 = nn.Parameter(flow.ones(15, 3))
    with pytest.raises(RuntimeError, match=r"weight_ih has shape \[15, 3\]"):
        layer(flow.ones(5, 2, 3))


def test_a_layer_that_feeds_itself_is_differentiable_twice(device):
    ours, theirs = random_twins(lambda nn: nn.GRU(4, 4), device)

    def slope(library, layer):
        return lambda x: library.autograd.grad(
            layer(*layer(x))[0].sum(), layer.weight_hh_l0, create_graph=True
        )

    assert_twin_calls(slope(flow, ours), slope(torch, theirs), leaf(3, 2, 4), device=device)


class Packing:
    def __init__(self, library, layer, **options):
        self.rnn, self.layer, self.options = library.nn.utils.rnn, layer, options

    def __call__(self, x, lengths, state):
        packed = self.rnn.pack_padded_sequence(x, lengths, **self.options)
        output, last = self.layer(packed, state)
        padded = self.rnn.pad_packed_sequence(output, self.options["batch_first"], -1.0, 7)
        return packed, output, last, padded


@each_layer
def test_layer_matches_pytorch_on_packed_sequences(name, options, device):
    layers = random_twins(lambda nn: getattr(nn, name)(3, 4, **options), device)
    for lengths, in_order in (([5, 3, 3, 1], True), ([2, 5, 1, 4], False)):
        twins = [
            Packing(library, layer, enforce_sorted=in_order, batch_first=in_order)
            for library, layer in zip((flow, torch), layers, strict=True)
        ]
        x = leaf(4, 6, 3) if in_order else leaf(6, 4, 3)
        assert_twin_calls(*twins, x, lengths, state_for(layers[1], 4), device=device)


@pytest.mark.parametrize(
    ("name", "args"),
    [("RNNCell", ()), ("RNNCell", (False, "relu")), ("GRUCell", ()), ("LSTMCell", ())],
)
def test_cell_matches_pytorch(name, args, device):
    twins = random_twins(lambda nn: getattr(nn, name)(3, 4, *args), device)
    for batch in ((2,), ()):
        state = (leaf(*batch, 4), leaf(*batch, 4)) if name == "LSTMCell" else leaf(*batch, 4)
        assert_twin_calls(*twins, leaf(*batch, 3), device=device)
        assert_twin_calls(*twins, leaf(*batch, 3), state, device=device)


def test_an_lstm_is_differentiable_twice(device):
    ours, theirs = random_twins(lambda nn: nn.LSTM(3, 4, **DEEP), device)

    def slope(library, layer):
        return lambda x: library.autograd.grad(layer(x)[0].sum(), x, create_graph=True)

    assert_twin_calls(slope(flow, ours), slope(torch, theirs), leaf(3, 2, 3), device=device)


@pytest.mark.parametrize(
    "use",
    [
        lambda rnn, items: rnn.pad_sequence(items),
        lambda rnn, items: rnn.pad_sequence(items, True, 2.5, "left"),
        lambda rnn, items: rnn.pad_sequence([item.sum(1).long() for item in items], True, -1.0),
        lambda rnn, items: rnn.pack_sequence(items, enforce_sorted=False).float(),
        lambda rnn, items: rnn.unpack_sequence(rnn.pack_sequence(items, enforce_sorted=False)),
    ],
)
def test_lists_are_padded_and_packed_as_in_pytorch(use, device):
    twins = [lambda items, lib=lib: use(lib.nn.utils.rnn, items) for lib in (flow, torch)]
    assert_twin_calls(*twins, [leaf(2, 3), leaf(4, 3), leaf(1, 3)], device=device, tolerance=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda lib: lib.nn.LSTM(3, 0),
        lambda lib: lib.nn.LSTM(3, 4.0),
        lambda lib: lib.nn.LSTM(3, 4, 2, 0.5),
        lambda lib: lib.nn.LSTM(3, 4, dropout=2),
        lambda lib: lib.nn.LSTM(3, 4, proj_size=4),
        lambda lib: lib.nn.GRU(3, 4, proj_size=2),
        lambda lib: lib.nn.RNN(3, 4, nonlinearity="gelu"),
        lambda lib: lib.nn.GRU(3, 4)(lib.ones(3)),
        lambda lib: lib.nn.GRU(3, 4)(lib.ones(5, 2, 4)),
        lambda lib: lib.nn.GRU(3, 4)(lib.ones(0, 2, 3)),
        lambda lib: lib.nn.GRU(3, 4)(lib.ones(5, 2, 3).double()),
        lambda lib: lib.nn.GRU(3, 4)(lib.ones(5, 2, 3), lib.ones(1, 1, 4)),
        lambda lib: lib.nn.LSTM(3, 4)(lib.ones(5, 2, 3), (lib.ones(1, 2, 4), lib.ones(1, 1, 4))),
        lambda lib: lib.nn.GRUCell(3, 4)(lib.ones(2, 3), lib.ones(1, 4)),
        lambda lib: lib.nn.utils.rnn.pack_padded_sequence(lib.ones(3, 2), [1, 2]),
        lambda lib: lib.nn.utils.rnn.pack_padded_sequence(lib.ones(3, 2), [1, 0]),
        lambda lib: lib.nn.utils.rnn.pack_padded_sequence(lib.ones(3, 2), [1]),
        lambda lib: lib.nn.utils.rnn.pad_sequence([]),
    ],
)
def test_bad_calls_raise_what_pytorch_raises(call):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as expected:
        call(torch)
    with pytest.raises(expected.type):
        call(flow)


def test_an_lstm_computes_in_16_bits_under_autocast(device):
    layer, x = nn.LSTM(3, 4, 2, device=device), to_flow(leaf(5, 2, 3), device).float()
    exact, state = layer(x)
    with flow.autocast(device, flow.bfloat16):
        output, state = layer(x, [flow.zeros_like(part) for part in state])
    assert {output.dtype, state[0].dtype, state[1].dtype} == {flow.bfloat16}
    assert flow.allclose(output.float(), exact, atol=0.02)
    output.sum().backward()
    assert layer.weight_hh_l0.grad.dtype == flow.float32


def test_layers_and_packed_sequences_survive_copying():
    layer, packed = nn.GRU(3, 4), nn.utils.rnn.pack_sequence([flow.ones(2, 3), flow.ones(1, 3)])
    for twin, input in (
        copy.deepcopy((layer, packed)),
        pickle.loads(pickle.dumps((layer, packed))),
    ):
        assert twin(input)[0].data.equal(layer(packed)[0].data)
