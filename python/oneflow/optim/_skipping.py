"""Steps that the device may skip, for `GradScaler`.

A skipped step must leave no trace, but the host does not wait to learn of it. So the host counts
every step, and creates state, as if all were taken, while the device counts those that were not.
The kernels subtract one count from the other. Reading `optimizer.state` settles the difference.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow.optim.optimizer import Optimizer, StateDict, evaluate


@dataclass(eq=False)
class Cohort:
    """Parameters that have been in the same steps since the state was last settled."""

    params: list[Tensor]
    is_new: bool  # whether their state was made for the first of those steps
    skipped: Tensor
    steps: int = 0

    def count_step(self) -> None:
        self.steps += 1
        if self.is_new:
            _C._undo_if_skipped(self.params[0], partial(_uncount, weakref.ref(self)))


def _uncount(reference: weakref.ref[Cohort]) -> None:
    if cohort := reference():
        cohort.steps -= 1


class SkippingOptimizer(Optimizer):
    """An optimizer whose kernels can skip a step."""

    # The first is there once a parameter has any of them.
    _state_keys: tuple[str, ...]

    def _keeps_state(self, group: dict[str, Any]) -> bool:
        return True

    def _submit_group(
        self, group: dict[str, Any], overflowed: Tensor | None = None, cohort: Cohort | None = None
    ) -> None:
        """Steps the cohort, or else the whole group, unless `overflowed` is set."""
        raise NotImplementedError

    @property
    def state(self) -> defaultdict[Tensor, Any]:
        """Each parameter's state. After steps under a `GradScaler`, this waits for them."""
        self._settle()
        return self._unsettled_state

    @state.setter
    def state(self, state: defaultdict[Tensor, Any]) -> None:
        self._settle()
        vars(self)["state"] = state

    @property
    def _unsettled_state(self) -> defaultdict[Tensor, Any]:
        state: defaultdict[Tensor, Any] = vars(self)["state"]
        return state

    def load_state_dict(self, state_dict: StateDict) -> None:
        # `state_dict` may share its tensors with the present state.
        self._settle()
        super().load_state_dict(state_dict)

    def _settle(self) -> None:
        if "_cohorts" not in vars(self):
            return
        # Reading may raise an earlier op's error, so it comes before anything changes.
        counts = {cohort: cohort.skipped.item() for cohort in set(self._cohorts.values())}
        del self._cohorts
        for cohort, skipped in counts.items():
            for param in cohort.params if skipped else ():
                self._forget_steps(param, skipped, cohort.is_new and skipped == cohort.steps)

    def _forget_steps(self, param: Tensor, count: float, never_stepped: bool) -> None:
        entry = self._unsettled_state[param]
        if never_stepped:
            for key in self._state_keys:
                entry.pop(key, None)
        elif "step" in self._state_keys and "step" in entry:
            entry["step"] -= count
        if not entry:
            del self._unsettled_state[param]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = evaluate(closure)
        self._settle()
        for group in self.param_groups:
            self._submit_group(group)
        return loss

    def _can_skip(self) -> bool:
        """False if the user's code runs in a step, because it must not run in a skipped one."""
        is_own = type(self).step is SkippingOptimizer.step and "step" not in vars(self)
        return is_own and not self._has_step_hooks()

    def _step_unless(self, overflowed: Tensor) -> None:
        self._begin_step()
        self._opt_called = True
        for group in self.param_groups:
            if not self._keeps_state(group):
                self._submit_group(group, overflowed)
                continue
            for cohort in self._cohorts_of(_C.with_grads(group["params"])[0], overflowed):
                self._submit_group(group, overflowed, cohort)
                cohort.skipped.add_(overflowed.to(cohort.skipped.device))
                cohort.count_step()

    def _cohorts_of(self, params: list[Tensor], like: Tensor) -> list[Cohort]:
        """Cohorts that have exactly these parameters between them, split or made as needed."""
        self._cohorts: dict[Tensor, Cohort] = vars(self).get("_cohorts", {})
        found = list(map(self._cohorts.get, params))
        if found and found[0] and found.count(found[0]) == len(found) == len(found[0].params):
            return [found[0]]
        # Those without a cohort are sorted by whether their state is new.
        members: defaultdict[Cohort | bool, list[Tensor]] = defaultdict(list)
        for param, cohort in zip(params, found, strict=True):
            is_new = self._unsettled_state.get(param, {}).get(self._state_keys[0]) is None
            members[cohort or is_new].append(param)
        return [self._cohort_for(chosen, origin, like) for origin, chosen in members.items()]

    def _cohort_for(self, params: list[Tensor], origin: Cohort | bool, like: Tensor) -> Cohort:
        if isinstance(origin, bool):
            cohort = Cohort(params, origin, _C.zeros_like(like))
        elif len(params) == len(origin.params):
            return origin
        else:
            # Unlike a clone, this stays readable if it meets a late error.
            skipped = _C.zeros_like(origin.skipped).add_(origin.skipped)
            cohort = replace(origin, params=params, skipped=skipped)
            leaving = set(params)
            origin.params = [param for param in origin.params if param not in leaving]
        self._cohorts.update(dict.fromkeys(params, cohort))
        return cohort
