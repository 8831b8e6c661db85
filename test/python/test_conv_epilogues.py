"""Convolutions and products on the GPU with an epilogue, and GPUs without bfloat16 engines."""

import os

import numpy as np
import pytest
import torch

import oneflow as flow
from fusion_runs import assert_fusion_is_invisible

pytestmark = pytest.mark.cuda

# The input, the weight, and options.
CASES = {
    "3x3": ((4, 32, 14, 14), (64, 32, 3, 3), {"padding": 1}),
    "1x1": ((2, 64, 9, 7), (16, 64, 1, 1), {"stride": 2}),
    "one position": ((3, 8, 3, 3), (8, 8, 3, 3), {}),
    "depthwise": ((2, 24, 9, 11), (24, 1, 3, 3), {"padding": 1, "groups": 24}),
    "dilated depthwise": ((2, 8, 9, 9), (8, 1, 3, 3), {"dilation": 2, "groups": 8}),
    "1-d": ((2, 16, 33), (8, 16, 5), {}),
    "3-d": ((2, 8, 5, 6, 7), (8, 8, 3, 3, 3), {"padding": 1}),
}
# The op, the input's channels, the weight, and options.
ROUNDED = {
    "3x3": ("conv2d", 64, (64, 64, 3, 3), {}),
    "1x1": ("conv2d", 64, (128, 64, 1, 1), {}),
    "depthwise": ("conv2d", 64, (64, 1, 3, 3), {"groups": 64}),
    "wide depthwise": ("conv2d", 64, (64, 1, 4, 4), {"groups": 64}),
    "first layer": ("conv2d", 3, (64, 3, 3, 3), {}),
    "last layer": ("conv2d", 64, (3, 64, 3, 3), {}),
    "odd": ("conv2d", 5, (21, 5, 3, 3), {}),
    "groups": ("conv2d", 64, (64, 16, 3, 3), {"groups": 4}),
    "odd groups": ("conv2d", 6, (6, 3, 3, 3), {"groups": 2}),
    "1-d": ("conv1d", 80, (50, 80, 3), {}),
    "3-d": ("conv3d", 4, (8, 4, 3, 3, 3), {}),
    "transposed": ("conv_transpose2d", 64, (64, 32, 2, 2), {"stride": 2}),
    "overlapping": ("conv_transpose2d", 32, (32, 16, 4, 4), {"stride": 2, "padding": 1}),
    "transposed to 3": ("conv_transpose2d", 32, (32, 3, 3, 3), {}),
    "transposed depthwise": ("conv_transpose2d", 16, (16, 1, 3, 3), {"groups": 16}),
}


def values(dtype, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape).to(getattr(torch, dtype)).double() for shape in shapes]


