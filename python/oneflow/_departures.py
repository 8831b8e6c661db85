"""Evidence of which rank caused a job to fail.

Note [The first failure]
The first process to exit need not be the cause: a failing rank closes its connections, its peers
raise because of that, and one of them may be quicker to shut down. So each rank reports how many
peers had left the mesh before it did. The cause is the failed rank with the lowest count, and time
only breaks ties. A rank that was killed reports nothing, and counts as having seen nobody leave.
"""

import atexit
import contextlib
import os
from pathlib import Path

from oneflow import _C

# Names the file in which the launcher expects the count.
REPORT_VARIABLE = "ONEFLOW_DEPARTURES_FILE"

_latest: tuple[int, _C.Mesh] | None = None  # with the process that made it


def watch(mesh: _C.Mesh) -> None:
    global _latest
    _latest = (os.getpid(), mesh)


def count() -> int:
    """A closed mesh keeps the states that its peers had at that moment."""
    if _latest is None or _latest[0] != os.getpid():
        return 0
    mesh = _latest[1]
    return sum(not mesh.is_alive(peer) for peer in range(mesh.size))


def read_report(path: Path) -> int:
    try:
        return int(path.read_text())
    except (OSError, ValueError):
        return 0


@atexit.register
def _write_report() -> None:
    if (path := os.environ.get(REPORT_VARIABLE)) and (departed := count()):
        with contextlib.suppress(OSError):
            Path(path).write_text(str(departed))
