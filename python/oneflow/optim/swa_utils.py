"""Averages of a model's weights over training: plain (SWA) or exponential (EMA)."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.autograd import no_grad
from oneflow.nn.modules.batchnorm import _BatchNorm
from oneflow.nn.modules.module import Module
from oneflow.optim._schedule import LRScheduler, Rate
from oneflow.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

# Of the average, the present value, and how many values the average holds.
_Average = Callable[[Tensor, Tensor, Any], Tensor]
_AverageAll = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def get_swa_avg_fn() -> _Average:
    """Gives all values equal weight."""
    return lambda mean, value, count: mean + (value - mean) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """Gives the average so far the weight `decay`."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must lie from 0 to 1, but is {decay}")
    return lambda mean, value, count: decay * mean + (1 - decay) * value


def _for_each(average: _Average) -> _AverageAll:
    def update(means: Sequence[Tensor], values: Sequence[Tensor], count: Any) -> None:
        with no_grad():
            for mean, value in zip(means, values, strict=True):
                mean.copy_(average(mean, value, count))

    return update


def get_swa_multi_avg_fn() -> _AverageAll:
    """As `get_swa_avg_fn`, for lists and in place."""
    return _for_each(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> _AverageAll:
    """As `get_ema_avg_fn`, for lists and in place."""
    return _for_each(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, as `module`, with averaged parameters; with `use_buffers`, buffers too."""

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _AverageAll | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise AssertionError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", _C.zeros((), dtype=_C.int64, device=device))
        self.avg_fn = avg_fn
        self.multi_avg_fn = multi_avg_fn
        self.use_buffers = use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Takes the model's present values into the average."""
        average = self.multi_avg_fn or _for_each(self.avg_fn or get_swa_avg_fn())
        is_first = not self.n_averaged
        with no_grad():
            for kind, is_averaged in (("parameters", True), ("buffers", self.use_buffers)):
                pairs = zip(getattr(self.module, kind)(), getattr(model, kind)(), strict=True)
                groups: dict[Any, list[tuple[Tensor, Tensor]]] = {}
                for mean, value in pairs:
                    if is_first or not is_averaged:
                        mean.copy_(value)
                    else:
                        pair = mean.detach(), value.to(mean.device)
                        groups.setdefault((mean.device, mean.dtype), []).append(pair)
                for (device, _), group in groups.items():
                    means, values = zip(*group, strict=True)
                    average(means, values, self.n_averaged.to(device))
            self.n_averaged.add_(1)


def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Sets each batch norm's running statistics to their means over the loader's batches."""
    momenta = {norm: norm.momentum for norm in model.modules() if isinstance(norm, _BatchNorm)}
    was_training = model.training
    try:
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        for batch in loader if momenta else ():
            input = batch[0] if isinstance(batch, list | tuple) else batch
            with no_grad():
                model(input if device is None else input.to(device))
    finally:
        model.train(was_training)
        for norm, momentum in momenta.items():
            norm.momentum = momentum


class SWALR(LRScheduler):
    """Moves each rate to `swa_lr` over `anneal_epochs`, along a cosine or a line, and holds it."""

    _is_recursive = True

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        groups = optimizer.param_groups
        rates = swa_lr if isinstance(swa_lr, Sequence) else [swa_lr] * len(groups)
        if len(rates) != len(groups):
            raise ValueError(f"SWALR: {len(rates)} rates for {len(groups)} groups")
        if (
            anneal_strategy not in ("cos", "linear")
            or not isinstance(anneal_epochs, int)
            or anneal_epochs < 0
        ):
            raise ValueError(
                f"SWALR: cannot anneal by {anneal_strategy!r} in {anneal_epochs} epochs"
            )
        for group, rate in zip(groups, rates, strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs = anneal_epochs
        self._anneal_strategy = anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _distance_left(self, steps: int) -> float:
        done = min(max(steps, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[Rate]:
        now, before = (self._distance_left(self._step_count - back) for back in (1, 2))
        kept = now / before if now else 0
        return [g["swa_lr"] + (g["lr"] - g["swa_lr"]) * kept for g in self.optimizer.param_groups]
