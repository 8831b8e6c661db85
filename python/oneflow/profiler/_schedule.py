"""Which steps of a loop are recorded."""

import enum
from collections.abc import Callable


class ProfilerAction(enum.Enum):
    """What the profiler does during a step. It needs no warming up, so WARMUP records nothing."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


def schedule(
    *,
    wait: int,
    warmup: int,
    active: int,
    repeat: int = 0,
    skip_first: int = 0,
    skip_first_wait: int = 0,
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps, runs `repeat` cycles, or any number if that is 0.

    A cycle leaves out `wait + warmup` steps and records `active`. With `skip_first_wait`, the first
    cycle has no `wait` steps.
    """
    counts = {"wait": wait, "warmup": warmup, "repeat": repeat, "skip_first": skip_first}
    for name, count in {**counts, "active": active}.items():
        least = 0 if name in counts else 1
        if count < least:
            raise AssertionError(f"schedule: {name} must be at least {least}, but is {count}")
    first_cycle = skip_first - wait if skip_first_wait else skip_first
    length = wait + warmup + active

    def action_at(step: int) -> ProfilerAction:
        cycle, place = divmod(step - first_cycle, length)
        if step < skip_first or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place == length - 1:
            return ProfilerAction.RECORD_AND_SAVE
        return ProfilerAction.WARMUP if place < wait + warmup else ProfilerAction.RECORD

    return action_at
