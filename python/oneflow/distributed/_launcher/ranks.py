"""The processes of one attempt on this machine."""

import contextlib
import functools
import os
import signal
import socket
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from oneflow import _departures
from oneflow.distributed._launcher import process_tree
from oneflow.distributed._launcher.options import Options
from oneflow.distributed._launcher.outcome import Failure
from oneflow.distributed._launcher.output import STDERR, STDOUT, Relay


class Ranks:
    def __init__(self, options: Options, attempt: int, scratch: Path) -> None:
        self._options = options
        self._attempt = attempt
        self._scratch = scratch
        self._running: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}  # by process id
        self._relays: dict[tuple[int, int], Relay] = {}  # by rank and stream
        self._failures: list[Failure] = []
        self._told_to_stop = False

    def start(self, rank: int, variables: dict[str, str]) -> None:
        stdout, stderr = self._relay(rank, STDOUT, "stdout"), self._relay(rank, STDERR, "stderr")
        try:
            process = subprocess.Popen(
                self._options.command,
                env=variables | {_departures.REPORT_VARIABLE: str(self._report(rank))},
                stdout=stdout.inlet,
                stderr=stderr.inlet,
                start_new_session=True,
                preexec_fn=functools.partial(process_tree.die_with, os.getpid()),
            )
        finally:
            stdout.start()
            stderr.start()
        self._relays |= {(rank, STDOUT): stdout, (rank, STDERR): stderr}
        self._running[process.pid] = (rank, process)

    def _relay(self, rank: int, stream: int, name: str) -> Relay:
        logdir = self._options.logdir
        log = None if logdir is None else logdir / f"rank_{rank}" / name
        return Relay(None if self._options.redirect else stream, log, append=self._attempt > 0)

    def _report(self, rank: int) -> Path:
        return self._scratch / f"{self._attempt}-{rank}"

    def any_running(self) -> bool:
        return bool(self._running)

    def reap(self) -> list[Failure]:
        """Waits for the children that have ended, adopted ones too. Returns the new failures."""
        known = len(self._failures)
        while self._running:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                break
            if pid not in self._running:
                continue
            rank, process = self._running.pop(pid)
            process.returncode = code = os.waitstatus_to_exitcode(status)
            if code != 0 and not self._told_to_stop:
                departures = _departures.read_report(self._report(rank))
                self._failures.append(
                    Failure(rank, socket.gethostname(), pid, code, departures, time.time(), "")
                )
        return self._failures[known:]

    def notify(self, number: signal.Signals) -> None:
        """Signals the ranks but not their children, which would die of an unexpected signal."""
        for pid in self._running:
            with contextlib.suppress(OSError):
                os.kill(pid, number)

    def signal_groups(self, number: signal.Signals) -> None:
        for pid in self._running:
            with contextlib.suppress(OSError):
                os.killpg(pid, number)

    def ask_to_stop(self, number: signal.Signals) -> None:
        self._told_to_stop = True
        self.signal_groups(number)
        self.signal_groups(signal.SIGCONT)

    def kill(self) -> None:
        """Leaves no process of the attempt, however it has detached itself."""
        process_tree.kill_descendants()
        for _, process in self._running.values():
            process.returncode = -signal.SIGKILL
        self._running.clear()

    def finish_output(self, seconds: float) -> bool:
        return all(relay.finish(seconds) for relay in self._relays.values())

    def failures(self) -> list[Failure]:
        return [
            replace(failure, stderr=self._relays[failure.rank, STDERR].tail())
            for failure in self._failures
        ]
