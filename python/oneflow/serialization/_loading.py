"""Opens a checkpoint, checks its version, and runs the right unpickler on it."""

from __future__ import annotations

import io
import pickle
from typing import IO, Any

from oneflow.serialization import _modules
from oneflow.serialization._legacy import MAGIC, read_legacy
from oneflow.serialization._safe_unpickler import SafeUnpickler
from oneflow.serialization._tensors import TensorBuilder
from oneflow.serialization._zip_reader import ZipReader, damaged

# The versions that PyTorch 2.11 reads. They differ only in what TorchScript archives hold.
_READABLE_VERSIONS = range(1, 11)
_SMALL_RECORD = 64
# A byte of pickle can become a hundred in memory, so it may expand less than tensors may.
_MAX_PICKLE_EXPANSION = 20
_PICKLE_ALLOWANCE = 1 << 20


class _TrustingUnpickler(pickle.Unpickler):
    """The standard unpickler, finding PyTorch's names in oneflow."""

    def __init__(self, data: bytes, tensors: TensorBuilder, **options: Any) -> None:
        super().__init__(io.BytesIO(data), **options)
        self._tensors = tensors
        self._globals = tensors.values() | tensors.functions()

    def persistent_load(self, reference: Any) -> Any:
        return self._tensors.storage(reference)

    def find_class(self, module: str, name: str) -> Any:
        if (full_name := f"{module}.{name}") in self._globals:
            return self._globals[full_name]
        if module.partition(".")[0] != "torch":
            return super().find_class(module, name)
        try:
            return _modules.find(module, name)
        except (ImportError, AttributeError):
            raise pickle.UnpicklingError(
                f"load: the file uses {full_name}, which is not supported"
            ) from None


def _find_root(archive: ZipReader) -> str:
    """Returns the folder that holds the records, which PyTorch names after the file."""
    for name in archive:
        folder, _, rest = name.partition("/")
        if rest == "data.pkl":
            return folder + "/"
    raise RuntimeError("load: this zip file is not a checkpoint: it has no data.pkl")


def _check_compatible(archive: ZipReader, root: str) -> None:
    if f"{root}constants.pkl" in archive:
        raise RuntimeError("load: this is a TorchScript archive, which is not supported")
    record = f"{root}.data/version" if f"{root}.data/version" in archive else f"{root}version"
    version = archive.read(record, _SMALL_RECORD).strip()
    if not version.isdigit():
        raise damaged(f"its version is {version!r}")
    if int(version) not in _READABLE_VERSIONS:
        raise RuntimeError(
            f"load: the file has format version {int(version)}, but only versions "
            f"{_READABLE_VERSIONS[0]} to {_READABLE_VERSIONS[-1]} can be read"
        )
    if f"{root}byteorder" in archive:
        order = archive.read(f"{root}byteorder", _SMALL_RECORD)
        if order != b"little":
            raise RuntimeError(f"load: the file's byte order is {order!r}; only 'little' is read")


def read_checkpoint(
    file: IO[bytes], map_location: Any, weights_only: bool, pickle_options: dict[str, Any]
) -> Any:
    if not hasattr(file, "seek") or (hasattr(file, "seekable") and not file.seekable()):
        # A zip file is read from its end.
        file = io.BytesIO(file.read())

    def unpickle(data: bytes, tensors: TensorBuilder) -> Any:
        if weights_only:
            return SafeUnpickler(data, tensors).load()
        return _TrustingUnpickler(data, tensors, **pickle_options).load()

    start = file.tell()
    head = file.read(_SMALL_RECORD)
    file.seek(start)
    if head.startswith(pickle.PROTO) and MAGIC in head:
        return read_legacy(file.read(), map_location, unpickle)
    archive = ZipReader(file)
    root = _find_root(archive)
    _check_compatible(archive, root)
    limit = _MAX_PICKLE_EXPANSION * archive.length + _PICKLE_ALLOWANCE
    data = archive.read(f"{root}data.pkl", limit)
    return unpickle(data, TensorBuilder(archive, root, map_location))
