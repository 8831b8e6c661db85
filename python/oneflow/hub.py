"""Downloading weights into the cache folder that PyTorch uses, and loading models from a folder."""

import contextlib
import hashlib
import os
import re
import shutil
import sys
import tempfile
import urllib.request
import zipfile
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlparse

from oneflow import _hubconf, serialization
from oneflow.serialization._atomic import atomic_write
from oneflow.serialization._foreign import NotACheckpoint

# The start of a file's SHA-256, as in "resnet18-f37072fd.pth".
HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")

_CHUNK_BYTES = 1 << 20
_chosen_folder: str | None = None


def _get_torch_home() -> str:
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(caches, "torch")))


def get_dir() -> str:
    """The cache folder: what `set_dir` chose, or else `$TORCH_HOME/hub`."""
    return _chosen_folder or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Chooses the cache folder."""
    global _chosen_folder
    _chosen_folder = os.path.expanduser(d)


class _Progress:
    """The part of tqdm's interface that downloads use, for where tqdm is not installed."""

    def __init__(self, total: int | None = None, disable: bool = False, **style: Any) -> None:
        self.total = total
        self.n = 0
        self._shown = not disable

    def update(self, n: int = 1) -> None:
        self.n += n
        if self._shown:
            text = f"{self.n / self.total:.1%}" if self.total else str(self.n)
            print(f"\r{text}", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._shown:
            print(file=sys.stderr)
        self._shown = False

    def __enter__(self) -> "_Progress":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


tqdm: Any
try:
    from tqdm import tqdm
except ImportError:
    tqdm = _Progress


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Writes `dst` only once the whole file is there, and its SHA-256 starts with `hash_prefix`."""
    digest = hashlib.sha256()
    request = urllib.request.Request(url, headers={"User-Agent": "oneflow"})
    with urllib.request.urlopen(request) as reply, atomic_write(os.path.expanduser(dst)) as file:
        length = reply.headers.get("Content-Length")
        total = None if length is None else int(length)
        with tqdm(total=total, disable=not progress, unit="B", unit_scale=True) as bar:
            while chunk := reply.read(_CHUNK_BYTES):
                file.write(chunk)
                digest.update(chunk)
                bar.update(len(chunk))
        if total is not None and file.tell() != total:
            raise RuntimeError(f"{url} ended after {file.tell()} of {total} bytes")
        if hash_prefix and not digest.hexdigest().startswith(hash_prefix):
            raise RuntimeError(
                f"invalid hash value: {url} should have a SHA-256 that starts with "
                f"{hash_prefix}, but has {digest.hexdigest()}"
            )


def _load_download(path: str, map_location: Any, weights_only: bool | None) -> Any:
    """Some weights are published as the only file of a zip archive."""
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if len(names := archive.namelist()) == 1:
            with (
                archive.open(names[0]) as packed,
                tempfile.TemporaryFile(dir=os.path.dirname(path) or None) as file,
            ):
                shutil.copyfileobj(packed, file)
                file.seek(0)
                return serialization.load(file, map_location, weights_only=weights_only)
    return serialization.load(path, map_location, weights_only=weights_only)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool | None = None,
) -> Any:
    """Loads a checkpoint, which is first downloaded unless the cache has it.

    With `check_hash`, a download must match the hash in the file's name. As with `load`, the file
    can run no code unless `weights_only` is False.
    """
    folder = os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir
    name = file_name or os.path.basename(urlparse(url).path)
    path = os.path.join(folder, name)
    is_new = not os.path.exists(path)
    if is_new:
        os.makedirs(folder, exist_ok=True)
        print(f'Downloading "{url}" to {path}', file=sys.stderr)
        named_hash = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, named_hash[1] if named_hash else None, progress)
    try:
        return _load_download(path, map_location, weights_only)
    except (NotACheckpoint, EOFError):
        # A server's error page would otherwise be loaded for ever.
        if is_new:
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)
        raise


def _fetched_folder(repository: str, force_reload: bool) -> str:
    """Where PyTorch has put "owner/name:ref". Code is never downloaded here."""
    path, _, ref = repository.partition(":")
    owner, _, name = path.partition("/")
    for branch in [] if force_reload else [ref] if ref else ["main", "master"]:
        folder = os.path.join(get_dir(), f"{owner}_{name}_{branch}".replace("/", "_"))
        if os.path.isdir(folder):
            return folder
    raise NotImplementedError(
        f"hub: downloading {repository} from GitHub is not supported. Clone it, and call "
        "hub.load(FOLDER, MODEL, source='local')"
    )


def load(
    repo_or_dir: str | os.PathLike[str],
    model: str,
    *args: Any,
    source: str = "github",
    trust_repo: bool | str | None = None,
    force_reload: bool = False,
    verbose: bool = True,
    skip_validation: bool = False,
    **kwargs: Any,
) -> Any:
    """Runs a repository's `hubconf.py`, and returns its `model(*args, **kwargs)`.

    It is a folder if `source` is "local", and otherwise one that is in PyTorch's cache already.
    `trust_repo`, `verbose` and `skip_validation` concern downloads, of which there are none.
    """
    if source.lower() not in ("github", "local"):
        raise ValueError(f"hub.load: source must be 'github' or 'local', but is {source!r}")
    folder = os.fspath(repo_or_dir)
    if source.lower() == "github":
        folder = _fetched_folder(folder, force_reload)
    with _hubconf.imported(os.path.expanduser(folder)) as module:
        return _hubconf.entry(module, model)(*args, **kwargs)


def list(
    github: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: bool | str | None = None,
    verbose: bool = True,
) -> Sequence[str]:
    """The models of a repository that is in PyTorch's cache."""
    with _hubconf.imported(_fetched_folder(github, force_reload)) as module:
        return _hubconf.entry_names(module)


def help(
    github: str,
    model: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: bool | str | None = None,
) -> str | None:
    """The docstring of one of them."""
    with _hubconf.imported(_fetched_folder(github, force_reload)) as module:
        return _hubconf.entry(module, model).__doc__
