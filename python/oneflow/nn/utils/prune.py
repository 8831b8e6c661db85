"""Pruning: a tensor `name` becomes the parameter `name_orig` times the buffer `name_mask`.

An `amount` is a count if it is an int, and otherwise a fraction. It is taken of what is left.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import Any, Self, TypeVar

from oneflow import _C
from oneflow._C import Tensor
from oneflow.nn.modules.module import Module

_M = TypeVar("_M", bound=Module)


class BasePruningMethod:
    """Subclasses define `compute_mask`. It is also the hook that applies the mask before a call."""

    # "unstructured" sees the elements that are left, "structured" the slices along its `dim` that
    # are left, and "global" the whole tensor.
    PRUNING_TYPE: str
    _tensor_name: str
    dim: int

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask` with more zeros, chosen by the scores `t`."""
        raise NotImplementedError(f"{type(self).__name__} does not define compute_mask")

    def apply_mask(self, module: Module) -> Tensor:
        """The pruned tensor."""
        original: Tensor = getattr(module, f"{self._tensor_name}_orig")
        return original.mul(getattr(module, f"{self._tensor_name}_mask").to(original.dtype))

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    def _narrow(self, scores: Tensor, mask: Tensor) -> Tensor:
        """A copy of `mask`, with this method applied to the part that it has not yet pruned."""
        left: Any = ... if self.PRUNING_TYPE == "global" else mask == 1
        if self.PRUNING_TYPE == "structured":
            kept = _slices(mask, self.dim).ne(0).any(1)
            left = (*[slice(None)] * (self.dim % mask.ndim), kept)
        result = mask.clone()
        result[left] = self.compute_mask(scores[left], mask[left]).to(mask.dtype)
        return result

    def prune(
        self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None
    ) -> Tensor:
        """A pruned copy of a tensor that belongs to no module."""
        mask = _C.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(t if importance_scores is None else importance_scores, mask)

    @classmethod
    def apply(
        cls,
        module: Module,
        name: str,
        *args: Any,
        importance_scores: Tensor | None = None,
        **kwargs: Any,
    ) -> Self:
        """Prunes a parameter, or prunes it further. The scores are its own values by default."""
        method, tensor, earlier = (
            cls(*args, **kwargs),
            getattr(module, name),
            _hook_of(module, name),
        )
        method._tensor_name = name
        scores = tensor if importance_scores is None else importance_scores
        if scores.shape != tensor.shape:
            raise AssertionError(
                f"prune: scores of shape {list(scores.shape)} for {list(tensor.shape)}"
            )
        if earlier is not None:
            mask = method._narrow(scores.detach(), getattr(module, f"{name}_mask"))
        else:
            mask = method.compute_mask(scores.detach(), _C.ones_like(tensor))
            module.register_parameter(f"{name}_orig", tensor)
            delattr(module, name)
            module.register_forward_pre_hook(method)
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        return method

    def remove(self, module: Module) -> None:
        """Makes it a plain parameter again, which keeps its zeros."""
        name = self._tensor_name
        parameter = getattr(module, f"{name}_orig")
        parameter.data = self.apply_mask(module).detach()
        for ending in ("", "_orig", "_mask"):
            delattr(module, name + ending)
        setattr(module, name, parameter)


def _hooks(module: Module) -> Iterator[tuple[int, BasePruningMethod]]:
    hooks = vars(module).get("_forward_pre_hooks", {}).items()
    return ((key, hook) for key, hook in hooks if isinstance(hook, BasePruningMethod))


def _hook_of(module: Module, name: str) -> int | None:
    return next((key for key, hook in _hooks(module) if hook._tensor_name == name), None)


def _slices(tensor: Tensor, dim: int) -> Tensor:
    if tensor.ndim < 2:
        raise ValueError(f"structured pruning needs a matrix or more, but got {list(tensor.shape)}")
    return tensor.movedim(dim, 0).flatten(1)


