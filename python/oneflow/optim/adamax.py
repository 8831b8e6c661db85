"""The Adamax optimizer."""

from __future__ import annotations

from oneflow._C import Tensor
from oneflow.optim._composed import ComposedOptimizer, Group, State, check_betas, zeros
from oneflow.optim.optimizer import ParamsT, check_not_negative


class Adamax(ComposedOptimizer):
    """Adam with a decaying maximum of the gradient's magnitude in place of its second moment."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        check_not_negative("Adamax", lr=lr, eps=eps, weight_decay=weight_decay)
        check_betas("Adamax", betas)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _new_state(self, param: Tensor, group: Group) -> State:
        return zeros(param, "exp_avg", "exp_inf")

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> State:
        beta1, beta2 = map(float, group["betas"])
        mean = state["exp_avg"].lerp(grad, 1 - beta1)
        peak = (state["exp_inf"] * beta2).maximum(grad.abs() + group["eps"])
        lr = group["lr"] / (1 - beta1 ** state["step"].item())
        return {"exp_avg": mean, "exp_inf": peak, "param": param.addcdiv(mean, peak, value=-lr)}
