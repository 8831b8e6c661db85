"""Datasets that have a folder of files for each class."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from PIL import Image

from oneflow.vision._image_files import open_image
from oneflow.vision.datasets.vision import Root, VisionDataset
from oneflow.vision.transforms.compose import Step

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")

Extensions = str | Iterable[str]


def has_file_allowed_extension(filename: str, extensions: Extensions) -> bool:
    endings = [extensions] if isinstance(extensions, str) else extensions
    return filename.lower().endswith(tuple(map(str.lower, endings)))


def is_image_file(filename: str) -> bool:
    return filename.lower().endswith(IMG_EXTENSIONS)


def default_loader(path: Root) -> Image.Image:
    """The image in RGB."""
    return open_image(path).to_pil()


pil_loader = default_loader


def _is_hidden(name: str) -> bool:
    """Editors, archivers and file servers leave these, often with images' names inside."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _fail(error: OSError) -> None:
    raise error


def _files_under(top: str) -> list[str]:
    folders = []
    ancestors: dict[str, tuple[str, ...]] = {top: ()}
    for folder, children, names in os.walk(top, onerror=_fail, followlinks=True):
        above, real = ancestors.pop(folder), os.path.realpath(folder)
        if real in above:  # a link that leads in a circle
            children.clear()
            continue
        children[:] = [child for child in children if not _is_hidden(child)]
        ancestors.update({os.path.join(folder, child): (*above, real) for child in children})
        folders.append((folder, sorted(name for name in names if not _is_hidden(name))))
    return [os.path.join(folder, name) for folder, names in sorted(folders) for name in names]


def find_classes(directory: Root) -> tuple[list[str], dict[str, int]]:
    """The names of the folders in it, sorted, and their indices."""
    folders = (entry.name for entry in Path(directory).iterdir() if entry.is_dir())
    classes = sorted(name for name in folders if not _is_hidden(name))
    if not classes:
        raise FileNotFoundError(
            f"found no class folder in {directory}. The files should lie in {directory}/CLASS/"
        )
    return classes, {name: index for index, name in enumerate(classes)}


def make_dataset(
    directory: Root,
    class_to_idx: dict[str, int] | None = None,
    extensions: Extensions | None = None,
    is_valid_file: Callable[[str], bool] | None = None,
    allow_empty: bool = False,
) -> list[tuple[str, int]]:
    """The path and the class index of each file, at any depth."""
    if (extensions is None) == (is_valid_file is None):
        raise ValueError("give either extensions or is_valid_file")
    root = os.path.expanduser(directory)
    is_valid = is_valid_file or (lambda path: has_file_allowed_extension(path, extensions or ()))
    samples, empty = [], []
    for name, index in sorted((class_to_idx or find_classes(root)[1]).items()):
        folder = os.path.join(root, name)
        paths = list(filter(is_valid, _files_under(folder))) if os.path.isdir(folder) else []
        samples += [(path, index) for path in paths]
        if not paths:
            empty.append(name)
    if empty and not allow_empty:
        wanted = "valid file" if extensions is None else f"file that ends in {extensions}"
        raise FileNotFoundError(
            f"the classes {empty} in {root} have no {wanted}. Remove their folders, or pass "
            "allow_empty=True"
        )
    return samples


class DatasetFolder(VisionDataset):
    """Pairs of `loader(path)` and a class index, for the files in `root`/CLASS/."""

    def __init__(
        self,
        root: Root,
        loader: Callable[[str], Any],
        extensions: Extensions | None = None,
        transform: Step | None = None,
        target_transform: Step | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader = loader
        self.extensions = extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples = self.make_dataset(
            self.root,
            class_to_idx=self.class_to_idx,
            extensions=extensions,
            is_valid_file=is_valid_file,
            allow_empty=allow_empty,
        )
        self.targets = [target for _, target in self.samples]

    make_dataset = staticmethod(make_dataset)

    def find_classes(self, directory: Root) -> tuple[list[str], dict[str, int]]:
        return find_classes(directory)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        load = open_image if self.loader is default_loader else self.loader
        return self._transformed(load(path), target)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(DatasetFolder):
    """Pairs of an RGB image and a class index, for the images in `root`/CLASS/."""

    def __init__(
        self,
        root: Root,
        transform: Step | None = None,
        target_transform: Step | None = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
        super().__init__(
            root, loader, extensions, transform, target_transform, is_valid_file, allow_empty
        )
        self.imgs = self.samples
