"""A schedule that starts late gives what the uninterrupted one does."""

import copy

import pytest

import oneflow as flow
from oneflow.optim import lr_scheduler as s
from oneflow.optim.swa_utils import SWALR

pytestmark = pytest.mark.filterwarnings("ignore:.*before.*optimizer.step")


def warm_up(optimizer, milestone=3, inner=False, **k):
    own = k if inner else {}
    parts = [s.LinearLR(optimizer, 0.2, 1, 3, **own), s.CosineAnnealingLR(optimizer, 9, **own)]
    return s.SequentialLR(optimizer, parts, [milestone], **k)


def chain(optimizer, **k):
    parts = [s.ConstantLR(optimizer, 0.5, 4, **k), s.StepLR(optimizer, 3, 0.7, **k)]
    return s.ChainedScheduler(parts)


def nested(optimizer, **k):
    parts = [warm_up(optimizer, 2), chain(optimizer), s.CosineAnnealingWarmRestarts(optimizer, 2)]
    return s.SequentialLR(optimizer, parts, [4, 9], **k)


SCHEDULES = {
    "step": lambda o, **k: s.StepLR(o, 3, 0.5, **k),
    "multi_step": lambda o, **k: s.MultiStepLR(o, [0, 2, 5, 5], **k),
    "exponential": lambda o, **k: s.ExponentialLR(o, 0.9, **k),
    "cosine": lambda o, **k: s.CosineAnnealingLR(o, 4, 0.01, **k),
    "lambda": lambda o, **k: s.LambdaLR(o, lambda epoch: 1 / (epoch + 2), **k),
    "linear": lambda o, **k: s.LinearLR(o, 0.2, 0.8, 6, **k),
    "constant": lambda o, **k: s.ConstantLR(o, 0.25, 4, **k),
    "from_zero": lambda o, **k: s.ConstantLR(o, 0, 4, **k),
    "multiplicative": lambda o, **k: s.MultiplicativeLR(o, lambda epoch: 1 / (epoch + 1), **k),
    "polynomial": lambda o, **k: s.PolynomialLR(o, 6, 2.0, **k),
    "restarts": lambda o, **k: s.CosineAnnealingWarmRestarts(o, 2, 2, 0.1, **k),
    "cyclic": lambda o, **k: s.CyclicLR(o, 0.1, 1, 2, 3, "triangular2", **k),
    "one_cycle": lambda o, **k: s.OneCycleLR(o, 1, 15, **k),
    "swa": lambda o, **k: SWALR(o, 0.05, 6, **k),
    "warm_up": warm_up,
    "no_warm_up": lambda o, **k: warm_up(o, 0, **k),
    "resumed_parts": lambda o, **k: warm_up(o, inner=True, **k),
    "chain": chain,
    "nested": nested,
    "in_a_chain": lambda o, **k: s.ChainedScheduler(
        [warm_up(o, **k), s.ExponentialLR(o, 0.9, **k)]
    ),
}
EPOCHS = 13


def make_optimizer():
    first, second = (flow.ones(1, requires_grad=True) for _ in range(2))
    return flow.optim.SGD([{"params": first}, {"params": second, "lr": 2.0}], lr=0.5)


def rates(scheduler, epochs, states=None):
    optimizer, seen = scheduler.optimizer, []
    for _ in range(epochs):
        seen += [group["lr"] for group in optimizer.param_groups]
        assert scheduler.get_last_lr() == seen[-2:]
        if states is not None:
            states.append(copy.deepcopy((optimizer.state_dict(), scheduler.state_dict())))
        scheduler.step()
    return seen


@pytest.mark.parametrize("saved", ["after the step", "before the step", "initial rates"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_resuming_by_last_epoch(name, saved):
    whole = rates(SCHEDULES[name](make_optimizer()), EPOCHS, states := [])
    for epoch in range(1, EPOCHS - 1):
        optimizer = make_optimizer()
        optimizer.load_state_dict(copy.deepcopy(states[epoch - (saved == "before the step")][0]))
        for group in optimizer.param_groups if saved == "initial rates" else ():
            group["lr"] = group["initial_lr"]
        resumed = SCHEDULES[name](optimizer, last_epoch=epoch - 1)
        assert rates(resumed, EPOCHS - epoch) == pytest.approx(whole[2 * epoch :]), epoch


@pytest.mark.parametrize("optimizer_state", ["first", "second", "last", "never"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_states_load_in_any_order(name, optimizer_state):
    whole = rates(SCHEDULES[name](make_optimizer()), EPOCHS, states := [])
    for epoch in (1, 3, 5, 10):
        optimizer, (own, schedule) = make_optimizer(), copy.deepcopy(states[epoch])
        if optimizer_state == "first":
            optimizer.load_state_dict(own)
        scheduler = SCHEDULES[name](optimizer)
        if optimizer_state == "second":
            optimizer.load_state_dict(own)
        scheduler.load_state_dict(schedule)
        if optimizer_state == "last":
            optimizer.load_state_dict(own)
        assert rates(scheduler, EPOCHS - epoch) == pytest.approx(whole[2 * epoch :]), epoch


def test_a_phase_of_no_epochs_leaves_no_trace():
    alone = rates(s.CosineAnnealingLR(make_optimizer(), 9), 9)
    assert rates(warm_up(make_optimizer(), 0), 9) == pytest.approx(alone)
    assert rates(s.LinearLR(make_optimizer(), 0.2, total_iters=0), 2) == [0.5, 2] * 2
    assert rates(s.ConstantLR(make_optimizer(), 0.2, total_iters=0), 2) == [0.5, 2] * 2


def test_a_chain_is_the_same_inside_a_sequence():
    optimizer = make_optimizer()
    first = s.ChainedScheduler([s.ExponentialLR(optimizer, 0.5)])
    sequence = s.SequentialLR(optimizer, [first, s.StepLR(optimizer, 1)], [5])
    assert rates(sequence, 2) == [0.5, 2, 0.25, 1]
    expected = rates(chain(make_optimizer()), 5)
    assert rates(nested(make_optimizer()), 9)[8:] == pytest.approx(expected)


def test_a_rate_set_by_hand_carries_on():
    optimizer = make_optimizer()
    rates(old := s.StepLR(optimizer, 3, 0.5), 4)
    for resume in (
        lambda: s.StepLR(optimizer, 3, 0.5, last_epoch=3),
        lambda: s.StepLR(optimizer, 3, 0.5).load_state_dict(old.state_dict()),
    ):
        optimizer.param_groups[0]["lr"] = 0.123
        resume()
        assert [group["lr"] for group in optimizer.param_groups] == [0.123, 1]
