"""Once the ranks have recorded a step on global tensors, they compare plans before any runs."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator
from typing import NamedTuple

from oneflow import _C
from oneflow.nn.graph._matching import Transfer, check_transfers, transfers_of
from oneflow.nn.graph.plan import Plan


class _Report(NamedTuple):
    error: str | None
    is_settled: bool
    transfers: list[Transfer]


def _exchange(report: _Report) -> list[_Report]:
    advice = ". All ranks must call a graph on global tensors, and change it alike"
    heard = _C._meet("nn.Graph to record a plan", pickle.dumps(report), advice)
    return list(map(pickle.loads, heard))


@contextlib.contextmanager
def sharing_errors(is_global: bool) -> Iterator[None]:
    """Tells the other ranks, which would wait for this one's plan, that there will be none."""
    try:
        yield
    except Exception as error:
        if is_global:
            with contextlib.suppress(RuntimeError):
                _exchange(_Report(f"{type(error).__name__}: {error}", False, []))
        raise


def agree(plan: Plan, is_settled: bool) -> bool:
    """Raises on every rank unless the plans fit together. Returns whether all are settled."""
    reports = _exchange(_Report(None, is_settled, transfers_of(plan)))
    for rank, report in enumerate(reports):
        if report.error is not None:
            raise RuntimeError(f"nn.Graph: rank {rank} could not record its plan: {report.error}")
    check_transfers({rank: report.transfers for rank, report in enumerate(reports)})
    return all(report.is_settled for report in reports)
