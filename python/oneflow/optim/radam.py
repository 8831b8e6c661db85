"""The RAdam optimizer."""

from __future__ import annotations

import math

from oneflow._C import Tensor
from oneflow.optim._composed import ComposedOptimizer, Group, State, check_betas, zeros
from oneflow.optim.optimizer import ParamsT, check_not_negative


class RAdam(ComposedOptimizer):
    """Rectified Adam: plain momentum until the second moment rests on enough steps."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_not_negative("RAdam", lr=lr, eps=eps, weight_decay=weight_decay)
        check_betas("RAdam", betas)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "decoupled_weight_decay": decoupled_weight_decay,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _new_state(self, param: Tensor, group: Group) -> State:
        return zeros(param, "exp_avg", "exp_avg_sq")

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> State:
        beta1, beta2 = map(float, group["betas"])
        step = state["step"].item()
        mean = state["exp_avg"].lerp(grad, 1 - beta1)
        square = state["exp_avg_sq"].lerp(grad * grad, 1 - beta2)
        direction, lr = mean, group["lr"] / (1 - beta1**step)
        # The length of the simple moving average that the exponential one resembles, and its limit.
        filled, limit = 1 - beta2**step, 2 / (1 - beta2) - 1
        length = limit - 2 * step * beta2**step / filled
        if length > 5:
            now, at_last = ((n - 4) * (n - 2) / n for n in (length, limit))
            lr *= math.sqrt(filled * now / at_last)
            direction = mean / (square.sqrt() + group["eps"])
        return {"exp_avg": mean, "exp_avg_sq": square, "param": param.add(direction, alpha=-lr)}
