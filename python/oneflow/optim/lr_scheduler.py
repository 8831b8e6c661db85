"""Learning-rate schedules.

Most schedules derive the next rate from the group's current one, so several can drive one
optimizer, and a rate set by hand carries on. Attribute names are PyTorch's, because a state dict
is the scheduler's attributes.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oneflow.optim._cycles import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from oneflow.optim._plateau import ReduceLROnPlateau
from oneflow.optim._resuming import set_rate, setting_up
from oneflow.optim._schedule import LRScheduler, Rate, saved_callable
from oneflow.optim.optimizer import Optimizer

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

_LRScheduler = LRScheduler


class _ByFunctions(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": list(map(saved_callable, self.lr_lambdas))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})
        for factor, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if attributes:
                vars(factor).update(attributes)


class LambdaLR(_ByFunctions):
    """The initial rate times `lr_lambda(epoch)`, with one function or one per group."""

    def get_lr(self) -> list[Rate]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]


class MultiplicativeLR(_ByFunctions):
    """Multiplies the rate by `lr_lambda(epoch)`, with one function or one per group."""

    _is_recursive = True

    def get_lr(self) -> list[Rate]:
        if self._is_initial:
            return self._rates()
        pairs = zip(self._rates(), self.lr_lambdas, strict=False)
        return [rate * factor(self.last_epoch) for rate, factor in pairs]


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    _is_recursive = True

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        if step_size <= 0:
            raise ValueError(f"StepLR: step_size must be positive, but is {step_size}")
        self.step_size = step_size
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        due = self.last_epoch != 0 and self.last_epoch % self.step_size == 0
        return self._scaled(self.gamma if due else 1)

    def _get_closed_form_lr(self) -> list[Rate]:
        return [base * self.gamma ** (self.last_epoch // self.step_size) for base in self.base_lrs]


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each epoch in `milestones`."""

    _is_recursive = True

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones = Counter(milestones)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        return self._scaled(self.gamma ** self.milestones.get(self.last_epoch, 0))

    def _get_closed_form_lr(self) -> list[Rate]:
        passed = sum(count for epoch, count in self.milestones.items() if epoch <= self.last_epoch)
        return [base * self.gamma**passed for base in self.base_lrs]


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` every epoch."""

    _is_recursive = True

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        return self._scaled(1 if self._is_initial else self.gamma)

    def _get_closed_form_lr(self) -> list[Rate]:
        return [base * self.gamma**self.last_epoch for base in self.base_lrs]


class ConstantLR(LRScheduler):
    """Scales the rate by `factor` for the first `total_iters` epochs."""

    _is_recursive = True

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"ConstantLR: factor must be from 0 to 1, but is {factor}")
        self.factor = factor
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        if self.last_epoch == 0:
            return self._scaled(self.factor if self.total_iters > 0 else 1)
        if self.last_epoch != self.total_iters:
            return self._rates()
        return self._scaled(1 / self.factor) if self.factor else self._get_closed_form_lr()

    def _get_closed_form_lr(self) -> list[Rate]:
        factor = self.factor if self.last_epoch < self.total_iters else 1
        return [base * factor for base in self.base_lrs]


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes from start to end in `total_iters` equal steps."""

    _is_recursive = True

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                "LinearLR: start_factor must be in (0, 1] and end_factor in [0, 1], but they are "
                f"{start_factor} and {end_factor}"
            )
        self.start_factor = start_factor
        self.end_factor = end_factor
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        progress = epoch / self.total_iters if epoch < self.total_iters else 1
        return self.start_factor + (self.end_factor - self.start_factor) * progress

    def get_lr(self) -> list[Rate]:
        if self.last_epoch == 0:
            return self._scaled(self._factor(0))
        if self._is_initial or self.last_epoch > self.total_iters:
            return self._rates()
        return self._scaled(self._factor(self.last_epoch) / self._factor(self.last_epoch - 1))

    def _get_closed_form_lr(self) -> list[Rate]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


class PolynomialLR(LRScheduler):
    """Scales the rate by (1 - epoch / total_iters) ** power, until that is zero."""

    _is_recursive = True

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters = total_iters
        self.power = power
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        left = self.total_iters - self.last_epoch
        return self._scaled(
            1 if self._is_initial or left < 0 else (left / (left + 1)) ** self.power
        )

    def _get_closed_form_lr(self) -> list[Rate]:
        left = max(1 - self.last_epoch / self.total_iters, 0)
        return [base * left**self.power for base in self.base_lrs]


class CosineAnnealingLR(LRScheduler):
    """Follows a cosine from the initial rate down to `eta_min` at epoch `T_max`, and back up."""

    _is_recursive = True

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max = T_max
        self.eta_min = eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2

    def get_lr(self) -> list[Rate]:
        if self._is_initial:
            return self._rates()
        if self._step_count == 1 and self.last_epoch > 0:
            return self._get_closed_form_lr()
        floor, now = self.eta_min, self._height(self.last_epoch)
        # At the bottom the height is zero, so the way up can't be a ratio.
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:
            pairs = zip(self._rates(), self.base_lrs, strict=False)
            return [rate + (base - floor) * now for rate, base in pairs]
        ratio = now / self._height(self.last_epoch - 1)
        return [floor + (rate - floor) * ratio for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Rate]:
        floor, now = self.eta_min, self._height(self.last_epoch)
        return [floor + (base - floor) * now for base in self.base_lrs]


class _Combination(LRScheduler):
    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        name = type(self).__name__
        for index, scheduler in enumerate(schedulers):
            if not isinstance(scheduler, LRScheduler):
                raise TypeError(f"{name}: item {index} is a {type(scheduler).__name__}")
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError(f"{name}: ReduceLROnPlateau needs a metric, so step it yourself")
            if scheduler.optimizer is not optimizer:
                raise ValueError(f"{name}: scheduler {index} drives another optimizer")
        self.optimizer = optimizer
        self._schedulers = list(schedulers)

    def _parts(self) -> list[LRScheduler]:
        return [part for each in self._schedulers for part in (each, *each._parts())]

    def _base_rates(self) -> list[float]:
        return self._schedulers[0]._base_rates()

    def _reset_rates(self) -> None:
        for group in self.optimizer.param_groups:
            set_rate(group, group["initial_lr"])

    def step(self, epoch: int | None = None) -> None:
        self._update_lr(epoch)

    def state_dict(self) -> dict[str, Any]:
        inner = [scheduler.state_dict() for scheduler in self._schedulers]
        return super().state_dict() | {"_schedulers": inner}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class ChainedScheduler(_Combination):
    """Steps all of `schedulers` in turn, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        if not schedulers:
            raise ValueError("ChainedScheduler: got no schedulers")
        super().__init__(optimizer or schedulers[0].optimizer, schedulers)
        self._last_lr = self._rates()

    def _initial_step(self) -> None:
        for scheduler in self._schedulers:
            scheduler._initial_step()
        self._last_lr = self._rates()

    def _start_again(self) -> None:
        for scheduler in self._schedulers:
            scheduler._start_again()
        self._last_lr = self._rates()

    def _update_lr(self, epoch: int | None = None) -> None:
        if epoch is not None:
            # The schedules' factors are known only together, step by step.
            self._reset_rates()
            self._start_again()
        for _ in range(1 if epoch is None else epoch):
            for scheduler in self._schedulers:
                scheduler.step()
        self._last_lr = self._rates()


class SequentialLR(_Combination):
    """Runs `schedulers` one after another, starting the next at each epoch in `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        if len(schedulers) != len(milestones) + 1:
            raise ValueError(
                f"SequentialLR: {len(milestones)} milestones need {len(milestones) + 1} "
                f"schedulers, but got {len(schedulers)}"
            )
        super().__init__(optimizer, schedulers)
        self._milestones = list(milestones)
        with setting_up(optimizer) as set_up:
            if last_epoch >= 0:
                self.last_epoch = last_epoch + 1
                set_up.resume(self, keeps_other_rates=False)
                return
            # Every scheduler took its first step when it was made. Only one's should count.
            self._reset_rates()
            for part in self._parts():
                if not isinstance(part, ChainedScheduler):
                    part.last_epoch -= 1
            self.last_epoch = last_epoch
            self._initial_step()

    def _initial_step(self) -> None:
        self.last_epoch += 1
        # A schedule whose successor starts at epoch 0 never runs.
        first = self._schedulers[bisect_right(self._milestones, 0)]
        first._initial_step()
        self._last_lr = first.get_last_lr()

    def _start_again(self) -> None:
        for scheduler in self._schedulers:
            scheduler._start_again()
        self._reset_rates()
        self.last_epoch = 0
        first = self._schedulers[bisect_right(self._milestones, 0)]
        first._start_again()
        self._last_lr = first.get_last_lr()

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        index = bisect_right(self._milestones, self.last_epoch)
        scheduler = self._schedulers[index]
        elapsed = self.last_epoch - (self._milestones[index - 1] if index else 0)
        if epoch is not None or (index and elapsed == 0):
            scheduler._update_lr(elapsed)
        else:
            scheduler.step()
        self._last_lr = scheduler.get_last_lr()
