"""Datasets of 28x28 grey images in MNIST's file format."""

import gzip
import io
import math
import struct
import zlib
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from oneflow._C import Tensor
from oneflow._creation import tensor
from oneflow.serialization._foreign import HEAD_BYTES, describe
from oneflow.vision._raster import image_of
from oneflow.vision.datasets import _download
from oneflow.vision.datasets.vision import Root, VisionDataset
from oneflow.vision.transforms.compose import Step

_CHUNK = 1 << 24


def _read_idx(path: Path, rank: int) -> Tensor:
    """Three marker bytes, the rank, big-endian sizes, and then the bytes. It may be gzipped."""
    packed = path.read_bytes()
    raw = io.BytesIO(packed)
    file = gzip.GzipFile(fileobj=raw) if packed.startswith(b"\x1f\x8b") else raw
    data = bytearray()
    try:
        marker, *shape = struct.unpack(f">{1 + rank}I", file.read(4 + 4 * rank))
        # Neither the stated size nor the file's expansion alone decides how much is held.
        while len(data) <= math.prod(shape) and (chunk := file.read(_CHUNK)):
            data += chunk
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise RuntimeError(f"{path} is damaged: {error}") from None
    if marker != 0x800 + rank or len(data) != math.prod(shape) or 0 in shape[1:]:
        kind = describe(packed[:HEAD_BYTES]) if file is raw else None
        cause = f". It is {kind}" if kind else ""
        raise RuntimeError(f"{path} is damaged, or is not a {rank}-d IDX file of bytes{cause}")
    return tensor(np.frombuffer(data, np.uint8).reshape(shape))


class MNIST(VisionDataset):
    """Handwritten digits. The files, gzipped or not, lie in `root`/MNIST/raw or in `root`."""

    mirrors: ClassVar = ["https://ossci-datasets.s3.amazonaws.com/mnist/"]
    resources: ClassVar = [
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    ]
    classes: ClassVar = [
        *("0 - zero", "1 - one", "2 - two", "3 - three", "4 - four"),
        *("5 - five", "6 - six", "7 - seven", "8 - eight", "9 - nine"),
    ]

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
        split = "train" if train else "t10k"
        self.data = _read_idx(self._required(f"{split}-images-idx3-ubyte.gz"), 3)
        self.targets = _read_idx(self._required(f"{split}-labels-idx1-ubyte.gz"), 1).long()
        if len(self.data) != len(self.targets):
            raise RuntimeError(f"{root} has {len(self.data)} images but {len(self.targets)} labels")

    @property
    def raw_folder(self) -> str:
        return str(Path(self.root, type(self).__name__, "raw"))

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}

    def download(self) -> None:
        """Fetches the files that are missing."""
        for name, md5 in self.resources:
            if self._find(name) is None:
                urls = [mirror + name for mirror in self.mirrors]
                _download.download(urls, Path(self.raw_folder, name), md5)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image = image_of(self.data[index].numpy())
        return self._transformed(image, int(self.targets[index]))

    def __len__(self) -> int:
        return len(self.data)

    def _find(self, name: str) -> Path | None:
        names = (name.removesuffix(".gz"), name)
        paths = (Path(folder, each) for folder in (self.raw_folder, self.root) for each in names)
        return next(filter(Path.is_file, paths), None)

    def _required(self, name: str) -> Path:
        if (path := self._find(name)) is None:
            raise RuntimeError(
                f"Dataset not found: there is no {Path(self.raw_folder, name)}. Pass download=True"
            )
        return path


class FashionMNIST(MNIST):
    """Clothes. The files, gzipped or not, lie in `root`/FashionMNIST/raw or in `root`."""

    mirrors: ClassVar = ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"]
    resources: ClassVar = [
        ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    ]
    classes: ClassVar = [
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ]