def on_gpu(tensor, dtype):
    return flow.tensor(tensor.detach().numpy(), device="cuda").to(getattr(flow, dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("hidden_layout", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_those_of_float64(case, hidden_layout, dtype, request):
    was = flow._C._set_layout_pass(hidden_layout)
    request.addfinalizer(lambda: flow._C._set_layout_pass(was))
    image, window, options = CASES[case]
    exact = [each.requires_grad_() for each in values(dtype, image, window, window[:1])]
    ours = [on_gpu(each, dtype).requires_grad_() for each in exact]
    name = f"conv{len(image) - 2}d"
    expected = getattr(torch, name)(*exact, **options)
    result = getattr(flow, name)(*ours, **options)
    (grad,) = values(dtype, expected.shape)
    expected.backward(grad)
    result.backward(on_gpu(grad, dtype))
    pairs = [(result, expected), *((a.grad, b.grad) for a, b in zip(ours, exact, strict=True))]
    for found, wanted in pairs:
        tolerance = 2 * flow.finfo(result.dtype).eps * wanted.abs().max().item()
        np.testing.assert_allclose(found.tolist(), wanted.tolist(), atol=tolerance)


@pytest.mark.parametrize("dtype", [flow.float16, flow.bfloat16])
@pytest.mark.parametrize("side", [9, 96])
@pytest.mark.parametrize("case", ROUNDED)
def test_a_bias_is_added_before_the_sums_are_rounded(case, side, dtype):
    name, channels, window, options = ROUNDED[case]
    flow.manual_seed(0)
    rank = len(window) - 2
    image = (flow.rand(8, channels, *[side // rank] * rank) + 8).to("cuda", dtype)
    weight = (flow.rand(window) / 256 + 1 / 16).to("cuda", dtype)
    sums = getattr(flow, name)(image.double(), weight.double(), **options)
    # It cancels most of each sum.
    bias = -sums.transpose(0, 1).flatten(1).median(1).values.to(dtype)
    exact = sums + bias.double().view(-1, *[1] * rank)
    result = getattr(flow, name)(image, weight, bias, **options)
    slack = 2e-5 * sums.max().item()
    flow.testing.assert_close(result.double(), exact, rtol=flow.finfo(dtype).eps, atol=slack)


@pytest.mark.parametrize("part", [slice(1, 17), slice(0, 32, 2)])
def test_a_bias_may_be_misaligned_or_strided(part):
    image, weight, bias = values("float16", (2, 8, 6, 6), (16, 8, 3, 3), 32)
    ours = [on_gpu(each, "float16") for each in (image, weight, bias)]
    result = flow.conv2d(*ours[:2], ours[2][part])
    expected = torch.conv2d(image, weight, bias[part])
    np.testing.assert_allclose(result.tolist(), expected.tolist(), atol=0.04)


@pytest.mark.parametrize(
    "image, window, options",
    [
        CASES["3x3"],
        CASES["depthwise"],
        ((2, 3, 32, 32), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((1, 64, 3, 3), (16, 64, 3, 3), {}),
        ((2, 6, 5, 5), (6, 3, 3, 3), {"groups": 2}),
    ],
    ids=["3x3", "depthwise", "first layer", "small output", "odd groups"],
)
@pytest.mark.parametrize(
    "dtype, factors", [("float16", "float32"), ("bfloat16", "bfloat16"), ("float32", "float32")]
)
def test_every_part_of_an_epilogue(image, window, options, dtype, factors):
    x, weight = values(dtype, image, window)
    x[0, 0, 1, 1] = np.nan
    plain = torch.conv2d(x, weight, **options)
    shift, scale = values(factors, window[0], window[0])
    (residual,) = values(dtype, plain.shape)
    given = {"shift": on_gpu(shift, factors), "scale": on_gpu(scale, factors), "relu": True}
    given["residual"] = on_gpu(residual, dtype)
    for parts in ("shift scale residual relu", "shift residual", "scale", "relu"):
        chosen = {name: given[name] for name in parts.split()}
        expected = plain * (scale[:, None, None] if "scale" in chosen else 1)
        expected += shift[:, None, None] if "shift" in chosen else 0
        expected += residual if "residual" in chosen else 0
        tolerance = (0.02 if dtype == "bfloat16" else 0.003) * expected.nan_to_num().abs().max()
        expected = expected.relu() if "relu" in chosen else expected
        operands = on_gpu(x, dtype), on_gpu(weight, dtype)
        result = flow._C.conv_with_epilogue(*operands, **chosen, **options)
        # An algorithm may spread a NaN further than its windows reach, but must not lose it.
        found = torch.tensor(result.tolist())
        assert found[expected.isnan()].isnan().all() and not found[1:].isnan().any(), parts
        assert (found - expected).nan_to_num().abs().max() <= tolerance, parts


def test_bfloat16_where_cudnn_has_no_engine_for_it(run_script):
    source = """
        flow.manual_seed(0)
        for channels, groups in ((3, 1), (16, 1), (16, 2)):
            layer = flow.nn.Conv2d(channels, 8, 3, 2, groups=groups).bfloat16()
            image = flow.randn(4, channels, 13, 13).bfloat16()
            results = []
            for where in ((flow.device("cpu"), flow.float64), (flow.device("cuda"), flow.bfloat16)):
                x = image.to(*where).requires_grad_()
                y = layer.to(*where)(x)
                grads = flow.autograd.grad(y.square().sum(), [x, *layer.parameters()])
                results.append([each.double().cpu() for each in (y, *grads)])
            print(all((a - b).abs().max() < 0.02 * a.abs().max() for a, b in zip(*results)))
    """
    env = os.environ | {"ONEFLOW_DEBUG_PORTABLE_KERNELS": "1", "GLOG_v": "1"}
    result = run_script(source, env)
    assert result.stdout.split() == ["True"] * 3, result.stderr
    assert "in float32" in result.stderr and "in bfloat16" not in result.stderr


@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("dtype", [flow.bfloat16, flow.float16], ids=str)
@pytest.mark.parametrize("sizes", [(4096, 256, 1024), (64, 8192, 4096), (700, 77, 501)], ids=str)
def test_a_product_takes_its_relu_and_keeps_a_nan(sizes, dtype, biased):
    rows, width, height = sizes
    flow.manual_seed(0)
    # Small whole numbers give the same sums in any order.
    shapes = (rows, width), (height, width), (height,)
    x, weight, bias = (flow.randint(-1, 2, shape).to("cuda", dtype) for shape in shapes)
    x[3, 5], x[4, 5] = float("nan"), float("inf")

    def program():
        linear = flow.nn.functional.linear
        hidden = [linear(x, weight, bias if biased else None).relu() for _ in range(2)]
        hidden.append(linear(x, weight).relu_())
        kept = linear(x, weight)
        return [*hidden, kept, kept.relu()]

    counts = assert_fusion_is_invisible(program, epilogue=3)
    assert counts["epilogue"] == 3
