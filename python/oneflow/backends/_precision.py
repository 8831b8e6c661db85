"""The `fp32_precision` switches: a tree in which a level set to "none" follows the one above."""

from __future__ import annotations

from oneflow._C import _settings


class Level:
    __slots__ = ("_above", "_own")

    def __init__(self, above: Level | None, own: str = "none") -> None:
        self._above = above
        self._own = own

    @property
    def fp32_precision(self) -> str:
        """Whether float32 products may use "tf32", or must be "ieee"."""
        return self._above.fp32_precision if self._above and self._own == "none" else self._own

    @fp32_precision.setter
    def fp32_precision(self, value: str) -> None:
        if value not in ("ieee", "tf32", "none"):
            raise RuntimeError(f"fp32_precision must be 'ieee', 'tf32' or 'none', not {value!r}")
        self._own = value
        _settings.matmul_allow_tf32 = matmul.fp32_precision == "tf32"
        # The core has one switch for both, so the more exact choice holds.
        _settings.conv_allow_tf32 = conv.fp32_precision == rnn.fp32_precision == "tf32"


class Follows:
    """A level's `fp32_precision` as an attribute of something else."""

    def __init__(self, level: Level) -> None:
        self._level = level

    def __get__(self, owner: object, owner_type: object = None) -> str:
        return self._level.fp32_precision

    def __set__(self, owner: object, value: str) -> None:
        self._level.fp32_precision = value


class AllowsTf32:
    """The older switch, `allow_tf32`, which sets some levels."""

    def __init__(self, *levels: Level) -> None:
        self._levels = levels

    def __get__(self, owner: object, owner_type: object = None) -> bool:
        return all(level.fp32_precision == "tf32" for level in self._levels)

    def __set__(self, owner: object, value: bool) -> None:
        for level in self._levels:
            level.fp32_precision = "tf32" if value else "ieee"


everything = Level(None)
gpu = Level(everything)
matmul, conv, rnn = Level(gpu), Level(gpu, "tf32"), Level(gpu, "tf32")
