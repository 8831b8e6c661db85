"""A training graph gives the bits of the eager loop."""

import copy
import gc
import sys
import weakref

import pytest

import oneflow as flow
from graph_twins import TrainGraph, assert_same, eager_trainer, graph_of
from oneflow import nn, optim
from oneflow.nn.graph import GraphModule
from oneflow.optim import lr_scheduler


@pytest.fixture(autouse=True)
def _repeatable_convolutions(monkeypatch):
    monkeypatch.setattr(flow.backends.cudnn, "deterministic", True)


def convnet(device):
    flow.manual_seed(0)
    block = nn.Sequential(
        nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True), nn.Dropout(0.2)
    )
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), block, nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.3), nn.Linear(72, 5)
    ).to(device)


def batch(step, device, size=8):
    generator = flow.Generator().manual_seed(step)
    x = flow.randn(size, 3, 8, 8, generator=generator)
    return x.to(device), flow.randint(5, (size,), generator=generator).to(device)


def adam(params):
    return optim.Adam(params, lr=0.01)


def train(trainer, device, make_optimizer, scaler=None, between=None, calls=6, **options):
    model = convnet(device)
    optimizer = make_optimizer(list(model.parameters()))
    schedule = lr_scheduler.OneCycleLR(optimizer, 0.05, 20, cycle_momentum=False)
    scaler = scaler and scaler()
    step = trainer(model, optimizer, schedule, scaler, **options)
    losses = []
    for index in range(calls):
        losses.append(step(*batch(index, device)))
        if between:
            between(index, model, optimizer)
    state = [model.state_dict(), optimizer.state_dict(), scaler and scaler.state_dict()]
    return step, [losses, state, flow.rand(3, device=device)]


def compare(device, make_optimizer=adam, trainer=TrainGraph, **options):
    graph, actual = train(trainer, device, make_optimizer, **options)
    assert_same(actual, train(eager_trainer, device, make_optimizer, **options)[1])
    return graph


OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, 0.1),
    "dampened": lambda p: optim.SGD(p, 0.1, momentum=0.9, dampening=0.5, weight_decay=0.01),
    "nesterov": lambda p: optim.SGD(p, 0.1, momentum=0.9, nesterov=True),
    "adam": adam,
    "groups": lambda p: optim.AdamW([{"params": p[:2], "amsgrad": True}, {"params": p[2:]}]),
    "clipped": lambda p: optim.SGD([{"params": p, "clip_grad_max_norm": 0.1}], 0.1),
    "some": lambda p: optim.Adam(p[2:]),
    "rmsprop": lambda p: optim.RMSprop(p, momentum=0.5),
    "nadam": optim.NAdam,
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_rates_step_counts_and_dropout_advance_with_one_recording(device, name):
    assert len(compare(device, OPTIMIZERS[name]).builds) == 1


@pytest.mark.filterwarnings("ignore:lr_scheduler.step")
@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("name", ["dampened", "groups", "clipped", "rmsprop"])
def test_mixed_precision_skips_the_steps_that_overflow(device, name, steps):
    scalers, scales = [], []

    def scaler():
        scalers.append(flow.amp.GradScaler(device, 2.0**24, 64.0, 2.0**-6, growth_interval=2))
        return scalers[-1]

    def note_scale(*_):
        scales.append(scalers[-1].scale(flow.ones((), device=device)))

    options = {"scaler": scaler, "between": note_scale, "amp": flow.float16, "steps": steps}
    graph = compare(device, OPTIMIZERS[name], calls=9, **options)

    assert_same(scales[:9], scales[9:])
    assert scales[0].item() == 2.0**18
    assert len(graph.builds) == steps


def test_a_static_scale_stays(device):
    graph = compare(device, scaler=lambda: flow.amp.StaticGradScaler(128), amp=flow.bfloat16)

    assert graph.state_dict()["grad_scaler:0"]["scale"] == 128


