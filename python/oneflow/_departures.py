"""Evidence of which rank caused a job to fail.

Note [The first failure]
The first process to exit need not be the cause: a failing rank starts to shut down, its peers raise
because of that, and one of them may be quicker to finish. So a rank that starts to leave says so,
and reports how many peers had done so or died before. The cause is the failed rank with the lowest
count, and time only breaks ties. A rank that was killed reports nothing, which counts as 0.
"""

import atexit
import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from oneflow import _C

# Names the file in which the launcher expects the count.
REPORT_VARIABLE = "ONEFLOW_DEPARTURES_FILE"

_LEAVING = "departures/leaving"


@dataclass
class _Watched:
    mesh: _C.Mesh
    pid: int
    count: int | None = None  # fixed when this rank starts to leave


_latest: _Watched | None = None


def watch(mesh: _C.Mesh) -> None:
    global _latest
    _latest = _Watched(mesh, os.getpid())
    # Registered last, it runs first: before the exit function that closes the process groups.
    atexit.unregister(_write_report)
    atexit.register(_write_report)


def leave() -> int:
    """Call it before anything that tells the peers that this rank is going. Returns the count.

    If the mesh is closed already, the count is that of the moment when it closed.
    """
    if _latest is None or _latest.pid != os.getpid():
        return 0
    if _latest.count is None:
        mesh = _latest.mesh
        peers = [peer for peer in range(mesh.size) if peer != mesh.rank]
        _latest.count = sum(
            not mesh.is_alive(peer) or mesh.take(peer, _LEAVING) is not None for peer in peers
        )
        for peer in peers:
            mesh.post(peer, _LEAVING, b"")
    return _latest.count


def read_report(path: Path) -> int:
    try:
        return int(path.read_text())
    except (OSError, ValueError):
        return 0


def _write_report() -> None:
    if (count := leave()) and (path := os.environ.get(REPORT_VARIABLE)):
        with contextlib.suppress(OSError):
            Path(path).write_text(str(count))
