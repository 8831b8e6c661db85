"""Loops give the same bits with replay on and off, and the counters show that graphs ran.

Only a GPU replays. test/cpp/vm_replay_test.cpp checks the same mechanism without one.
"""

import contextlib
import copy
import random

import numpy as np
import pytest

import oneflow as flow
from oneflow import nn
from oneflow.nn import functional as F
from twins import as_array

pytestmark = pytest.mark.cuda

STEPS = 24


@contextlib.contextmanager
def replay(enabled):
    before = flow._C._set_pass("replay", enabled)
    deterministic = flow.backends.cudnn.deterministic
    flow.backends.cudnn.deterministic = True
    try:
        yield
    finally:
        flow.backends.cudnn.deterministic = deterministic
        flow._C._set_pass("replay", before)


def count(name):
    return flow._C._counters()["replay." + name]


def assert_replay_changes_nothing(program):
    """`program()` returns a list of tensors."""
    results = {}
    for enabled in (False, True):
        with replay(enabled):
            flow.manual_seed(0)
            launched, failed = count("graphs_launched"), count("captures_failed")
            results[enabled] = [as_array(tensor) for tensor in program()]
            assert (count("graphs_launched") > launched) == enabled
            assert count("captures_failed") == failed
    assert results[False]
    for replayed, plain in zip(results[True], results[False], strict=True):
        np.testing.assert_array_equal(replayed, plain)


