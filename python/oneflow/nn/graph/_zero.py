"""ZeRO: splitting what the data-parallel ranks would each hold whole.

Between steps a parameter is split, and so its gradient and its optimizer's state are too. `build`
sees it with the SBP that the user gave it: the plan gathers it just before its first use. Stages 1
and 2 keep that copy until the step's last use, and stage 3 gathers it anew in each pass.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from oneflow import _C, sbp
from oneflow._C import Tensor
from oneflow.optim import Optimizer

_Sbps = tuple[_C.sbp, ...]


class _Sharding(NamedTuple):
    whole: _Sbps
    split: _Sbps


def _split_sbp(param: Tensor, min_size: int) -> _Sbps | None:
    """Splits a dimension that is still whole, over the first mesh axis that has replicas."""
    mesh, sbps = param.placement.ranks.shape, list(param.sbp)
    axes = [axis for axis, size in enumerate(mesh) if size > 1 and sbps[axis] == sbp.broadcast]
    dims = [dim for dim in range(param.ndim) if sbp.split(dim) not in sbps]
    if not axes or not dims or sbp.partial_sum in sbps:
        return None
    ranks = mesh[axes[0]]
    even = [dim for dim in dims if param.shape[dim] % ranks == 0]
    sbps[axes[0]] = sbp.split(even[0] if even else max(dims, key=param.size))
    elements = param.numel()
    for size, each in zip(mesh, sbps, strict=True):
        elements //= 1 if each == sbp.broadcast else size
    return tuple(sbps) if elements >= min_size else None


class Zero:
    """The parameters that a graph has split."""

    def __init__(self) -> None:
        self._shardings: dict[Tensor, _Sharding] = {}

    def has_split(self, param: Tensor) -> bool:
        sharding = self._shardings.get(param)
        return sharding is not None and param.is_global and param.sbp == sharding.split

    def split(self, params: Iterable[Tensor], optimizers: list[Optimizer], min_size: int) -> None:
        """Splits those that are still whole, with the state that they have so far."""
        for param in params:
            if param.is_local or self.has_split(param):
                continue
            if (split := _split_sbp(param, min_size)) is None:
                continue
            self._shardings[param] = _Sharding(param.sbp, split)
            param.data = param.detach().to_global(sbp=split)
            for state in (optimizer.state.get(param, {}) for optimizer in optimizers):
                for key, value in state.items():
                    if isinstance(value, Tensor) and value.is_global and value.shape == param.shape:
                        state[key] = value.to_global(sbp=split)

    @contextlib.contextmanager
    def gathered(self, names: dict[Tensor, str], recorder: _C.Recorder) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for param in filter(self.has_split, names):
                split = param.detach()
                recorder.begin_recipe()
                whole = split.to_global(sbp=self._shardings[param].whole)
                recorder.end_recipe(whole, f"{names[param]} (gathered)")
                stack.callback(setattr, param, "data", split)
                param.data = whole
            yield
