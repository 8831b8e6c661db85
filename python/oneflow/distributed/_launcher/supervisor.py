"""Runs this machine's ranks, stops them when any rank of the job fails, and restarts them."""

import contextlib
import math
import os
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from oneflow.distributed._launcher import environment, process_tree, signals
from oneflow.distributed._launcher.cluster import Cluster
from oneflow.distributed._launcher.options import Options
from oneflow.distributed._launcher.outcome import Outcome, shell_status
from oneflow.distributed._launcher.output import say
from oneflow.distributed._launcher.ranks import Ranks

_POLL_SECONDS = 0.1
# After a failure, the other ranks have this long to raise and report errors of their own.
_REACTION_SECONDS = 2
# If that failure followed another rank's leaving, the cause may still be shutting down.
_CAUSE_SECONDS = 10
# Between the request to stop and SIGKILL, for example to save a checkpoint.
_STOPPING_SECONDS = 10


def supervise(options: Options) -> int:
    """Returns the launcher's exit status."""
    guardian = os.getppid()
    try:
        with (
            environment.master_port(options) as port,
            contextlib.closing(Cluster(options)) as cluster,
            tempfile.TemporaryDirectory(prefix="oneflow-launch-") as scratch,
        ):
            return _Supervisor(options, cluster, guardian, port, Path(scratch)).run()
    except (OSError, RuntimeError, ValueError) as error:
        say("\n".join([str(error), *getattr(error, "__notes__", [])]))
        return 1


class _Supervisor:
    def __init__(
        self, options: Options, cluster: Cluster, guardian: int, port: int, scratch: Path
    ) -> None:
        self._options = options
        self._cluster = cluster
        self._guardian = guardian
        self._scratch = scratch
        self._variables = environment.for_machine(options, cluster.world_size, port)
        self._inbox = signals.Inbox()
        process_tree.outlive_parent()

        self._ranks = Ranks(options, 0, scratch)
        self._abort: tuple[str, int] | None = None  # as in Outcome
        self._hurried = False  # nothing more is waited for

    def run(self) -> int:
        attempt = 0
        while True:
            outcome = self._run_attempt(attempt)
            cause = outcome.cause()
            if outcome.abort is not None:
                reason, status = outcome.abort
                say(reason)
                return status
            if cause is None:
                return 0
            say(cause.describe())
            if attempt == self._options.max_restarts:
                return shell_status(cause.exit_code)
            attempt += 1
            say(f"restart {attempt} of {self._options.max_restarts}")

    def _run_attempt(self, attempt: int) -> Outcome:
        self._cluster.begin(attempt)
        self._ranks = Ranks(self._options, attempt, self._scratch)
        try:
            self._start_ranks(attempt)
            self._watch_ranks()
            if self._abort is None:
                self._ranks.ask_to_stop(signal.SIGTERM)
            self._wait_until(lambda: not self._ranks.any_running(), _STOPPING_SECONDS)
        finally:
            self._ranks.kill()
        self._wait_until(lambda: self._ranks.finish_output(_POLL_SECONDS))

        own = Outcome(self._ranks.failures(), self._abort)
        self._cluster.report(own)
        self._wait_until(lambda: self._aborted() or self._cluster.all_reported())
        outcome = self._cluster.outcome()
        return Outcome(outcome.failures, self._abort or outcome.abort)

    def _start_ranks(self, attempt: int) -> None:
        for local_rank in range(self._options.nproc_per_node):
            rank = self._cluster.first_rank + local_rank
            own = environment.for_rank(self._options, rank, local_rank, attempt)
            try:
                self._ranks.start(rank, self._variables | own)
            except OSError as error:
                self._give_up(f"cannot start rank {rank}: {error}", 1, signal.SIGTERM)
                return

    def _watch_ranks(self) -> None:
        """Returns when the ranks have ended, or it is time to stop them."""
        deadline = math.inf
        while self._ranks.any_running() and not self._aborted() and time.monotonic() < deadline:
            self._take_events()
            for cause_unknown in self._cluster.alarms():
                seconds = _CAUSE_SECONDS if cause_unknown else _REACTION_SECONDS
                deadline = min(deadline, time.monotonic() + seconds)

    def _aborted(self) -> bool:
        return self._abort is not None or self._cluster.outcome().abort is not None

    def _wait_until(self, done: Callable[[], bool], seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        while not done() and not self._hurried and time.monotonic() < deadline:
            self._take_events()

    def _take_events(self) -> None:
        for number in self._inbox.wait(_POLL_SECONDS):
            self._forward(number)
        if os.getppid() != self._guardian:
            self._give_up(f"{self._name()} was killed", 1, signal.SIGKILL)
            self._hurried = True
        for failure in self._ranks.reap():
            self._cluster.raise_alarm(cause_unknown=failure.departures > 0)

    def _forward(self, number: signal.Signals) -> None:
        if number in signals.ENDING:
            # Schedulers and closing terminals repeat their signals, so only Ctrl-C hurries.
            self._hurried |= self._abort is not None and number == signal.SIGINT
            self._give_up(f"{self._name()} got {number.name}", shell_status(-number), number)
        elif number == signal.SIGTSTP:
            # SIGTSTP has no effect on a process group that is alone in its session.
            self._ranks.signal_groups(signal.SIGSTOP)
        elif number == signal.SIGCONT:
            self._ranks.signal_groups(number)
        else:
            self._ranks.notify(number)

    def _give_up(self, reason: str, status: int, number: signal.Signals) -> None:
        if self._abort is None:
            self._abort = (reason, status)
            self._ranks.ask_to_stop(number)
            self._cluster.raise_alarm(cause_unknown=False)

    def _name(self) -> str:
        several = self._options.nnodes > 1
        return f"the launcher of machine {self._options.node_rank}" if several else "the launcher"
