"""The ASGD optimizer."""

from __future__ import annotations

from oneflow._C import Tensor
from oneflow.optim._composed import ComposedOptimizer, Group, State, on_host, zeros
from oneflow.optim.optimizer import ParamsT, check_not_negative


class ASGD(ComposedOptimizer):
    """SGD with a decaying rate. The state's "ax" averages the parameter from step `t0` on."""

    _on_host = ("step", "eta", "mu")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        check_not_negative("ASGD", lr=lr, weight_decay=weight_decay)
        defaults = {
            "lr": lr,
            "lambd": lambd,
            "alpha": alpha,
            "t0": t0,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _new_state(self, param: Tensor, group: Group) -> State:
        return {"eta": on_host(group["lr"]), "mu": on_host(1), **zeros(param, "ax")}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> State:
        step, eta, mu = (state[key].item() for key in self._on_host)
        lr, lambd = group["lr"], group["lambd"]
        state["eta"].fill_(lr / (1 + lambd * lr * step) ** group["alpha"])
        state["mu"].fill_(1 / max(1, step - group["t0"]))
        moved = (param * (1 - lambd * eta)).add(grad, alpha=-eta)
        return {"ax": state["ax"].lerp(moved, mu), "param": moved}
