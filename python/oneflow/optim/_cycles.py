"""Schedules that rise as well as fall. `lr_scheduler` exports them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from oneflow.optim._resuming import set_rate
from oneflow.optim._schedule import LRScheduler, Rate, saved_callable
from oneflow.optim.optimizer import Optimizer

PerGroup = float | Sequence[float]


def _linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls along a cosine to `eta_min` in `T_0` epochs, and restarts `T_mult` times as slowly."""

    __module__ = "oneflow.optim.lr_scheduler"  # for pickles

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        if not all(isinstance(value, int) and value > 0 for value in (T_0, T_mult)):
            raise ValueError(
                f"CosineAnnealingWarmRestarts: {T_0=} and {T_mult=} must be positive integers"
            )
        self.T_0 = self.T_i = T_0
        self.T_mult = T_mult
        self.eta_min = eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Moves to the next epoch, or to `epoch`, which may be a fraction."""
        if epoch is None and self._is_initial:
            epoch = self.last_epoch + 1
        if epoch is None and self.last_epoch >= 0:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur %= self.T_i
                self.T_i *= self.T_mult
        elif (epoch := epoch or 0) < 0:
            raise ValueError(f"CosineAnnealingWarmRestarts: {epoch=} must not be negative")
        else:
            self.T_i, self.T_cur = self.T_0, epoch % self.T_0 if self.T_mult == 1 else epoch
            while self.T_cur >= self.T_i:
                self.T_cur -= self.T_i
                self.T_i *= self.T_mult
        self._update_lr(math.floor(epoch))


class _WithMomentum(LRScheduler):
    """Can also drive the optimizer's momentum, or its first beta, against the rate."""

    def _start_momentum(self, low: PerGroup, high: PerGroup, fresh: bool) -> None:
        self.use_beta1 = "betas" in self.optimizer.defaults
        if not self.use_beta1 and "momentum" not in self.optimizer.defaults:
            raise ValueError(
                f"{type(self).__name__}: {type(self.optimizer).__name__} has no momentum or betas; "
                "pass cycle_momentum=False"
            )
        if fresh:
            self._store("max_momentum", self._per_group("max_momentum", high))
            self._store("base_momentum", self._per_group("base_momentum", low))

    def _store(self, key: str, values: Sequence[float]) -> None:
        for group, value in zip(self.optimizer.param_groups, values, strict=True):
            group[key] = value

    def _set_momentum(self, group: dict[str, Any], value: float) -> None:
        if self.use_beta1:
            group["betas"] = (value, *group["betas"][1:])
        else:
            group["momentum"] = value


class CyclicLR(_WithMomentum):
    """Goes from `base_lr` to `max_lr` and back in straight lines, again and again.

    The mode "triangular2" halves the height each cycle, and "exp_range" multiplies it by `gamma`
    each step. `scale_fn` overrides both: it maps the cycle's number, from 1, or else the step's
    (`scale_mode="iterations"`) to the height's factor.
    """

    __module__ = "oneflow.optim.lr_scheduler"  # for pickles

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None:
            if mode not in (modes := ("triangular", "triangular2", "exp_range")):
                raise ValueError(f"CyclicLR: {mode=} must be one of {modes}, or give a scale_fn")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self._attach(optimizer)
        base_lrs = self._per_group("base_lr", base_lr)
        self.max_lrs = self._per_group("max_lr", max_lr)
        down = step_size_up if step_size_down is None else step_size_down
        self.total_size = float(step_size_up + down)
        self.step_ratio = step_size_up / self.total_size
        self.mode = mode
        self.gamma = gamma
        self._scale_fn_custom = scale_fn
        self.scale_mode = scale_mode
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self._start_momentum(base_momentum, max_momentum, fresh=True)
            self.base_momentums = self._per_group("base_momentum", base_momentum)
            self.max_momentums = self._per_group("max_momentum", max_momentum)
        if last_epoch == -1:
            for group, rate in zip(optimizer.param_groups, base_lrs, strict=True):
                set_rate(group, rate)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    def scale_fn(self, x: float) -> float:
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "triangular":
            return 1.0
        return float(self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1))

    def get_lr(self) -> list[Rate]:
        cycles, phase = divmod(self.last_epoch / self.total_size, 1)
        peak = self.step_ratio
        height = phase / peak if phase <= peak else (1 - phase) / (1 - peak)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            groups = self.optimizer.param_groups
            for group, high, low in zip(
                groups, self.max_momentums, self.base_momentums, strict=False
            ):
                self._set_momentum(group, _linear(high, low, height))
        pairs = zip(self.base_lrs, self.max_lrs, strict=True)
        return [_linear(low, high, height) for low, high in pairs]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": saved_callable(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})
        if attributes := state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(attributes)


