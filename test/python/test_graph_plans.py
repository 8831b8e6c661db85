"""Listing, drawing, saving and checking plans. The hand-made files follow graph/plan.proto."""

import random
import re
import struct

import pytest

import oneflow as flow
from graph_twins import TrainGraph, graph_of
from oneflow import nn
from oneflow.nn.graph import check_plans, load_plan

HEADER = b"OFPLAN\r\n" + struct.pack("<I", 1)
LAUNCH, COLLECTIVE, SEND, RECEIVE, END = 0, 2, 3, 4, 8
READ, WRITE = 0, 1


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def message(*fields):
    return b"".join(
        varint(8 * number + 2) + varint(len(value)) + value
        if isinstance(value, bytes)
        else varint(8 * number) + varint(value)
        for number, value in fields
    )


def operand(storage, access, length=4):
    return 5, message((1, storage), (2, 8), (3, access), (5, length), (6, 1))


def step(kind, *fields):
    return 5, message((1, kind), *fields)


def transfer(kind, sender, receiver, storage, elements=4):
    where = (7, f"{sender}>{receiver}".encode()), (8, sender), (8, receiver), (9, elements)
    access = WRITE if kind == RECEIVE else READ
    return step(kind, (2, b"send/recv(cpu float32)"), operand(storage, access), *where)


def plan_file(*steps, rank=0):
    """Storage 1 is an input, and 2 a temporary."""
    storages = (3, message((1, 1), (4, 16))), (3, message((4, 16)))
    return HEADER + message((2, rank), *storages, (4, b""), *steps, step(END))


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "plan").write_bytes(data)
        return load_plan(tmp_path / "plan")

    return load


@pytest.fixture
def graph():
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU())
    graph = TrainGraph(model, flow.optim.Adam(model.parameters()), steps=2)
    assert "not recorded yet" in str(graph)
    graph(flow.ones(4, 3), flow.zeros(4, dtype=flow.int64))
    return graph


def test_printing_shows_modules_ops_and_the_update(graph):
    text = str(graph)

    assert "Linear(in_features=3" in text
    assert re.search(r"float32\[.*2, 4\] = linear/\w+\(.*model\.0\.weight.*# model\.0\n", text)
    assert text.index("forward 0") < text.index("backward 0") < text.index("forward 1")
    assert re.search(r"model\.0\.weight: float32\[4, 3\].* = Adam\.step\(", text)


def test_a_saved_plan_reads_the_same(graph, tmp_path):
    (plan,) = graph.plans
    plan.save(tmp_path / "plan")

    loaded = load_plan(tmp_path / "plan")

    assert (str(loaded), loaded.to_dot()) == (str(plan), plan.to_dot())


def test_names_stay_text_in_a_drawing_and_a_listing():
    model = nn.ModuleDict({'a"];x[\\N&lt;\n\x1b\udc80': nn.Linear(2, 2)})
    graph = graph_of(lambda x: next(iter(model.values()))(x), model=model)
    graph(flow.ones(1, 2))

    dot = graph.plans[0].to_dot()

    assert r"model.a\"];x[\\N&amp;lt;\\n\\x1b\\udc80.weight" in dot
    assert "x[" not in re.sub(r'"(\\.|[^"\\])*"', "", dot)
    assert len(re.findall(r"storage\d+ -> step\d+", dot)) == 3
    assert "\x1b" not in str(graph.plans[0])


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "not a plan"),
        (b"OFPLAN\r\n" + struct.pack("<I", 2), "version 2 of the format"),
        (plan_file(step(LAUNCH, operand(2, READ))), "reads storage 2, which no earlier step"),
        (plan_file(step(LAUNCH, operand(1, READ, 5))), "past the end of storage 1"),
        (plan_file(step(LAUNCH, operand(3, READ))), "malformed operand"),
        (plan_file(step(LAUNCH, operand(1, READ, 2**63))), "malformed operand"),
        (plan_file(step(99)), "unknown kind"),
        (plan_file(step(SEND)), "no part in it"),
        (HEADER + b"\x2a\x00" * (2**22 + 1), "at most 4194304 storages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused(load, data, problem):
    with pytest.raises(ValueError, match=problem):
        load(data)


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    with open(tmp_path / "plan", "wb") as file:
        file.write(HEADER)
        file.truncate(2**32)

    with pytest.raises(ValueError, match="at most 128"):
        load_plan(tmp_path / "plan")


def test_damage_is_refused_or_harmless(graph, load, tmp_path):
    graph.plans[0].save(tmp_path / "whole")
    whole, draws = (tmp_path / "whole").read_bytes(), random.Random(0)

    for length in range(0, len(whole), 7):
        with pytest.raises(ValueError, match="load_plan"):
            load(whole[:length])
    refused = 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[draws.randrange(len(whole))] = draws.randrange(256)
        try:
            plan = load(damaged)
        except ValueError:
            refused += 1
        else:
            assert str(plan) and plan.to_dot() and plan.micro_batches_in_flight
    assert refused > 50


def test_plans_must_pair_their_sends_and_not_wait_for_each_other(load):
    def check(*ranks):
        check_plans([load(plan_file(*steps, rank=rank)) for rank, steps in enumerate(ranks)])

    ask = [transfer(SEND, 0, 1, 1), transfer(RECEIVE, 1, 0, 2)]
    answer = [transfer(RECEIVE, 0, 1, 2), transfer(SEND, 1, 0, 2)]

    check(ask, answer)
    with pytest.raises(
        RuntimeError, match=r"rank 0 has a send to rank 1 \(4 el.*rank 1 has nothing"
    ):
        check(ask[:1], [])
    with pytest.raises(RuntimeError, match=r"rank 1 has a receive from rank 0 \(3 elements"):
        check(ask[:1], [transfer(RECEIVE, 0, 1, 2, elements=3)])
    with pytest.raises(RuntimeError, match="rank 1 has no plan"):
        check(ask)
    with pytest.raises(RuntimeError, match="would wait for each other: rank 0 waits for a receive"):
        check([transfer(RECEIVE, 1, 0, 2), transfer(SEND, 0, 1, 2)], answer)
