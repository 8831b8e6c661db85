"""The fusion compiler: see the note in oneflow/kernels/loops/program.h."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import list_programs
import loop_programs
import oneflow as flow
import recomputed_programs
from fusion_runs import MOST_RUNS, fusion, normal
from loop_programs import (
    absorbed_by,
    assert_close,
    assert_same_bits,
    large_models,
    models,
    training_step,
)


def interpret(script, *arguments):
    environment = os.environ | {"ONEFLOW_DEBUG_INTERPRET_LOOPS": "1"}
    subprocess.run([sys.executable, script.__file__, *arguments], env=environment, check=True)


def test_interpreted_plans_give_what_their_instructions_do():
    interpret(loop_programs, "0", "200")


def test_lists_give_what_their_entries_do():
    interpret(list_programs)


@pytest.mark.cuda
def test_repeated_ops_on_small_tensors_share_launches():
    list_programs.check("cuda")


@pytest.mark.cuda
@pytest.mark.parametrize("first", range(0, 160, 20))
def test_random_programs_give_the_same_fused(first):
    loop_programs.check_random_programs("cuda", range(first, first + 20))


@pytest.mark.cuda
@pytest.mark.parametrize("size", [(24, 48), (4096, 768)])
@pytest.mark.parametrize("name", models(8, 16))
def test_what_models_spell_out_keeps_its_bits(name, size):
    # Atomic sums have no order, and a loss sums 16-bit logits in other packs than float32 ones.
    compare = assert_close if name in ("messages", "language_loss") else assert_same_bits
    assert absorbed_by(training_step(*models(*size)[name], "cuda"), compare) > 0


@pytest.mark.cuda
@pytest.mark.parametrize("size", [(2048, 64), (256, 1536)])
@pytest.mark.parametrize("name", large_models(8, 16))
def test_large_reductions_keep_their_bits_and_agree_with_the_cpu(name, size):
    model = large_models(*size)[name]
    assert absorbed_by(training_step(*model, "cuda"), assert_same_bits) > 0
    steps = (training_step(*model, device)() for device in ("cuda", "cpu"))
    for ours, expected in zip(*steps, strict=True):
        assert_close(ours.cpu(), expected)


@pytest.mark.cuda
def test_a_softmax_is_one_kernel_with_the_dropout_after_it():
    x = normal("cuda", 1024, 1024).requires_grad_()
    for _ in range(MOST_RUNS):
        with fusion(True), flow.profiler.profile() as recording:
            flow.nn.functional.dropout((x * 2).softmax(-1)).half().cpu()
        found = [one.ops for event in recording.events() for one in event.launches]
        if ("mul", "softmax", "dropout", "half") in found:
            return
    pytest.fail(f"the kernels were {found}")


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [flow.bfloat16, flow.float32, flow.float64])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((700, 9), (1,)),
        ((33, 2047), (1,)),
        ((5, 8192), (1,)),
        ((3, 5, 40, 12), (2, 3)),
        ((9001, 36), (0,)),
        ((3, 4099, 33), (1,)),
        ((40, 20000), (0,)),
        ((7, 5, 301), (1,)),
        ((3, 100_003), (1,)),
        ((2, 3, 50_000), (2,)),
        ((1000, 1200), (0, 1)),
    ],
)
def test_reductions_of_every_tiling_agree_with_float64(shape, axes, dtype):
    x = normal("cuda", 1 + np.prod(shape), dtype=dtype)[1:].view(shape)
    exact = x.double().cpu().numpy()
    assert_close(x.mean(axes).cpu(), flow.tensor(exact.mean(axes)).to(dtype))
    assert_close(x.var(axes).cpu(), flow.tensor(exact.var(axes, ddof=1)).to(dtype))
    np.testing.assert_array_equal(x.amin(axes).double().cpu().numpy(), exact.min(axes))


@pytest.mark.cuda
def test_messages_along_edges_take_no_memory():
    nodes, edges, width = 100_000, 1_500_000, 128
    x, weights = flow.ones(nodes, width, device="cuda"), flow.ones(edges, 1, device="cuda")
    peaks = []
    for _ in range(8):
        flow.cuda.synchronize()
        flow.cuda.reset_peak_memory_stats()
        with fusion(True):
            assert loop_programs.messages(x, weights).double().sum().item() == edges * width
        peaks.append(flow.cuda.max_memory_reserved())
        flow.cuda.empty_cache()
    assert min(peaks) < 4 * edges * width


def test_recomputation_does_not_show_on_the_interpreter():
    interpret(recomputed_programs)


@pytest.mark.cuda
@pytest.mark.parametrize("check", recomputed_programs.CHECKS)
def test_recomputation_does_not_show(check):
    check("cuda", 1024)


@pytest.mark.cuda
def test_a_loss_keeps_no_float32_logits():
    logits = normal("cuda", 2048, 8192, dtype=flow.bfloat16).requires_grad_()
    before = flow.cuda.memory_allocated()
    loss = loop_programs.language_loss(logits)
    assert flow.cuda.memory_allocated() - before < 3 * logits.numel()
    loss.backward()


@pytest.mark.cuda
def test_nor_does_its_gradient_make_them_again_from_a_product():
    hidden = normal("cuda", 2048, 8, dtype=flow.bfloat16).requires_grad_()
    logits = hidden @ normal("cuda", 8, 8192, dtype=flow.bfloat16)
    loss = flow.nn.functional.cross_entropy(logits.float(), flow.arange(2048, device="cuda"))
    with flow.profiler.profile() as recording:
        loss.backward()
        flow.cuda.synchronize()
    launches = (one for event in recording.events() for one in event.launches)
    (gradient,) = (one for one in launches if one.kernel == "cross_entropy_grad")
    # It reads 16 bits, and writes 16 or 32.
    assert gradient.bytes < (4.5 if len(gradient.ops) > 1 else 6.5) * logits.numel()


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("shape", [(3, 6, 5), (2, 12, 3, 4)])
@pytest.mark.parametrize("norm", [flow._C._group_norm, flow.group_norm], ids=["sums", "usual"])
def test_group_norm_has_pytorchs_first_and_second_derivatives(device, norm, shape, affine):
    def derivatives(lib, norm, device):
        rng = np.random.default_rng(0)
        x, weight, bias, seed = (
            lib.tensor(rng.standard_normal(size) + 3, device=device, requires_grad=True)
            for size in (shape, shape[1], shape[1], shape)
        )
        inputs = (x, weight, bias) if affine else (x,)
        result = norm(x, 3, *((weight, bias) if affine else (None, None)), 1e-5)
        plain = lib.autograd.grad(result, inputs, seed, retain_graph=True)
        first = lib.autograd.grad(result, inputs, seed, create_graph=True)
        second = lib.autograd.grad(sum(grad.sin().sum() for grad in first), (*inputs[:2], seed))
        return [value.detach().cpu().numpy() for value in (result, *plain, *first, *second)]

    expected = derivatives(torch, torch.nn.functional.group_norm, "cpu")
    for ours, theirs in zip(derivatives(flow, norm, device), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9)


@pytest.mark.cuda
@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("dtype", [flow.float16, flow.bfloat16])
def test_norm_residual_and_relu_become_a_convolutions_epilogue(dtype, in_place):
    def branch(side, groups=1):
        conv = flow.nn.Conv2d(32, 32, side, padding=side // 2, groups=groups, bias=False)
        norm = flow.nn.BatchNorm2d(32)
        for seed, values in enumerate([norm.weight.data, norm.bias.data, norm.running_mean]):
            values.copy_(normal("cpu", 32, seed=seed))
        return flow.nn.Sequential(conv, norm).to("cuda", dtype).eval()

    flow.manual_seed(0)
    first, second, shortcut = branch(3), branch(3, 32), branch(1)
    images = normal("cuda", 4, 32, 20, 20, dtype=dtype)

    @flow.no_grad()
    def network():
        x = second(first(images).relu())
        other = shortcut(images)
        x = x.add_(other).relu_() if in_place else (x + other).relu()
        return (first(x) + x).relu()

    with fusion(False):
        expected = network().double().cpu().numpy()
    for _ in range(60):
        with fusion(True) as counts:
            found = network().double().cpu().numpy()
        np.testing.assert_allclose(found, expected, atol=2 * flow.finfo(dtype).eps * expected.max())
    assert counts["epilogue"] >= 3


@pytest.mark.cuda
def test_the_profiler_says_why_neighbours_were_not_fused():
    x = normal("cuda", 64, 64)
    # A busy machine can end the window before the product.
    for _ in range(MOST_RUNS):
        with flow.profiler.profile() as recording:
            y = x.sin()
            (y + y @ x).cpu()
        (launch,) = (one for e in recording.events() for one in e.launches if one.ops == ("sin",))
        if launch.obstacle is not None:
            break
    assert launch.obstacle == ("matmul", "the next is not a kernel that the compiler takes")
    assert launch.bytes == 2 * x.nbytes
    assert "sin > matmul" in recording.key_averages().table()