class Trainer:
    """A small convolutional network, whose step the tests disturb."""

    def __init__(self, make_optimizer=None, dropout=0.0):
        self.stem = nn.Sequential(nn.Conv2d(4, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.head = nn.Sequential(
            nn.AvgPool2d(2), nn.Flatten(), nn.Dropout(dropout), nn.Linear(32, 16), nn.Tanh()
        )
        self.model = nn.Sequential(self.stem, self.body, self.head, nn.Linear(16, 5)).cuda()
        parameters = self.model.parameters()
        self.optimizer = (
            make_optimizer(parameters)
            if make_optimizer
            else flow.optim.SGD(parameters, lr=0.05, momentum=0.9)
        )

    def batch(self, size=4):
        return flow.randn(size, 4, 4, 4).cuda(), flow.randint(0, 5, (size,)).cuda()

    def step(self, between=lambda features: features, size=4, labels=None):
        images, usual_labels = self.batch(size)
        features = between(self.stem(images))
        logits = self.model[3](self.head(self.body(features) + features))
        loss = F.cross_entropy(logits, usual_labels if labels is None else labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def state(self):
        return [tensor.clone() for tensor in self.model.state_dict().values()]


@pytest.mark.parametrize("reads_loss", [True, False])
def test_results_kept_from_every_iteration(reads_loss):
    def program():
        trainer, kept = Trainer(), []
        for _ in range(STEPS):
            loss = trainer.step(lambda x: kept.append(x.detach()) or x)
            kept.append(flow.tensor(loss.item()) if reads_loss else loss)
        return kept + trainer.state()

    assert_replay_changes_nothing(program)


def test_an_intermediate_kept_or_hooked_on_one_iteration():
    def program():
        trainer, kept = Trainer(), []

        def between(features, step):
            if step == 15:
                kept.append(features)
            if step == 19:
                features.register_hook(lambda grad: kept.append(grad) or grad * 2)
            return features

        for step in range(STEPS):
            trainer.step(lambda x, step=step: between(x, step)).item()
        return kept + trainer.state()

    assert_replay_changes_nothing(program)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_a_learning_rate_and_a_scalar_that_change_every_step(name):
    def program():
        trainer = Trainer(lambda parameters: getattr(flow.optim, name)(parameters, lr=0.01))
        schedule = flow.optim.lr_scheduler.CosineAnnealingLR(trainer.optimizer, STEPS)
        for step in range(STEPS):
            trainer.step(lambda x, step=step: x * (1 + step / 100)).item()
            schedule.step()
        return trainer.state()

    assert_replay_changes_nothing(program)


def test_a_branch_on_the_data():
    def program():
        trainer, taken = Trainer(), set()

        def between(features):
            odd = int(features.sum().item() * 100) % 2
            taken.add(odd)
            return features.sin() if odd else features + 1

        for _ in range(2 * STEPS):
            trainer.step(between)
        assert taken == {0, 1}
        return trainer.state()

    assert_replay_changes_nothing(program)


def test_a_batch_size_that_changes():
    def program():
        trainer = Trainer()
        for size in [4] * 12 + [3] + [4] * 6 + [2, 5] * 8:
            trainer.step(size=size).item()
        return trainer.state()

    assert_replay_changes_nothing(program)


def test_views_and_edits_of_convolution_outputs_and_weights():
    def program():
        trainer, seen = Trainer(), []

        def between(features, step):
            assert features.stride() == (128, 16, 4, 1)
            features = features.clone()
            features[:, ::2] *= 0.5
            if step % 7 == 6:
                seen.append(features.view(-1)[5:20].clone())
            return features

        for step in range(STEPS):
            trainer.step(lambda x, step=step: between(x, step)).item()
            with flow.no_grad():
                trainer.body[0].weight[:, 1].mul_(0.9)
                if step == 17:
                    trainer.stem[0].weight.view(-1)[3] = 1
        return seen + trainer.state()

    assert_replay_changes_nothing(program)


def test_dropout_draws_a_fresh_mask_each_step():
    def program():
        trainer, masks = Trainer(dropout=0.5), []
        ones = flow.ones(64, device="cuda")
        for _ in range(STEPS):
            trainer.step().item()
            masks.append(F.dropout(ones).cpu())
        assert len({as_array(mask).tobytes() for mask in masks}) == STEPS
        return masks + trainer.state()

    assert_replay_changes_nothing(program)


def test_loading_a_state_dict_and_emptying_the_cache_midway():
    def program():
        trainer = Trainer()
        for step in range(2 * STEPS):
            trainer.step().item()
            if step == 5:
                saved = copy.deepcopy((trainer.model.state_dict(), trainer.optimizer.state_dict()))
            if step == 18:
                trainer.model.load_state_dict(saved[0])
                trainer.optimizer.load_state_dict(saved[1])
            if step == 33:
                flow.cuda.empty_cache()
        return trainer.state()

    assert_replay_changes_nothing(program)


def test_a_bad_label_in_a_replayed_step_leaves_the_parameters():
    def program():
        trainer = Trainer()
        for _ in range(STEPS):
            trainer.step()
        before = [parameter.detach().cpu() for parameter in trainer.model.parameters()]
        with pytest.raises(IndexError, match="index 5 "):
            trainer.step(labels=flow.tensor([0, 5, 1, 2]).cuda())
            flow.cuda.synchronize()
        for parameter, old in zip(trainer.model.parameters(), before, strict=True):
            np.testing.assert_array_equal(as_array(parameter), as_array(old))
        for _ in range(4):
            trainer.step()
        return trainer.state()

    assert_replay_changes_nothing(program)


LINES = [
    lambda a, b, step: (a @ b).tanh(),
    lambda a, b, step: a.softmax(0) + b,
    lambda a, b, step: a.t() * 0.5 - b.mean(1, keepdim=True),
    lambda a, b, step: flow.cat([a[:3], b[3:]]),
    lambda a, b, step: a.mul_(0.5).add_(b.sum(0).sin()),
    lambda a, b, step: a.cumsum(1).cos(),
    lambda a, b, step: a[b.argmax(1)],
    lambda a, b, step: a.sin() + step,
    lambda a, b, step: flow.rand_like(a) - b.sigmoid(),
]


@pytest.mark.parametrize("seed", range(6))
def test_random_loops(seed):
    def program():
        live = [flow.randn(8, 8, device="cuda") for _ in range(6)]
        surprises, kept = random.Random(-seed), []
        for step in range(STEPS):
            body = random.Random(seed)
            for _ in range(40):
                line = body.choices(LINES, [4] * 6 + [1] * 3)[0]
                a, b, target = (body.randrange(len(live)) for _ in range(3))
                surprise = surprises.randrange(200)
                if surprise == 0:
                    continue
                if surprise < 3:
                    kept.append(live[a] if surprise == 1 else live[a].cpu())
                live[target] = line(live[a], live[b], step)
        return kept + live

    assert_replay_changes_nothing(program)


def test_shapes_that_never_repeat_make_no_graph():
    with replay(True):
        captured = count("graphs_captured")
        for size in range(101, 161):
            ones = flow.ones(size, 3, device="cuda")
            assert (ones @ ones.t()).softmax(0).sum().item() == pytest.approx(size, rel=1e-4)
        assert count("graphs_captured") == captured


def test_decoding_with_a_growing_cache_is_mostly_replayed():
    def program():
        layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(24)).cuda().requires_grad_(False)
        state, caches = flow.randn(1, 1, 1, 64).cuda(), [flow.zeros(1, 1, 0, 64).cuda()] * 4
        for _ in range(150):
            before = count("launches_in_graphs")
            for index, layer in enumerate(layers):
                state = layer(state).tanh() + state
                if index % 6 == 0:
                    cache = caches[index // 6] = flow.cat([caches[index // 6], state], 2)
                    state = F.scaled_dot_product_attention(state, cache, cache)
            state[0, 0, 0, 0].item()
            replayed.append(count("launches_in_graphs") - before)
        return [state, *caches]

    replayed = []
    assert_replay_changes_nothing(program)
    assert max(replayed[-10:]) >= 36, replayed


@pytest.mark.parametrize("seed", range(4))
def test_random_loops_whose_sizes_numbers_and_addresses_change(seed):
    steps = [
        lambda x, cache, number: x * number,
        lambda x, cache, number: x.tanh() + x,
        lambda x, cache, number: x.softmax(-1).add_(x),
        lambda x, cache, number: x @ cache[:16].tanh() / 16,
        lambda x, cache, number: x + cache.mean(0),
        lambda x, cache, number: F.scaled_dot_product_attention(x, cache, cache) + x,
        lambda x, cache, number: F.layer_norm(x, [16]),
    ]

    def program():
        choices = random.Random(seed)
        body = choices.choices(steps, k=60)
        cache, x, kept = flow.randn(16, 16).cuda(), flow.randn(2, 16).cuda(), []
        for _ in range(120):
            number = choices.choice([0.5, 0.5, 0.5, choices.random()])
            for step in body:
                x = step(x, cache, number)
                if choices.random() < 0.004:
                    kept.append(x)
            x = x.tanh()
            cache = flow.cat([cache, x]) if choices.random() < 0.9 else cache[:16].clone()
            if choices.random() < 0.05:
                x = flow.randn(choices.choice([2, 2, 3]), 16).cuda()
        return [*kept, cache]

    assert_replay_changes_nothing(program)
