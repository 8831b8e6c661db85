"""What a graph records faithfully, and what it refuses."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

import oneflow as flow
from graph_twins import assert_same, graph_of
from oneflow import nn
from oneflow.nn import functional as F

SHARED = np.arange(4, dtype=np.float32)

FUNCTIONS = {
    "input itself": lambda x: x,
    "view of the input": lambda x: x.T[1:],
    "containers": lambda x: {"a": (x + 1, None), "b": [x.sum(), 3, "text"]},
    "one result twice": lambda x: (x * 2,) * 2,
    "constants": lambda x: x * flow.tensor([1.0, 2, 3, 4], device=x.device),
    "a changed constant": lambda x: flow.tensor([1.0, 2, 3, 4]).to(x.device).add_(x[0]),
    "a returned constant": lambda x: flow.arange(5) * 2,
    "a constant number": lambda x: x / flow.tensor(9.0).sqrt() * flow.arange(5)[3].item(),
    "numpy": lambda x: x + flow.from_numpy(SHARED).to(x.device),
    "filling": lambda x: (
        flow.empty(2, 3, 4, device=x.device)
        .copy_(x)
        .index_fill(0, flow.tensor([1], device=x.device), 0)
    ),
    "random": lambda x: (F.dropout(x), flow.randperm(9), flow.randn_like(x)),
    "own generator": lambda x: flow.rand(3, generator=flow.Generator().manual_seed(3)),
    "empty": lambda x: (x[:0] * 2, x[:0].sum(0), flow.empty(0)),
    "to the host": lambda x: (x + 1).cpu(),
    "in place": lambda x: x.mul_(2).sum(),
    "sorting": lambda x: tuple(x.sort(1)),
}


def inputs_in_several_layouts(device):
    flow.manual_seed(0)
    pool = flow.randn(5, 3, 4, device=device)
    shared = flow.from_numpy(np.ones((3, 4), np.float32)).to(device)
    transposed = flow.randn(4, 3, device=device).T
    return [pool[0].clone(), pool[1], pool[2], pool[:3, 1], shared, transposed, pool[4].clone()]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_call_gives_the_eager_results(device, name):
    def results(function):
        inputs = inputs_in_several_layouts(device)
        return [function(x) for x in inputs], inputs

    assert_same(results(graph_of(FUNCTIONS[name])), results(FUNCTIONS[name]))


@pytest.mark.parametrize("dtype", [flow.float32, flow.bfloat16, flow.int64])
def test_a_number_passed_as_a_cpu_tensor_keeps_its_precision_and_one_plan(device, dtype):
    def function(x, t):
        return x / t, x > t, flow.where(x > 0, x, t), t.to(x), x.clone().fill_(t)

    graph, x = graph_of(function), (9 * flow.randn(64, device=device)).to(dtype)
    for t in map(flow.tensor, (1.003, 7.77, -2.001)):
        assert_same(graph(x, t), function(x, t))
    assert len(graph.plans) == 1


def test_a_result_belongs_to_the_caller():
    graph = graph_of(lambda: flow.ones(3))

    graph().zero_()

    assert graph().tolist() == [1, 1, 1]


def test_a_given_generator_goes_on():
    ours, theirs = flow.Generator().manual_seed(1), flow.Generator().manual_seed(1)
    graph = graph_of(lambda: flow.rand(4, generator=ours))

    assert_same([graph() for _ in range(3)], [flow.rand(4, generator=theirs) for _ in range(3)])


def test_transformers_and_recurrent_layers_in_evaluation(device):
    layers = [
        nn.TransformerEncoderLayer(8, 2, 16),
        nn.LSTM(8, 4, 2),
        nn.utils.weight_norm(nn.Linear(8, 3)),
    ]
    for layer in layers:
        graph = graph_of(layer.to(device).eval(), layer=layer)
        for _ in range(4):
            x = flow.randn(5, 2, 8, device=device)
            with flow.no_grad():
                assert_same(graph(x), layer(x))


def test_new_shapes_and_numbers_make_plans_and_the_oldest_go():
    seen = []
    graph = graph_of(lambda x, scale=1: seen.append(len(x)) or x * scale)

    for size in [1, 2, 1, 2, *range(3, 18), 2, 1]:
        assert graph(flow.ones(size)).shape == (size,)

    assert seen == [*range(1, 18), 1]
    assert len(graph.plans) == 16
    one = flow.ones(1, dtype=flow.int64)
    assert_same([graph(one, scale=s) for s in (2, 2.0, 3)], [one * 2, one * 2.0, one * 3])


def test_recording_on_every_call_warns():
    graph = graph_of(lambda x, scale: x * scale)

    with pytest.warns(UserWarning, match="each of the last 32 calls recorded"):
        for scale in range(32):
            graph(flow.ones(1), scale)


def test_autocast_around_a_call_applies():
    layer = nn.Linear(2, 2)
    graph, x = graph_of(layer, layer=layer), flow.ones(1, 2)

    assert graph(x).dtype == flow.float32
    with flow.autocast("cpu", flow.bfloat16), flow.no_grad():
        for _ in range(3):
            assert_same(layer(x), graph(x))
            layer.weight.add_(1)


READS = {
    "item": lambda x: x.sum().item(),
    "if": lambda x: x if x.sum() > 0 else -x,
    "numpy": lambda x: x.cpu().numpy(),
    "tolist": lambda x: x.tolist(),
    "print": print,
    "mask": lambda x: x[x > 0],
    "data_ptr": lambda x: x.data_ptr(),
    "random": lambda x: flow.rand(()).item(),
}


@pytest.mark.parametrize("name", READS)
def test_reading_a_value_is_refused_and_loses_nothing(device, name):
    norm = nn.BatchNorm1d(2).to(device)
    x = flow.randn(4, 2, device=device)
    graph = graph_of(lambda x: READS[name](F.dropout(norm(x))), norm=norm)
    flow.manual_seed(0)

    with pytest.raises(RuntimeError, match=r"value cannot be read inside nn\.Graph\.build"):
        graph(x)

    drawn = flow.rand(2, device=device)
    flow.manual_seed(0)
    assert_same(drawn, flow.rand(2, device=device))
    assert norm.num_batches_tracked == 0
    assert "forward" not in vars(norm)
    assert not graph.is_compiled


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.register_buffer("total", flow.zeros(2))
        self.plain, self.lazy, self.count, self.step = flow.zeros(2), None, 0, step

    def forward(self, x):
        return self.step(self, x)


def in_place(self, x):
    return self.total.add_(x) + self.plain.add_(x)


def lazily_made(self, x):
    if self.lazy is None:
        self.lazy = flow.zeros(2)
    return self.lazy.add_(x) * 1


def kept(self, x):
    self.lazy, self.plain = x * 2, x
    return self.lazy


@pytest.mark.parametrize("step", [in_place, lazily_made, kept])
def test_state_in_attributes_follows_the_eager_run(step):
    module, twin = Stateful(step), Stateful(step)
    graph = graph_of(module, module=module)
    inputs = flow.randn(6, 2)

    assert_same([graph(x) for x in inputs], [twin(x) for x in inputs])
    assert_same([module.total, module.plain, module.lazy], [twin.total, twin.plain, twin.lazy])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda self, x: setattr(self, "total", self.total + x), "replaced module.total"),
        (lambda self, x: setattr(self.total, "data", self.total + x), "gave module.total other"),
        (lambda self, x: flow.manual_seed(0) and None, "cannot be seeded or restored"),
        (lambda self, x: flow.from_numpy(np.zeros(2, np.float32)).add_(x), "made from NumPy"),
        (lambda self, x: graph_of(flow.neg)(x), "cannot be called inside build"),
    ],
)
def test_what_later_calls_would_not_repeat_is_refused(step, message):
    module = Stateful(step)

    with pytest.raises(RuntimeError, match=message):
        graph_of(module, module=module)(flow.ones(2))

    assert module.total.tolist() == [0, 0]


def test_state_that_is_replaced_on_each_call_is_refused_before_it_goes_wrong():
    module = Stateful(lambda self, x: setattr(self, "plain", self.plain + x))
    graph = graph_of(module, module=module)
    for _ in range(3):
        graph(flow.ones(2))

    with pytest.raises(RuntimeError, match="keeps a new tensor that the next call uses"):
        graph(flow.ones(2))

    assert module.plain.tolist() == [3, 3]


class Configured(nn.Module):
    shift = 0.0

    def __init__(self):
        super().__init__()
        self.options = SimpleNamespace(scales={"main": [1.0, flow.ones(2)]}, flags=set())
        self.hidden = [nn.Dropout(1.0).eval()]
        self.act = nn.Identity()
        self.last = {}

    def forward(self, x):
        self.last["length"] = str(len(x))
        number, tensor = self.options.scales["main"]
        return self.hidden[0](self.act(x)) * number * tensor + self.shift + len(self.options.flags)


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.options.scales["main"].__setitem__(0, 2.0),
        lambda module: module.options.scales["main"].__setitem__(1, flow.zeros(2)),
        lambda module: module.options.flags.add("on"),
        lambda module: setattr(module.options, "flags", {1, 2}),
        lambda module: module.hidden[0].train(),
        lambda module: setattr(module, "shift", 1.0),
        lambda module: setattr(module, "act", nn.Tanh()),
        lambda module: setattr(module.act, "forward", flow.neg),
    ],
)
def test_a_change_deep_in_an_attribute_makes_a_new_plan(change):
    module, x = Configured(), flow.ones(2)
    graph = graph_of(module, module=module)
    before = graph(x)

    change(module)

    assert graph(x).tolist() == module(x).tolist() != before.tolist()


def test_what_build_itself_notes_in_an_attribute_makes_no_new_plan():
    module = Configured()
    graph = graph_of(module, module=module)
    for rows in (1, 2, 1, 2):
        graph(flow.ones(rows, 2))

    assert len(graph.plans) == 2
    graph(flow.ones(1, 2))
    assert module.last == {"length": "2"}


def test_a_counter_in_python_warns():
    module = Stateful(lambda self, x: setattr(self, "count", self.count + 1))

    with pytest.warns(UserWarning, match=r"changed the number module\.count"):
        graph_of(module, module=module)(flow.ones(2))


def test_a_tensor_from_a_failed_build_has_no_value():
    leaked = []

    with pytest.raises(ZeroDivisionError):
        graph_of(lambda x: (leaked.append(x + 1), 1 / 0))(flow.ones(2))

    with pytest.raises(RuntimeError, match="recorded but has not run"):
        leaked[0].tolist()


def test_other_objects_and_overlapping_changed_inputs_are_refused():
    x = flow.ones(2)

    with pytest.raises(TypeError, match="but one is a ndarray"):
        graph_of(flow.tensor)(SHARED)
    with pytest.raises(TypeError, match=r"results of build .* one is a set"):
        graph_of(lambda x: {x})(x)
    with pytest.raises(RuntimeError, match="input 0 shares memory"):
        graph_of(lambda a, b: a.add_(1) + b)(x, x)
    assert x.tolist() == [1, 1]


def test_other_threads_stay_eager_during_a_recording():
    seen = []

    def build(x):
        thread = threading.Thread(target=lambda: seen.append(flow.ones(999).sum().item()))
        thread.start()
        thread.join()
        return x + 1

    assert graph_of(build)(flow.ones(1)).item() == 2
    assert seen == [999]


def test_a_call_invalidates_what_an_eager_graph_has_saved():
    module = Stateful(in_place)
    graph = graph_of(module, module=module)
    graph(flow.ones(2))
    loss = (flow.ones(2, requires_grad=True) * module.total).sum()

    graph(flow.ones(2))

    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()
