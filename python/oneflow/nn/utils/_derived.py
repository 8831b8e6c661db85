"""Weights that a forward pre-hook computes from other parameters."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from oneflow._C import Tensor
from oneflow.nn.parameter import Parameter

if TYPE_CHECKING:
    from oneflow.nn.modules.module import Module


class DerivedWeight:
    """The hook, which sets the module's attribute `name` before each call."""

    name: str
    # The endings of the names of what the weight is computed from.
    _sources: tuple[str, ...]

    def compute_weight(self, module: Module) -> Tensor:
        raise NotImplementedError

    def _final_weight(self, module: Module) -> Tensor:
        return self.compute_weight(module)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    def _parameter_of(self, module: Module) -> Tensor:
        weight: Tensor | None = module._parameters.get(self.name)
        if weight is None:
            raise RuntimeError(
                f"{type(self).__name__}: {type(module).__name__} has no parameter {self.name!r}, "
                "or it is normalised already"
            )
        return weight

    @classmethod
    def remove_from(cls, module: Module, name: str) -> None:
        for key, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                weight = hook._final_weight(module).detach()
                for ending in ("", *cls._sources):
                    delattr(module, name + ending)
                setattr(module, name, Parameter(weight))
                del module._forward_pre_hooks[key]
                return
        raise ValueError(f"{type(module).__name__} has no {cls.__name__} on {name!r}")
