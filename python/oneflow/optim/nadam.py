"""The NAdam optimizer."""

from __future__ import annotations

from oneflow._C import Tensor
from oneflow.optim._composed import ComposedOptimizer, Group, State, check_betas, on_host, zeros
from oneflow.optim.optimizer import ParamsT, check_not_negative


class NAdam(ComposedOptimizer):
    """Adam with Nesterov momentum, which warms up at a pace set by `momentum_decay`."""

    _on_host = ("step", "mu_product")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_not_negative(
            "NAdam", lr=lr, eps=eps, weight_decay=weight_decay, momentum_decay=momentum_decay
        )
        check_betas("NAdam", betas)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _new_state(self, param: Tensor, group: Group) -> State:
        return {"mu_product": on_host(1), **zeros(param, "exp_avg", "exp_avg_sq")}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> State:
        beta1, beta2 = map(float, group["betas"])
        step = state["step"].item()
        mean = state["exp_avg"].lerp(grad, 1 - beta1)
        square = state["exp_avg_sq"].lerp(grad * grad, 1 - beta2)
        mu, next_mu = (
            beta1 * (1 - 0.96 ** (t * group["momentum_decay"]) / 2) for t in (step, step + 1)
        )
        product = state["mu_product"].mul_(mu).item()
        ahead = (grad * ((1 - mu) / (1 - product))).add(
            mean, alpha=next_mu / (1 - product * next_mu)
        )
        root = (square / (1 - beta2**step)).sqrt() + group["eps"]
        return {
            "exp_avg": mean,
            "exp_avg_sq": square,
            "param": param.addcdiv(ahead, root, value=-group["lr"]),
        }
