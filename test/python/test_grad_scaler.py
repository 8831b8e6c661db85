"""GradScaler against PyTorch's."""

import copy
import math
import pickle

import pytest
import torch

import oneflow as flow
from test_optim import Twins, each_setting, one_parameter
from twins import assert_same, to_flow

SCALING = {"init_scale": 300.0, "growth_factor": 1.7, "backoff_factor": 0.3, "growth_interval": 2}


def in_order(optimizer):
    """The state dict. Its parameters' order depends on whose first step was skipped."""
    saved = optimizer.state_dict()
    return saved | {"state": dict(sorted(saved["state"].items()))}


class ScaledTwins(Twins):
    def __init__(self, device, name, options):
        super().__init__(device)
        self.pair = self.optimizers(name, **options)
        self.scalers = flow.GradScaler(device, **SCALING), torch.GradScaler("cpu", **SCALING)

    def step(self, poison=None, absent=None, clip=False):
        factors = [torch.randn_like(param) for param in self.theirs]
        if poison is not None:
            factors[0][1, 2] = poison
        sides = (flow, self.ours, [to_flow(f, self.device) for f in factors])
        for (lib, params, weights), optimizer, scaler in zip(
            (sides, (torch, self.theirs, factors)), self.pair, self.scalers, strict=True
        ):
            optimizer.zero_grad()
            terms = [(p * w).sum() for p, w in zip(params, weights, strict=True)]
            scaler.scale(sum(t for i, t in enumerate(terms) if i != absent)).backward()
            if clip:
                scaler.unscale_(optimizer)
                lib.nn.utils.clip_grad_norm_(params, 2.0)
            assert scaler.step(optimizer) is None
            scaler.update()

    def compare(self):
        assert_same(self.ours, self.theirs, 1e-5)
        assert_same(*map(in_order, self.pair), 1e-5)
        assert self.scalers[0].state_dict() == self.scalers[1].state_dict()


@each_setting
@pytest.mark.parametrize("looks", [False, True], ids=["unobserved", "observed"])
def test_skipped_steps_leave_no_trace(name, options, looks, device):
    twins = ScaledTwins(device, name, options)
    poisons = [math.inf, math.nan, None, None, -math.inf, None, None, None]
    for step, poison in enumerate(poisons):
        # Parameters sit steps out, so each has its own count of skipped ones.
        twins.step(poison, absent=[3, 1, 2, None][step % 4], clip=step >= 4)
        if looks:
            twins.compare()
    twins.compare()


