"""The switches and counters of the passes: "fusion", "layout" and "replay"."""

import contextlib
from collections.abc import Iterator

from oneflow import _C

__all__ = ["counters", "flags", "is_enabled", "set_enabled"]


def is_enabled(name: str) -> bool:
    """Whether the pass is on."""
    return _C._pass_is_enabled(name)


def set_enabled(name: str, enabled: bool) -> bool:
    """Switches the pass for the ops that any thread calls from now on. Returns if it was on."""
    if not isinstance(enabled, bool):
        raise TypeError(f"the {name} pass takes True or False, not {enabled!r}")
    return _C._set_pass(name, enabled)


@contextlib.contextmanager
def flags(
    *, fusion: bool | None = None, layout: bool | None = None, replay: bool | None = None
) -> Iterator[None]:
    """Switches the given passes within a block."""
    with contextlib.ExitStack() as restore:
        for name, enabled in (("fusion", fusion), ("layout", layout), ("replay", replay)):
            if enabled is not None:
                restore.callback(set_enabled, name, set_enabled(name, enabled))
        yield


def counters() -> dict[str, int]:
    """What the passes have done in this process, once the ops called so far have launched."""
    layout = {f"layout.{name}": count for name, count in _C._layout_counters().items()}
    return dict(sorted({**_C._counters(), **layout}.items()))
