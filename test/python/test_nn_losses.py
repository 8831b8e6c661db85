"""Margin and likelihood losses, and distances, against PyTorch."""

import math

import pytest
import torch

import oneflow as flow
from twins import assert_twin_calls, leaf, to_flow

SIGNS = torch.tensor([1, -1, -1, 1, -1])
WEIGHT = torch.tensor([1, 2, 0.5, 3], dtype=torch.float64)
LABELS = torch.tensor([0, 3, 1, 1, 2])
LISTS = torch.tensor([[3, 0, -1, 1], [-1, 0, 0, 0], [1, 1, 2, -1]])
SPELLINGS = torch.tensor([[1, 1, 2, -5], [3, 2, 3, 1], [2, 2, 2, 2]])


def positive(*shape):
    return leaf(*shape).detach().abs().requires_grad_()


def log_probs(*shape):
    return leaf(*shape).detach().log_softmax(-1).requires_grad_()


def triplet():
    return leaf(5, 4), leaf(5, 4), leaf(1, 4)


LOSSES = [
    ("PoissonNLLLoss", {}, lambda: (leaf(5), positive(5))),
    ("PoissonNLLLoss", {"log_input": False, "full": True}, lambda: (positive(5), LABELS.double())),
    ("GaussianNLLLoss", {"eps": 0.5}, lambda: (leaf(5, 4), leaf(5, 4), positive(5))),
    ("GaussianNLLLoss", {}, lambda: (leaf(5, 4), leaf(4), positive(1, 4))),
    ("GaussianNLLLoss", {"full": True}, lambda: (leaf(5), leaf(5), 0.3)),
    ("MarginRankingLoss", {"margin": 0.4}, lambda: (leaf(5), leaf(5), SIGNS)),
    ("HingeEmbeddingLoss", {"margin": 0.4}, lambda: (leaf(3, 5), SIGNS)),
    ("CosineEmbeddingLoss", {"margin": -0.2}, lambda: (leaf(5, 4), leaf(5, 4), SIGNS)),
    ("CosineEmbeddingLoss", {}, lambda: (leaf(4), leaf(4), SIGNS[0])),
    ("SoftMarginLoss", {}, lambda: (leaf(5), SIGNS.double())),
    ("MultiLabelSoftMarginLoss", {"weight": WEIGHT}, lambda: (leaf(3, 4), (LISTS > 0).double())),
    ("MultiMarginLoss", {"p": 2, "margin": 0.5, "weight": WEIGHT}, lambda: (leaf(5, 4), LABELS)),
    ("MultiMarginLoss", {}, lambda: (leaf(4), LABELS[1])),
    ("MultiLabelMarginLoss", {}, lambda: (leaf(3, 4), LISTS)),
    ("MultiLabelMarginLoss", {}, lambda: (leaf(4), LISTS[1])),
    ("TripletMarginLoss", {"margin": 0.5, "p": 3, "eps": 0.1, "swap": True}, triplet),
    ("TripletMarginWithDistanceLoss", {}, triplet),
    ("TripletMarginWithDistanceLoss", {"distance_function": lambda a, b: a * b}, triplet),
    ("CTCLoss", {}, lambda: (log_probs(7, 3, 4), SPELLINGS, (7, 5, 3), (3, 4, 0))),
    ("CTCLoss", {"blank": 4}, lambda: (log_probs(6, 2, 5), LABELS, LABELS[:2] + 3, LABELS[:2] + 1)),
    ("CTCLoss", {"zero_infinity": True}, lambda: (leaf(6, 3, 4), SPELLINGS, (3, 6, 6), (3, 1, 4))),
    ("CTCLoss", {}, lambda: (log_probs(6, 4), SPELLINGS[1], torch.tensor(5), torch.tensor(4))),
]


def twin_losses(name, options, device):
    ours = {key: to_flow(x, device) if torch.is_tensor(x) else x for key, x in options.items()}
    return getattr(flow.nn, name)(**ours), getattr(torch.nn, name)(**options)


@pytest.mark.parametrize(("name", "options", "inputs"), LOSSES, ids=[row[0] for row in LOSSES])
def test_loss_matches_pytorch(name, options, inputs, device):
    torch.manual_seed(0)
    for reduction in ("mean", "sum", "none"):
        twins = twin_losses(name, options | {"reduction": reduction}, device)
        assert_twin_calls(*twins, *inputs(), device=device)


def test_ctc_matches_pytorch_on_long_float32_sequences_and_impossible_targets(device):
    torch.manual_seed(0)
    twins = twin_losses("CTCLoss", {"reduction": "none"}, device)
    x, targets = log_probs(120, 2, 9).detach().float(), torch.randint(1, 9, (2, 30))
    x[5, :, 3] = -math.inf
    assert_twin_calls(*twins, x, targets, (120, 20), (30, 30), device=device, tolerance=1e-5)
    x = log_probs(120, 2, 9).detach().float().requires_grad_()
    assert_twin_calls(*twins, x, targets, (120, 90), (30, 9), device=device, tolerance=1e-3)


def test_distances_match_pytorch(device):
    torch.manual_seed(0)
    for name, options in (
        ("PairwiseDistance", {"p": 3, "keepdim": True}),
        ("CosineSimilarity", {}),
    ):
        assert_twin_calls(
            *twin_losses(name, options, device), leaf(5, 4), leaf(1, 4), device=device
        )
    for p in (1, 2, math.inf):
        assert_twin_calls(flow.nn.functional.pdist, torch.pdist, leaf(5, 4), p, device=device)


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.gaussian_nll_loss(x, x, -x),
        lambda F, x: F.gaussian_nll_loss(x, x, x[0]),
        lambda F, x: F.poisson_nll_loss(x, x, reduction="all"),
        lambda F, x: F.margin_ranking_loss(x, x, x[0]),
        lambda F, x: F.cosine_embedding_loss(x, x, x),
        lambda F, x: F.multi_margin_loss(x, x[0].long()),
        lambda F, x: F.multi_margin_loss(x, x[:, 0].long(), p=3),
        lambda F, x: F.multilabel_margin_loss(x, x),
        lambda F, x: F.triplet_margin_loss(x, x, x, margin=0),
        lambda F, x: F.ctc_loss(x[:, None], x[:1].long(), (3,), (1,)),
        lambda F, x: F.ctc_loss(x[:, None], x[:1].long(), (2,), (4,)),
        lambda F, x: F.ctc_loss(x[:, None], x[0].long(), (2,), (1,)),
        lambda F, x: F.ctc_loss(x[:, None], x[:1].long(), (2,), (1,), blank=3),
    ],
)
def test_bad_calls_raise_what_pytorch_raises(call):
    with pytest.raises((RuntimeError, ValueError)) as expected:
        call(torch.nn.functional, torch.ones(2, 3))
    with pytest.raises(expected.type):
        call(flow.nn.functional, flow.ones(2, 3))
