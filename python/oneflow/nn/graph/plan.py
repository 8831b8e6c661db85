"""Looking at a recorded step, and keeping it in a file."""

from __future__ import annotations

import functools
import os

from oneflow import _C
from oneflow.nn.graph import _contents, _drawing
from oneflow.nn.graph._contents import Step, Storage
from oneflow.serialization._atomic import atomic_write


class Plan:
    """One rank's instructions for one step. `str(plan)` lists them."""

    def __init__(self, core: _C.Plan) -> None:
        self._core = core

    @functools.cached_property
    def _contents(self) -> _contents.Contents:
        return _contents.read(self._core)

    @property
    def name(self) -> str:
        return self._contents.name

    @property
    def rank(self) -> int:
        return self._contents.rank

    @property
    def storages(self) -> list[Storage]:
        """Each has a `kind`, a `name`, a `device` and a `size` in bytes."""
        return self._contents.storages

    @property
    def steps(self) -> list[Step]:
        """Each has a `kind`, a `text`, an `op`, a `module`, a `phase` and a `micro_batch`."""
        return self._contents.steps

    @property
    def micro_batches_in_flight(self) -> int:
        """The most micro-batches that have begun, and not ended, at any one time."""
        last = {step.micro_batch: place for place, step in enumerate(self.steps)}
        in_flight: set[int] = set()
        most = 0
        for place, step in enumerate(self.steps):
            if step.micro_batch is None:
                continue
            in_flight.add(step.micro_batch)
            most = max(most, len(in_flight))
            if last[step.micro_batch] == place:
                in_flight.remove(step.micro_batch)
        return most

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan, without any tensor's values, for `load_plan`."""
        data = self._core.serialize()
        with atomic_write(os.fspath(path)) as file:
            file.write(data)

    def to_dot(self) -> str:
        """The steps and the tensors between them, in Graphviz's language."""
        return _drawing.dot(self._contents)

    def __str__(self) -> str:
        return _drawing.listing(self._contents)

    def __repr__(self) -> str:
        return f"<Plan of {self.name!r} for rank {self.rank}: {len(self.steps)} steps>"


def load_plan(path: str | os.PathLike[str]) -> Plan:
    """Reads and validates a saved plan. It can be listed, drawn and checked, but not run."""
    with open(path, "rb") as file:
        data = file.read(_C._max_plan_bytes + 1)
    try:
        return Plan(_C._parse_plan(data))
    except ValueError as error:
        raise ValueError(f"load_plan: {os.fspath(path)}: {error}") from None
