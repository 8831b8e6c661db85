"""A core setting as an attribute."""

from oneflow._C import _settings


class Setting:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, owner: object, owner_type: object = None) -> bool:
        return bool(getattr(_settings, self._name))

    def __set__(self, owner: object, value: bool) -> None:
        setattr(_settings, self._name, bool(value))
