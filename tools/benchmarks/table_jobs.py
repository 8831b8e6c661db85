"""The processes of the benchmarks on the GPU. Many get ready at once, and each is timed alone."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

SHOWN_LOG_LINES = 25


class Job:
    """Starts a workload. After a failure, `result` has an "error" and calls do nothing."""

    def __init__(
        self,
        workload: str,
        settings: dict[str, Any],
        environment: dict[str, str],
        log: Path,
        mock_torch: bool = False,
    ) -> None:
        self.result: dict[str, Any] = {}
        self.log = log
        self.socket, theirs = socket.socketpair()
        self.channel = self.socket.makefile("r")
        script = Path(__file__).parent / workload
        with theirs, log.open("w") as output:
            # A session of its own takes in the compiler's workers, so that `stop` ends them too.
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-Xfaulthandler",
                    *(["-m", "oneflow.mock_torch"] if mock_torch else []),
                    script,
                    json.dumps(settings),
                    str(theirs.fileno()),
                ],
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def wait_for_report(self, deadline: float) -> None:
        if "error" in self.result:
            return
        self.socket.settimeout(max(deadline - time.monotonic(), 0.01))
        try:
            line = self.channel.readline()
        except TimeoutError:
            self._fail("it ran out of time")
            return
        except ConnectionError:
            line = ""
        if line:
            self.result |= json.loads(line)
        else:
            # The socket closes before the traceback is printed.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
            self._fail(f"it ended with status {self.process.returncode}")

    def run(self, timeout: float) -> None:
        with contextlib.suppress(OSError):
            self.socket.sendall(b"go\n")
        self.wait_for_report(time.monotonic() + timeout)

    def measure(self, timeout: float) -> dict[str, Any]:
        self.run(timeout)
        self.stop()
        return self.result

    def _fail(self, reason: str) -> None:
        self.stop()
        lines = self.log.read_text(errors="replace").splitlines()[-SHOWN_LOG_LINES:]
        self.result["error"] = "\n    ".join([reason, *lines])

    def stop(self) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.channel.close()
        self.socket.close()
