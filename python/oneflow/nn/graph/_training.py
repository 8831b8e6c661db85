"""A graph's optimizers, schedules and loss scaling."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.amp import GradScaler
from oneflow.nn.graph._shards import assemble, spread_of
from oneflow.nn.graph._updates import PlannedGroup, planned_updates
from oneflow.nn.utils import clip_grad_norm_
from oneflow.optim import Optimizer
from oneflow.optim._skipping import SkippingOptimizer
from oneflow.optim.lr_scheduler import LRScheduler


@contextlib.contextmanager
def grads_set_aside(params: Iterable[Tensor]) -> Iterator[None]:
    """A graph neither uses nor changes the `grad` that the program sees."""
    found = [(param, param.grad) for param in params]
    for param, _ in found:
        param.grad = None
    try:
        yield
    finally:
        for param, grad in found:
            param.grad = grad


def _params_of(optimizer: Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def _clipping(group: dict[str, Any]) -> tuple[float, float] | None:
    if (limit := group.get("clip_grad_max_norm")) is None:
        return None
    return float(limit), float(group.get("clip_grad_norm_type", 2.0))


@dataclass
class Training:
    optimizers: list[Optimizer] = field(default_factory=list)
    schedulers: list[LRScheduler] = field(default_factory=list)
    scaler: GradScaler | None = None

    def params(self) -> list[Tensor]:
        return [param for optimizer in self.optimizers for param in _params_of(optimizer)]

    def active_scaler(self) -> GradScaler | None:
        return self.scaler if self.scaler is not None and self.scaler.is_enabled() else None

    def key(self) -> object:
        """What a plan depends on."""
        groups = [
            [(*map(id, group["params"]), _clipping(group)) for group in optimizer.param_groups]
            for optimizer in self.optimizers
        ]
        if (scaler := self.active_scaler()) is None:
            return groups
        factors = scaler.get_growth_factor(), scaler.get_backoff_factor()
        return groups, scaler, factors, scaler.get_growth_interval()

    def scale(self, loss: Tensor, recorder: _C.Recorder) -> Tensor:
        if (scaler := self.active_scaler()) is None:
            return loss
        # The scaler's tensors are state, so they are made outside the step.
        recorder.stop()
        try:
            scaler._make_tensors(_C.device(loss.device))
        finally:
            recorder.start()
        scaled: Tensor = scaler.scale(loss)
        return scaled

    def record_updates(self, recorder: _C.Recorder) -> list[list[PlannedGroup]]:
        """Records what follows the backward passes. Returns each optimizer's groups."""
        scaler = self.active_scaler()
        try:
            planned = [self._record_update(optimizer, recorder) for optimizer in self.optimizers]
            if not any(planned):
                raise RuntimeError("nn.Graph: none of the optimizers' parameters got a gradient")
            if scaler is not None:
                scaler.update()
            return planned
        finally:
            if scaler is not None:
                scaler._end_iteration()

    def _record_update(self, optimizer: Optimizer, recorder: _C.Recorder) -> list[PlannedGroup]:
        overflowed = None
        if (scaler := self.active_scaler()) is not None:
            scaler.unscale_(optimizer)
            overflowed = scaler._overflowed[id(optimizer)]
        planned = []
        for index, group in enumerate(optimizer.param_groups):
            params, grads = _C.with_grads(group["params"])
            if not params:
                continue
            if clipping := _clipping(group):
                clip_grad_norm_(params, *clipping)
            recorder.add_update(type(optimizer).__name__, params, grads, overflowed)
            planned.append(PlannedGroup(index, params))
        return planned

    def run(
        self, program: _C.Program, inputs: list[Tensor], planned: list[list[PlannedGroup]]
    ) -> Sequence[Tensor]:
        """Runs a step, and then those updates that the plan cannot do itself."""
        scaler = self.active_scaler()
        scale = None if scaler is None else scaler._scale
        prepared = [
            planned_updates(optimizer, groups, scale)
            for optimizer, groups in zip(self.optimizers, planned, strict=True)
        ]
        updates = [update for each in prepared for update in each.updates]
        outputs, left = program.run(inputs, updates)
        for optimizer, groups, each in zip(self.optimizers, planned, prepared, strict=True):
            optimizer._opt_called = True
            for cohort in each.cohorts:
                cohort.count_step()
            if None in each.updates:
                _step(optimizer, groups, [left.pop(0) for _ in groups])
        for scheduler in self.schedulers:
            scheduler.step()
        return outputs


def _step(optimizer: Optimizer, groups: list[PlannedGroup], results: list[Any]) -> None:
    overflowed = results[0][-1]
    with grads_set_aside(_params_of(optimizer)):
        for group, (*grads, _) in zip(groups, results, strict=True):
            for param, grad in zip(group.params, grads, strict=True):
                param.grad = assemble(grad, spread_of(param))
        if overflowed is None:
            optimizer.step()
        elif isinstance(optimizer, SkippingOptimizer) and optimizer._can_skip():
            optimizer._step_unless(overflowed)
        elif not overflowed.item():
            optimizer.step()
