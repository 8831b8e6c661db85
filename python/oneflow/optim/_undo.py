"""Takes back what the host did for a step that a late error then spoilt.

The core keeps these functions for a while, so they hold the optimizer and its tensors weakly.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable

from oneflow import _C
from oneflow._C import Tensor
from oneflow.optim.optimizer import Optimizer


def drop_state_if_failed(
    optimizer: Optimizer, param: Tensor, made: Tensor, keys: Iterable[str] | None = None
) -> None:
    """Drops the parameter's state, or some of it, if the latest write to `made` does not happen.

    New state that found no memory has no value, and would make every later step fail.
    """
    references = weakref.ref(optimizer), weakref.ref(param)

    def drop() -> None:
        owner, key = (reference() for reference in references)
        # Reading `state` itself may wait.
        state = vars(owner).get("state", {}) if owner is not None else {}
        if key not in state:
            return
        for name in keys or list(state[key]):
            state[key].pop(name, None)
        if not state[key]:
            del state[key]

    _C._undo_if_skipped(made, drop)
