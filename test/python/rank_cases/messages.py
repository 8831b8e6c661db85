"""Sends and receives between pairs of ranks."""

from datetime import timedelta

import oneflow as flow
from oneflow import distributed as dist
from rank_cases import assert_close, case, numbers
from rank_cases.collectives import SHAPES
from rank_cases.expect import raises


@case
def a_tensor_is_passed_down_the_ranks(me):
    for shape in SHAPES:
        tensor = me.tensor(numbers(me.rank, *shape))
        if me.rank > 0:
            assert dist.recv(tensor, me.rank - 1) == me.rank - 1
        if me.rank < me.last:
            dist.send(tensor + 1, me.rank + 1)
        assert_close(tensor, numbers(0, *shape) + me.rank)


@case
def crossed_sends_and_receives_finish(me):
    before, after = (me.rank - 1) % me.size, (me.rank + 1) % me.size
    # Too large to fit in a socket's buffer.
    sent = me.tensor(numbers(me.rank, 1000, 1000))
    for order in (1, -1):
        received = me.blank(1000, 1000)
        batch = [dist.P2POp(dist.isend, sent.T, after), dist.P2POp(dist.irecv, received.T, before)]
        for work in dist.batch_isend_irecv(batch[::order]):
            work.wait()
        assert_close(received, numbers(before, 1000, 1000))


@case
def a_kernel_that_loads_before_a_send_is_not_blocked_by_the_calls_after_it(me):
    group = dist.new_group(timeout=timedelta(seconds=20))
    # The first round connects. In the others, each function's kernel is new to the process.
    for function in (flow.neg, flow.asinh, flow.lgamma):
        values = me.tensor([2.5, 3.5], flow.float64)
        answer, count = values * 0, me.tensor([1])
        assert (answer + count).tolist() == [1, 1]
        if me.rank == 0:
            dist.send(function(values), 1, group)
            dist.recv(answer, 1, group)
        elif me.rank == 1:
            dist.recv(answer, 0, group)
            dist.send(answer, 0, group)
            count += (answer == 0).sum()
        dist.all_reduce(count, group=group)
        assert count.item() == me.size
        if me.rank < 2:
            assert_close(answer, function(values))


@case
def a_send_takes_the_values_from_when_it_was_called(me):
    if me.rank == 0:
        tensor = me.tensor([0.0])
        works = [dist.isend(tensor.add_(1), 1) for _ in range(5)]
        for work in works:
            work.wait()
    elif me.rank == 1:
        received = me.blank(5, 1)
        for work in [dist.irecv(row, 0) for row in received]:
            work.wait()
        assert received.flatten().tolist() == [1, 2, 3, 4, 5]


@case
def tags_pair_messages_that_are_received_out_of_order(me):
    if me.rank == 0:
        for work in [dist.isend(flow.full((tag,), tag), 1, tag=tag) for tag in (3, 4)]:
            work.wait()
    elif me.rank == 1:
        for tag in (4, 3):
            dist.recv(received := flow.zeros(tag, dtype=flow.int64), 0, tag=tag)
            assert received.tolist() == [tag] * tag


@case
def a_receive_from_anyone_returns_the_sender(me):
    if me.rank != 1:
        dist.send(me.tensor([10.0 * me.rank]), 1)
        return
    senders = []
    for _ in range(me.size - 1):
        senders.append(dist.recv(received := me.blank(1)))
        assert received.item() == 10 * senders[-1]
    assert sorted([*senders, 1]) == list(me.everyone)


@case
def irecv_from_anyone_returns_before_there_is_a_sender(me):
    received = [me.blank(1) for _ in range(me.size - 1)]
    if me.rank == 0:
        works = [dist.irecv(tensor) for tensor in received]
        with raises(RuntimeError, "not complete"):
            works[0].wait(timedelta(milliseconds=20))
    dist.barrier()
    if me.rank == 0:
        for work in works:
            work.wait()
        assert sorted(tensor.item() for tensor in received) == list(range(1, me.size))
    else:
        dist.send(me.tensor([float(me.rank)]), 0)


@case
def peers_in_a_sub_group_are_global_ranks(me):
    src, dst = me.last, me.last - 1
    group = dist.new_group([src, dst])
    if me.rank == src:
        dist.send(me.tensor([5.0]), dst, group)
        dist.send_object_list(["a", {"b": 2}], dst, group)
    elif me.rank == dst:
        assert dist.recv(received := me.blank(1), group=group) == src
        assert dist.recv_object_list(items := [None, None], src, group) == src
        assert (received.item(), items) == (5, ["a", {"b": 2}])


@case
def oneflow_recv_makes_its_own_tensor(me):
    sent = me.tensor(numbers(0, 2, 3), flow.float16)
    if me.rank == 0:
        flow.comm.send(sent, 1)
        flow.comm.send(sent, 1, send_meta=False)
    elif me.rank == 1:
        received = flow.comm.recv(0)
        assert (received.dtype, received.device) == (sent.dtype, sent.device)
        out = flow.zeros_like(sent)
        assert flow.comm.recv(0, (2, 3), flow.float16, me.device, out=out) is out
        assert_close([received, out], [sent, sent])
