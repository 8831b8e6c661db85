"""Training goes on after a step that failed as if that step had never been tried."""

import gc
import weakref

import pytest

import oneflow as flow

# Too many elements for a CPU op to run inline.
COUNT = 20000
OPTIMIZERS = ["SGD", "Adam", "AdamW", "NAdam", "RAdam", "Adamax", "ASGD", "Adagrad", "RMSprop"]
# These make the number of a step matter.
OPTIONS = {"SGD": {"momentum": 0.9, "dampening": 0.5}, "Adagrad": {"lr_decay": 0.5}}


class Trainer:
    def __init__(self, name, device, scaled=False):
        self.device = device
        self.weights = [flow.ones(COUNT, device=device, requires_grad=True) for _ in range(2)]
        self.optimizer = getattr(flow.optim, name)(self.weights, 0.1, **OPTIONS.get(name, {}))
        self.scaler = flow.amp.GradScaler(device, enabled=scaled)

    def batch(self, index):
        return flow.arange(4.0, device=self.device)[flow.full((COUNT,), index, device=self.device)]

    def step(self, batch):
        self.optimizer.zero_grad()
        loss = sum((weight * batch).square().mean() for weight in self.weights)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def wait(self):
        flow._C._synchronize(flow.device(self.device))

    def outcome(self):
        states = self.optimizer.state_dict()["state"].values()
        state = [{key: value.flatten()[0].item() for key, value in s.items()} for s in states]
        return [weight[0].item() for weight in self.weights], state


@pytest.mark.parametrize("good_steps", [0, 2])
@pytest.mark.parametrize(
    "name, scaled", [*((name, False) for name in OPTIMIZERS), ("SGD", True), ("Adam", True)]
)
def test_skipped_steps_are_not_counted(device, name, scaled, good_steps):
    undisturbed, disturbed = Trainer(name, device, scaled), Trainer(name, device, scaled)
    for trainer in (undisturbed, disturbed):
        for _ in range(good_steps):
            trainer.step(trainer.batch(1))
    with pytest.raises(IndexError):
        for index in (9, 1, 1):
            disturbed.step(disturbed.batch(index))
        disturbed.wait()
    for trainer in (undisturbed, disturbed):
        for index in (2, 3):
            trainer.step(trainer.batch(index))
    assert disturbed.outcome() == undisturbed.outcome()


@pytest.mark.parametrize("stepped", [False, True])
def test_a_scaler_starts_afresh_after_an_error_before_its_update(device, stepped):
    undisturbed, disturbed = (Trainer("SGD", device, scaled=True) for _ in range(2))
    scaler, optimizer = disturbed.scaler, disturbed.optimizer
    with pytest.raises(IndexError):
        scaler.scale((disturbed.weights[0] * disturbed.batch(9)).sum()).backward()
        (scaler.step if stepped else scaler.unscale_)(optimizer)
        disturbed.wait()
    for trainer in (undisturbed, disturbed):
        trainer.step(trainer.batch(2))
    assert disturbed.outcome() == undisturbed.outcome()


def test_a_step_is_counted_exactly_if_it_was_taken_though_a_later_batch_has_failed(device):
    trainer = Trainer("Adam", device)
    trainer.step(trainer.batch(1))
    before = trainer.outcome()[0]
    with pytest.raises(IndexError):
        batches = [trainer.batch(1), trainer.batch(9)]
        for batch in batches:
            trainer.step(batch)
        trainer.wait()
    weights, state = trainer.outcome()
    # The error may have come before the good step was submitted.
    assert state[0]["step"] == 1 + (weights != before)


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop"])
def test_a_dropped_optimizer_takes_its_state_with_it(device, name):
    trainer = Trainer(name, device)
    trainer.step(trainer.batch(1))
    state = trainer.optimizer.state[trainer.weights[0]]
    references = [weakref.ref(tensor) for tensor in state.values() if tensor.dim() > 0]
    del trainer, state
    gc.collect()
    assert [reference() for reference in references] == [None] * len(references)
