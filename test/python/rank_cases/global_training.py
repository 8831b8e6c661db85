"""Training on global tensors gives what one process gives, and its checkpoints fit any mesh."""

import copy
import sys
from pathlib import Path

import numpy as np

import oneflow as flow
from oneflow import nn
from oneflow.nn import functional as F
from rank_cases import assert_close, case, numbers
from rank_cases.expect import raises
from rank_cases.spreads import B, P, S, boxing_steps, communication, line, meshes, naming, spread

TOKENS = np.random.default_rng(0).integers(0, 11, (5, 4))
# Megatron's way: columns, then rows; and the vocabulary at both ends.
TENSOR_PARALLEL = {
    **dict.fromkeys(["embed.weight", "up.weight", "up.bias", "head.weight", "head.bias"], S(0)),
    "down.weight": S(1),
}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 6, padding_idx=3)
        self.norm = nn.LayerNorm(6)
        self.up = nn.Linear(6, 9)
        self.down = nn.Linear(9, 6)
        self.head = nn.Linear(6, 11)

    def forward(self, tokens):
        hidden = self.embed(tokens)
        hidden = hidden + self.down(F.dropout(F.gelu(self.up(self.norm(hidden))), 0.1))
        if tokens.is_global:
            sbp = [B if each == P else each for each in hidden.sbp]
            hidden = hidden.to_global(self.head.weight.placement, sbp)
            tokens = tokens.to_global(hidden.placement)
        return F.cross_entropy(self.head(hidden).transpose(1, 2), tokens.roll(1, 1))


def make_model(me, seed=0):
    flow.manual_seed(seed)
    return Model().double().to(me.device)


def lay_out(model, placement, styles, head_placement=None):
    """A style is "data" or "tensor", for each axis of the mesh. Returns the model and its input."""
    for name, parameter in model.named_parameters():
        sbp = [TENSOR_PARALLEL.get(name, B) if style == "tensor" else B for style in styles]
        home = head_placement if head_placement and name.startswith("head") else placement
        parameter.data = flow.tensor(parameter, placement=home, sbp=sbp)
    sbp = [S(0) if style == "data" else B for style in styles]
    return model, flow.tensor(TOKENS, placement=placement, sbp=sbp)


def layouts(me):
    half = me.size // 2
    stages = [
        flow.placement(me.device, ranks) for ranks in ([*range(half)], [*range(half, me.size)])
    ]
    found = [(line(me), ["data"]), (line(me), ["tensor"]), (stages[0], ["tensor"], stages[1])]
    return found + [(mesh, ["data", "tensor"]) for mesh in meshes(me)[1:]]


def train(model, tokens, optimizer, steps=3, clip=None):
    losses = []
    flow.manual_seed(1)
    for step in range(steps):
        optimizer.zero_grad(set_to_none=step != 1)
        loss = model(tokens)
        loss.backward()
        losses.append(loss.item())
        if clip is not None and (norm := clip(model.parameters())) is not None:
            losses.append(norm.item())
        optimizer.step()
    return np.array(losses)


def assert_same_parameters(model, expected):
    assert_close([each.numpy() for each in model.parameters()], [*expected.parameters()], 1e-8)


RECIPES = [
    (lambda p: flow.optim.SGD(p, 0.1, 0.9), lambda p: nn.utils.clip_grad_norm_(p, 0.2)),
    (lambda p: flow.optim.AdamW(p, 0.01), lambda p: nn.utils.clip_grad_norm_(p, 0.02, "inf")),
    (lambda p: flow.optim.RMSprop(p, 0.01), lambda p: nn.utils.clip_grad_value_(p, 0.01)),
]


@case
def data_tensor_and_pipeline_parallel_training_match_one_process(me):
    for index, (make_optimizer, clip) in enumerate(RECIPES):
        expected = make_model(me)
        losses = train(expected, me.tensor(TOKENS), make_optimizer(expected.parameters()), 3, clip)
        for layout in layouts(me):
            with naming(index, layout):
                model, tokens = lay_out(make_model(me), *layout)
                found = train(model, tokens, make_optimizer(model.parameters()), 3, clip)
                assert_close(found, losses, 1e-8)
                assert_same_parameters(model, expected)


