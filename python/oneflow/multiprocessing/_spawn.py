"""Runs a function in several processes, and stops them all if one fails."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from oneflow import _departures
from oneflow.multiprocessing._errors import (
    ProcessException,
    ProcessExitedException,
    ProcessRaisedException,
)

# A report must fit in a pipe, or its process could not end before somebody reads it.
_TRACEBACK_BYTES = 48 * 1024
# How long a failure that followed another rank's leaving waits for that rank to end.
_CAUSE_SECONDS = 10
# Between SIGTERM and SIGKILL.
_STOPPING_SECONDS = 10
_POLL_SECONDS = 0.1


class _Report(NamedTuple):
    """Sorts lowest for the cause: see Note [The first failure] in oneflow/_departures.py."""

    departures: int
    time: float
    traceback: str


def _die_with_parent() -> None:
    # The kernel's parent-death signal would also come when the thread that called spawn() ends.
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)


def _shorten(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    if len(data) > _TRACEBACK_BYTES:
        half = _TRACEBACK_BYTES // 2
        data = data[:half] + b"\n[...]\n" + data[-half:]
    return data.decode(errors="ignore")


def _run(fn: Callable[..., object], index: int, args: tuple[Any, ...], reports: Connection) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        fn(index, *args)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (Exception, SystemExit) as error:
        exiting = isinstance(error, SystemExit)
        text = "" if exiting else _shorten(traceback.format_exc())
        with contextlib.suppress(OSError):
            reports.send(_Report(_departures.leave(), time.monotonic(), text))
        if exiting:
            raise
        sys.exit(1)


class ProcessContext:
    """The processes that `spawn` or `start_processes` has started."""

    def __init__(self) -> None:
        self.processes: list[BaseProcess] = []
        self._pipes: list[Connection] = []
        self._reports: dict[int, _Report] = {}

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes if process.pid is not None]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Waits up to `timeout` seconds for the processes, and returns whether all have ended.

        If one fails, the others get `grace_period` seconds to end, then SIGTERM, then SIGKILL, and
        a ProcessException is raised for the one that was the cause.
        """
        self._wait(timeout, until=lambda: self._cause() is not None)
        running = self._running()
        if self._cause() is None:
            return not running
        self._wait(_CAUSE_SECONDS, until=self._cause_is_certain)
        self._wait(grace_period or 0)
        cause = self._cause()
        assert cause is not None
        # The cause is left to finish its own shutting down.
        self._stop(spare=self.processes[cause], seconds=grace_period)
        raise self._error(cause)

    def _start(self, context: Any, fn: Callable[..., object], args: Any, daemon: bool) -> None:
        reader, writer = context.Pipe(duplex=False)
        with writer:
            arguments = (fn, len(self.processes), args, writer)
            process = context.Process(target=_run, args=arguments, daemon=daemon)
            process.start()
        self.processes.append(process)
        self._pipes.append(reader)

    def _running(self) -> list[BaseProcess]:
        return [process for process in self.processes if process.exitcode is None]

    def _wait(self, seconds: float | None, until: Callable[[], bool] = lambda: False) -> None:
        deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        while (running := self._running()) and not until() and time.monotonic() < deadline:
            # A process's children can keep its sentinel open, so its end may come unannounced.
            pause = min(_POLL_SECONDS, deadline - time.monotonic())
            wait([process.sentinel for process in running], pause)

    def _cause(self) -> int | None:
        """The index of the process that failed first, if any has failed."""
        failed = []
        for index, (process, pipe) in enumerate(zip(self.processes, self._pipes, strict=True)):
            exit_code = process.exitcode
            if index not in self._reports and pipe.poll():
                with contextlib.suppress(EOFError):
                    self._reports[index] = pipe.recv()
            if exit_code:
                # Nobody knows when a process without a report ended, but the others may have
                # raised because it did.
                self._reports.setdefault(index, _Report(0, 0, ""))
            if exit_code or (index in self._reports and self._reports[index].traceback):
                failed.append(index)
        return min(failed, key=self._reports.__getitem__, default=None)

    def _cause_is_certain(self) -> bool:
        cause = self._cause()
        return cause is not None and self._reports[cause].departures == 0

    def _stop(self, spare: BaseProcess | None = None, seconds: float | None = None) -> None:
        for process in self._running():
            if process is not spare:
                process.terminate()
        self._wait(_STOPPING_SECONDS if seconds is None else seconds)
        for process in self._running():
            process.kill()
            process.join()

    def _error(self, index: int) -> ProcessException:
        pid, code = self.pids()[index], self.processes[index].exitcode or 0
        if text := self._reports[index].traceback:
            return ProcessRaisedException(f"process {index} raised:\n\n{text}", index, pid)
        if code > 0:
            message = f"process {index} ended with exit code {code}"
            return ProcessExitedException(message, index, pid, code)
        name = {each.value: each.name for each in signal.Signals}.get(-code, str(-code))
        message = f"process {index} was killed by signal {name}"
        return ProcessExitedException(message, index, pid, code, name)


def start_processes(
    fn: Callable[..., object],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Like `spawn`, with a choice of start method: "spawn", "fork" or "forkserver"."""
    if nprocs < 1:
        raise ValueError(f"nprocs must be at least 1, but is {nprocs}")
    method = multiprocessing.get_context(start_method)
    arguments = tuple(args)
    context = ProcessContext()
    try:
        for _ in range(nprocs):
            context._start(method, fn, arguments, daemon)
        if not join:
            return context
        context.join()
    except BaseException:
        context._stop()
        raise
    return None


def spawn(
    fn: Callable[..., object],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(index, *args)` in each of `nprocs` new interpreters.

    With `join`, it waits for them; if one fails, it stops the rest and raises a ProcessException.
    Without, it returns their ProcessContext. They do not outlive this process.
    """
    return start_processes(fn, args, nprocs, join, daemon, start_method)
