"""The Adam optimizer."""

from __future__ import annotations

from operator import itemgetter
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.optim._composed import check_betas, on_host
from oneflow.optim._skipping import Cohort, SkippingOptimizer
from oneflow.optim._undo import drop_state_if_failed
from oneflow.optim.optimizer import ParamsT, check_not_negative

# Options that older PyTorch state dicts lack.
_LATER_OPTIONS = {
    "amsgrad": False,
    "maximize": False,
    "foreach": None,
    "capturable": False,
    "differentiable": False,
    "fused": None,
    "decoupled_weight_decay": False,
}


class Adam(SkippingOptimizer):
    """Adam, as one instruction per parameter group.

    `foreach` and `fused` are speed hints with no effect. `capturable` and `differentiable` are
    refused.
    """

    _state_keys = ("step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        name = type(self).__name__
        check_not_negative(name, lr=lr, eps=eps, weight_decay=weight_decay)
        check_betas(name, betas)
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _check_group(self, group: dict[str, Any]) -> None:
        self._refuse(group, "capturable", "differentiable")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group.update(_LATER_OPTIONS | group)
            # A saved count may be a Python number, or a tensor on a GPU.
            for param in group["params"]:
                if "step" in (entry := self.state.get(param, {})):
                    entry["step"] = on_host(float(entry["step"]))

    def _gather(self, params: list[Tensor], moments: list[str]) -> list[list[Tensor]]:
        """Returns the step counts and each moment as lists, creating those that are missing."""
        # `map` keeps the loops over parameters out of the interpreter.
        states = list(map(self._unsettled_state.__getitem__, params))
        try:
            return [list(map(itemgetter(key), states)) for key in ("step", *moments)]
        except KeyError:
            for param, state in zip(params, states, strict=True):
                if "step" not in state:
                    state["step"] = on_host(0.0)
                for key in (key for key in moments if key not in state):
                    state[key] = _C.zeros_like(param)
                    drop_state_if_failed(self, param, state[key], [key])
        return self._gather(params, moments)

    def _submit_group(
        self, group: dict[str, Any], overflowed: Tensor | None = None, cohort: Cohort | None = None
    ) -> None:
        params, grads = _C.with_grads(cohort.params if cohort else group["params"])
        if not params:
            return
        moments = ["exp_avg", "exp_avg_sq"] + (["max_exp_avg_sq"] if group["amsgrad"] else [])
        steps, means, squares, *maxima = self._gather(params, moments)
        _C.adam_step(
            params,
            grads,
            means,
            squares,
            maxima[0] if maxima else [],
            steps,
            float(group["lr"]),
            float(group["betas"][0]),
            float(group["betas"][1]),
            float(group["eps"]),
            float(group["weight_decay"]),
            bool(group["decoupled_weight_decay"]),
            bool(group["maximize"]),
            overflowed,
            cohort.skipped if cohort else None,
        )
