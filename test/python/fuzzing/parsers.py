"""Gives damaged input to each of our own parsers."""

from __future__ import annotations

import traceback
from random import Random

from . import files, messages
from .case import Finding
from .sandbox import announce

READERS = {reader.__name__: reader for reader in (*files.READERS, *messages.READERS)}


def names() -> list[str]:
    return list(READERS)


def check(name: str, data: bytes, device: str) -> Finding | None:
    announce(name, 5)
    try:
        READERS[name](Random(data))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{place.filename.rpartition('/')[2]}:{place.lineno}"
        return Finding("unclear error", name, f"{where}: {error!r}"[:300])
    return None
