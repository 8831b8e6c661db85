"""The order in which a rank works through the micro-batches.

A step is recorded in sections, one micro-batch after another. A stage of a pipeline then runs a few
forward sections ahead, so that the later stages have work while it waits for a gradient.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from oneflow import env
from oneflow.nn.graph._shards import ranks_of
from oneflow.nn.graph.graph_block import settings_of
from oneflow.nn.modules import Module


def forward_section(micro_batch: int) -> int:
    return 1 + 2 * micro_batch


def backward_section(micro_batch: int) -> int:
    return 2 + 2 * micro_batch


def closing_section(count: int) -> int:
    return 1 + 2 * count


def _stages(modules: Iterable[Module]) -> list[set[int]]:
    """The ranks of each stage: those of its placements, or else of its parameters."""
    stages: defaultdict[int, set[int]] = defaultdict(set)
    for module in modules:
        settings = settings_of(module)
        if settings.stage_id is None:
            continue
        placements = {param.placement for param in module.parameters() if param.is_global}
        for placement in [settings.stage_placement] if settings.stage_placement else placements:
            stages[settings.stage_id] |= ranks_of(placement)
    return [stages[stage] for stage in sorted(stages)]


def _lead(stages: list[set[int]]) -> int:
    """How many stages follow this rank's. Stages that share ranks cannot work side by side."""
    if sum(map(len, stages)) != len(set().union(*stages)):
        return 0
    rank = env.get_rank()
    return next((lead for lead, ranks in enumerate(reversed(stages)) if rank in ranks), 0)


def section_order(modules: Iterable[Module], count: int) -> list[int]:
    """One forward, one backward, after a lead of one forward for each later stage."""
    lead = min(_lead(_stages(modules)), count)
    order = [0, *map(forward_section, range(lead))]
    for micro_batch in range(count):
        if micro_batch + lead < count:
            order.append(forward_section(micro_batch + lead))
        order.append(backward_section(micro_batch))
    return [*order, closing_section(count)]
