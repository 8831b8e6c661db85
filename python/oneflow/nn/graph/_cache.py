"""Finding the plan for a call, or recording one."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

from oneflow import _C
from oneflow._C import Tensor
from oneflow.nn.graph import _agreement
from oneflow.nn.graph._attributes import Guard, Place, Snapshot
from oneflow.nn.graph._reads import Reads
from oneflow.nn.graph._signature import Frame
from oneflow.nn.graph._step import Step, Subject, record
from oneflow.nn.graph.plan import Plan

MAX_PLANS = 16
# A first step may make state, and a second may find some of it new. A third has no such excuse.
_MAX_UNSETTLED_STEPS = 3
_RECORDINGS_BEFORE_WARNING = 2 * MAX_PLANS


@dataclass(eq=False)
class _Entry:
    key: object
    guard: Guard
    reads: Reads
    step: Step
    # Counts the recordings in a row that left state behind, and so were good for one call only.
    unsettled: int


class PlanCache:
    """The latest plans of one graph."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []  # the latest first
        self._changed_by_build: set[Place] = set()
        self._recordings_in_a_row = 0

    def steps(self) -> list[Step]:
        return [entry.step for entry in self._entries]

    def _find(self, key: object) -> _Entry | None:
        for place, entry in enumerate(self._entries):
            if entry.key == key and entry.guard.holds() and entry.reads.hold():
                self._entries.insert(0, self._entries.pop(place))
                return entry
        return None

    def find(self, key: object) -> Step | None:
        entry = self._find(key)
        if entry is None or entry.unsettled or not entry.step.program.is_current():
            return None
        self._recordings_in_a_row = 0
        return entry.step

    def record(
        self,
        key: object,
        subject: Subject,
        owners: dict[str, object],
        inputs: list[Tensor],
        arguments: Frame,
    ) -> Step:
        """`owners` are the objects whose attributes the step may depend on."""
        previous = self._find(key)
        unsettled = previous.unsettled if previous else 0
        if unsettled >= _MAX_UNSETTLED_STEPS:
            raise RuntimeError(
                "nn.Graph: on each call, build keeps a new tensor that the next call uses, so no "
                "one plan fits. Keep such state in a buffer and change it in place, or pass it in "
                "and return it"
            )
        left_before = previous.step.survivors if previous and unsettled else None
        is_global = any(tensor.is_global for tensor in [*inputs, *subject.state()])
        snapshot, reads = Snapshot(owners), Reads(owners)
        try:
            with _agreement.sharing_errors(is_global):
                with reads.watching():
                    step = record(subject, inputs, arguments)
                changed = snapshot.changed_by_build()
            is_settled = _is_settled(step, left_before)
            if is_global or step.is_global:
                is_settled = _agreement.agree(Plan(step.program.plan()), is_settled)
        except BaseException:
            snapshot.restore()
            raise
        unsettled = 0 if is_settled else unsettled + 1
        self._changed_by_build |= changed
        if previous:
            self._entries.remove(previous)
        guard = Guard(owners, self._changed_by_build)
        self._entries.insert(0, _Entry(key, guard, reads, step, unsettled))
        del self._entries[MAX_PLANS:]
        self._recordings_in_a_row += 1
        if self._recordings_in_a_row == _RECORDINGS_BEFORE_WARNING:
            warnings.warn(
                f"nn.Graph: each of the last {_RECORDINGS_BEFORE_WARNING} calls recorded a new "
                "plan, which is slower than eager ops. Keep shapes and attributes steady, and pass "
                "numbers that change as tensors",
                stacklevel=3,
            )
        return step


def _is_settled(step: Step, left_before: _C.Survivors | None) -> bool:
    """What `build` leaves behind may make its next run differ, until one shows otherwise."""
    if not step.survivors:
        return True
    return left_before is not None and not step.program.uses_any(left_before)
