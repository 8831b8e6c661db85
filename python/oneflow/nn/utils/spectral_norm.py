"""Spectral normalisation: a weight divided by an estimate of its largest singular value."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from oneflow._C import Tensor
from oneflow.autograd import no_grad
from oneflow.nn._composed import normalize
from oneflow.nn.utils._derived import DerivedWeight

if TYPE_CHECKING:
    from oneflow.nn.modules.module import Module

_M = TypeVar("_M", bound="Module")


class SpectralNorm(DerivedWeight):
    _sources = ("_orig", "_u", "_v")

    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        if n_power_iterations <= 0:
            raise ValueError(f"spectral_norm: {n_power_iterations=} must be positive")
        self.name = name
        self.n_power_iterations = n_power_iterations
        self.dim = dim
        self.eps = eps

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def compute_weight(self, module: Module, do_power_iteration: bool = True) -> Tensor:
        sources: list[Tensor] = [getattr(module, self.name + ending) for ending in self._sources]
        weight, u, v = sources
        matrix = self.matrix(weight)
        with no_grad():
            for _ in range(
                self.n_power_iterations if module.training and do_power_iteration else 0
            ):
                v.copy_(normalize(matrix.t().mv(u), dim=0, eps=self.eps))
                u.copy_(normalize(matrix.mv(v), dim=0, eps=self.eps))
        # Copies, because another call may come before this one's backward pass.
        sigma: Tensor = u.clone().dot(matrix.mv(v.clone()))
        return weight / sigma

    def _final_weight(self, module: Module) -> Tensor:
        return self.compute_weight(module, do_power_iteration=False)


def spectral_norm(
    module: _M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _M:
    """Renames a parameter `name_orig`, and adds the singular vectors `name_u` and `name_v`.

    Each call in training refines them. `dim` is the weight's dimension of outputs: by default 1
    for transposed convolutions, and otherwise 0.
    """
    if dim is None:
        dim = int(getattr(module, "transposed", False))
    hook = SpectralNorm(name, n_power_iterations, dim, eps)
    weight = hook._parameter_of(module)
    sizes = hook.matrix(weight).shape
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)  # type: ignore[arg-type]
    setattr(module, name, weight.detach())
    for ending, size in zip(("_u", "_v"), sizes, strict=True):
        module.register_buffer(
            name + ending, normalize(weight.new_empty(size).normal_(), 2, 0, eps)
        )
    module.register_forward_pre_hook(hook)
    return module


def remove_spectral_norm(module: _M, name: str = "weight") -> _M:
    """Makes the weight a parameter again, with its normalised value."""
    SpectralNorm.remove_from(module, name)
    return module
