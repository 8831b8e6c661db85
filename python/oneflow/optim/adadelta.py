"""The Adadelta optimizer."""

from __future__ import annotations

from oneflow._C import Tensor
from oneflow.optim._composed import ComposedOptimizer, Group, State, zeros
from oneflow.optim.optimizer import ParamsT, check_not_negative


class Adadelta(ComposedOptimizer):
    """Scales by the ratio of the running root mean squares of updates and of gradients."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_not_negative("Adadelta", lr=lr, eps=eps, weight_decay=weight_decay)
        if not 0 <= rho <= 1:
            raise ValueError(f"Adadelta: rho must be from 0 to 1, but is {rho}")
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "capturable": capturable,
            "foreach": foreach,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _new_state(self, param: Tensor, group: Group) -> State:
        return zeros(param, "square_avg", "acc_delta")

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> State:
        rate, eps = 1 - group["rho"], group["eps"]
        square = state["square_avg"].lerp(grad * grad, rate)
        delta = (state["acc_delta"] + eps).sqrt() / (square + eps).sqrt() * grad
        return {
            "square_avg": square,
            "acc_delta": state["acc_delta"].lerp(delta * delta, rate),
            "param": param.add(delta, alpha=-group["lr"]),
        }
