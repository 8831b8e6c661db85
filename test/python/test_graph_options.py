"""A graph follows the options that its step reads from outside its modules."""

import sys

import pytest

import oneflow as flow
from oneflow import nn

SCALE = 2
SETTINGS = {"scales": [2]}
OFFSET = flow.tensor(2)
BUILDS = 0


class Options:
    scale = 2
    step = 0

    @property
    def doubled(self):
        return 2 * self.scale


class Slotted:
    __slots__ = ("scale",)


class Scaling(nn.Module):
    def __init__(self, find):
        super().__init__()
        self.options, self.slotted, self.find = Options(), Slotted(), find
        self.slotted.scale = 2

    def forward(self, x):
        return x * self.find(self)


class Probe(nn.Graph):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def build(self, x):
        global BUILDS
        BUILDS += 1
        return self.model(x)


def through_a_local(module):
    options = module.options
    return options.scale


THIS = sys.modules[__name__]
CASES = {
    "object": (lambda m: m.options.scale, lambda m, patch: patch.setattr(m.options, "scale", 3)),
    "local": (through_a_local, lambda m, patch: patch.setattr(m.options, "scale", 3)),
    "property": (
        lambda m: m.options.doubled,
        lambda m, patch: patch.setattr(m.options, "scale", 3),
    ),
    "slot": (lambda m: m.slotted.scale, lambda m, patch: patch.setattr(m.slotted, "scale", 3)),
    "class": (lambda m: Options.scale, lambda m, patch: patch.setattr(Options, "scale", 3)),
    "global": (lambda m: SCALE, lambda m, patch: patch.setattr(THIS, "SCALE", 3)),
    "tensor": (lambda m: OFFSET, lambda m, patch: patch.setattr(THIS, "OFFSET", flow.tensor(3))),
    "dict": (
        lambda m: SETTINGS["scales"][0],
        lambda m, patch: patch.setitem(SETTINGS, "scales", [3]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_changed_option_makes_a_new_plan_and_nothing_else_does(name, monkeypatch):
    find, change = CASES[name]
    graph, before = Probe(module := Scaling(find)), BUILDS
    for size in (1, 2, 1, 2):
        module.options.step += 1
        assert graph(flow.ones(size))[0].item() == find(module)
    assert before + 2 == BUILDS
    change(module, monkeypatch)
    assert graph(flow.ones(1)).item() == float(find(module)) in (3, 6)
    assert sys.gettrace() is None or "on_call" not in repr(sys.gettrace())


def test_a_variable_that_build_closes_over():
    class Closing(nn.Graph):
        def build(self, x):
            return x * temperature

    graph, results = Closing(), []
    for temperature in (1, 1, 2):  # noqa: B007
        results.append(graph(flow.ones(1)).item())
    assert results == [1, 1, 2] and len(graph.plans) == 2
