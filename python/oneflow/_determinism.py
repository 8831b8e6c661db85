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
