"""Batch norms with pointwise ops fused in give the bits of the separate kernels."""

import copy
import random

import pytest

import oneflow as flow
import oneflow.nn.functional as F
from fusion_runs import assert_fusion_is_invisible, normal
from oneflow import nn
from oneflow.vision.models.resnet import Bottleneck

ACTIVATIONS = [F.relu, flow.relu_, F.silu, F.hardswish, lambda x: F.leaky_relu(x, 0.3, True)]
# One launch and two, whole packs and single elements, and rows without an image.
SHAPES = [(3, 32, 14, 14), (5, 8, 31, 31), (2, 7, 37, 35), (2, 4, 64, 72), (700, 24), (9, 16, 120)]


def laid_out(x, channels_last):
    return x.contiguous(memory_format=flow.channels_last) if channels_last and x.dim() == 4 else x


def block(x, residual, grad, activation, training=True, adds="in place", affine=True):
    """A norm, a residual add and an activation whose result is used twice, and their gradients."""
    dtype = flow.float64 if x.dtype == flow.float64 else flow.float32
    channels = flow.arange(x.shape[1], device=x.device, dtype=dtype)
    running = [channels * 0.1, channels + 1]
    parameters = [channels.cos(), channels.sin()] if affine else []
    leaves = [leaf.detach().requires_grad_() for leaf in (x, residual, *parameters)]
    y = F.batch_norm(leaves[0], *running, *leaves[2:], training=training)
    if adds == "in place":
        y += leaves[1]
    elif adds == "anew":
        y = leaves[1] + y
    y = activation(y)
    # In a network, other layers keep the two directions apart.
    flow._C._synchronize(x.device)
    flow.autograd.backward([y, y], [grad, residual])
    return [y, *running, *(leaf.grad for leaf in leaves if leaf.grad is not None)]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_random_blocks_keep_their_bits(device, shape, channels_last):
    rng = random.Random(f"{shape} {channels_last}")
    for _ in range(6 if device == "cpu" else 1):
        dtype = rng.choice([flow.float32, flow.bfloat16, flow.float16, flow.float64])
        images = [
            laid_out(normal(device, *shape, seed=i, dtype=dtype), channels_last) for i in range(3)
        ]
        options = (
            rng.choice(ACTIVATIONS),
            rng.random() < 0.8,
            rng.choice(["in place", "anew", "nothing"]),
        )
        assert_fusion_is_invisible(
            lambda images=images, options=options: block(*images, *options),
            batch_norm=1,
            batch_norm_grad=1,
        )


@pytest.mark.parametrize("dtype", [flow.float32, flow.bfloat16], ids=str)
def test_a_residual_block_is_one_kernel_each_way(device, dtype):
    images = [laid_out(normal(device, 5, 64, 30, 30, seed=i, dtype=dtype), True) for i in range(3)]
    assert_fusion_is_invisible(
        lambda: block(*images, flow.relu_), batch_norm=1, batch_norm_grad=1, instructions_absorbed=4
    )


@pytest.mark.parametrize(
    ("activation", "dtype", "channels_last"),
    [
        (flow.relu_, flow.bfloat16, True),
        (F.relu6, flow.float32, True),
        (F.relu, flow.float64, False),
    ],
    ids=["relu_", "relu6", "relu"],
)
def test_an_activations_gradient_is_never_written(device, activation, dtype, channels_last):
    x, grad = (
        laid_out(normal(device, 5, 16, 60, 60, seed=i, dtype=dtype), channels_last)
        for i in range(2)
    )
    grad[:, 3] *= 0

    def layer():
        leaf = x.detach().requires_grad_()
        y = activation(F.batch_norm(leaf, None, None, training=True))
        flow._C._synchronize(x.device)
        y.backward(grad)
        return [y, leaf.grad]

    unwritten = 1 if activation is flow.relu_ else 2
    assert_fusion_is_invisible(layer, batch_norm=1, batch_norm_grad=1, results_unwritten=unwritten)


