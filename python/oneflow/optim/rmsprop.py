"""The RMSprop optimizer."""

from __future__ import annotations

from oneflow._C import Tensor
from oneflow.optim._composed import ComposedOptimizer, Group, State, zeros
from oneflow.optim.optimizer import ParamsT, check_not_negative


class RMSprop(ComposedOptimizer):
    """Divides by the root of a running mean of squared gradients, or of their variance."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_not_negative(
            "RMSprop", lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum
        )
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _new_state(self, param: Tensor, group: Group) -> State:
        wanted = {
            "square_avg": True,
            "momentum_buffer": group["momentum"],
            "grad_avg": group["centered"],
        }
        return zeros(param, *(key for key in wanted if wanted[key]))

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> State:
        rate = 1 - group["alpha"]
        spread = state["square_avg"].lerp(grad * grad, rate)
        new = {"square_avg": spread}
        if group["centered"]:
            mean = new["grad_avg"] = state["grad_avg"].lerp(grad, rate)
            spread = spread - mean * mean
        direction = grad / (spread.sqrt() + group["eps"])
        if group["momentum"]:
            direction = direction.add(state["momentum_buffer"], alpha=group["momentum"])
            new["momentum_buffer"] = direction
        return new | {"param": param.add(direction, alpha=-group["lr"])}
