"""Iterating over the user's objects as a `for` loop does."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

_T = TypeVar("_T")


def one_pass(iterable: Iterable[_T]) -> Iterator[_T]:
    """Calls `__iter__` once, and `__next__` until that first raises StopIteration.

    An object that is its own iterator may rewind in either, so it must not be given to `islice`, or
    asked again after its end. Unlike a generator, the result can go on after an error.
    """
    return itertools.chain(map(next, itertools.repeat(iter(iterable))))
