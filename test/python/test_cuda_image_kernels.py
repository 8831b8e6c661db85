"""Images of the sizes at which the GPU's convolutions and batch norms change their method."""

import math

import numpy as np
import pytest
import torch

import oneflow as flow
from twins import as_array, assert_same, to_flow

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((3, 3, 121, 119), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((2, 3, 190, 191), (32, 3, 3, 3), {"stride": 2, "padding": 1}),
        ((4, 3, 224, 230), (768, 3, 16, 16), {"stride": 16}),
        ((15, 3, 224, 224), (768, 3, 32, 32), {"stride": 32}),
        ((3, 3, 180, 170), (96, 3, 4, 4), {"stride": 4, "padding": (0, 1)}),
        ((3, 3, 182, 170), (96, 3, 4, 4), {"stride": 4}),
        ((2, 4, 70, 75), (72, 4, 2, 5), {"padding": (0, 9), "dilation": (3, 1)}),
        ((2, 1, 140, 300), (40, 1, 3, 11), {"stride": (1, 3), "padding": (1, 2)}),
    ],
)
def test_a_convolution_of_few_channels_and_its_gradients_are_exact(image, weight, options, dtype):
    generator = torch.Generator().manual_seed(0)

    def sparse_signs(shape, odds):
        """Their sums are whole numbers that even bfloat16 holds."""
        draws = torch.randint(odds, shape, generator=generator)
        return (draws == 0).float() - (draws == 1).float()

    theirs = [sparse_signs(shape, 8).requires_grad_() for shape in (image, weight)]
    expected = torch.nn.functional.conv2d(*theirs, **options)
    grad = sparse_signs(expected.shape, 16)
    expected.backward(grad)

    ours = [to_flow(tensor, "cuda") for tensor in theirs]
    actual = flow.nn.functional.conv2d(*(x.to(getattr(flow, dtype)) for x in ours), **options)
    actual.backward(to_flow(grad, "cuda").to(actual.dtype))
    assert_same(actual.float(), expected)
    assert_same([tensor.grad for tensor in ours], [tensor.grad for tensor in theirs])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 8e-3)])
@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
@pytest.mark.parametrize("channels", [3, 37, 40, 264])
def test_batch_norm_is_right_in_one_launch_and_in_two(channels, layout, dtype, tolerance):
    generator = torch.Generator().manual_seed(0)

    def run(library, convert, images, grad):
        norm = library.nn.BatchNorm2d(channels)
        norm = norm.cuda() if library is flow else norm.double()
        images = convert(images).requires_grad_()
        output = norm(images)
        output.backward(convert(grad))
        kept = (norm.weight.grad, norm.bias.grad, norm.running_mean, norm.running_var)
        return [as_array(tensor.double()) for tensor in (output, images.grad, *kept)]

    def as_ours(tensor):
        moved = to_flow(tensor.float(), "cuda").to(getattr(flow, dtype))
        return moved.contiguous(memory_format=getattr(flow, layout))

    for side in (5, 12, 19, 32, 47):
        shape = (2, 3, channels, side, side)
        images, grad = (torch.randn(shape, generator=generator) + 3).to(getattr(torch, dtype))
        expected = run(torch, torch.Tensor.double, images, grad - 3)
        for ours, theirs in zip(run(flow, as_ours, images, grad - 3), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize("spatial", [2, 3])
def test_a_convolution_takes_16_bit_tensors_at_odd_addresses(spatial):
    shapes = ((2, 8, *[6] * spatial), (8, 8, *[3] * spatial))
    generator = torch.Generator().manual_seed(0)
    flat = torch.randint(-1, 2, (4000,), generator=generator).float().requires_grad_()

    def run(library, flat):
        image, weight = (flat[1 : 1 + math.prod(shape)].view(shape) for shape in shapes)
        output = getattr(library.nn.functional, f"conv{spatial}d")(image, weight)
        return output.float(), library.autograd.grad(output.sum(), flat)[0].float()

    assert_same(run(flow, to_flow(flat, "cuda").half()), run(torch, flat))
