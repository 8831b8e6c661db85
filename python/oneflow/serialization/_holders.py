"""Whether a process has a file open, and would be left with the old one if it were replaced."""

import contextlib
import os
from collections.abc import Iterator


def _open_flags(path: str) -> Iterator[int]:
    """Of each descriptor for `path`, in the processes that this one may look into."""
    processes: list[str] = []
    with contextlib.suppress(OSError):
        processes = [name for name in os.listdir("/proc") if name.isdigit()]
    for process in processes:
        descriptors: list[str] = []
        with contextlib.suppress(OSError):
            descriptors = os.listdir(f"/proc/{process}/fd")
        for descriptor in descriptors:
            # Unlike stat, readlink never waits for another file system's server.
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{process}/fd/{descriptor}") == path:
                    with open(f"/proc/{process}/fdinfo/{descriptor}") as facts:
                        yield int(facts.read().partition("flags:")[2].split()[0], 8)


def is_awaited(path: str, is_empty: bool) -> bool:
    """Whether a holder of the resolved `path` expects to see what is written next.

    One that can only read a file with contents is taken to be reading those.
    """
    return any(is_empty or flags & os.O_ACCMODE != os.O_RDONLY for flags in _open_flags(path))
