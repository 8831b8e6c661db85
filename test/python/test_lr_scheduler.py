"""Learning-rate schedules against PyTorch."""

import copy

import pytest
import torch

import oneflow as flow

pytestmark = pytest.mark.filterwarnings(
    "ignore:The epoch parameter", "ignore:.*before.*optimizer.step"
)


class Ramp:
    def __init__(self):
        self.slope = 0.5

    def __call__(self, epoch):
        return self.slope * epoch


def warm_up_then_cosine(s, optimizer):
    parts = [s.LinearLR(optimizer, 0.1, total_iters=3), s.CosineAnnealingLR(optimizer, 6)]
    return s.SequentialLR(optimizer, parts, [3])


def three_phases(s, optimizer):
    parts = [s.ConstantLR(optimizer), s.ExponentialLR(optimizer, 0.5), s.LinearLR(optimizer)]
    return s.SequentialLR(optimizer, parts, [2, 7])


def chain(s, optimizer):
    return s.ChainedScheduler([s.ConstantLR(optimizer), s.ExponentialLR(optimizer, 0.5)])


def chain_then_restarts(s, optimizer):
    first = s.ChainedScheduler([s.ConstantLR(optimizer), s.StepLR(optimizer, 2, 0.5)])
    parts = [first, s.CosineAnnealingWarmRestarts(optimizer, 3)]
    return s.SequentialLR(optimizer, parts, [3])


SIMPLE = {
    "step": lambda s, optimizer, **k: s.StepLR(optimizer, 3, 0.5, **k),
    "multi_step": lambda s, optimizer, **k: s.MultiStepLR(optimizer, [0, 2, 5, 5], **k),
    "exponential": lambda s, optimizer, **k: s.ExponentialLR(optimizer, 0.9, **k),
    "cosine": lambda s, optimizer, **k: s.CosineAnnealingLR(optimizer, 4, 0.01, **k),
    "lambda": lambda s, optimizer, **k: s.LambdaLR(optimizer, [Ramp(), lambda e: 1 / (e + 1)], **k),
    "linear": lambda s, optimizer, **k: s.LinearLR(optimizer, 0.2, 0.8, 6, **k),
    "constant": lambda s, optimizer, **k: s.ConstantLR(optimizer, 0.25, 4, **k),
    "multiplicative": lambda s, optimizer, **k: s.MultiplicativeLR(optimizer, lambda e: 2 / e, **k),
    "polynomial": lambda s, optimizer, **k: s.PolynomialLR(optimizer, 6, 2.0, **k),
    "restarts": lambda s, optimizer, **k: s.CosineAnnealingWarmRestarts(optimizer, 2, 2, 0.1, **k),
    "even_restarts": lambda s, optimizer, **k: s.CosineAnnealingWarmRestarts(optimizer, 3, **k),
    "cyclic": lambda s, optimizer, **k: s.CyclicLR(
        optimizer, 0.1, [1, 2], 2, 3, "triangular2", **k
    ),
    "decaying": lambda s, optimizer, **k: s.CyclicLR(
        optimizer, 0, 1, 2, None, "exp_range", 0.9, **k
    ),
    "scaled": lambda s, optimizer, **k: s.CyclicLR(optimizer, 0.1, 1, 2, scale_fn=Ramp(), **k),
    "one_cycle": lambda s, optimizer, **k: s.OneCycleLR(optimizer, [1, 2], 15, **k),
    "linear_cycle": lambda s, optimizer, **k: s.OneCycleLR(
        optimizer, 1, None, 4, 4, 0.2, "linear", three_phase=True, **k
    ),
}
ALL = SIMPLE | {
    "warm_up": warm_up_then_cosine,
    "three_phases": three_phases,
    "chain": chain,
    "then_restarts": chain_then_restarts,
}


def make_optimizer(lib, lr=0.5):
    first, second = (lib.ones(1, requires_grad=True) for _ in range(2))
    return lib.optim.SGD([{"params": first}, {"params": second, "lr": 2.0}], lr=lr)


def run(optimizer, schedulers, steps):
    rates = []
    for _ in range(steps):
        rates += [float(group["lr"]) for group in optimizer.param_groups]
        rates += [group["momentum"] for group in optimizer.param_groups]
        rates += map(float, schedulers[-1].get_last_lr())
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return rates


def assert_libraries_agree(scenario, tolerance=1e-9):
    ours, theirs = (scenario(lib, lib.optim.lr_scheduler) for lib in (flow, torch))
    assert ours == pytest.approx(theirs, rel=tolerance, abs=1e-12)


@pytest.mark.parametrize("name", ALL)
def test_schedule_matches_pytorch_alone_and_chained(name):
    def scenario(lib, s):
        alone, chained = make_optimizer(lib), make_optimizer(lib)
        chain = [ALL[name](s, chained), s.ExponentialLR(chained, 0.9)]
        return run(alone, [ALL[name](s, alone)], 15) + run(chained, chain, 15)

    assert_libraries_agree(scenario)


