"""Transforms made of others."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oneflow.vision._raster import Raster, native, public
from oneflow.vision.transforms._arguments import check_probability
from oneflow.vision.transforms._base import (
    PlainTransform,
    Transform,
    draw,
    may_be_given_raster,
    takes_rasters,
)
from oneflow.vision.transforms._converting import to_normalized_tensor
from oneflow.vision.transforms.conversion import Normalize, ToTensor

Step = Callable[[Any], Any]


def apply_all(transforms: Iterable[Step], image: Any) -> Any:
    """The result is a Raster only if `image` is. See Note [Rasters]."""
    result = image
    steps = list(transforms)[::-1]
    while steps:
        step = steps.pop()
        if not may_be_given_raster(step):
            result = step(public(result))
            continue
        result = native(result)
        following = steps[-1] if steps and type(step) is ToTensor else None
        if (
            isinstance(result, Raster)
            and type(following) is Normalize
            and not following._may_have_hooks
        ):
            result = to_normalized_tensor(result, following.mean, following.std)
            steps.pop()
        else:
            result = step(result)
    return result if isinstance(image, Raster) else public(result)


@takes_rasters
class Compose:
    """Applies the transforms in turn. Any of them may be a function of your own."""

    def __init__(self, transforms: Sequence[Step]) -> None:
        self.transforms = transforms

    def __call__(self, img: Any) -> Any:
        return apply_all(self.transforms, img)

    def __repr__(self) -> str:
        lines = "".join(f"    {transform}\n" for transform in self.transforms)
        return f"{type(self).__name__}(\n{lines})"


@takes_rasters
class RandomApply(Transform):
    """Applies all the transforms with probability `p`, and otherwise none."""

    def __init__(self, transforms: Iterable[Step], p: float = 0.5) -> None:
        super().__init__()
        self.transforms = transforms
        self.p = check_probability(p)

    def forward(self, img: Any) -> Any:
        return apply_all(self.transforms, img) if draw(1)[0] < self.p else img


@takes_rasters
class RandomChoice(PlainTransform):
    """Applies one of the transforms. `p` has their weights."""

    def __init__(self, transforms: Sequence[Step], p: Sequence[float] | None = None) -> None:
        if p is not None and (len(p) != len(transforms) or min(p) < 0 or sum(p) <= 0):
            raise ValueError(f"p={p} must give a weight to each of {len(transforms)} transforms")
        self.transforms = transforms
        self.p = p

    def __call__(self, img: Any) -> Any:
        bounds = list(itertools.accumulate(self.p or [1.0] * len(self.transforms)))
        return apply_all([self.transforms[bisect.bisect(bounds, draw(1)[0] * bounds[-1])]], img)


class Lambda(PlainTransform):
    """Applies a function."""

    def __init__(self, lambd: Step) -> None:
        if not callable(lambd):
            raise TypeError(f"Lambda needs a function, but got {type(lambd)}")
        self.lambd = lambd

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)
