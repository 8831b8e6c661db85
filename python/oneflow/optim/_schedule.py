"""The base of learning-rate schedules, which `lr_scheduler` exports."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from oneflow._C import Tensor
from oneflow.optim._resuming import restore_rates, set_rate, setting_up
from oneflow.optim.optimizer import Optimizer

# A float, or a one-element tensor if the optimizer was given one.
Rate = Any


def snapshot(rate: Rate) -> Rate:
    return rate.clone() if isinstance(rate, Tensor) else rate


def saved_callable(function: object) -> dict[str, Any] | None:
    """The attributes of a callable object, and nothing of a plain function."""
    if function is None or isinstance(function, FunctionType):
        return None
    return dict(getattr(function, "__dict__", {}))


class LRScheduler:
    """The base of schedules. Subclasses define `get_lr`, the rates for epoch `last_epoch`.

    Call `step` after the optimizer's. A `last_epoch` other than -1 resumes a schedule at the epoch
    after that one, and needs the "initial_lr" that an earlier scheduler left in each group.
    """

    __module__ = "oneflow.optim.lr_scheduler"  # for pickles
    _is_initial = False
    _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        name = type(self).__name__
        self._attach(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{name}: resuming at {last_epoch=} needs 'initial_lr' in parameter group "
                    f"{index}; load the optimizer's state first"
                )
        self.base_lrs = [snapshot(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        with setting_up(optimizer) as set_up:
            self._initial_step()
            if last_epoch >= 0 and self._builds_on_the_last_rate():
                set_up.resume(self, keeps_other_rates=True)

    def _builds_on_the_last_rate(self) -> bool:
        """False for code of the user's, which is not run more often than it expects."""
        author = next(kind for kind in type(self).__mro__ if "get_lr" in vars(kind))
        return "_is_recursive" in vars(author) and type(self).step is LRScheduler.step

    def _parts(self) -> list[LRScheduler]:
        """The schedulers that this one steps, at any depth."""
        return []

    def _base_rates(self) -> list[float]:
        return [float(rate) for rate in getattr(self, "base_lrs", ())]

    def _start_again(self) -> None:
        self.last_epoch = -1
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__}: expected an Optimizer, but got {type(optimizer).__name__}"
            )
        self.optimizer = optimizer

    def _per_group(self, name: str, value: Any) -> list[Any]:
        """An argument that is one value for all parameter groups, or one for each."""
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, Sequence) else [value] * count
        if len(values) != count:
            raise ValueError(
                f"{type(self).__name__}: {name} has {len(values)} values for {count} groups"
            )
        return values

    def _initial_step(self) -> None:
        self._step_count = 0
        self._is_initial = True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _rates(self) -> list[Rate]:
        return [snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _scaled(self, factor: float) -> list[Rate]:
        return [rate * factor for rate in self._rates()]

    def get_lr(self) -> list[Rate]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def _get_closed_form_lr(self) -> list[Rate]:
        """The rates after a jump to `last_epoch`, for which the current rates are no guide."""
        return self.get_lr()

    def get_last_lr(self) -> list[Rate]:
        """The rates that the last `step` set, one per parameter group."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Moves to the next epoch, or jumps to `epoch`."""
        if self._step_count == 1 and not self.optimizer._opt_called:
            warnings.warn(
                "lr_scheduler.step() was called before optimizer.step(), so the schedule's "
                "first rate is never used",
                stacklevel=2,
            )
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        try:
            rates = self.get_lr() if epoch is None else self._get_closed_form_lr()
        finally:
            self._get_lr_called_within_step = False
        # Groups added after the scheduler was made may have no rate here.
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            set_rate(group, rate)
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the schedule's position, before or after the optimizer's state is loaded."""
        vars(self).update(state_dict)
        restore_rates(self)