@pytest.mark.parametrize("epochs", [2, 3, 4])
@pytest.mark.parametrize("name", SIMPLE)
def test_resuming_by_last_epoch_and_jumping_match_pytorch_uninterrupted(name, epochs):
    def scenario(lib, s):
        optimizer = make_optimizer(lib)
        run(optimizer, [resumed := SIMPLE[name](s, optimizer)], epochs)
        # PyTorch's own resuming takes a step that falls on this epoch twice.
        if lib is flow:
            resumed = SIMPLE[name](s, optimizer, last_epoch=epochs - 1)
        rates = run(optimizer, [resumed], 4)
        resumed.step(epochs + 1)
        return rates + run(optimizer, [resumed], 2)

    assert_libraries_agree(scenario)


@pytest.mark.parametrize(("source", "target"), [(flow, torch), (torch, flow)], ids=["out", "in"])
@pytest.mark.parametrize("name", ALL)
def test_state_dicts_move_between_libraries(name, source, target):
    old_optimizer, optimizer = make_optimizer(source), make_optimizer(target)
    old = ALL[name](source.optim.lr_scheduler, old_optimizer)
    new = ALL[name](target.optim.lr_scheduler, optimizer)
    run(old_optimizer, [old], 4)
    optimizer.load_state_dict(old_optimizer.state_dict())
    new.load_state_dict(copy.deepcopy(old.state_dict()))
    assert run(optimizer, [new], 6) == pytest.approx(run(old_optimizer, [old], 6))


def test_restarts_take_fractional_epochs_and_cycles_drive_adams_beta():
    def scenario(lib, s):
        optimizer, values = lib.optim.Adam([lib.ones(1, requires_grad=True)]), []
        optimizer.step()
        restarts, cycle = (
            s.CosineAnnealingWarmRestarts(optimizer, 2, 3),
            s.OneCycleLR(optimizer, 1, 20),
        )
        for step in range(20):
            restarts.step(step * 0.7)
            cycle.step()
            values += [*restarts.get_last_lr(), *optimizer.param_groups[0]["betas"]]
        return values

    assert_libraries_agree(scenario)


@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1, "threshold": 0.1, "min_lr": [0.01, 0.5]},
        {"mode": "max", "patience": 0, "cooldown": 2, "factor": 0.5, "eps": 0.1},
        {"patience": 2, "threshold": 0.6, "threshold_mode": "abs"},
    ],
)
def test_plateau_matches_pytorch(options):
    states = []
    for lib in (flow, torch):
        scheduler = lib.optim.lr_scheduler.ReduceLROnPlateau(make_optimizer(lib), **options)
        states.append([])
        for metric in (5, 4.75, 4.5, 6, 3, 3, float("nan"), 3, 7, 2.5, 2.5, 2.5, 2.5):
            scheduler.step(lib.tensor(metric))
            states[-1].append(copy.deepcopy(scheduler.state_dict()))
    assert states[0] == states[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda s, optimizer: s.OneCycleLR(optimizer, 1, epochs=2),
        lambda s, optimizer: s.OneCycleLR(optimizer, [1, 2, 3], 5),
        lambda s, optimizer: run(optimizer, [s.OneCycleLR(optimizer, 1, 5)], 6),
        lambda s, optimizer: s.CyclicLR(optimizer, 0, 1, mode="sine"),
        lambda s, optimizer: s.CosineAnnealingWarmRestarts(optimizer, 2.5),
        lambda s, optimizer: s.ReduceLROnPlateau(optimizer, factor=1),
        lambda s, optimizer: s.ChainedScheduler([s.ReduceLROnPlateau(optimizer)]),
    ],
)
def test_bad_settings_are_refused_as_in_pytorch(make):
    for lib in (flow, torch):
        with pytest.raises(ValueError):
            make(lib.optim.lr_scheduler, make_optimizer(lib))


def test_a_tensor_rate_is_updated_in_place():
    rate = flow.tensor(0.5)
    optimizer = make_optimizer(flow, rate)
    run(optimizer, [flow.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)], 2)
    assert rate.item() == 0.125
    assert optimizer.param_groups[0]["initial_lr"].item() == 0.5


def test_stepping_before_the_optimizer_warns():
    with pytest.warns(UserWarning, match="before optimizer.step"):
        flow.optim.lr_scheduler.StepLR(make_optimizer(flow), 1).step()


def test_resuming_needs_the_initial_rate():
    with pytest.raises(KeyError, match="initial_lr"):
        flow.optim.lr_scheduler.StepLR(make_optimizer(flow), 1, last_epoch=3)
