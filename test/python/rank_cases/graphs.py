"""nn.Graph on global tensors, against the eager run of one process."""

import copy
import io
import itertools

import oneflow as flow
from graph_twins import TrainGraph, assert_same, eager_trainer, graph_of
from oneflow import distributed as dist
from oneflow import nn, optim
from oneflow.nn import functional as F
from oneflow.nn.graph import GraphModule
from oneflow.sbp import broadcast, partial_sum, split
from rank_cases import case
from rank_cases.expect import raises
from rank_cases.spreads import line

TOLERANCE = 1e-9


def mlp(me, *extra, depth=2, width=12, dtype=flow.float64):
    flow.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(depth)]
    return nn.Sequential(*layers, *extra).to(me.device, dtype)


def batch(me, step, size=24, width=12, dtype=flow.float64):
    generator = flow.Generator().manual_seed(step)
    x = flow.randn(size, width, generator=generator, dtype=dtype)
    return x.to(me.device), flow.randint(5, (size,), generator=generator).to(me.device)


def spread(tensor, placement, sbp):
    whole = tensor.to_global(placement, [broadcast] * placement.ranks.ndim)
    return whole.to_global(sbp=sbp)


def gathered(tree):
    if isinstance(tree, dict):
        return {key: gathered(value) for key, value in tree.items()}
    if isinstance(tree, flow.Tensor) and tree.is_global:
        return flow._C._logical_value(tree.detach())
    return tree


def adam(params):
    return optim.Adam(params, 0.01)


def compare(
    me, model, distribute, make_optimizer=adam, scaler=None, tolerance=TOLERANCE, **options
):
    """`distribute(model)` returns how to place a batch, and then how to set up the graph."""

    def parts(model):
        optimizer = make_optimizer(list(model.parameters()))
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        return model, optimizer, schedule, scaler and scaler()

    dtype = next(model.parameters()).dtype
    alone = parts(copy.deepcopy(model))
    place, set_up = distribute(model)
    together = parts(model)
    graph, eager = TrainGraph(*together, **options), eager_trainer(*alone, **options)
    set_up(graph)
    for step in range(4):
        inputs = batch(me, step, dtype=dtype)
        flow.manual_seed(step)
        expected = eager(*inputs)
        flow.manual_seed(step)
        assert_same(gathered(graph(*place(*inputs))), expected, tolerance)
    for ours, theirs in zip(together[:2], alone[:2], strict=True):
        assert_same(gathered(ours.state_dict()), theirs.state_dict(), tolerance)
    assert len(graph.builds) == options.get("steps", 1)
    return graph


def by_sample(me, **zero):
    def distribute(model):
        model.to_global(line(me), broadcast)
        return (
            lambda *inputs: [spread(x, line(me), split(0)) for x in inputs],
            lambda graph: graph.config.enable_zero(bool(zero), shard_min_size=8, **zero),
        )

    return distribute


def count(graph, name, phases=("", "forward", "backward")):
    steps = [step for step in graph.plans[0].steps if step.kind == "collective"]
    return sum(name in step.text and step.phase in phases for step in steps)


@case
def data_parallel_with_dropout_and_batch_norm(me):
    compare(me, mlp(me, nn.BatchNorm1d(12), nn.Dropout(0.3)), by_sample(me), tolerance=1e-7)


@case
def accumulated_gradients_are_reduced_once(me):
    graph = compare(me, mlp(me), by_sample(me), steps=3)

    assert (count(graph, "all_reduce", ["backward"]), count(graph, "all_reduce", [""])) == (0, 4)
    assert "boxing all_reduce: [12, 12] (P) -> [12, 12] (B)" in str(graph)
    assert "op linear: [8, 12] (S0), [12, 12] (B), [12] (B) -> [8, 12] (S0)" in str(graph)


@case
def micro_batches_are_cut_without_gathering_the_batch(me):
    graph = graph_of(lambda x: x + x.sum(0))
    graph.config.set_gradient_accumulation_steps(3)
    for rows in (3, 15, 24):
        x = batch(me, rows, rows)[0]
        expected = flow.cat([part + part.sum(0) for part in x.chunk(3)])
        for sbp in (split(1), partial_sum, split(0)):
            assert_same(gathered(graph(spread(x, line(me), sbp))), expected, TOLERANCE)

    before = itertools.takewhile(lambda step: not step.phase, graph.plans[0].steps)
    assert max(x.storage.size for step in before for x in step.operands) == 24 * 12 * 8 // me.size


