"""Optimizers against PyTorch."""

import copy
import io

import pytest
import torch

import oneflow as flow
from oneflow import optim
from twins import assert_same, to_flow

TOLERANCE = 1e-6
SETTINGS = [
    ("SGD", {}),
    ("SGD", {"weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.9, "dampening": 0.5, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.6), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("AdamW", {"weight_decay": 0.3}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.2, "initial_accumulator_value": 0.5, "maximize": True}),
    ("Adadelta", {"rho": 0.7, "eps": 0.01, "weight_decay": 0.1}),
    ("Adamax", {"betas": (0.5, 0.6), "eps": 0.01}),
    ("NAdam", {"momentum_decay": 0.5, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"weight_decay": 0.1}),
    ("Rprop", {"step_sizes": (0.06, 0.32)}),
    ("ASGD", {"lambd": 0.1, "t0": 1, "weight_decay": 0.1}),
]
each_setting = pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)


class Twins:
    """Equal parameters in both libraries, in two groups, one with unusual strides."""

    def __init__(self, device):
        torch.manual_seed(0)
        self.device = device
        shapes = [(3, 4), (), (2, 3, 2, 2), (5,), (0,)]
        self.theirs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        self.ours = [to_flow(param, device) for param in self.theirs]
        self.ours[2].data = self.ours[2].data.contiguous(memory_format=flow.channels_last)

    def optimizers(self, name, **options):
        def build(lib, params):
            groups = [{"params": params[:3]}, {"params": params[3:], "lr": 0.3}]
            return getattr(lib.optim, name)(groups, **{"lr": 0.1} | options)

        return build(flow, self.ours), build(torch, self.theirs)

    def train(self, optimizers, steps):
        for step in range(steps):
            for optimizer in optimizers:
                optimizer.zero_grad()
            for index, (ours, theirs) in enumerate(zip(self.ours, self.theirs, strict=True)):
                # Parameters sit steps out, so they start late and count differently.
                if index != step % 4:
                    theirs.grad = torch.randn_like(theirs)
                    ours.grad = to_flow(theirs.grad, self.device)
            for optimizer in optimizers:
                optimizer.step()
        assert_same(self.ours, self.theirs, 10 * TOLERANCE)


def through_file(state, writer, reader):
    file = io.BytesIO()
    writer.save(state, file)
    file.seek(0)
    return reader.load(file, map_location="cpu")


@each_setting
def test_steps_and_state_match_pytorch(name, options, device):
    twins = Twins(device)
    ours, theirs = twins.optimizers(name, **options)
    twins.train([ours, theirs], 6)
    assert_same(ours.state_dict(), theirs.state_dict(), TOLERANCE)
    assert repr(ours) == repr(theirs)


@each_setting
def test_each_library_resumes_from_the_others_state(name, options, device):
    twins = Twins(device)
    old = twins.optimizers(name, **options)
    twins.train(old, 3)
    ours, theirs = twins.optimizers(name, lr=99.0)
    ours.load_state_dict(through_file(old[1].state_dict(), torch, flow))
    theirs.load_state_dict(through_file(old[0].state_dict(), flow, torch))
    twins.train([ours, theirs], 3)


def test_radam_matches_pytorch_once_it_rectifies(device):
    twins = Twins(device)
    twins.train(twins.optimizers("RAdam", betas=(0.8, 0.9)), 12)


@each_setting
def test_a_late_error_in_the_gradient_changes_no_value(name, options):
    param, optimizer = one_parameter(name, **options)
    optimizer.step()
    tensors = [param, *(x for x in optimizer.state[param].values() if x.ndim)]
    before = [x.tolist() for x in tensors]
    # This is too large to run at the call.
    with pytest.raises(IndexError):
        param.grad = flow.ones(2)[flow.full((1 << 18,), 5)][:2]
        optimizer.step()
        param.grad.tolist()
    assert [x.tolist() for x in tensors] == before


def one_parameter(name="SGD", **options):
    param = flow.ones(2, requires_grad=True)
    param.grad = flow.ones(2)
    return param, getattr(optim, name)([param], **options)


def test_a_group_may_mix_dtypes_and_devices(device):
    params = [flow.ones(2, dtype=flow.float64), flow.ones(2, device=device), flow.ones(2).half()]
    for param in params:
        param.requires_grad_().grad = flow.ones_like(param)
    optim.SGD(params, lr=0.25, momentum=0.5).step()
    optim.Adam(params, lr=0.25).step()
    assert [param.tolist() for param in params] == [pytest.approx([0.5, 0.5], rel=1e-3)] * 3


def test_state_from_older_pytorch_loads():
    param, adam = one_parameter("Adam")
    state = {"step": 3, "exp_avg": flow.ones(2).double(), "exp_avg_sq": flow.ones(2).double()}
    group = {"lr": 0.1, "betas": (0.9, 0.99), "eps": 0.0, "weight_decay": 0, "params": [7]}
    adam.load_state_dict({"state": {7: state}, "param_groups": [group]})
    adam.step()
    assert adam.state[param]["step"].item() == 4
    assert adam.state[param]["exp_avg"].dtype == flow.float32

    param, sgd = one_parameter(lr=0.5, momentum=0.9)
    sgd.load_state_dict(sgd.state_dict() | {"state": {0: {"momentum_buffer": None}}})
    sgd.step()
    assert param.tolist() == [0.5, 0.5]


def test_loaded_and_copied_state_is_independent():
    param, source = one_parameter("Adam")
    source.step()
    before = {key: value.tolist() for key, value in source.state[param].items()}
    _, loaded = one_parameter("Adam")
    loaded.load_state_dict(source.state_dict())
    loaded.step()
    copy.deepcopy(source).step()
    assert {key: value.tolist() for key, value in source.state[param].items()} == before


def test_a_closure_runs_with_gradients_enabled():
    param, sgd = one_parameter(lr=flow.tensor(0.25))

    def closure():
        sgd.zero_grad(set_to_none=False)
        loss = (param * param).sum()
        loss.backward()
        return loss

    with flow.no_grad():
        assert sgd.step(closure).item() == 2
    assert param.tolist() == [0.5, 0.5]


def test_hooks_run_once_and_in_order():
    class Logged(optim.SGD):
        def step(self, closure=None):
            log.append("step")
            return super().step(closure)

    log, sgd = [], Logged([("w", flow.ones(1, requires_grad=True))])
    sgd.register_step_pre_hook(lambda o, args, kwargs: (args, {"closure": lambda: 5}))
    sgd.register_step_post_hook(lambda *_: log.append("post"))
    with optim.optimizer.register_optimizer_step_pre_hook(lambda *_: log.append("global")):
        assert sgd.step() == 5
    sgd.register_state_dict_pre_hook(lambda o: log.append("saving"))
    sgd.register_state_dict_post_hook(lambda o, state: {"wrapped": state})
    sgd.register_load_state_dict_pre_hook(lambda o, state: state["wrapped"])
    sgd.register_load_state_dict_post_hook(lambda o: log.append(o.param_groups[0]["param_names"]))
    sgd.load_state_dict(sgd.state_dict())
    assert log == ["global", "step", "post", "saving", ["w"]]


@pytest.mark.parametrize("library", [flow, torch], ids=["oneflow", "torch"])
@pytest.mark.parametrize(
    ("error", "misuse"),
    [
        (TypeError, lambda optim, p: optim.SGD(p)),
        (TypeError, lambda optim, p: optim.SGD([1.0])),
        (TypeError, lambda optim, p: optim.SGD([{"params": {p}}])),
        (ValueError, lambda optim, p: optim.SGD([])),
        (ValueError, lambda optim, p: optim.SGD([p * 2])),
        (ValueError, lambda optim, p: optim.SGD([{"params": p}, {"params": p}])),
        (ValueError, lambda optim, p: optim.SGD([p], lr=-1)),
        (ValueError, lambda optim, p: optim.SGD([p], nesterov=True)),
        (ValueError, lambda optim, p: optim.Adam([p], betas=(0.9, 1.0))),
        (ValueError, lambda optim, p: optim.AdamW([p], eps=-1)),
        (ValueError, lambda optim, p: optim.SGD([p]).load_state_dict({"param_groups": []})),
    ],
)
def test_misuse_raises_pytorchs_exception(library, error, misuse):
    with pytest.raises(error):
        misuse(library.optim, library.ones(2, requires_grad=True))


@pytest.mark.parametrize(("name", "option"), [("SGD", "differentiable"), ("AdamW", "capturable")])
def test_unsupported_options_are_refused(name, option):
    with pytest.raises(NotImplementedError, match=option):
        one_parameter(name, **{option: True})
