"""Lists of events, and their sums by name."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import TypeVar

from oneflow.profiler import _table
from oneflow.profiler._events import Costs, FunctionEvent, Recording

_COSTS = [cost.name for cost in fields(Costs)]


@dataclass(slots=True)
class FunctionEventAvg(Costs):
    """The sums over the events that have one key."""

    key: str
    input_shapes: list[list[int]] = field(default_factory=list)

    def add(self, other: Costs) -> None:
        for name in _COSTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


_Row = TypeVar("_Row", bound=FunctionEvent | FunctionEventAvg)


class EventList(list[_Row]):
    """What `profile.events` and `profile.key_averages` return."""

    def __init__(self, rows: Iterable[_Row], recording: Recording) -> None:
        super().__init__(rows)
        self._recording = recording

    def _counted(self) -> list[_Row]:
        """A plain kernel's time is in its op's, and a wait's in that of the calls around it."""
        return [row for row in self if getattr(row, "kind", None) not in ("kernel", "wait")]

    @property
    def self_cpu_time_total(self) -> float:
        return sum(row.self_cpu_time_total for row in self._counted())

    def key_averages(self, group_by_input_shapes: bool = False) -> "EventList[FunctionEventAvg]":
        """A row for each op, label and kind of fused kernel, and one for all graphs."""
        sums: dict[object, FunctionEventAvg] = {}
        for row in self._counted():
            shapes = row.input_shapes if group_by_input_shapes else []
            # A label may have the name of an op.
            key = (row.key, getattr(row, "kind", None), str(shapes))
            if key not in sums:
                sums[key] = FunctionEventAvg(row.key, shapes, count=0)
            sums[key].add(row)
        return EventList(sums.values(), self._recording)

    def total_average(self) -> FunctionEventAvg:
        """The sums over all rows."""
        total = FunctionEventAvg("Total", count=0)
        for row in self._counted():
            total.add(row)
        return total

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        *,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        time_unit: str | None = None,
    ) -> str:
        """The first `row_limit` rows (all if it is negative), then what the passes did.

        `sort_by` names a time or count of the rows, which then come largest first. `time_unit` is
        "s", "ms" or "us".
        """
        layout = _table.Layout(max_name_column_width, max_shapes_column_width, time_unit)
        text = _table.render(self._counted(), self._recording, sort_by, row_limit, layout)
        return text if header is None else f"{header}\n{text}"

    def __str__(self) -> str:
        return self.table()