@case
def every_optimizer_updates_split_parameters(me):
    def trained(name, weight):
        optimizer = getattr(flow.optim, name)([weight], 0.01)

        def closure():
            optimizer.zero_grad()
            loss = weight.sin().square().sum()
            loss.backward()
            return loss

        with boxing_steps() as steps:
            optimizer.step(closure)
            optimizer.step(closure)
        return weight.numpy(force=True), communication(steps)

    silent = [
        "SGD",
        "Adam",
        "AdamW",
        "Adadelta",
        "Adagrad",
        "Adamax",
        "ASGD",
        "NAdam",
        "RAdam",
        "RMSprop",
        "Rprop",
    ]
    value = numbers(0, 5, 3)
    for name in (*silent, "Adafactor", "LBFGS", "Muon"):
        with naming(name):
            expected, _ = trained(name, me.tensor(value).requires_grad_())
            found, sent = trained(name, spread(me, value, line(me), S(0), True))
            assert_close(found, expected, 1e-7)
            assert bool(sent) == (name not in silent)


@case
def a_tensor_parallel_block_takes_one_all_reduce_each_way(me):
    x = spread(me, numbers(0, 5, 6), line(me), B, requires_grad=True)
    up, down = (
        spread(me, numbers(1, 9, 6), line(me), S(0), True),
        spread(me, numbers(2, 6, 9), line(me), S(1), True),
    )
    bias = spread(me, numbers(3, 6), line(me), B, True)
    optimizer = flow.optim.Adam([up, down, bias])

    with boxing_steps() as steps:
        F.linear(F.linear(x, up).relu(), down, bias).to_global(sbp=B).square().mean().backward()
        optimizer.step()

    assert communication(steps) == [("all_reduce", (5, 6))] * 2
    assert [optimizer.state[each]["exp_avg"].sbp for each in (up, down)] == [(S(0),), (S(1),)]


@case
def a_broadcast_parameter_that_is_boxed_to_partial_sum_accumulates_its_gradient(me):
    weight, bias = numbers(0, 3, 4), numbers(1, 3)
    batches = [numbers(seed, 2, 4) for seed in (2, 3, 4)]
    expected = me.tensor(bias).requires_grad_()
    for batch in batches:
        F.linear(me.tensor(batch), me.tensor(weight), expected).square().sum().backward()

    for explicit in (False, True):
        parameter = spread(me, bias, line(me), B, requires_grad=True)
        for batch in batches:
            addend = parameter.to_global(sbp=P) if explicit else parameter
            factors = (spread(me, each, line(me), S(1)) for each in (batch, weight))
            F.linear(*factors, addend).square().sum().backward()
        assert_close(parameter.grad.to_local(), expected.grad)


@case
def gradients_and_state_keep_the_sbp_that_they_are_given(me):
    expected = make_model(me)
    losses = train(expected, me.tensor(TOKENS), flow.optim.SGD(expected.parameters(), 0.1, 0.9), 1)
    model, tokens = lay_out(make_model(me), line(me), ["data"])
    optimizer = flow.optim.SGD(model.parameters(), 0.1, 0.9)
    for each in model.parameters():
        each.grad = flow.zeros_like(each, placement=line(me), sbp=P)
        optimizer.state[each]["momentum_buffer"] = flow.zeros_like(
            each, placement=line(me), sbp=S(0)
        )

    flow.manual_seed(1)
    loss = model(tokens)
    with boxing_steps() as steps:
        loss.backward()
    optimizer.step()

    assert communication(steps) == []
    assert all((each.sbp, each.grad.sbp) == ((B,), (P,)) for each in model.parameters())
    assert_close(loss.numpy(), losses[0])
    assert_same_parameters(model, expected)


@case
def all_ranks_skip_a_step_in_which_one_overflows(me):
    weight = flow.ones(me.size, placement=line(me), sbp=S(0), requires_grad=True)
    optimizer = flow.optim.SGD([weight], 0.5)
    scaler = flow.amp.GradScaler(me.device, init_scale=8.0)

    for last in (np.inf, 1.0):
        optimizer.zero_grad()
        factors = flow.tensor([1.0] * me.last + [last], placement=line(me), sbp=S(0))
        scaler.scale((weight * factors).sum()).backward()
        scaler.step(optimizer)
        scaler.update()

    assert (weight.tolist(), scaler.get_scale()) == ([0.5] * me.size, 4)


def path_for(name):
    """In the folder for this job's outcomes."""
    return Path(sys.argv[2], f"checkpoint-{name}.pt")