@each_setting
def test_training_goes_on_without_the_scaler_and_from_a_checkpoint(name, options, device):
    twins = ScaledTwins(device, name, options)
    twins.step(math.inf)
    twins.train(twins.pair, 1)
    twins.step(math.inf)
    saved = [copy.deepcopy(optimizer.state_dict()) for optimizer in twins.pair]
    twins.step(math.nan)
    for optimizer, state in zip(twins.pair, saved, strict=True):
        optimizer.load_state_dict(state)
    twins.step()
    twins.compare()


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_nothing_is_read_back(name, device, monkeypatch):
    param = flow.ones(2, device=device, requires_grad=True)
    optimizer = getattr(flow.optim, name)([param], **({"momentum": 0.9} if name == "SGD" else {}))
    scaler = flow.amp.GradScaler(device)
    monkeypatch.delattr(flow.Tensor, "item")
    for _ in range(2):
        scaler.scale(param.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    monkeypatch.undo()
    assert param[0].item() < 1


def test_a_step_that_fails_late_loses_nothing(device):
    param = flow.ones(3, device=device, requires_grad=True)
    optimizer = flow.optim.SGD([param], lr=1, momentum=0.5)
    scaler = flow.GradScaler(device, 4.0, growth_interval=1)

    def step(position):
        optimizer.zero_grad()
        # Too many elements for a CPU op to run inline.
        loss = param[flow.full((1 << 15,), position, device=device)].mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.item()

    step(0)
    with pytest.raises(IndexError):
        step(3)
    assert (param.tolist(), scaler.get_scale()) == ([0, 1, 1], 8)
    step(1)
    assert (param.tolist(), scaler.get_scale()) == ([-0.5, 0, 1], 16)


def scaled_step(optimizer, param, factor):
    scaler = flow.cpu.amp.GradScaler()
    optimizer.zero_grad()
    scaler.scale((param * factor).sum()).backward()
    return scaler.step(optimizer)


def test_a_users_code_does_not_run_in_a_skipped_step():
    calls = []

    class Counting(flow.optim.SGD):
        def step(self, closure=None):
            calls.append("override")
            super().step(closure)
            return 7

    param, hooked = one_parameter()
    hooked.register_step_post_hook(lambda *_: calls.append("hook"))
    for factor, result in ((math.inf, None), (1.0, 7)):
        scaled_step(hooked, param, factor)
        assert scaled_step(Counting([param], lr=0.5), param, factor) == result
    assert calls == ["hook", "override"]
    assert param.tolist() == pytest.approx([0.499] * 2)


def test_only_the_optimizer_that_overflowed_skips():
    (good, first), (bad, second) = one_parameter(lr=1), one_parameter(lr=1)
    scaler = flow.GradScaler("cpu", 4.0)
    good.grad = bad.grad = None
    flow.autograd.backward(scaler.scale((good.sum(), (bad * math.inf).sum())))
    scaler.step(first), scaler.step(second), scaler.update()
    assert (good.tolist(), bad.tolist(), scaler.get_scale()) == ([0, 0], [1, 1], 2)


def test_the_scale_never_becomes_infinite():
    param, optimizer = one_parameter()
    scaler = flow.GradScaler("cpu", 2.0**127, growth_interval=1)
    scaler.scale(param)
    scaler.step(optimizer), scaler.update()
    assert scaler.get_scale() == 2.0**127


def test_state_moves_between_the_libraries_and_through_pickle():
    ours, theirs = flow.GradScaler("cpu"), torch.GradScaler("cpu", **SCALING)
    ours.scale(flow.ones(()))
    ours.load_state_dict(theirs.state_dict() | {"_growth_tracker": 1})
    ours.update(flow.tensor([5.0]))
    ours.set_growth_interval(9)
    theirs.load_state_dict(pickle.loads(pickle.dumps(ours)).state_dict())
    assert theirs.state_dict() == ours.state_dict()
    assert (theirs.get_scale(), theirs.get_growth_interval()) == (5, 9)


def test_a_disabled_scaler_passes_everything_through():
    param, optimizer = one_parameter(lr=1)
    scaler = flow.cuda.amp.GradScaler(enabled=False)
    assert scaler.scale(param) is param
    scaler.unscale_(optimizer), scaler.step(optimizer), scaler.update()
    assert (param.tolist(), scaler.get_scale(), scaler.state_dict()) == ([0, 0], 1, {})


@pytest.mark.parametrize("lib", [torch, flow], ids=["torch", "oneflow"])
def test_misuse_raises_what_pytorch_raises(lib):
    param = lib.ones(2, requires_grad=True)
    optimizer, scaler = lib.optim.SGD([param]), lib.GradScaler("cpu")

    def refused(error, method, *args, **kwargs):
        with pytest.raises(error):
            method(*args, **kwargs)

    refused(AssertionError, lib.GradScaler, "cpu", growth_factor=1.0)
    refused(AssertionError, scaler.step, optimizer)
    refused(ValueError, scaler.scale, 1.0)
    scaler.scale(param.sum()).backward()
    refused(AssertionError, scaler.update)
    refused(RuntimeError, scaler.step, optimizer, closure=lambda: 0)
    scaler.unscale_(optimizer)
    refused(RuntimeError, scaler.unscale_, optimizer)
    refused(AssertionError, pickle.dumps, scaler)
    scaler.step(optimizer)
    refused(RuntimeError, scaler.step, optimizer)
    refused(AssertionError, scaler.update, lib.ones(2))
    refused(RuntimeError, scaler.load_state_dict, {})
    scaler.update()
    param.data = param.data.half()
    param.grad = lib.ones_like(param)
    refused(ValueError, scaler.unscale_, optimizer)
    optimizer.zero_grad()
    refused(AssertionError, scaler.step, optimizer)