def test_a_frozen_norm_without_parameters_still_takes_its_activation(device):
    images = [normal(device, *SHAPES[0], seed=i) for i in range(3)]
    assert_fusion_is_invisible(
        lambda: block(*images, F.relu, training=False, affine=False), batch_norm=1
    )


def test_operands_that_lie_otherwise_are_left_to_their_own_kernels(device):
    x, grad = (normal(device, *SHAPES[0], seed=i) for i in range(2))
    unaligned = normal(device, x.numel() + 1, seed=2)[1:].view(x.shape)
    for residual in laid_out(grad, True), unaligned:
        assert_fusion_is_invisible(lambda r=residual: block(x, r, grad, F.relu), pointwise=1)
    assert_fusion_is_invisible(lambda: block(unaligned, x, grad, F.relu), pointwise=1)


def test_the_result_can_be_added_into_the_input_or_edited_in_part(device):
    start = normal(device, *SHAPES[1])

    def edits():
        x = start.flip(0)
        x += F.batch_norm(x, None, None, training=True).relu()
        y = F.batch_norm(x, None, None, training=True)
        y[:, 1:].mul_(2)
        return [x, y.relu()]

    assert_fusion_is_invisible(edits, batch_norm=1)


def test_a_norms_result_and_gradient_can_be_watched_on_one_iteration(device):
    x, grad = (normal(device, *SHAPES[0], seed=i) for i in range(2))

    def iterations():
        seen = []
        for step in range(5):
            leaf = x.detach().requires_grad_()
            y = F.batch_norm(leaf, None, None, training=True)
            if step == 3:
                seen.append(y.detach())
                y.register_hook(seen.append)
            y = y.relu()
            flow._C._synchronize(x.device)
            y.backward(grad)
            seen += [y, leaf.grad]
        return seen

    assert_fusion_is_invisible(iterations, batch_norm=5, batch_norm_grad=5, results_unwritten=8)


def test_a_late_error_leaves_the_statistics_and_the_residual_as_they_were(device):
    x = normal(device, *SHAPES[0])
    index = flow.tensor([0, 1, 3], device=device).view(3, 1, 1, 1).expand_as(x)

    def steps():
        running = [flow.zeros(32, device=device), flow.ones(32, device=device)]
        total = x.flip(0)
        for bound in (2, 3):
            before = [tensor.flip(0) for tensor in (total, *running)]
            picked = x.gather(0, index.clamp(max=bound))
            total += F.batch_norm(picked, *running, training=True).relu()
        with pytest.raises(IndexError):
            flow._C._synchronize(flow.device(device))
        for tensor, flipped in zip((total, *running), before, strict=True):
            assert flow.equal(tensor.flip(0), flipped)
        return [total, *running]

    assert_fusion_is_invisible(steps, batch_norm=1)


def test_a_residual_network_trains_to_the_same_bits(device, monkeypatch):
    monkeypatch.setattr(flow.backends.cudnn, "deterministic", True)
    flow.manual_seed(0)
    untrained = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(inplace=True),
        Bottleneck(16, 8, 1, nn.Sequential(nn.Conv2d(16, 32, 1), nn.BatchNorm2d(32))),
        Bottleneck(32, 8),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(32, 5),
    ).to(device)
    images, labels = normal(device, 4, 3, 24, 24), flow.arange(4, device=device)

    def train():
        model = copy.deepcopy(untrained)
        optimizer = flow.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        flow.manual_seed(1)
        losses = []
        for step, size in enumerate((4, 3, 4)):
            if step == 2:
                model[3].load_state_dict(untrained[3].state_dict())
            optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
            optimizer.zero_grad()
            losses.append(F.cross_entropy(model(images[:size]), labels[:size]))
            (losses[-1] * 0.5 if losses[-1].item() > 1.6 else losses[-1]).backward()
            optimizer.step()
        return [*losses, *model.state_dict().values()]

    # In each step, seven norms lead to an activation.
    assert_fusion_is_invisible(train, batch_norm=14, batch_norm_grad=12)
