"""Runs a PyTorch program on oneflow: `python -m oneflow.mock_torch train.py --epochs 3`."""

import os
import sys
from typing import NoReturn

from oneflow.mock_torch import enable

_USAGE = """\
usage: python -m oneflow.mock_torch (SCRIPT | -m MODULE | -c CODE) [ARGUMENT...]

Runs a Python program in which `import torch` gives oneflow, also in its child processes."""


def _refuse(problem: str) -> NoReturn:
    print(f"{_USAGE}\n\nerror: {problem}", file=sys.stderr)
    sys.exit(2)


def _interpreter_options() -> list[str]:
    """What stood between `python` and `-m oneflow.mock_torch`."""
    own = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if own and not own[-1].startswith("-"):
        own.pop()
    # Python lets -m end a group of letters, as in -um.
    letters = own.pop().partition("m")[0] if own else "-"
    return own if letters == "-" else [*own, letters]


def main() -> NoReturn:
    """Replaces this process, so that the program starts exactly as under plain `python`."""
    program = sys.argv[1:]
    if program[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        sys.exit(0)
    if not program:
        _refuse("name the program to run")
    if program[0].startswith("-") and program[0] not in ("-m", "-c", "-", "--"):
        _refuse(f"unknown option {program[0]}. Python's own options go before -m")
    if sys.flags.ignore_environment or sys.flags.no_site:
        _refuse("Python's -E, -I and -S would leave `import torch` as it is. Use enable()")
    enable()
    os.execv(sys.executable, [sys.executable, *_interpreter_options(), *program])


if __name__ == "__main__":
    main()
