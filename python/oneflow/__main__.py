"""Usage: python -m oneflow doctor"""

import argparse
import sys

from oneflow import _doctor


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m oneflow")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="show what oneflow finds on this machine, and try it")
    parser.parse_args()
    return _doctor.run()


if __name__ == "__main__":
    sys.exit(main())
