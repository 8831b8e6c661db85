"""Layer and RMS norms with casts and a residual add folded in give the bits of the separate ops."""

import random

import pytest

import oneflow as flow
import oneflow.nn.functional as F
from fusion_runs import assert_fusion_is_invisible, normal

# Rows that a thread holds in packs, holds element by element, and cannot hold.
SHAPES = [(4, 35, 128), (130, 131), (2, 9000)]


def norm_of(x, weight, bias):
    return (
        F.rms_norm(x, weight.shape, weight)
        if bias is None
        else F.layer_norm(x, weight.shape, weight, bias)
    )


def operands(device, shape, dtype=flow.bfloat16):
    stream, grad = (normal(device, *shape, seed=i) for i in range(2))
    branch, branch_grad = (normal(device, *shape, seed=i, dtype=dtype) for i in range(2, 4))
    weight, bias = (normal(device, shape[-1], seed=i) for i in range(2))
    return [stream, branch, weight, bias], [grad, branch_grad]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("centers", [True, False])
def test_a_transformers_residual_step_is_one_kernel_each_way(device, shape, centers):
    inputs, grads = operands(device, shape, flow.bfloat16 if centers else flow.float16)

    def step():
        stream, branch, weight, bias = (x.detach().requires_grad_() for x in inputs)
        total = stream + branch
        normalised = norm_of(total, weight, bias if centers else None).to(branch.dtype)
        flow._C._synchronize(stream.device)
        flow.autograd.backward([total, normalised], grads)
        return [total, normalised, stream.grad, branch.grad, weight.grad]

    # The CPU's kernels take the casts but not the adds.
    absorbed = 2 if device == "cpu" else 5
    assert_fusion_is_invisible(
        step, layer_norm=1, layer_norm_grad=1, instructions_absorbed=absorbed, results_unwritten=2
    )


def random_step(seed, inputs, grads):
    """The same ops, with their results kept, reused, edited or written in place."""
    rng = random.Random(seed)
    leaves = [x.detach().requires_grad_() for x in inputs]
    stream, branch = leaves[0].flip(0), leaves[1].flip(0)
    total = rng.choice(
        [
            lambda: branch + stream,
            lambda: stream.add_(branch),
            lambda: stream.add_(stream),
            lambda: stream.add(branch, alpha=2),
            lambda: stream + leaves[3],
            lambda: branch.add_(stream).float(),
        ]
    )()
    wide = norm_of(total, leaves[2], rng.choice([leaves[3], None]))
    narrow = rng.choice(
        [
            lambda: wide.bfloat16(),
            lambda: (wide + total).bfloat16(),
            lambda: wide.mul_(2).bfloat16(),
            lambda: wide.bfloat16() + wide.bfloat16(),
            lambda: wide.half().bfloat16(),
        ]
    )()
    seen = []
    for tensor in (total, wide):
        if rng.random() < 0.2:
            tensor.register_hook(seen.append)
        if rng.random() < 0.2:
            seen.append(tensor)
    tensor = wide = None
    flow.autograd.backward(*rng.choice([([total, narrow], grads), (narrow, grads[1])]))
    return [narrow, *seen, *(leaf.grad for leaf in leaves if leaf.grad is not None)]


def test_random_steps_keep_their_bits(device):
    inputs, grads = operands(device, SHAPES[0])
    fused = 0
    for seed in range(60 if device == "cpu" else 12):
        counts = assert_fusion_is_invisible(lambda seed=seed: random_step(seed, inputs, grads))
        fused += counts["layer_norm"] + counts["layer_norm_grad"]
    assert fused > 0


def test_a_late_error_leaves_the_residual_as_it_was(device):
    (stream, _, weight, bias), _ = operands(device, SHAPES[1])
    index = flow.full(SHAPES[1], 999, device=device)

    def failing():
        picked = stream.gather(0, index)
        total = stream.flip(0)
        total += picked
        normalised = norm_of(total, weight, bias).bfloat16()
        for _ in range(2):
            with pytest.raises(IndexError):
                normalised.sum().item()
        assert flow.equal(total.flip(0), stream)
        return [total]

    assert_fusion_is_invisible(failing)
