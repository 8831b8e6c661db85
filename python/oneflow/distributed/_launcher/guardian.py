"""Splits the launcher in two, so that either half can clean up when the other is killed.

The process that the user started is the guardian. It only passes signals to its child, the
supervisor, which has a session of its own and runs the ranks. If the guardian is killed, the
supervisor notices and kills the job. If the supervisor is killed, the guardian inherits what is
left of the job and kills that. If both are, the kernel kills the ranks.
"""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from oneflow.distributed._launcher import process_tree, signals
from oneflow.distributed._launcher.outcome import shell_status


def run_guarded(supervise: Callable[[], int]) -> int:
    process_tree.adopt_orphans()
    # A shell may have left children to this process, such as the `tee` of `> >(tee log)`.
    bystanders = process_tree.children()
    guardian = os.getpid()
    forwarded = signals.forwarded()
    sys.stdout.flush()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, forwarded)
    supervisor = os.fork()
    if supervisor == 0:
        _become_supervisor(guardian, forwarded, supervise)

    def forward(number: int, _frame: object) -> None:
        os.kill(supervisor, number)
        if number == signal.SIGTSTP:
            os.kill(guardian, signal.SIGSTOP)

    previous = {number: signal.signal(number, forward) for number in forwarded}
    signal.pthread_sigmask(signal.SIG_UNBLOCK, forwarded)
    # The supervisor keeps its id for as long as `forward` may use it.
    os.waitid(os.P_PID, supervisor, os.WEXITED | os.WNOWAIT)
    for number in forwarded:
        signal.signal(number, signal.SIG_IGN)
    _, status = os.waitpid(supervisor, 0)
    process_tree.kill_descendants(spare=bystanders)
    for number, handler in previous.items():
        signal.signal(number, handler)
    return shell_status(os.waitstatus_to_exitcode(status))


def _become_supervisor(
    guardian: int, forwarded: list[signal.Signals], supervise: Callable[[], int]
) -> NoReturn:
    status = 1
    try:
        os.setsid()
        process_tree.adopt_orphans()
        # Until it has ranks to look after, it may simply die: of a signal, or with the guardian.
        process_tree.die_with(guardian)
        for number in forwarded:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, forwarded)
        status = supervise()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)
