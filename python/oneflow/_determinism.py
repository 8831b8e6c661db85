"""The switch for results that are the same in every run."""

from oneflow._C import _settings

_warn_only = False


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Makes the GPU give the same bits in every run, at some cost in speed.

    Plans are no longer tuned, and writes to repeated indices take a fixed order. No op lacks such
    an algorithm, so there is nothing for `warn_only` to warn of.
    """
    global _warn_only
    for name, value in (("mode", mode), ("warn_only", warn_only)):
        if not isinstance(value, bool):
            raise TypeError(
                f"use_deterministic_algorithms: {name} must be a bool, not {type(value).__name__}"
            )
    _settings.deterministic_algorithms = mode
    _warn_only = warn_only


def are_deterministic_algorithms_enabled() -> bool:
    """The `mode` that `use_deterministic_algorithms` was last given."""
    return _settings.deterministic_algorithms


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was last given."""
    return _warn_only


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """Another spelling: 0 or "default" is off, 1 or "warn" `warn_only`, and 2 or "error" on."""
    level = {"default": 0, "warn": 1, "error": 2}.get(str(debug_mode), debug_mode)
    if level not in (0, 1, 2):
        raise RuntimeError(f"there is no deterministic debug mode {debug_mode!r}")
    use_deterministic_algorithms(level != 0, warn_only=level == 1)


def get_deterministic_debug_mode() -> int:
    """The mode as `set_deterministic_debug_mode` numbers it."""
    return 2 - _warn_only if are_deterministic_algorithms_enabled() else 0
