"""What `spawn` raises when one of its processes fails."""


class ProcessException(Exception):
    """The process with index `error_index` and id `error_pid` failed."""

    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg)
        self.msg = msg
        self.error_index = error_index
        self.error_pid = self.pid = error_pid

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.msg, self.error_index, self.error_pid)


class ProcessRaisedException(ProcessException):
    """The function raised. The message holds its traceback."""


class ProcessExitedException(ProcessException):
    """The process exited with a code other than 0, or was killed by `signal_name`."""

    def __init__(
        self,
        msg: str,
        error_index: int,
        error_pid: int,
        exit_code: int,
        signal_name: str | None = None,
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code = exit_code
        self.signal_name = signal_name

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        kind, arguments = super().__reduce__()
        return kind, (*arguments, self.exit_code, self.signal_name)
