"""What the datasets share."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from oneflow.utils.data import Dataset
from oneflow.vision._raster import public
from oneflow.vision.transforms.compose import Step, apply_all

Root = str | os.PathLike[str]


def _apply(
    transform: Step | None, target_transform: Step | None, image: Any, target: Any
) -> tuple[Any, Any]:
    image = public(image if transform is None else apply_all([transform], image))
    return image, target if target_transform is None else target_transform(target)


class VisionDataset(Dataset[Any]):
    """`transform` takes the image, `target_transform` the label, and `transforms` both."""

    def __init__(
        self,
        root: Any = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        transform: Step | None = None,
        target_transform: Step | None = None,
    ) -> None:
        separate = transform is not None or target_transform is not None
        if transforms is not None and separate:
            raise ValueError("give either transforms, or transform and target_transform")
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform = transform
        self.target_transform = target_transform
        self.transforms = partial(_apply, transform, target_transform) if separate else transforms

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define __len__")

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {len(self)} samples in {self.root}"

    def _transformed(self, image: Any, target: Any) -> tuple[Any, Any]:
        return _apply(self.transform, self.target_transform, image, target)
