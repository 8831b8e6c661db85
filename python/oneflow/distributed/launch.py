"""Starts the ranks of a job: `python -m oneflow.distributed.launch --nproc_per_node 8 train.py`."""

import sys
from collections.abc import Sequence

from oneflow.distributed._launcher.guardian import run_guarded
from oneflow.distributed._launcher.options import parse_options
from oneflow.distributed._launcher.supervisor import supervise


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the job that the command line describes, and returns its exit status."""
    options = parse_options(arguments)
    return run_guarded(lambda: supervise(options))


if __name__ == "__main__":
    sys.exit(main())
