"""Runs cases in a process whose memory and time are capped, and which is replaced when it dies."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import os
import resource
import signal
import subprocess
import sys
import traceback
import warnings
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from .case import Finding

MEMORY_CAP = 2 << 30
# For a case that waits rather than computes.
WALL_SECONDS = 120
_CAPS = {signal.SIGPROF: "computed for too long", signal.SIGALRM: "waited for too long"}

_parent: Connection | None = None


def announce(case: str, seconds: float, *, ours: bool = True) -> None:
    """Names what runs next, and gives it `seconds` of CPU time. A death is a finding if `ours`."""
    if _parent is not None:
        _parent.send(("announced", (case, ours)))
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_REAL, WALL_SECONDS)


class Sandbox(contextlib.AbstractContextManager):
    def __init__(self, target: str, device: str = "cpu"):
        self.connection, theirs = Pipe()
        folders = [str(Path(__file__).parents[1]), *sys.path]
        self.keeper = subprocess.Popen(
            [sys.executable, "-m", __name__, str(theirs.fileno()), target, device],
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(folders), "OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        theirs.close()

    def __exit__(self, *exception) -> None:
        os.killpg(self.keeper.pid, signal.SIGKILL)
        self.keeper.wait()
        self.connection.close()

    def names(self) -> list[str]:
        return self._ask(None)

    def check(self, name: str, choices: bytes) -> Finding | None:
        return self._ask((name, choices))

    def _ask(self, request):
        self.connection.send(request)
        case, ours = "the fuzzer's own code", True
        while True:
            tag, content = self.connection.recv()
            if tag == "announced":
                case, ours = content
            elif tag == "died":
                return Finding("killed the process", case, content) if ours else None
            else:
                return content


def _cap_memory() -> None:
    """A size that is large but possible then fails at once, and does not fill the machine."""
    in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + MEMORY_CAP, resource.RLIM_INFINITY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _serve(connection: Connection, request, target: str, device: str) -> None:
    global _parent
    _parent = connection
    if target != "oracle":
        faulthandler.enable()
    warnings.simplefilter("ignore")
    module = importlib.import_module(f"{__package__}.{target}")
    flow = importlib.import_module("oneflow")
    flow.ones(300, 300, device=device).square().sum().item()
    _cap_memory()
    while True:
        answer = module.names() if request is None else module.check(*request, device)
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
        connection.send(("answered", answer))
        request = connection.recv()


def _keep(connection: Connection, target: str, device: str) -> None:
    """Forks one server after another. PyTorch is slow to import, so they inherit it.

    oneflow is left to them: a forked child would not use its threads.
    """
    if target in ("calls", "oracle"):
        importlib.import_module("torch")
    if target == "oracle":
        # The first backward pass imports this, which would use up its case's time.
        importlib.import_module("torch.fx.experimental.symbolic_shapes")
    while True:
        request = connection.recv()
        if (pid := os.fork()) == 0:
            try:
                _serve(connection, request, target, device)
            except EOFError:
                pass
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        how = f"exit code {code}" if code >= 0 else _CAPS.get(-code, signal.strsignal(-code))
        connection.send(("died", how))


if __name__ == "__main__":
    # The targets announce their cases through the module of this name, not through `__main__`.
    with contextlib.suppress(EOFError, ConnectionError):
        importlib.import_module(__spec__.name)._keep(Connection(int(sys.argv[1])), *sys.argv[2:])
