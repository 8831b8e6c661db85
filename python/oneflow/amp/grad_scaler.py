"""Loss scaling, which keeps small float16 gradients from becoming zero."""

import warnings
from collections.abc import Iterable
from itertools import chain
from operator import attrgetter
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.optim._skipping import SkippingOptimizer
from oneflow.optim.optimizer import Optimizer


class GradScaler:
    """Multiplies the loss by a scale, divides the gradients by it, and skips steps that overflow.

    The scale is multiplied by `backoff_factor` after an overflow, and by `growth_factor` after
    `growth_interval` steps without one. With SGD, Adam and AdamW nothing waits for the device.
    """

    # What `_C._late_error_epoch` was at the last unscaling, or -1 if a step has raised since.
    _error_epoch = -1

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._device = _C.device(device).type
        if enabled and self._device == "cuda" and _C._cuda_device_count() == 0:
            warnings.warn("GradScaler: CUDA is not available. Disabling the scaler.", stacklevel=2)
            enabled = False
        if enabled and not (growth_factor > 1 > backoff_factor):
            raise AssertionError(
                "GradScaler: the growth factor must be above 1 and the backoff factor below 1, but "
                f"they are {growth_factor} and {backoff_factor}"
            )
        self._enabled = enabled
        self._growth_factor = growth_factor
        self._backoff_factor = backoff_factor
        self._growth_interval = growth_interval
        # The first loss decides the device of the two tensors. The numbers serve until then.
        self._init_scale = init_scale
        self._init_growth_tracker = 0
        self._scale: Tensor | None = None
        self._growth_tracker: Tensor | None = None
        # Since the last update, by the optimizer's id: its flag, or None if it had no gradients.
        self._overflowed: dict[int, Tensor | None] = {}
        self._stepped: set[int] = set()

    def _tensors(self, method: str) -> tuple[Tensor, Tensor]:
        if self._scale is None or self._growth_tracker is None:
            raise AssertionError(
                f"GradScaler.{method}: nothing has been scaled. Call scaler.scale(loss).backward()"
            )
        return self._scale, self._growth_tracker

    def _make_tensors(self, device: _C.device) -> Tensor:
        """Returns the scale."""
        if self._scale is None:
            self._scale = _C.full((), self._init_scale, dtype=_C.float32, device=device)
            self._growth_tracker = _C.full(
                (), self._init_growth_tracker, dtype=_C.int32, device=device
            )
        return self._scale

    def scale(self, outputs: Any) -> Any:
        """Returns a tensor, or each of an iterable of them, multiplied by the scale."""
        if not self._enabled:
            return outputs
        if self._overflowed and self._error_epoch != _C._late_error_epoch():
            # An error cut the last iteration short, and the new gradients must be unscaled again.
            self._end_iteration()
        if isinstance(outputs, Tensor):
            # For a global tensor too, each rank keeps the scale as a local one.
            device = _C.device(outputs.device)
            return outputs * self._make_tensors(device).to(device)
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(
                "GradScaler.scale: outputs must be a Tensor or an iterable of Tensors, not "
                f"{type(outputs).__name__}"
            )
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the optimizer's gradients by the scale. `step` does so if this is not called."""
        if not self._enabled:
            return
        scale, _ = self._tensors("unscale_")
        if id(optimizer) in self._stepped:
            raise RuntimeError("GradScaler: unscale_() is being called after step()")
        if id(optimizer) in self._overflowed:
            raise RuntimeError(
                "GradScaler: unscale_() has already been called on this optimizer since update()"
            )
        _, grads = _C.with_grads(chain(*(group["params"] for group in optimizer.param_groups)))
        if _C.float16 in map(attrgetter("dtype"), grads):
            raise ValueError(
                "GradScaler: Attempting to unscale FP16 gradients, which would lose the small "
                "ones. Keep the parameters in float32, and let autocast cast them"
            )
        overflowed = _C.zeros_like(scale)
        _C.scale_many(grads, scale.double().reciprocal_().float(), overflowed)
        self._overflowed[id(optimizer)] = overflowed if grads else None
        self._error_epoch = _C._late_error_epoch()

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Calls `optimizer.step(*args, **kwargs)`, unless a gradient is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler: Closure use is not supported with loss scaling")
        self._tensors("step")
        if id(optimizer) in self._stepped:
            raise RuntimeError("GradScaler: step() has already been called since the last update()")
        if id(optimizer) not in self._overflowed:
            self.unscale_(optimizer)
        overflowed = self._overflowed[id(optimizer)]
        if overflowed is None:
            raise AssertionError(
                "GradScaler.step: No inf checks were recorded, because none of the optimizer's "
                "parameters has a gradient"
            )
        result = None
        is_plain = not (args or kwargs)
        try:
            if isinstance(optimizer, SkippingOptimizer) and is_plain and optimizer._can_skip():
                optimizer._step_unless(overflowed)
            elif not overflowed.item():
                result = optimizer.step(*args, **kwargs)
        except BaseException:
            self._error_epoch = -1
            raise
        self._stepped.add(id(optimizer))
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Ends an iteration: adjusts the scale by what the steps met, or sets it to `new_scale`."""
        if not self._enabled:
            return
        scale, tracker = self._tensors("update")
        if new_scale is None:
            self._adjust(scale, tracker)
        elif not isinstance(new_scale, Tensor):
            scale.fill_(new_scale)
        elif new_scale.device.type != self._device or new_scale.numel() != 1:
            raise AssertionError(
                f"GradScaler.update: new_scale must be a number or 1 element on {self._device}, "
                f"but has shape {list(new_scale.shape)} on {new_scale.device}"
            )
        elif new_scale.requires_grad:
            raise AssertionError("GradScaler.update: new_scale must not require grad")
        else:
            scale.copy_(new_scale.reshape(()))
        self._end_iteration()

    def _end_iteration(self) -> None:
        self._overflowed.clear()
        self._stepped.clear()

    def _adjust(self, scale: Tensor, tracker: Tensor) -> None:
        flags = [flag for flag in self._overflowed.values() if flag is not None]
        if not flags:
            raise AssertionError(
                "GradScaler.update: No inf checks were recorded. Call step(optimizer) first"
            )
        overflowed = sum(flags[1:], flags[0]).bool()
        streak = tracker + 1
        grows = streak == self._growth_interval
        exact = scale.double()
        grown = (exact * self._growth_factor).float()
        kept = _C.where(grows & grown.isfinite(), grown, scale)
        # In place, so that a late error leaves the old values.
        scale.copy_(_C.where(overflowed, (exact * self._backoff_factor).float(), kept))
        tracker.copy_(_C.where(overflowed | grows, 0, streak))

    def get_scale(self) -> float:
        """The scale, or 1 if scaling is disabled. This waits for the last `update`."""
        if not self._enabled:
            return 1.0
        return self._init_scale if self._scale is None else self._scale.item()

    def _get_growth_tracker(self) -> int:
        tracker = self._growth_tracker
        return self._init_growth_tracker if tracker is None else int(tracker)

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def is_enabled(self) -> bool:
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """The scale, the settings and the steps since the scale changed. Empty if disabled."""
        if not self._enabled:
            return {}
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": self._get_growth_tracker(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes what `state_dict` returned. A disabled scaler ignores it."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError(
                "GradScaler.load_state_dict: the state dict is empty, as a disabled scaler's is"
            )
        keys = "scale", "_growth_tracker", "growth_factor", "backoff_factor", "growth_interval"
        scale, streak, growth, backoff, interval = (state_dict[key] for key in keys)
        if self._scale is not None and self._growth_tracker is not None:
            self._scale.fill_(scale)
            self._growth_tracker.fill_(streak)
        self._init_scale, self._init_growth_tracker = scale, streak
        self._growth_factor, self._backoff_factor, self._growth_interval = growth, backoff, interval

    def __getstate__(self) -> dict[str, Any]:
        if self._overflowed:
            raise AssertionError("a GradScaler can be pickled only between update() and unscale_()")
        return vars(self) | {
            "_init_scale": self._init_scale if self._scale is None else self.get_scale(),
            "_init_growth_tracker": self._get_growth_tracker(),
            "_scale": None,
            "_growth_tracker": None,
            "_overflowed": {},
            "_stepped": set(),
        }


class StaticGradScaler(GradScaler):
    """A `GradScaler` for any device, whose scale never changes."""

    def __init__(self, scale_factor: float) -> None:
        if not 0 < scale_factor < float("inf"):
            raise ValueError(f"StaticGradScaler: the scale must be positive, but is {scale_factor}")
        super().__init__("cpu", scale_factor)

    def _adjust(self, scale: Tensor, tracker: Tensor) -> None:
        pass
