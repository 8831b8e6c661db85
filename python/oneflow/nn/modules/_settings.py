"""The `extra_repr` of layers that only list some of their attributes."""

from __future__ import annotations


def settings(layer: object, *names: str) -> str:
    return ", ".join(f"{name}={getattr(layer, name)}" for name in names)
