"""The Rprop optimizer."""

from __future__ import annotations

from oneflow import _C
from oneflow._C import Tensor
from oneflow.optim._composed import ComposedOptimizer, Group, State, zeros
from oneflow.optim.optimizer import ParamsT, check_not_negative


class Rprop(ComposedOptimizer):
    """Steps by the gradient's sign, with sizes that grow while the sign holds."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_not_negative("Rprop", lr=lr)
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: etas must be in (0, 1) and above 1, but are {etas}")
        defaults = {
            "lr": lr,
            "etas": etas,
            "step_sizes": step_sizes,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _new_state(self, param: Tensor, group: Group) -> State:
        return {**zeros(param, "prev"), "step_size": _C.full_like(param, group["lr"])}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> State:
        (shrink, grow), size = group["etas"], state["step_size"]
        agreement = grad * state["prev"]
        size = _C.where(agreement < 0, size * shrink, _C.where(agreement > 0, size * grow, size))
        size = size.clamp(*group["step_sizes"])
        grad = grad.masked_fill(agreement < 0, 0)
        return {"prev": grad, "step_size": size, "param": param - grad.sign() * size}