class Identity(BasePruningMethod):
    """Prunes nothing."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != t.shape:
            raise AssertionError(
                f"prune: a mask of shape {list(self.mask.shape)} for {list(t.shape)}"
            )
        return default_mask * self.mask.to(default_mask.dtype)


class L1Unstructured(BasePruningMethod):
    """Prunes the smallest elements."""

    PRUNING_TYPE = "unstructured"
    amount: Any

    def __init__(self, amount: float) -> None:
        if not isinstance(amount, Real):
            raise TypeError(f"prune: amount must be a number, not {type(amount).__name__}")
        if not 0 <= amount <= (math.inf if isinstance(amount, Integral) else 1):
            raise ValueError(f"prune: {amount} is neither a count nor a fraction")
        self.amount = amount

    def _survivors(self, sizes: Tensor) -> Tensor:
        count = (
            int(self.amount)
            if isinstance(self.amount, Integral)
            else round(self.amount * len(sizes))
        )
        if count > len(sizes):
            raise ValueError(f"prune: cannot take {count} of {len(sizes)}")
        return _C.ones_like(sizes).index_fill(0, sizes.topk(count, largest=False)[1], 0)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * self._survivors(t.abs().flatten()).view(t.shape)


class RandomUnstructured(L1Unstructured):
    """Prunes elements at random."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return super().compute_mask(_C.rand_like(t), default_mask)


class LnStructured(L1Unstructured):
    """Prunes the slices along `dim` with the smallest `n`-norms."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        super().__init__(amount)
        self.n = n
        self.dim = dim

    def _sizes(self, slices: Tensor) -> Tensor:
        return slices.norm(self.n, 1)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        kept = self._survivors(self._sizes(_slices(t, self.dim)))
        return default_mask * kept[:, *[None] * (t.ndim - 1)].movedim(0, self.dim)


class RandomStructured(LnStructured):
    """Prunes slices along `dim` at random."""

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount, None, dim)

    def _sizes(self, slices: Tensor) -> Tensor:
        return _C.rand_like(slices[:, 0])


def identity(module: _M, name: str) -> _M:
    """Gives a parameter a mask of ones."""
    Identity.apply(module, name)
    return module


def custom_from_mask(module: _M, name: str, mask: Tensor) -> _M:
    """Prunes a parameter where `mask` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def l1_unstructured(
    module: _M, name: str, amount: float, importance_scores: Tensor | None = None
) -> _M:
    """Prunes a parameter's smallest elements."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_unstructured(module: _M, name: str, amount: float) -> _M:
    """Prunes a parameter's elements at random."""
    RandomUnstructured.apply(module, name, amount)
    return module


def ln_structured(
    module: _M, name: str, amount: float, n: Any, dim: int, importance_scores: Tensor | None = None
) -> _M:
    """Prunes a parameter's slices along `dim` with the smallest `n`-norms."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def random_structured(module: _M, name: str, amount: float, dim: int) -> _M:
    """Prunes a parameter's slices along `dim` at random."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: dict[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prunes several parameters, each given as a module and a name, as if they were one."""
    if (method := pruning_method(**kwargs)).PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: {pruning_method.__name__} is not unstructured")
    tensors = {place: getattr(*place).detach() for place in parameters}
    scores = _C.cat([(importance_scores or {}).get(p, t).flatten() for p, t in tensors.items()])
    masks = [getattr(m, f"{name}_mask", _C.ones_like(t)) for (m, name), t in tensors.items()]
    whole = method._narrow(scores, _C.cat([mask.flatten() for mask in masks]))
    for (place, tensor), part in zip(
        tensors.items(), whole.split([m.numel() for m in masks]), strict=True
    ):
        custom_from_mask(*place, part.view(tensor.shape))


def remove(module: _M, name: str) -> _M:
    """Makes a pruned tensor a plain parameter again, which keeps its zeros."""
    if (key := _hook_of(module, name)) is None:
        raise ValueError(f"prune.remove: {name!r} of {type(module).__name__} is not pruned")
    module._forward_pre_hooks.pop(key).remove(module)
    return module


def is_pruned(module: Module) -> bool:
    """Whether any tensor of the module or of those inside it is pruned."""
    return any(True for inner in module.modules() for _ in _hooks(inner))
