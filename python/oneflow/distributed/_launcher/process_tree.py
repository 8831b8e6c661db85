"""Linux's means of keeping track of every process that a job starts."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Set
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

# A process that is stuck in a driver can outlast SIGKILL.
_KILLING_SECONDS = 30

_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def adopt_orphans() -> None:
    """Descendants that lose their parent become children of this process, and not of init."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with(parent: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)


def outlive_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, 0, 0, 0, 0)


def children() -> set[int]:
    found = set()
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            # The line is "pid (name) state parent ...", and the name may hold anything.
            fields = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()
            if int(fields[1]) == os.getpid():
                found.add(int(name))
    return found


def kill_descendants(spare: Set[int] = frozenset()) -> None:
    """Kills children until there are none: after adopt_orphans(), theirs take their place.

    Only children are signalled because their ids cannot be reused before they are waited for.
    """
    deadline = time.monotonic() + _KILLING_SECONDS
    while (doomed := children() - spare) and time.monotonic() < deadline:
        for child in doomed:
            with contextlib.suppress(OSError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, os.WNOHANG)
        time.sleep(0.01)
