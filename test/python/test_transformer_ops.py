"""What the op table cannot say of the norms, softmax, cross-entropy and embedding."""

import pytest
import torch

import oneflow as flow
from oneflow.nn import functional as F
from twins import assert_same, to_flow


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


# Each takes `nn.functional`, bfloat16 rows, a float32 vector and labels. Then come the result's
# dtypes under autocast, on the CPU and on CUDA.
UNDER_AUTOCAST = {
    "layer_norm": (lambda F, x, w, y: F.layer_norm(x, (24,), w, w), "bfloat16", "float32"),
    "rms_norm": (lambda F, x, w, y: F.rms_norm(x, (24,), w), "bfloat16", "bfloat16"),
    "softmax": (lambda F, x, w, y: F.softmax(x, 1), "bfloat16", "float32"),
    "log_softmax": (lambda F, x, w, y: F.log_softmax(x, 0), "bfloat16", "float32"),
    "labels": (lambda F, x, w, y: F.cross_entropy(x, y, w.detach()), "float32", "float32"),
    "probabilities": (lambda F, x, w, y: F.cross_entropy(x, x.abs()), "float32", "float32"),
}


@pytest.mark.parametrize("name", UNDER_AUTOCAST)
def test_autocast_gives_pytorchs_dtypes_without_rounding_on_the_way(name, device):
    call, *dtypes = UNDER_AUTOCAST[name]
    x, w, y = torch.randn(5, 24).bfloat16().requires_grad_(), torch.rand(24), torch.arange(5)
    ours = [to_flow(tensor, device) for tensor in (x, w, y)]
    with flow.autocast(device, flow.bfloat16):
        actual = call(F, *ours)
    expected = call(torch.nn.functional, x.float(), w, y)
    assert actual.dtype == getattr(flow, dtypes[device == "cuda"])
    assert_same(actual.float(), expected, 1e-5 if actual.dtype == flow.float32 else 1e-2)

    seed = torch.randn_like(expected).bfloat16().float()
    actual.backward(to_flow(seed, device).to(actual.dtype))
    expected.backward(seed)
    assert_same(ours[0].grad, x.grad, 2e-2)


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-5)])
def test_softmax_is_right_for_every_size_of_team(name, dtype, tolerance):
    for length in (1, 4, 9, 49, 64, 197, 257, 516, 1025, 2044, 2046, 2047):
        x, seed = torch.randn(2, 70, length, dtype=dtype)
        x[1], x[2, -1], x[3, 0], x[4, 1:] = -torch.inf, torch.nan, torch.inf, -torch.inf
        ours, theirs = to_flow(x.requires_grad_(), "cuda"), x.detach().double().requires_grad_()
        actual, expected = getattr(ours, name)(1), getattr(theirs, name)(1)
        actual.backward(to_flow(seed, "cuda"))
        expected.backward(seed.double())
        assert_same([actual.double(), ours.grad.double()], [expected, theirs.grad], tolerance)


def test_cross_entropy_needs_memory_only_for_the_gradient(device):
    logits = flow.zeros(256, 2001, dtype=flow.bfloat16, device=device, requires_grad=True)
    labels = flow.zeros(256, dtype=flow.int64, device=device)
    size = 2 * logits.numel()
    before = flow._C._memory_stats(logits.device).allocated
    flow._C._reset_peak_memory(logits.device)
    with flow.autocast(device, flow.bfloat16):
        loss = F.cross_entropy(logits, labels)
    loss.backward()
    assert logits.grad[0, 0].item() == -1 / 256
    assert flow._C._memory_stats(logits.device).peak_allocated - before < 1.9 * size


def test_a_bad_label_costs_no_parameter_its_value(device):
    weight = flow.nn.Parameter(flow.ones(3, 4, device=device))
    optimizer = flow.optim.AdamW([weight])
    with pytest.raises(IndexError, match="cross_entropy: index 4 is out of bounds"):
        loss = F.cross_entropy(weight * 2, flow.tensor([0, 4, 1], device=device))
        loss.backward()
        optimizer.step()
        loss.item()
    assert weight.tolist() == [[1] * 4] * 3


def test_the_class_weights_can_be_learned(device):
    theirs = (
        torch.randn(6, 4).double(),
        torch.rand(4).double().requires_grad_(),
        torch.arange(6) % 4,
    )
    logits, weight, labels = (to_flow(tensor, device) for tensor in theirs)
    F.cross_entropy(logits, labels, weight, reduction="sum").backward()
    losses = torch.nn.functional.cross_entropy(theirs[0], theirs[2], reduction="none")
    (losses * theirs[1][theirs[2]]).sum().backward()
    assert_same(weight.grad, theirs[1].grad, 1e-12)


@pytest.mark.cuda
def test_a_large_gradient_with_misaligned_rows_is_right():
    logits = torch.randn(512, 32771).bfloat16().requires_grad_()
    labels = torch.randint(32771, (512,)).index_fill(0, torch.tensor(3), -100)
    ours = to_flow(logits, "cuda")
    F.cross_entropy(ours, to_flow(labels, "cuda"), reduction="sum").backward()
    torch.nn.functional.cross_entropy(logits.float(), labels, reduction="sum").backward()
    assert ours.grad.is_contiguous()
    assert_same(ours.grad * 2**20, logits.grad * 2**20, 1e-2)


def test_a_norm_gives_only_the_gradients_that_are_wanted(device):
    for wanted in range(3):
        theirs = [torch.randn(shape).double() for shape in ((5, 8), (8,), (8,))]
        theirs[wanted].requires_grad_()
        ours = [to_flow(tensor, device) for tensor in theirs]
        for functional, (x, weight, bias) in ((F, ours), (torch.nn.functional, theirs)):
            functional.layer_norm(x, (8,), weight, bias).square().sum().backward()
        assert_same([x.grad for x in ours], [x.grad for x in theirs], 1e-12)


def test_an_embeddings_gradient_is_added_up_in_float32_and_repeats(device):
    table = flow.zeros(3, 8, dtype=flow.bfloat16, device=device, requires_grad=True)
    ids = flow.arange(2048, device=device) % 2
    (grad,) = flow.autograd.grad(F.embedding(ids, table).sum(), table)
    assert grad[:, 0].tolist() == [1024, 1024, 0]

    table, seed = table.float(), flow.randn(2048, 8, device=device)
    first, second = (flow.autograd.grad(F.embedding(ids, table), table, seed)[0] for _ in range(2))
    assert first.tolist() == second.tolist()
