"""The signals that the launcher passes on to the ranks."""

import os
import select
import signal

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_OTHERS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP, signal.SIGCONT)


def forwarded() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [each for each in ENDING + _OTHERS if not (each == signal.SIGHUP and under_nohup)]


class Inbox:
    """Queues the forwarded signals, so that they are dealt with between other steps."""

    def __init__(self) -> None:
        self._queue, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (*forwarded(), signal.SIGCHLD):
            signal.signal(number, lambda *_: None)

    def wait(self, seconds: float) -> list[signal.Signals]:
        """Returns early when a signal comes or a child ends."""
        if not select.select([self._queue], [], [], seconds)[0]:
            return []
        numbers = os.read(self._queue, 256)
        return [signal.Signals(number) for number in numbers if number != signal.SIGCHLD]
