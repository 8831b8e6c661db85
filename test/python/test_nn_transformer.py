"""MultiheadAttention and the Transformer's layers against PyTorch."""

import copy
import pickle

import pytest
import torch

import oneflow as flow
from oneflow import nn
from twins import assert_twin_calls, leaf, random_twins

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PADDING = torch.tensor([[0, 0, 0, 0, 0], [0, 0, 0, 1, 1], [0, 1, 1, 1, 1]]).bool()


def causal(queries, keys):
    return torch.ones(queries, keys).triu(1).bool()


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_first": True, "bias": False},
        {"kdim": 3, "vdim": 7, "add_bias_kv": True},
        {"batch_first": True, "add_zero_attn": True, "add_bias_kv": True},
    ],
    ids=str,
)
def test_attention_matches_pytorch(options, need_weights, device):
    twins = random_twins(lambda nn: nn.MultiheadAttention(8, 2, **options), device)

    def check(*inputs, **kwargs):
        assert_twin_calls(*twins, *inputs, need_weights=need_weights, device=device, **kwargs)

    def sequences(length, width):
        return leaf(3, length, width) if options.get("batch_first") else leaf(length, 3, width)

    kdim, vdim = options.get("kdim", 8), options.get("vdim", 8)
    q, k, v = sequences(4, 8), sequences(5, kdim), sequences(5, vdim)
    check(q, k, v)
    check(q, k, v, key_padding_mask=PADDING, average_attn_weights=False)
    check(q, k, v, key_padding_mask=leaf(3, 5), attn_mask=leaf(6, 4, 5))
    check(q, k, v, attn_mask=causal(4, 5), is_causal=True)
    check(q, k, v, attn_mask=causal(4, 5), is_causal=True, key_padding_mask=PADDING)
    alone = leaf(4, 8), leaf(5, kdim), leaf(5, vdim)
    check(*alone, key_padding_mask=PADDING[1], attn_mask=leaf(2, 4, 5))
    if kdim == 8:
        check(q, q, q)
        check(q, k, k)


def test_the_function_takes_static_keys_and_drops_weights_only_in_training(device):
    torch.manual_seed(0)
    functions = [lib.nn.functional.multi_head_attention_forward for lib in (flow, torch)]
    x = leaf(4, 3, 8)
    args = x, x, x, 8, 2, leaf(24, 8), leaf(24), None, None, True, 1.0, leaf(8, 8), leaf(8)
    assert_twin_calls(*functions, *args, device=device)
    statics = {"static_k": leaf(6, 5, 4), "static_v": leaf(6, 5, 4), "key_padding_mask": PADDING}

    def output_of(function):
        return lambda x, **kwargs: function(x, x, x, 8, 2, *kwargs.pop("rest"), False, **kwargs)

    fixed = [arg.detach() if torch.is_tensor(arg) else arg for arg in args[5:]]
    assert_twin_calls(*map(output_of, functions), x.detach(), rest=fixed, device=device, **statics)


@pytest.mark.parametrize(
    "call",
    [
        lambda lib, layer, x: lib.nn.MultiheadAttention(8, 3),
        lambda lib, layer, x: lib.nn.MultiheadAttention(0, 1),
        lambda lib, layer, x: layer(x[0], x, x),
        lambda lib, layer, x: layer(x[..., :4], x, x),
        lambda lib, layer, x: layer(x, x[:2], x),
        lambda lib, layer, x: layer(x[:, :1], x, x),
        lambda lib, layer, x: layer(x, x, x, is_causal=True),
        lambda lib, layer, x: layer(x, x, x, attn_mask=lib.zeros(1, 4)),
        lambda lib, layer, x: layer(x, x, x, attn_mask=lib.zeros(4, 4).long()),
        lambda lib, layer, x: layer(x, x, x, key_padding_mask=lib.zeros(4, 3)),
        lambda lib, layer, x: lib.nn.TransformerEncoderLayer(8, 2, activation="tanh"),
        lambda lib, layer, x: lib.nn.Transformer(8, 2, 1, 1, 4)(x, x[:, :2]),
    ],
)
def test_bad_calls_raise_what_pytorch_raises(call):
    with pytest.raises((AssertionError, RuntimeError, ValueError)) as expected:
        call(torch, torch.nn.MultiheadAttention(8, 2), torch.ones(4, 3, 8))
    with pytest.raises(expected.type):
        call(flow, nn.MultiheadAttention(8, 2), flow.ones(4, 3, 8))


@pytest.mark.parametrize(
    "options",
    [{}, {"activation": "gelu", "batch_first": True, "norm_first": True, "bias": False}],
    ids=str,
)
def test_transformer_matches_pytorch(options, device):
    twins = random_twins(lambda nn: nn.Transformer(8, 2, 2, 2, 6, 0.0, **options), device)
    src, tgt = (leaf(3, n, 8) if options else leaf(n, 3, 8) for n in (5, 4))
    masks = {
        "src_mask": leaf(5, 5),
        "tgt_mask": torch.nn.Transformer.generate_square_subsequent_mask(4, dtype=torch.float64),
        "memory_mask": causal(4, 5),
        "src_key_padding_mask": PADDING,
        "tgt_key_padding_mask": PADDING[:, :4],
        "memory_key_padding_mask": PADDING,
    }
    assert_twin_calls(*twins, src, tgt, device=device, **masks)
    hinted = {"tgt_mask": causal(4, 4), "tgt_is_causal": True}
    assert_twin_calls(*twins, src, tgt, device=device, **hinted)
    assert_twin_calls(*twins, leaf(5, 8), leaf(4, 8), device=device)
    assert nn.Transformer.generate_square_subsequent_mask(4).tolist() == masks["tgt_mask"].tolist()


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("padding", [PADDING, PADDING.flip(1)], ids=["right", "left"])
def test_encoder_inference_gives_pytorchs_values_at_padded_positions(padding, nested, device):
    def build(nn):
        layer = nn.TransformerEncoderLayer(8, 2, 6, batch_first=True)
        return nn.TransformerEncoder(layer, 2, nn.LayerNorm(8), nested).eval()

    with torch.no_grad(), flow.no_grad():
        twins = random_twins(build, device)
        assert_twin_calls(*twins, leaf(3, 5, 8), src_key_padding_mask=padding, device=device)


@pytest.mark.parametrize("batch_first", [False, True])
def test_attention_in_16_bits_is_close_to_float32(batch_first, device):
    """On a GPU these sizes take the flash kernels, which read views of one projection."""
    flow.manual_seed(0)
    layer = nn.MultiheadAttention(32, 2, batch_first=batch_first, device=device)
    x = flow.randn(16, 16, 32, device=device, requires_grad=True)
    mask = nn.Transformer.generate_square_subsequent_mask(16, device)
    for hinted in (False, True):
        results = []
        for low in (False, True):
            with flow.autocast(device, flow.bfloat16, low):
                y = layer(x, x, x, None, False, mask, is_causal=hinted)[0].float()
            results.append(flow.stack([y, *flow.autograd.grad(y, x, x.detach())]))
        assert flow.allclose(*results, atol=0.05)


def test_a_transformer_trains_under_autocast_and_survives_copying(device):
    model = nn.Transformer(16, 2, 1, 1, 8, device=device)
    x = flow.randn(5, 3, 16, device=device)
    mask = model.generate_square_subsequent_mask(5, device)
    with flow.autocast(device, flow.bfloat16):
        model(x, x, tgt_mask=mask, src_key_padding_mask=mask[2:]).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert flow.allclose(twin.eval()(x, x), model.eval()(x, x), atol=1e-5)
