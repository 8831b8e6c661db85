"""Ranks that disagree or stall. That breaks a group, so each case makes one of its own."""

import time
from contextlib import contextmanager
from datetime import timedelta

import oneflow as flow
from oneflow import distributed as dist
from rank_cases import case
from rank_cases.expect import raises

# The promised bound. The groups' timeout is longer, so it cannot be what ends the wait.
PROMPT_SECONDS = 10


@contextmanager
def prompt_error(*patterns):
    began = time.monotonic()
    with raises(RuntimeError, *patterns):
        yield
    assert time.monotonic() - began < PROMPT_SECONDS


def naming(rank):
    return rf"[Rr]anks? (\d+, )*{rank}\b"


@case
def different_collectives(me):
    group, tensor = dist.new_group(), me.blank(4)
    with prompt_error(naming(me.last), "all_reduce", "broadcast"):
        if me.rank == me.last:
            dist.broadcast(tensor, 0, group)
        else:
            dist.all_reduce(tensor, group=group)
        tensor.tolist()
    with prompt_error(naming(me.last)):
        dist.barrier(group)


def disagree(me, patterns, call):
    group = dist.new_group()
    with prompt_error(naming(me.last), *patterns):
        call(me.rank == me.last, group).tolist()


@case
def different_sizes(me):
    def call(odd, group):
        dist.all_reduce(tensor := me.blank(12345 if odd else 678), group=group)
        return tensor

    disagree(me, ["all_reduce", "12345", "678"], call)


@case
def different_dtypes_of_one_size(me):
    def call(odd, group):
        dist.all_reduce(
            tensor := me.blank(4, dtype=flow.int64 if odd else flow.float64), group=group
        )
        return tensor

    disagree(me, ["all_reduce", "int64", "float64"], call)


@case
def different_reductions(me):
    def call(odd, group):
        dist.all_reduce(tensor := me.blank(4), dist.ReduceOp("max" if odd else "min"), group)
        return tensor

    disagree(me, ["all_reduce", "max", "min"], call)


@case
def different_roots(me):
    def call(odd, group):
        # A root's tensor is not written, so reading it would not wait for the call.
        dist.broadcast(tensor := me.blank(4), int(odd), group, True).wait(timedelta(seconds=30))
        return tensor

    disagree(me, ["broadcast"], call)


@case
def a_gathered_tensor_of_an_unexpected_size(me):
    def call(odd, group):
        outputs = [me.blank(2) for _ in me.everyone]
        outputs[me.last] = me.blank(3 if odd else 2)
        dist.all_gather(outputs, me.blank(3 if odd else 2), group)
        return outputs[0]

    disagree(me, ["all_gather"], call)


@case
def a_receive_of_another_size_than_the_send(me):
    group = dist.new_group([0, 1])
    if me.rank < 2:
        with prompt_error(naming(1 - me.rank), "send|recv"):
            start = dist.irecv if me.rank else dist.isend
            start(me.blank(3 + me.rank), 1 - me.rank, group).wait(timedelta(seconds=30))


@case
def a_stalled_rank_is_named_after_the_timeout(me):
    group = dist.new_group(timeout=timedelta(seconds=0.5))
    if me.rank != me.last:
        with prompt_error(naming(me.last), "all_reduce"):
            dist.all_reduce(tensor := me.blank(4), group=group)
            tensor.tolist()
    dist.barrier()
    if me.rank == me.last:
        with prompt_error("all_reduce"):
            dist.all_reduce(tensor := me.blank(4), group=group)
            tensor.tolist()


@case
def a_rank_with_fewer_batches_is_named_without_join(me):
    group = dist.new_group()
    layer = flow.nn.Linear(2, 2).to(me.device)
    model = flow.nn.parallel.DistributedDataParallel(layer, process_group=group)
    with prompt_error(naming(me.last), "barrier"):
        for _ in range(5 if me.rank == me.last else 6):
            model(flow.ones(1, 2, device=me.device)).sum().backward()
            layer.weight.grad.tolist()
        dist.barrier(group)