@case
def a_checkpoint_from_one_mesh_resumes_on_another(me):
    expected = make_model(me)
    optimizer = flow.optim.Adam(expected.parameters(), 0.01)
    train(expected, me.tensor(TOKENS), optimizer, 2)
    halfway = copy.deepcopy(expected.state_dict())
    losses = train(expected, me.tensor(TOKENS), optimizer, 2)

    every = layouts(me)
    for index, (before, after) in enumerate(zip(every, [*every[1:], every[0]], strict=True)):
        path = path_for(index)
        model, tokens = lay_out(make_model(me), *before)
        optimizer = flow.optim.Adam(model.parameters(), 0.01)
        train(model, tokens, optimizer, 2)
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}
        flow.save(state, path if me.rank == me.last else None, global_dst_rank=me.last)

        # It is an ordinary checkpoint too.
        plain = flow.load(path)
        assert_close([*plain["model"].values()], [*halfway.values()], 1e-8)
        model, tokens = lay_out(make_model(me, seed=5), *after)
        optimizer = flow.optim.Adam(model.parameters())
        state = flow.load(path if me.rank == 0 else None, global_src_rank=0) if index else plain
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])

        assert state["epoch"] == 3
        assert optimizer.state[model.up.weight]["exp_avg"].sbp == model.up.weight.sbp
        assert_close(train(model, tokens, optimizer, 2), losses, 1e-8)
        assert_same_parameters(model, expected)


@case
def loaded_tensors_lie_on_the_reader_or_on_the_placement_given(me):
    parameter = nn.Parameter(flow.arange(5.0, placement=line(me), sbp=S(0)))
    flow.save([parameter, parameter], path_for("small"), global_dst_rank=0)

    first, second = flow.load(path_for("small"), global_src_rank=1)
    moved, _ = flow.load(path_for("small"), line(me), global_src_rank=1)

    assert first is second and isinstance(first, nn.Parameter) and first.requires_grad
    assert (first.placement, first.sbp) == (flow.placement("cpu", [1]), (B,))
    assert (moved.placement, moved.to_local().tolist()) == (line(me), [0, 1, 2, 3, 4])


@case
def a_failure_to_save_or_load_reaches_every_rank(me):
    x = flow.ones(4, placement=line(me), sbp=S(0))
    path = path_for("never")
    with raises(RuntimeError, "all ranks must call"):
        flow.save(x, path)
    with raises(RuntimeError, "same global tensors"):
        flow.save([x, x.detach()][: 1 + me.rank], path, global_dst_rank=0)
    with raises(RuntimeError, "does not exist"):
        flow.save(x, path / "below", global_dst_rank=0)
    with raises(RuntimeError if me.rank else FileNotFoundError, "No such file"):
        flow.load(path, global_src_rank=0)
    with raises(ValueError, f"has {me.size} ranks"):
        flow.load(path, global_src_rank=me.size)

    assert not path.exists() and x.sum().item() == 4


class PackedLstm(nn.LSTM):
    def forward(self, x):
        packed = nn.utils.rnn.pack_padded_sequence(x, [2, 5, 3], enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(super().forward(packed)[0])


LAYERS = [
    (lambda: PackedLstm(4, 3), (5, 3, 4)),
    (lambda: nn.LSTM(4, 3, 2, batch_first=True), (5, 3, 4)),
    (lambda: nn.GRU(4, 3, bidirectional=True), (5, 3, 4)),
    (lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True), (5, 3, 4)),
    (lambda: nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True)), (5, 2, 4, 4)),
    (lambda: nn.Sequential(nn.InstanceNorm1d(3, track_running_stats=True), nn.PReLU()), (5, 3, 4)),
    (lambda: nn.Sequential(nn.Upsample(5, mode="bilinear"), nn.Dropout2d()), (5, 2, 3, 3)),
    (lambda: nn.utils.spectral_norm(nn.Linear(4, 3)), (5, 4)),
    (lambda: nn.Sequential(nn.PixelShuffle(2), nn.Unfold(2), nn.GLU(1)), (5, 4, 2, 2)),
]


@case
def sync_batch_norm_of_a_global_tensor_is_batch_norm(me):
    batch = numbers(0, 5, 4)
    layer = nn.SyncBatchNorm(4).double().to_global(line(me), B)

    result = layer(spread(me, batch, line(me), S(0)))

    assert_close(result.numpy(), (batch - batch.mean(0)) / np.sqrt(batch.var(0) + layer.eps))


@case
def layers_run_unchanged_on_a_split_batch(me):
    def run(layer, x):
        flow.manual_seed(1)
        result = layer(x)
        result = result[0] if isinstance(result, tuple) else result
        result.sin().sum().backward()
        found = [result, x.grad, *(each.grad for each in layer.parameters()), *layer.buffers()]
        return [each.numpy(force=True) for each in found]

    for make, shape in LAYERS:
        flow.manual_seed(0)
        layer = make().double().to(me.device)
        flow.manual_seed(0)
        twin = make().double().to_global(line(me), B)
        with naming(layer):
            expected = run(layer, me.tensor(numbers(0, *shape)).requires_grad_())
            found = run(twin, spread(me, numbers(0, *shape), line(me), S(0), True))
            assert_close(found, expected, 1e-8)
