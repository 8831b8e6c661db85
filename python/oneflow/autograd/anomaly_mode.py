"""Finding the op whose gradient first holds a NaN."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from oneflow._C import Tensor

# Whether the mode is on, and whether it looks for NaNs. All threads share them.
_state = [False, True]


def is_anomaly_enabled() -> bool:
    """Whether `detect_anomaly` is on."""
    return _state[0]


def is_anomaly_check_nan_enabled() -> bool:
    """The `check_nan` that `detect_anomaly` was last given."""
    return _state[1]


def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
    """Switches `detect_anomaly` on or off."""
    _state[:] = bool(enabled), bool(check_nan)


class set_detect_anomaly:
    """Sets the mode at once. As a context manager it restores the old mode at the end."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._previous = _state.copy()
        set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        _state[:] = self._previous


@contextlib.contextmanager
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    """A region in which backward waits for each gradient, and raises at the first with a NaN."""
    with set_detect_anomaly(True, check_nan):
        yield


def _check(name: str, gradients: Sequence[Tensor | None], arrived: Any) -> None:
    for position, gradient in enumerate(gradients):
        if gradient is not None and gradient.isnan().any():
            raise RuntimeError(f"Function '{name}' returned nan values in its {position}th output.")


def run_checked(engine: Any, roots: Sequence[Tensor], *arguments: Any) -> Any:
    """Calls the engine, with a check after each node if the mode asks for that."""
    if not all(_state):
        return engine(roots, *arguments)
    pending = [getattr(root, "grad_fn", None) for root in roots]
    seen = set()
    with contextlib.ExitStack() as hooks:
        while pending:
            if (node := pending.pop()) is not None and node not in seen:
                seen.add(node)
                hooks.enter_context(node.register_hook(functools.partial(_check, node.name())))
                pending += [next_node for next_node, _ in node.next_functions]
        return engine(roots, *arguments)