def test_accumulation_cuts_the_inputs_and_returns_each_loss(device):
    graph = compare(device, steps=4)

    assert graph.builds == [(2, 3, 8, 8)] * 4
    assert graph.plans[0].micro_batches_in_flight == 1
    with pytest.raises(ValueError, match=r"\[6, 3, 8, 8\], which cannot be cut into 4"):
        graph(*batch(0, device, 6))


@pytest.mark.parametrize("steps", [1, 2])
def test_checkpointing_changes_neither_dropout_nor_running_statistics(device, steps):
    def checkpointing(model, *arguments, **options):
        model[1].to(GraphModule).activation_checkpointing = True
        return TrainGraph(model, *arguments, **options)

    graph = compare(device, trainer=checkpointing, steps=steps)

    convolutions = [s.module for s in graph.plans[0].steps if s.text == "conv"]
    assert convolutions == ["model.0", "model.1.0", "model.1.0"] * steps


def test_checkpointing_lowers_the_peak():
    def peak(checkpointing):
        blocks = [nn.Sequential(*(nn.Tanh() for _ in range(6))) for _ in range(6)]
        model = nn.Sequential(nn.Linear(4, 64), *blocks)
        for block in blocks:
            block.to(GraphModule).activation_checkpointing = checkpointing
        graph = TrainGraph(model, optim.SGD(model.parameters(), 0.1))
        cpu, x, y = flow.device("cpu"), flow.randn(2048, 4), flow.zeros(2048, dtype=flow.int64)
        flow._C._reset_peak_memory(cpu)
        before = flow._C._memory_stats(cpu).allocated
        graph(x, y)
        return flow._C._memory_stats(cpu).peak_allocated - before

    assert peak(True) < 0.5 * peak(False)


def reload_state(index, model, optimizer):
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    model.load_state_dict({k: v.flip(0) if v.ndim else v for k, v in model.state_dict().items()})


def step_eagerly(index, model, optimizer):
    model[-1](flow.ones(1, 72, device=model[-1].bias.device)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def replace_data(index, model, optimizer):
    model[0].weight.data = model[0].weight.data.clamp(-0.1, 0.1)


def change_dropout(index, model, optimizer):
    model[4].p = 0.1 * (index // 2)


def freeze(index, model, optimizer):
    model[0].weight.requires_grad_(index % 3 == 0)


def hook_a_module(index, model, optimizer):
    if index in (1, 3):
        model[2].register_forward_hook(lambda module, args, output: output * 2)


def hook_a_parameter(index, model, optimizer):
    if index == 2:
        model[0].bias.register_hook(flow.neg)


def hook_the_optimizer(index, model, optimizer):
    if index == 2:
        optimizer.register_step_pre_hook(lambda *_: (model[0].bias.grad.zero_(), None)[1])


def swap_parameters(index, model, optimizer):
    if index == 2:
        params = optimizer.param_groups[0]["params"]
        del optimizer.state[params[0]]
        params[0] = nn.Parameter(params[0].detach().clone())


CHANGES = {
    "reload": (reload_state, 1),
    "eager step": (step_eagerly, 1),
    "reseed": (lambda index, *_: flow.manual_seed(index // 2), 1),
    "eval": (lambda index, model, _: model.train(index % 2 == 1), 2),
    "data": (replace_data, 6),
    "attribute": (change_dropout, 4),
    "freeze": (freeze, 4),
    "hook": (hook_a_module, 3),
    "gradient hook": (hook_a_parameter, 2),
    "other parameters": (swap_parameters, 2),
    "step hook": (hook_the_optimizer, 1),
}


@pytest.mark.parametrize("name", CHANGES)
def test_what_the_program_changes_between_calls_takes_effect(device, name):
    change, recordings = CHANGES[name]

    assert len(compare(device, between=change).builds) == recordings


def test_the_python_of_a_later_call_does_not_grow_with_the_model():
    def python_calls(depth):
        model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(depth)))
        graph = TrainGraph(model, adam(model.parameters()))
        x, y, calls = flow.ones(2, 4), flow.zeros(2, dtype=flow.int64), []
        graph(x, y)
        sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name))
        graph(x, y)
        sys.setprofile(None)
        return calls

    calls = python_calls(20)

    assert len(calls) == len(python_calls(1))
    assert not {"forward", "backward", "step"} & set(calls)


