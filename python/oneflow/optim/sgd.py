"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Callable
from itertools import repeat
from types import NoneType
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.optim.optimizer import Optimizer, ParamsT, check_not_negative, evaluate

# Options that older PyTorch state dicts lack.
_LATER_OPTIONS = {
    "nesterov": False,
    "maximize": False,
    "foreach": None,
    "differentiable": False,
    "fused": None,
}


def _update(
    group: dict[str, Any],
    params: list[Tensor],
    grads: list[Tensor],
    buffers: list[Any],
    dampening: float,
) -> None:
    if params:
        lr, momentum, decay = float(group["lr"]), group["momentum"], float(group["weight_decay"])
        nesterov = bool(buffers and group["nesterov"])
        maximize = bool(group["maximize"])
        _C.sgd_step(params, grads, buffers, lr, momentum, dampening, decay, nesterov, maximize)


class SGD(Optimizer):
    """SGD with optional momentum, as one instruction per parameter group.

    `foreach` and `fused` are speed hints with no effect. `differentiable` is refused.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        check_not_negative("SGD", lr=lr, momentum=momentum, weight_decay=weight_decay)
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError(
                f"SGD: nesterov needs momentum and no dampening, but got {momentum=}, {dampening=}"
            )
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _check_group(self, group: dict[str, Any]) -> None:
        self._refuse(group, "differentiable")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group.update(_LATER_OPTIONS | group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = evaluate(closure)
        for group in self.param_groups:
            params, grads = _C.with_grads(group["params"])
            buffers: list[Any] = []
            if group["momentum"] != 0:
                # `map` keeps the loop over parameters out of the interpreter.
                states = map(self.state.__getitem__, params)
                buffers = list(map(dict.get, states, repeat("momentum_buffer")))
                if NoneType in map(type, buffers):
                    self._start_momentum(group, params, grads, buffers)
                    continue
            _update(group, params, grads, buffers, group["dampening"])
        return loss

    def _start_momentum(
        self, group: dict[str, Any], params: list[Tensor], grads: list[Tensor], buffers: list[Any]
    ) -> None:
        """Steps a group in which some parameters have no momentum yet."""
        new = [i for i, buffer in enumerate(buffers) if buffer is None]
        old = [i for i, buffer in enumerate(buffers) if buffer is not None]
        for i in new:
            buffers[i] = self.state[params[i]]["momentum_buffer"] = _C.zeros_like(params[i])
        # Momentum starts as the first gradient itself, which is an undampened update of zeros.
        for chosen, dampening in ((new, 0.0), (old, group["dampening"])):
            columns = [[column[i] for i in chosen] for column in (params, grads, buffers)]
            _update(group, columns[0], columns[1], columns[2], dampening)
