"""How an attempt ended, and how that is told to the user."""

import json
import signal
from dataclasses import asdict, dataclass, field

_TRACEBACK = "Traceback (most recent call last):"
_SHOWN_LINES = 60
_SHOWN_LINES_WITHOUT_TRACEBACK = 10


def shell_status(exit_code: int) -> int:
    """Python gives minus the signal for a killed process, and shells 128 plus the signal."""
    return 128 - exit_code if exit_code < 0 else exit_code


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


@dataclass(frozen=True)
class Failure:
    """A rank that ended badly before the launcher had asked it to stop."""

    rank: int
    host: str
    pid: int
    exit_code: int
    departures: int
    time: float
    stderr: str  # the end of it

    def precedence(self) -> tuple[int, float]:
        """Lowest for the cause: see Note [The first failure] in oneflow/_departures.py."""
        return self.departures, self.time

    def describe(self) -> str:
        if self.exit_code < 0:
            end = f"was killed by {_signal_name(-self.exit_code)}"
        else:
            end = f"exited with code {self.exit_code}"
        headline = f"rank {self.rank} (pid {self.pid} on {self.host}) failed first: it {end}"
        # A progress bar rewrites its line, and only the last version matters.
        lines = [line.rstrip().rpartition("\r")[2] for line in self.stderr.rstrip().split("\n")]
        if not any(lines):
            return headline
        lines = lines[-_SHOWN_LINES:]
        starts = (index for index, line in enumerate(lines) if line.endswith(_TRACEBACK))
        whole = 0 if _TRACEBACK in self.stderr else -_SHOWN_LINES_WITHOUT_TRACEBACK
        shown = "\n".join(f"    {line}" for line in lines[next(starts, whole) :])
        return f"{headline}. Its stderr ends with:\n{shown}"


@dataclass
class Outcome:
    """Of one machine's ranks, or of the whole job."""

    failures: list[Failure] = field(default_factory=list)
    # What ended the job for good, whatever the ranks did, and the exit status for that.
    abort: tuple[str, int] | None = None

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @staticmethod
    def decode(data: bytes) -> "Outcome":
        fields = json.loads(data)
        failures = [Failure(**failure) for failure in fields["failures"]]
        return Outcome(failures, fields["abort"] and tuple(fields["abort"]))

    @staticmethod
    def combine(parts: list["Outcome"]) -> "Outcome":
        failures = [failure for part in parts for failure in part.failures]
        return Outcome(failures, next((part.abort for part in parts if part.abort), None))

    def cause(self) -> Failure | None:
        return min(self.failures, key=Failure.precedence, default=None)
