"""Carries what the ranks print to the launcher's own output and to log files."""

import contextlib
import os
import select
import termios
import threading
import tty
from pathlib import Path

STDOUT, STDERR = 1, 2

_TAIL_BYTES = 16 * 1024
_CHUNK_BYTES = 64 * 1024
# A line without an end, such as a prompt, is shown when nothing has followed for this long.
_PATIENCE_MILLISECONDS = 200

# Both streams share it, because they often lead to the same place.
_console_lock = threading.Lock()


def _write(descriptor: int, data: bytes) -> None:
    """A closed pipe or a full disk loses the output, but does not end the job."""
    with contextlib.suppress(OSError):
        while data:
            try:
                data = data[os.write(descriptor, data) :]
            except BlockingIOError:
                select.select([], [descriptor], [])


def say(message: str) -> None:
    with _console_lock:
        _write(STDERR, f"oneflow.distributed.launch: {message}\n".encode(errors="replace"))


class Relay:
    """One stream of one rank. It passes on whole lines, so that those of two ranks do not mix.

    Each has a thread, so a reader that stalls holds up the ranks but not their supervision.
    """

    def __init__(self, console: int | None, log: Path | None, append: bool) -> None:
        self._console = console
        self._log = None
        if log is not None:
            log.parent.mkdir(parents=True, exist_ok=True)
            mode = os.O_APPEND if append else os.O_TRUNC
            self._log = os.open(log, os.O_WRONLY | os.O_CREAT | mode, 0o666)
        if console is not None and os.isatty(console):
            # The rank sees a terminal too, for the sake of colours and progress bars.
            self._outlet, self.inlet = os.openpty()
            tty.setraw(self.inlet)
            termios.tcsetwinsize(self.inlet, termios.tcgetwinsize(console))
        else:
            self._outlet, self.inlet = os.pipe()
        self._tail = b""
        self._finishing = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        """Call it once the rank has its own copy of the inlet."""
        os.close(self.inlet)
        self._thread.start()

    def finish(self, seconds: float) -> bool:
        """Waits until what has been written is passed on, and returns whether it is."""
        self._finishing = True
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def tail(self) -> str:
        return self._tail.decode(errors="replace")

    def _run(self) -> None:
        readable = select.poll()
        readable.register(self._outlet, select.POLLIN)
        held = b""
        while True:
            finishing = self._finishing
            idle = not readable.poll(_PATIENCE_MILLISECONDS)
            if idle or len(held) >= _CHUNK_BYTES:
                self._show(held)
                held = b""
            if idle and not finishing:
                continue
            # A process that could not be killed may keep the inlet open for ever.
            if idle or not (chunk := self._read()):
                break
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
            if self._log is not None:
                _write(self._log, chunk)
            held += chunk
            # A carriage return means a progress bar, which must not lag.
            end = len(held) if b"\r" in chunk else held.rfind(b"\n") + 1
            self._show(held[:end])
            held = held[end:]
        self._show(held)
        os.close(self._outlet)
        if self._log is not None:
            os.close(self._log)

    def _read(self) -> bytes:
        try:
            return os.read(self._outlet, _CHUNK_BYTES)
        except OSError:  # how a terminal says that its last writer has gone
            return b""

    def _show(self, data: bytes) -> None:
        if data and self._console is not None:
            with _console_lock:
                _write(self._console, data)
