"""CIFAR-10, from the files of its Python version."""

import operator
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from oneflow.serialization._atomic import atomic_write
from oneflow.vision._raster import image_of
from oneflow.vision.datasets import _download
from oneflow.vision.datasets._pickled_arrays import load_arrays
from oneflow.vision.datasets.vision import Root, VisionDataset
from oneflow.vision.transforms.compose import Step

_TRAIN_FILES = tuple(f"data_batch_{number}" for number in range(1, 6))
_TEST_FILE = "test_batch"
_META_FILE = "batches.meta"
_ALL_FILES = (*_TRAIN_FILES, _TEST_FILE, _META_FILE)

_Content = TypeVar("_Content")


def _read(path: Path, convert: Callable[[Any], _Content]) -> _Content:
    data = path.read_bytes()
    try:
        return convert(load_arrays(data))
    except Exception as error:
        raise RuntimeError(f"{path} is damaged, or not of CIFAR-10: {error!r:.200}") from None


def _batch(content: Any) -> tuple[NDArray[np.uint8], list[int]]:
    labels = [operator.index(label) for label in content["labels"]]
    planes = content["data"].reshape(len(labels), 3, 32, 32)
    return planes.astype(np.uint8, casting="no", copy=False), labels


def _class_names(content: Any) -> list[str]:
    names = list(content["label_names"])
    if not all(isinstance(name, str) for name in names):
        raise TypeError("a class's name is not a string")
    return names


class CIFAR10(VisionDataset):
    """32x32 colour images of ten classes. The files lie in `root`/cifar-10-batches-py."""

    base_folder = "cifar-10-batches-py"
    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"

    def __init__(
        self,
        root: Root,
        train: bool = True,
        transform: Step | None = None,
        target_transform: Step | None = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        if download:
            self.download()
        paths = [self._path(name) for name in (_TRAIN_FILES if train else [_TEST_FILE])]
        for path in (*paths, self._path(_META_FILE)):
            if not path.is_file():
                raise RuntimeError(f"Dataset not found: there is no {path}. Pass download=True")
        batches = [_read(path, _batch) for path in paths]
        planes = np.concatenate([rows for rows, _ in batches])
        self.data = np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
        self.targets = [label for _, labels in batches for label in labels]
        self.classes = _read(self._path(_META_FILE), _class_names)
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    def download(self) -> None:
        """Fetches the archive unless it is in `root`, and unpacks the files that are missing."""
        missing = {f"{self.base_folder}/{n}" for n in _ALL_FILES if not self._path(n).is_file()}
        if not missing:
            return
        archive = Path(self.root, self.filename)
        if not archive.is_file():
            _download.download([self.url], archive, self.tgz_md5)
        Path(self.root, self.base_folder).mkdir(exist_ok=True)
        try:
            with tarfile.open(archive) as members:
                for member in members:
                    if member.name in missing and (content := members.extractfile(member)):
                        with atomic_write(str(Path(self.root, member.name))) as file:
                            shutil.copyfileobj(content, file)
        except (tarfile.TarError, EOFError) as error:
            raise RuntimeError(f"{archive} is damaged: {error}. Delete it") from None

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._transformed(image_of(self.data[index]), self.targets[index])

    def __len__(self) -> int:
        return len(self.data)

    def _path(self, name: str) -> Path:
        return Path(self.root, self.base_folder, name)
