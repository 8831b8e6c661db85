"""Checking that the plans of a job's ranks fit together."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest

from oneflow.nn.graph._contents import TRANSFERS
from oneflow.nn.graph._text import printable
from oneflow.nn.graph.plan import Plan


@dataclass
class Transfer:
    kind: str
    channel: str
    ranks: tuple[int, ...]
    call: tuple[str, int]  # what the ranks must agree on
    section: int
    # The place of the first later transfer that cannot start until this one has ended.
    blocks: int | None = None

    def __str__(self) -> str:
        text, elements = self.call
        if self.kind == "collective":
            return printable(text)
        what = f"{elements} elements, {printable(text.partition('(')[2].removesuffix(')'))}"
        if self.kind == "send":
            return f"a send to rank {self.ranks[1]} ({what})"
        return f"a receive from rank {self.ranks[0]} ({what})"


def transfers_of(plan: Plan) -> list[Transfer]:
    transfers: list[Transfer] = []
    awaited: dict[int, Transfer] = {}  # by the storage that it writes
    for step in plan.steps:
        for operand in step.operands:
            source = awaited.pop(operand.storage.number, None)
            if source is not None and source.blocks is None:
                source.blocks = len(transfers)
        if step.kind in TRANSFERS:
            call = step.text, step.elements
            transfer = Transfer(step.kind, step.channel, step.ranks, call, step.section)
            transfers.append(transfer)
            awaited |= {x.storage.number: transfer for x in step.operands if x.access != "read"}
    return transfers


def _as_recorded(transfers: list[Transfer]) -> list[int]:
    """Their places, in the order that they had before a pipeline moved the sections."""
    return sorted(range(len(transfers)), key=lambda place: transfers[place].section)


def _check_pair(first: int, ours: list[Transfer], second: int, theirs: list[Transfer]) -> None:
    """Transfers pair up in the order of running, which must not change what `build` has paired."""
    for i, j in zip_longest(_as_recorded(ours), _as_recorded(theirs)):
        one, other = (None if i is None else ours[i]), (None if j is None else theirs[j])
        if one is None or other is None or one.call != other.call:
            raise RuntimeError(
                f"nn.Graph: the ranks' plans do not match: where rank {first} has "
                f"{one or 'nothing'}, rank {second} has {other or 'nothing'}"
            )
        if i != j:
            raise RuntimeError(
                f"nn.Graph: the micro-batches cannot overlap in a pipeline, because ranks {first} "
                f"and {second} would reach {one} in different orders. Data may go to a later stage "
                "only before backward(), so checkpoint each stage on its own"
            )


def _check_partners(by_rank: dict[int, list[Transfer]]) -> None:
    channels: defaultdict[tuple[str, tuple[int, ...]], defaultdict[int, list[Transfer]]]
    channels = defaultdict(lambda: defaultdict(list))
    for rank, transfers in by_rank.items():
        for transfer in transfers:
            channels[transfer.channel, transfer.ranks][rank].append(transfer)
    for (_, ranks), calls in channels.items():
        first = next(iter(calls))
        for rank in ranks:
            if rank not in by_rank:
                raise RuntimeError(
                    f"nn.Graph: rank {first} has {calls[first][0]}, but rank {rank} has no plan"
                )
            _check_pair(first, calls[first], rank, calls[rank])


def _check_progress(by_rank: dict[int, list[Transfer]]) -> None:
    """Plays the step through. A transfer ends once all its ranks have started it."""
    started: Counter[tuple[str, int]] = Counter()  # by channel and rank
    places = dict.fromkeys(by_rank, 0)
    # By rank and place: the transfers that must end first, with their numbers in their channels.
    waits: defaultdict[tuple[int, int | None], list[tuple[Transfer, int]]] = defaultdict(list)

    def obstacle(rank: int) -> Transfer | None:
        for transfer, number in waits[rank, places[rank]]:
            if any(started[transfer.channel, peer] < number for peer in transfer.ranks):
                return transfer
        return None

    while unfinished := [rank for rank in by_rank if places[rank] < len(by_rank[rank])]:
        free = [rank for rank in unfinished if obstacle(rank) is None]
        if not free:
            stuck = "; ".join(f"rank {rank} waits for {obstacle(rank)}" for rank in unfinished)
            raise RuntimeError(f"nn.Graph: the ranks' plans would wait for each other: {stuck}")
        for rank in free:
            transfer = by_rank[rank][places[rank]]
            places[rank] += 1
            started[transfer.channel, rank] += 1
            waits[rank, transfer.blocks].append((transfer, started[transfer.channel, rank]))


def check_transfers(by_rank: dict[int, list[Transfer]]) -> None:
    _check_partners(by_rank)
    _check_progress(by_rank)


def check_plans(plans: Iterable[Plan]) -> None:
    """Raises RuntimeError unless these plans, one from each rank, can run together.

    Every send must have its receive, every collective all its ranks, and no ranks may be waiting
    for each other.
    """
    by_rank: dict[int, list[Transfer]] = {}
    for plan in plans:
        if plan.rank in by_rank:
            raise ValueError(f"check_plans: two of the plans are of rank {plan.rank}")
        by_rank[plan.rank] = transfers_of(plan)
    check_transfers(by_rank)
