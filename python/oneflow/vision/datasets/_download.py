"""Fetching a dataset's files, when the program asks for that."""

import hashlib
import http.client
import sys
import urllib.request
from collections.abc import Iterable
from pathlib import Path

from oneflow.serialization._atomic import atomic_write

_PATIENCE_SECONDS = 60


def download(urls: Iterable[str], path: Path, md5: str) -> None:
    """From the first address that has the right bytes. Several ranks may do this at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    problems = []
    for url in urls:
        print(f"Downloading {url}", file=sys.stderr)
        try:
            digest = hashlib.md5(usedforsecurity=False)
            with (
                urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS) as reply,
                atomic_write(str(path)) as file,
            ):
                while chunk := reply.read(1 << 20):
                    digest.update(chunk)
                    file.write(chunk)
                if digest.hexdigest() != md5:
                    raise OSError(f"its MD5 is {digest.hexdigest()}, not {md5}")
            return
        except (OSError, http.client.HTTPException) as error:
            problems.append(f"{url}: {error}")
    raise RuntimeError("\n  ".join([f"cannot download {path}", *problems]))