def test_two_optimizers_and_a_state_dict_that_resumes(device):
    def make():
        model = convnet(device)
        first = adam(model[0].parameters())
        graph = TrainGraph(model, first, lr_scheduler.StepLR(first, 1, 0.5))
        graph.add_optimizer(optim.Adagrad(model[5].parameters()))
        return graph

    def go_on(graph):
        flow.manual_seed(1)
        return [graph(*batch(i, device)) for i in range(3)], graph.state_dict()

    graph, resumed = make(), make()
    go_on(graph)
    resumed(*batch(9, device))
    resumed.load_state_dict(copy.deepcopy(graph.state_dict()))

    assert_same(go_on(resumed), go_on(graph))
    assert len(resumed.builds) == 1


def test_a_bad_label_names_its_line_and_leaves_the_parameters(device):
    model = nn.Linear(2, 5).to(device)
    graph = TrainGraph(model, adam(model.parameters()))
    # Too large to run on the calling thread, so the error comes late.
    x, y = flow.ones(20_000, 2, device=device), flow.zeros(20_000, device=device).long()
    graph(x, y)
    before = copy.deepcopy(list(model.parameters()))

    with pytest.raises(IndexError, match=r"cross_entropy: index 9 (.|\n)*graph_twins.py"):
        graph(x, flow.full_like(y, 9)).item()

    assert_same(list(model.parameters()), before)
    assert graph(x, y).isfinite()


@pytest.mark.parametrize("set_to_none", [True, False])
def test_clearing_gradients_between_micro_batches_is_refused(set_to_none):
    model = nn.Linear(2, 2)

    def build(x):
        model.zero_grad(set_to_none)
        model(x).sum().backward()

    graph = graph_of(build, model=model)
    graph.add_optimizer(adam(model.parameters()))
    graph(flow.ones(2, 2))
    graph.config.set_gradient_accumulation_steps(2)

    with pytest.raises(RuntimeError, match="Remove zero_grad"):
        graph(flow.ones(2, 2))


def test_a_dropped_graph_frees_its_model_without_the_garbage_collector(request):
    gc.disable()
    request.addfinalizer(gc.enable)
    model = nn.Linear(2, 2)
    graph, weight = TrainGraph(model, adam(model.parameters())), weakref.ref(model.weight)
    graph(flow.ones(1, 2), flow.zeros(1, dtype=flow.int64))

    del model, graph

    assert weight() is None


def test_misuse_in_a_training_graph_is_refused():
    model = nn.Linear(2, 2)
    optimizer, x = adam(model.parameters()), flow.ones(1, 2)

    def call(build, *inputs):
        graph = graph_of(build, model=model)
        graph.add_optimizer(optimizer)
        graph(*inputs)

    with pytest.raises(RuntimeError, match="must call backward"):
        call(model, x)
    with pytest.raises(RuntimeError, match=r"Adam\.step cannot be called inside"):
        call(lambda x: (model(x).sum().backward(), optimizer.step()), x)
    with pytest.raises(RuntimeError, match="an input requires grad"):
        call(lambda x: model(x).sum().backward(), x.clone().requires_grad_())
    with pytest.raises(RuntimeError, match="has no optimizer"):
        graph_of(lambda x: model(x).sum().backward(), model=model)(x)
    with pytest.raises(ValueError, match="belongs to another optimizer"):
        TrainGraph(model, optimizer, lr_scheduler.StepLR(adam(model.parameters()), 1))
    assert model.weight.grad is None
    assert not optimizer.state