class AddsPartially(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(flow.linspace(0.5, 2, 12))
        self.layer = nn.Linear(12, 12)

    def forward(self, x):
        if x.is_local:
            return self.layer(x) + self.scale * x
        scale = self.scale.to_global(sbp=partial_sum)
        return self.layer(x.to_global(sbp=split(1))) + scale * x.to_global(sbp=broadcast)


@case
def a_broadcast_parameter_feeds_an_op_that_wants_a_partial_sum(me):
    def distribute(model):
        placing = by_sample(me)(model)
        model[-1].layer.weight.data = model[-1].layer.weight.data.to_global(sbp=split(1))
        return placing

    flow.manual_seed(1)
    graph = compare(me, mlp(me, AddsPartially()), distribute, steps=3)

    # The explicit one, and the bias.
    assert str(graph).count("boxing keep_first: [12] (B) -> [12] (P)") >= 2 * 3


@case
def each_zero_stage_shards_what_it_should(me):
    seen = {}
    for stage in (1, 2, 3):
        graph = compare(me, mlp(me), by_sample(me, stage=stage), steps=2)
        weight, bias = graph.model[0][0].parameters()
        state = graph.state_dict()["optimizer:0"]["state"]
        assert weight.sbp == state[0]["exp_avg"].sbp == (split(0),)
        assert bias.sbp == state[1]["exp_avg"].sbp == (broadcast,)
        passes = [["forward"], ["backward"]]
        seen[stage] = [count(graph, "all_gather", phases) for phases in passes]
        seen[stage] += [count(graph, "reduce_scatter", phases) for phases in (["backward"], [""])]

    assert seen == {1: [2, 0, 0, 2], 2: [2, 0, 4, 0], 3: [4, 4, 4, 0]}


@case
def zero_with_tied_uneven_and_checkpointed_layers_and_any_optimizer(me):
    def clipped(params):
        return optim.RMSprop([{"params": params, "clip_grad_max_norm": 0.05}], 0.001)

    for make_optimizer in (clipped, optim.Adagrad, lambda p: optim.SGD(p, 0.1, momentum=0.9)):
        model = mlp(me, nn.Linear(12, 7), nn.Linear(7, 11), nn.Dropout(0.2), ScalesPartially())
        model[1][0].weight = model[0][0].weight
        model[1].to(GraphModule).activation_checkpointing = True
        compare(me, model, by_sample(me, stage=3), make_optimizer)


class ScalesPartially(nn.Module):
    """Only the first rank has a use for the parameter, yet all must gather it at one point."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(flow.linspace(0.5, 2, 24 * 11).view(24, 11))

    def forward(self, x):
        if x.is_local:
            return x * self.weight
        return x.to_global(sbp=broadcast) * self.weight.to_global(sbp=partial_sum)


@case
def zero_with_mixed_precision_skips_steps_on_all_ranks(me):
    def scaler():
        return flow.amp.GradScaler(me.device, 2.0**40, backoff_factor=2.0**-30)

    options = {"scaler": scaler, "amp": flow.float16, "tolerance": 5e-3, "steps": 2}
    sgd = lambda params: optim.SGD(params, 0.1, momentum=0.9)  # noqa: E731
    graph = compare(me, mlp(me, dtype=flow.float32), by_sample(me, stage=3), sgd, **options)

    assert graph.state_dict()["grad_scaler:0"]["scale"] == 2.0**10
    casts = [s for s in graph.plans[0].steps if "(gathered)" in str(s.operands[1:2])]
    assert any(s.phase == "backward" and s.operands[0].dtype == "float16" for s in casts)


def by_stage(me, stages):
    def distribute(model):
        for index, (layer, placement) in enumerate(zip(model, stages, strict=True)):
            layer.to_global(placement, broadcast).to(GraphModule).set_stage(index, placement)
        return (
            lambda x, y: (spread(x, stages[0], split(0)), spread(y, stages[-1], split(0))),
            lambda graph: None,
        )

    return distribute


@case
def a_pipeline_runs_one_forward_one_backward(me):
    stages = [flow.placement(me.device, [rank]) for rank in me.everyone]
    model = mlp(me, depth=me.size)
    model[0].append(nn.BatchNorm1d(12).to(me.device, flow.float64)).append(nn.Dropout(0.2))
    model[-1].to(GraphModule).activation_checkpointing = True

    def clipped(params):
        return optim.AdamW([{"params": params, "clip_grad_max_norm": 0.1}])

    graph = compare(me, model, by_stage(me, stages), clipped, tolerance=1e-7, steps=6)

    (plan,) = graph.plans
    order = list(dict.fromkeys(s.phase[0] + str(s.micro_batch) for s in plan.steps if s.phase))
    lead = me.last - me.rank
    assert plan.micro_batches_in_flight == lead + 1
    assert order[lead : lead + 4] == [f"f{lead}", "b0", f"f{lead + 1}", "b1"]


@case
def stages_that_share_ranks_or_have_few_micro_batches(me):
    first, last = (flow.placement(me.device, [rank]) for rank in (0, me.last))
    compare(me, mlp(me, depth=3), by_stage(me, [first, last, first]), steps=3)
    stages = [flow.placement(me.device, [rank]) for rank in me.everyone]
    compare(me, mlp(me, depth=me.size), by_stage(me, stages), steps=2)


@case
def a_checkpoint_of_a_zero_run_resumes_as_a_pipeline(me):
    def parts():
        model = mlp(me)
        optimizer = adam(model.parameters())
        return model, optimizer, optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    stages = [flow.placement(me.device, [rank]) for rank in (me.last, 0)]
    eager, file = eager_trainer(*parts(), steps=2), io.BytesIO()
    for run, distribute in enumerate([by_sample(me, stage=3), by_stage(me, stages)]):
        model, *rest = parts()
        place, set_up = distribute(model)
        graph = TrainGraph(model, *rest, steps=2)
        set_up(graph)
        if run:
            graph.load_state_dict(flow.load(io.BytesIO(file.getvalue()), global_src_rank=0))
        for step in range(3):
            inputs = batch(me, step)
            assert_same(gathered(graph(*place(*inputs))), eager(*inputs), TOLERANCE)
        flow.save(graph.state_dict(), file, global_dst_rank=0)


@case
def an_overflow_in_one_stage_skips_the_step_in_all(me):
    stages = [flow.placement(me.device, [rank]) for rank in (0, me.last)]
    model = mlp(me, dtype=flow.float32)
    place, _ = by_stage(me, stages)(model)
    model[0][0].bias.register_hook(lambda grad: grad / 0)
    scaler = flow.amp.GradScaler(me.device, 8.0)
    graph = TrainGraph(model, adam(model.parameters()), scaler=scaler, steps=2)
    for step in range(2):
        graph(*place(*batch(me, step, dtype=flow.float32)))

    assert scaler.get_scale() == 2
    assert_same(gathered(model.state_dict()), mlp(me, dtype=flow.float32).state_dict())


@case
def a_pipeline_that_would_swap_two_messages_is_refused(me):
    stages = [flow.placement(me.device, [rank]) for rank in (0, me.last)]
    model = mlp(me)
    # The backward pass sends the activations again, after those of the next micro-batch.
    model.to(GraphModule).activation_checkpointing = True

    with raises(RuntimeError, "in different orders"):
        compare(me, model, by_stage(me, stages), steps=2)


@case
def replicas_drop_alike_however_the_ranks_are_seeded(me):
    x = flow.ones(64, placement=line(me), sbp=broadcast)
    graph = graph_of(F.dropout)
    results = []
    for function in (graph, F.dropout):
        flow.manual_seed(me.rank)
        for _ in range(3):
            for _ in range(me.rank):
                flow.rand(1, device=me.device)
            results.append(function(x).to_local())

    assert_same(results[:3], results[3:])
    assert results[0].tolist() != results[1].tolist()


@case
def plans_that_do_not_fit_are_refused_on_every_rank_before_they_run(me):
    x = flow.ones(4, placement=line(me), sbp=broadcast)

    def lonely_send(x):
        if me.rank == 0:
            dist.isend(x.to_local(), 1)
        return x.add_(1)

    def fails_on_one(x):
        return x.to_local()[0].item() if me.rank == 1 else x.add_(1)

    with raises(RuntimeError, r"rank 0 has a send to rank 1 .* rank 1 has nothing"):
        graph_of(lonely_send)(x)
    with raises(RuntimeError, "value cannot be read"):
        graph_of(fails_on_one)(x)

    assert graph_of(flow.neg)(x).tolist() == [-1] * 4


@case
def plain_collectives_are_recorded_and_ddp_is_refused(me):
    def total(x):
        x = x * 2
        dist.all_reduce(x)
        return x

    graph = graph_of(total)
    for step in range(3):
        assert graph(me.tensor([step + me.rank])).item() == 2 * (step * me.size + sum(me.everyone))
    model = nn.parallel.DistributedDataParallel(mlp(me))
    with raises(NotImplementedError, "Use global tensors"):
        graph_of(model, model=model)(batch(me, 0)[0])


@case
def peak_memory_of_sixteen_layers(me):
    """Bytes from the allocator: of the eager run's state, and the peak under each ZeRO stage."""
    device, width = flow.device(me.device), 256

    def allocated():
        return flow._C._memory_stats(device).allocated

    def make():
        model = mlp(me, depth=16, width=width, dtype=flow.float32)
        return model, batch(me, 0, 8, width, flow.float32)

    def one_process():
        start = allocated()
        model, (x, y) = make()
        optimizer = adam(model.parameters())
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        model[0][0].weight.sum().item()
        return allocated() - start

    def peak(stage):
        start = allocated()
        flow._C._reset_peak_memory(device)
        model, inputs = make()
        place, set_up = by_sample(me, stage=stage)(model)
        graph = TrainGraph(model, adam(model.parameters()))
        set_up(graph)
        for _ in range(3):
            graph(*place(*inputs)).item()
        model[0][0].weight.sum().item()
        return flow._C._memory_stats(device).peak_allocated - start

    return one_process(), peak(2), peak(3)
