"""L-BFGS, Adafactor, Muon and averaged models."""

import pytest
import torch

import oneflow as flow
from twins import assert_same, copy_state, to_flow


def descend(library, start, name, steps, **options):
    x = start.clone().requires_grad_()
    optimizer = getattr(library.optim, name)([x], **options)

    def closure():
        optimizer.zero_grad()
        flat = x.flatten()
        loss = (10 * (flat[1:] - flat[:-1] ** 2) ** 2 + (1 - flat[:-1]) ** 2).sum()
        loss.backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)
        optimizer.load_state_dict(optimizer.state_dict())
    return x


@pytest.mark.parametrize(
    ("name", "shape", "options", "tolerance"),
    [
        ("LBFGS", (4,), {"lr": 0.3, "max_iter": 4, "history_size": 3}, 1e-8),
        ("LBFGS", (4,), {"line_search_fn": "strong_wolfe", "max_iter": 30}, 1e-4),
        ("Adafactor", (2, 3, 4), {"lr": 0.6, "weight_decay": 0.1}, 1e-8),
        ("Adafactor", (5,), {"d": 1.5, "maximize": True}, 1e-8),
        # It works in bfloat16.
        ("Muon", (5, 3), {"lr": 0.02}, 3e-3),
        ("Muon", (3, 5), {"lr": 0.02, "nesterov": False, "adjust_lr_fn": "match_rms_adamw"}, 3e-3),
    ],
)
def test_the_path_is_pytorchs(name, shape, options, tolerance, device):
    torch.manual_seed(0)
    start = torch.rand(shape, dtype=torch.float64)
    ours = descend(flow, to_flow(start, device), name, 4, **options)
    assert_same(ours, descend(torch, start, name, 4, **options), tolerance)


@pytest.mark.parametrize("exponential", [False, True])
def test_averaged_models_and_their_schedule(exponential, device):
    def build(nn):
        return nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)).double()

    def train(library, model, x):
        tools, rates = library.optim.swa_utils, []
        average = tools.get_ema_multi_avg_fn(0.7) if exponential else None
        averaged = tools.AveragedModel(model, multi_avg_fn=average, use_buffers=exponential)
        optimizer = library.optim.SGD(model.parameters(), 0.5)
        scheduler = tools.SWALR(optimizer, 0.1, 3, "linear" if exponential else "cos")
        for _ in range(5):
            model(x).sin().mean().backward()
            optimizer.step()
            scheduler.step()
            averaged.update_parameters(model)
            rates.append(round(scheduler.get_last_lr()[0], 9))
        before = {name: value.clone() for name, value in averaged.state_dict().items()}
        tools.update_bn([[x], [x * 2]], averaged)
        return rates, before, dict(averaged.state_dict())

    ours, theirs, x = build(flow.nn).to(device), build(torch.nn), torch.randn(4, 3).double()
    copy_state(ours, theirs)
    assert_same(train(flow, ours, to_flow(x, device)), train(torch, theirs, x), 1e-6)
