"""The steps of SGD, Adam and AdamW inside a plan.

The plan has the parameters and the gradients. Each call gives it the options and the state as they
are then, so schedules and `load_state_dict` need no new plan.
"""

from __future__ import annotations

from operator import itemgetter
from typing import Any, NamedTuple

from oneflow import _C
from oneflow._C import Tensor
from oneflow.optim import SGD, Adam, Optimizer
from oneflow.optim._skipping import Cohort, SkippingOptimizer


class PlannedGroup(NamedTuple):
    place: int  # in `param_groups`
    params: list[Tensor]  # those that get a gradient


class Prepared(NamedTuple):
    updates: list[_C.Update | None]  # one for each group; all None if the optimizer is to be called
    cohorts: list[Cohort]


def _state(optimizer: SkippingOptimizer, params: list[Tensor], *keys: str) -> list[list[Any]]:
    """Raises KeyError if some state has yet to be made, or is spread unlike its parameter."""
    # `map` keeps the loops over parameters out of the interpreter.
    states = list(map(optimizer._unsettled_state.get, params, [{}] * len(params)))
    lists = [list(map(itemgetter(key), states)) for key in keys]
    if type(None) in map(type, lists[-1]) or not _C._spread_alike(params, lists[-1]):
        raise KeyError(keys[-1])
    return lists


def _sgd(
    optimizer: SkippingOptimizer, group: dict[str, Any], params: list[Tensor], cohort: Cohort | None
) -> _C.Update:
    buffers = _state(optimizer, params, "momentum_buffer")[0] if group["momentum"] != 0 else []
    return _C._sgd_update(
        buffers,
        float(group["lr"]),
        float(group["momentum"]),
        float(group["dampening"]),
        float(group["weight_decay"]),
        bool(buffers and group["nesterov"]),
        bool(group["maximize"]),
        cohort.steps if cohort and cohort.is_new else -1,
        cohort.skipped if cohort else None,
    )


def _adam(
    optimizer: SkippingOptimizer, group: dict[str, Any], params: list[Tensor], cohort: Cohort | None
) -> _C.Update:
    state = _state(optimizer, params, "step", "exp_avg", "exp_avg_sq")
    state += _state(optimizer, params, "max_exp_avg_sq") if group["amsgrad"] else [[]]
    return _C._adam_update(
        state,
        float(group["lr"]),
        float(group["betas"][0]),
        float(group["betas"][1]),
        float(group["eps"]),
        float(group["weight_decay"]),
        bool(group["decoupled_weight_decay"]),
        bool(group["maximize"]),
        cohort.skipped if cohort else None,
    )


_MAKERS = {SGD._submit_group: _sgd, Adam._submit_group: _adam}


def planned_updates(
    optimizer: Optimizer, groups: list[PlannedGroup], scale: Tensor | None
) -> Prepared:
    """The optimizer itself is called for its first step, and if it runs code of the user's."""
    left = Prepared([None] * len(groups), [])
    if not isinstance(optimizer, SkippingOptimizer) or not optimizer._can_skip():
        return left
    if (make := _MAKERS.get(type(optimizer)._submit_group)) is None:
        return left
    if scale is None:
        optimizer._settle()
    prepared = Prepared([], [])
    for place, params in groups:
        group, cohort = optimizer.param_groups[place], None
        if scale is not None and optimizer._keeps_state(group):
            cohort, *others = optimizer._cohorts_of(params, scale)
            if others:
                return left
            prepared.cohorts.append(cohort)
        try:
            prepared.updates.append(make(optimizer, group, params, cohort))
        except KeyError:
            return left
    return prepared
