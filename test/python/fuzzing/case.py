"""What the targets share: where a case gets its choices from, and what it reports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

CHOICE_BYTES = 24
USER_ERRORS = (RuntimeError, TypeError, ValueError, IndexError, OverflowError, MemoryError)


class Choices:
    """Reads decisions from bytes, so that a case can be drawn, written down and replayed."""

    def __init__(self, data: bytes):
        self.rest = int.from_bytes(data, "little")

    def below(self, limit: int) -> int:
        self.rest, chosen = divmod(self.rest, limit)
        return chosen

    def pick(self, options: Sequence):
        return options[self.below(len(options))]


class Finding(NamedTuple):
    kind: str
    case: str
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.case}\n    {self.detail}"
