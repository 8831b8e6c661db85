"""The schedule that follows a metric. `lr_scheduler` exports it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from oneflow.optim._resuming import set_rate
from oneflow.optim._schedule import LRScheduler
from oneflow.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once more than `patience` epochs have not improved a metric.

    An improvement beats the best value by `threshold`: a fraction of it, or an amount if
    `threshold_mode` is "abs". The `cooldown` epochs after a reduction do not count, and a
    reduction of at most `eps` is left out.
    """

    __module__ = "oneflow.optim.lr_scheduler"  # for pickles

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if factor >= 1:
            raise ValueError(f"ReduceLROnPlateau: factor must be below 1, but is {factor}")
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                f"ReduceLROnPlateau: {mode=} must be 'min' or 'max', and {threshold_mode=} 'rel' "
                "or 'abs'"
            )
        self._attach(optimizer)
        self.mode = mode
        self.factor = factor
        self.patience = patience
        self.threshold = threshold
        self.threshold_mode = threshold_mode
        self.cooldown = cooldown
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.eps = eps
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._rates()

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Takes the metric of the epoch that has ended."""
        value = float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if improved := self._improves(value):
            self.best = value
        self.num_bad_epochs = 0 if improved or self.in_cooldown else self.num_bad_epochs + 1
        self.cooldown_counter -= self.in_cooldown
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.num_bad_epochs, self.cooldown_counter = 0, self.cooldown
        self._last_lr = self._rates()

    def _reduce_lr(self, epoch: int) -> None:
        groups = self.optimizer.param_groups
        if len(self.min_lrs) != len(groups):
            if self.default_min_lr is None:
                raise RuntimeError(
                    f"ReduceLROnPlateau: there are now {len(groups)} parameter groups, but "
                    f"{len(self.min_lrs)} min_lrs; add to those"
                )
            self.min_lrs = [self.default_min_lr] * len(groups)
        for group, floor in zip(groups, self.min_lrs, strict=True):
            rate = float(group["lr"])
            if rate - (lower := max(rate * self.factor, floor)) > self.eps:
                set_rate(group, lower)