def _phase(end_step: float, start_lr: str, end_lr: str) -> dict[str, Any]:
    """Names the group's entries between which the rate and the momentum move."""
    start, end = (
        "base_momentum" if lr == "max_lr" else "max_momentum" for lr in (start_lr, end_lr)
    )
    rates = {"end_step": end_step, "start_lr": start_lr, "end_lr": end_lr}
    return rates | {"start_momentum": start, "end_momentum": end}


class OneCycleLR(_WithMomentum):
    """Rises from `max_lr / div_factor` to `max_lr` in the first `pct_start` of the steps.

    It then falls to the first rate over `final_div_factor`; with `three_phase`, by way of the
    first rate, which it reaches as quickly as it rose. Step it after every batch.
    """

    __module__ = "oneflow.optim.lr_scheduler"  # for pickles

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(count, int) and count > 0 for count in counts):
            raise ValueError(
                f"OneCycleLR: {total_steps=}, or else {epochs=} and {steps_per_epoch=}, must be "
                "positive integers"
            )
        if not 0 <= pct_start <= 1:
            raise ValueError(f"OneCycleLR: pct_start must be from 0 to 1, but is {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"OneCycleLR: {anneal_strategy=} must be 'cos' or 'linear'")
        self._attach(optimizer)
        self.total_steps: int = math.prod(counts)
        rise = pct_start * self.total_steps - 1
        self._schedule_phases = [_phase(rise, "initial_lr", "max_lr")]
        if three_phase:
            self._schedule_phases.append(_phase(2 * rise, "max_lr", "initial_lr"))
        before_last = self._schedule_phases[-1]["end_lr"]
        self._schedule_phases.append(_phase(self.total_steps - 1, before_last, "min_lr"))
        self._anneal_func_type = anneal_strategy
        peaks = self._per_group("max_lr", max_lr)
        if last_epoch == -1:
            self._store("initial_lr", [peak / div_factor for peak in peaks])
            self._store("max_lr", peaks)
            for group in optimizer.param_groups:
                set_rate(group, group["initial_lr"])
            self._store("min_lr", [peak / div_factor / final_div_factor for peak in peaks])
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self._start_momentum(base_momentum, max_momentum, fresh=last_epoch == -1)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"OneCycleLR: stepped {self.last_epoch} times, but total_steps={self.total_steps}"
            )
        start, (phase, *later) = 0.0, self._schedule_phases
        while later and self.last_epoch > phase["end_step"]:
            start, phase = phase["end_step"], later.pop(0)
        length = phase["end_step"] - start
        progress = (self.last_epoch - start) / length if length else 1
        curve = _cosine if self._anneal_func_type == "cos" else _linear

        def value(group: dict[str, Any], kind: str) -> float:
            return curve(group[phase[f"start_{kind}"]], group[phase[f"end_{kind}"]], progress)

        if self.cycle_momentum:
            for group in self.optimizer.param_groups:
                self._set_momentum(group, value(group, "momentum"))
        return [value(group, "lr") for group in self.optimizer.param_groups]
