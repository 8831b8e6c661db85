"""Prints requirements from pyproject.toml, one a line, for versions of pip without `--group`.

Usage: requirements.py GROUP...
A group is `build`, `runtime` or a name under [dependency-groups].
"""

import sys
import tomllib
from pathlib import Path


def main() -> None:
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    groups = {
        "build": settings["build-system"]["requires"],
        "runtime": settings["project"]["dependencies"],
        **settings["dependency-groups"],
    }
    for name in sys.argv[1:]:
        print(*groups[name], sep="\n")


if __name__ == "__main__":
    main()
