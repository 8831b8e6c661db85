"""The same training step twice: as an nn.Graph, and as the eager loop that it must match."""

import contextlib

import numpy as np

import oneflow as flow
from oneflow import nn
from oneflow.nn import functional as F


def graph_of(build, **modules):
    graph = type("Probe", (nn.Graph,), {"build": staticmethod(build)})()
    vars(graph).update(modules)
    return graph


class TrainGraph(nn.Graph):
    def __init__(self, model, optimizer, schedule=None, scaler=None, steps=1, amp=None):
        super().__init__()
        self.model = model
        self.builds = []
        self.add_optimizer(optimizer, lr_sch=schedule)
        self.set_grad_scaler(scaler)
        self.config.set_gradient_accumulation_steps(steps)
        if amp:
            self.config.enable_amp(dtype=amp)

    def build(self, x, y):
        self.builds.append(x.shape)
        loss = F.cross_entropy(self.model(x), y)
        loss.backward()
        return loss


def eager_trainer(model, optimizer, schedule=None, scaler=None, steps=1, amp=None):
    def train(x, y):
        losses = []
        for xs, ys in zip(x.chunk(steps), y.chunk(steps), strict=True):
            with flow.autocast(x.device.type, amp) if amp else contextlib.nullcontext():
                losses.append(F.cross_entropy(model(xs), ys))
            loss = losses[-1] / steps if steps > 1 else losses[-1]
            (scaler.scale(loss) if scaler else loss).backward()
        if scaler:
            scaler.unscale_(optimizer)
        for group in optimizer.param_groups:
            if "clip_grad_max_norm" in group:
                nn.utils.clip_grad_norm_(group["params"], group["clip_grad_max_norm"])
        if scaler:
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step()
        optimizer.zero_grad()
        if schedule:
            schedule.step()
        return flow.stack(losses).detach() if steps > 1 else losses[0].detach()

    return train


def as_array(tensor):
    return tensor.detach().double().cpu().numpy()


def assert_same(actual, expected, tolerance=0.0):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_same(actual[key], expected[key], tolerance)
    elif isinstance(expected, list | tuple):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, tolerance)
    elif isinstance(expected, flow.Tensor):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(as_array(actual), as_array(expected), tolerance, tolerance)
    else:
        assert actual == expected
