"""The GPU's own depthwise kernels, on whole numbers, whose sums are exact in any order."""

import pytest
import torch

import oneflow as flow

pytestmark = pytest.mark.cuda

# The input's shape, and the padding.
IMAGES = [
    ((1, 4, 7, 7), (0, 0)),
    ((3, 20, 9, 14), (1, 2)),
    ((2, 136, 12, 7), (2, 1)),
    ((5, 200, 3, 3), (2, 2)),
    ((24, 64, 61, 64), (1, 1)),
]


def output_and_gradients(library, device, dtype, arrays, **options):
    image, weight, seed = (library.tensor(a).to(device, dtype) for a in arrays)
    inputs = image.requires_grad_(), weight.requires_grad_()
    output = library.nn.functional.conv2d(*inputs, **options)
    seed = seed[..., : output.shape[2], : output.shape[3]]
    return output.detach(), *library.autograd.grad(output, inputs, seed)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("window", "stride"),
    [((side, side), stride) for side in (3, 5, 7) for stride in (1, 2)]
    + [((1, width), 1) for width in (2, 4, 7)],
)
def test_depthwise_convolution_is_exact(window, stride, dtype):
    torch.manual_seed(0)
    for (n, channels, height, width), padding in IMAGES:
        shapes = (n, channels, height, width), (channels, 1, *window)
        shapes += ((n, channels, height + 2, width + 2),)
        padding = [min(amount, size - 1) for amount, size in zip(padding, window, strict=True)]
        arrays = [torch.randint(-2, 3, shape, dtype=torch.int8).numpy() for shape in shapes]
        options = {"stride": stride, "padding": padding, "groups": channels}
        actual = output_and_gradients(flow, "cuda", getattr(flow, dtype), arrays, **options)
        expected = output_and_gradients(torch, "cpu", torch.float32, arrays, **options)
        for ours, theirs in zip(actual, expected, strict=True):
            rounded = theirs.to(getattr(torch, dtype)).float().numpy()
            assert (ours.float().cpu().numpy() == rounded).all(), (shapes, ours.shape)
