"""Weight normalisation: a weight as a length times a direction."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from oneflow._C import Tensor
from oneflow._ops._composing import rounded_once
from oneflow._ops._forms import whole
from oneflow.nn.parameter import Parameter
from oneflow.nn.utils._derived import DerivedWeight

if TYPE_CHECKING:
    from oneflow.nn.modules.module import Module

_M = TypeVar("_M", bound="Module")


def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast. With -1, that of the whole."""
    pow = whole("norm_except_dim", "pow", pow)
    if dim == -1:
        return v.norm(pow)
    shape = [1] * v.ndim
    shape[dim] = v.shape[dim]
    return v.transpose(0, dim).reshape(shape[dim], -1).norm(pow, 1).reshape(shape)


def with_lengths(g: Tensor, v: Tensor, dim: int) -> Tensor:
    """The slices of `v` along `dim`, each scaled to its length in `g`."""
    return rounded_once(lambda g, v: v * (g / norm_except_dim(v, 2, dim)), g, v)


class WeightNorm(DerivedWeight):
    _sources = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        self.name = name
        self.dim = -1 if dim is None else dim

    def length(self, v: Tensor) -> Tensor:
        return norm_except_dim(v, 2, self.dim)

    def compute_weight(self, module: Module) -> Tensor:
        g: Tensor = getattr(module, f"{self.name}_g")
        v: Tensor = getattr(module, f"{self.name}_v")
        return with_lengths(g, v, self.dim)


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Replaces a parameter by `name_g`, the norm of each slice along `dim`, and `name_v`.

    With a `dim` of None or -1, there is one norm for the whole tensor.
    """
    hook = WeightNorm(name, dim)
    weight = hook._parameter_of(module).detach()
    length = hook.length(weight)
    delattr(module, name)
    module.register_parameter(f"{name}_g", Parameter(length))
    module.register_parameter(f"{name}_v", Parameter(weight))
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: _M, name: str = "weight") -> _M:
    """Makes the weight a parameter again, with its present value."""
    WeightNorm.remove_from(module, name)
    return module
