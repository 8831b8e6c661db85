"""What the transform classes share."""

from typing import Any, TypeVar

from oneflow import _C
from oneflow.nn import Module

_Class = TypeVar("_Class", bound=type)

_take_rasters: set[type] = set()


def takes_rasters(cls: _Class) -> _Class:
    """Marks a class, but not its subclasses. See Note [Rasters]."""
    _take_rasters.add(cls)
    return cls


def may_be_given_raster(transform: Any) -> bool:
    return type(transform) in _take_rasters and not getattr(transform, "_may_have_hooks", False)


def draw(count: int) -> list[float]:
    """Uniform numbers in [0, 1), from the generator that `manual_seed` and the loader seed."""
    numbers: list[float] = _C.rand(count, dtype=_C.float64, device="cpu").tolist()
    return numbers


def between(low: float, high: float, fraction: float) -> float:
    return low + (high - low) * fraction


def settings_of(transform: object) -> str:
    shown = ((name, value) for name, value in vars(transform).items() if not name.startswith("_"))
    return ", ".join(f"{name}={value}" for name, value in shown if name != "training")


class Transform(Module):
    def extra_repr(self) -> str:
        return settings_of(self)


class PlainTransform:
    """One that is not a module in torchvision either, so a subclass need not call `__init__`."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({settings_of(self)})"
