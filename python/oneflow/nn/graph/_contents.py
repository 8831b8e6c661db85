"""A plan's contents as Python objects. oneflow/graph/plan.proto describes the fields."""

from __future__ import annotations

from typing import NamedTuple

from oneflow import _C

_STORAGE_KINDS = ("temporary", "input", "state", "constant", "kept")
_STEP_KINDS = ("launch", "mark", "collective", "send", "receive", "update", "output", "note", "end")
_ACCESSES = ("read", "write", "update")
TRANSFERS = ("collective", "send", "receive")


class Storage(NamedTuple):
    number: int
    kind: str
    name: str
    device: str
    size: int


class Operand(NamedTuple):
    storage: Storage
    dtype: str
    access: str
    shape: tuple[int, ...]


class Step(NamedTuple):
    kind: str
    text: str
    op: str
    module: str
    phase: str  # "forward", "backward", or "" outside the micro-batches
    micro_batch: int | None
    operands: list[Operand]  # those that are present
    channel: str
    ranks: tuple[int, ...]
    elements: int
    section: int  # they count up in the order of recording


class Contents(NamedTuple):
    name: str
    rank: int
    storages: list[Storage]
    steps: list[Step]


def read(plan: _C.Plan) -> Contents:
    name, rank, raw_storages, calls, raw_steps = plan.describe()
    storages = [
        Storage(number, _STORAGE_KINDS[kind], *rest)
        for number, (kind, *rest) in enumerate(raw_storages, 1)
    ]
    # The end is in the section that follows the micro-batches.
    closing = raw_steps[-1][3]
    steps = []
    for kind, text, call, section, raw_operands, channel, ranks, elements in raw_steps[:-1]:
        operands = [
            Operand(storages[number - 1], dtype, _ACCESSES[access], shape)
            for number, dtype, access, shape in raw_operands
            if number
        ]
        inside = 0 < section < closing
        phase = ("backward", "forward")[section % 2] if inside else ""
        batch = (section - 1) // 2 if inside else None
        op, module = calls[call]
        steps.append(
            Step(
                _STEP_KINDS[kind],
                text,
                op,
                module,
                phase,
                batch,
                operands,
                channel,
                ranks,
                elements,
                section,
            )
        )
    return Contents(name, rank, storages, steps)
