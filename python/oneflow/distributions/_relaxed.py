"""Smooth stand-ins for discrete choices, which sharpen as `temperature` falls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow._ops import lgamma
from oneflow.distributions import constraints
from oneflow.distributions._continuous import open_uniform
from oneflow.distributions._discrete import _Odds
from oneflow.distributions.transforms import SigmoidTransform
from oneflow.distributions.utils import broadcast_all


class _Relaxed(_Odds):
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        (odds,) = self._take(probs, logits)
        self.temperature = temperature
        rank = odds.ndim - (not self._is_binary)
        super().__init__(odds.shape[:rank], odds.shape[rank:], validate_args)

    def _noise(self, sample_shape: Sequence[int]) -> Tensor:
        return open_uniform(self.logits, self._extended_shape(sample_shape))


class RelaxedBernoulli(_Relaxed):
    """The sigmoid of the logit plus logistic noise, over the temperature."""

    support = constraints.unit_interval

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return SigmoidTransform()(
            (self.logits + self._noise(sample_shape).logit()) / self.temperature
        )

    def _log_prob(self, value: Tensor) -> Tensor:
        sigmoid = SigmoidTransform()
        x, temperature = broadcast_all(sigmoid.inv(value), self.temperature)
        noise = x * temperature - self.logits
        density = _C.logsigmoid(noise) + _C.logsigmoid(-noise)
        return density + temperature.log() - sigmoid.log_abs_det_jacobian(x, value)


class RelaxedOneHotCategorical(_Relaxed):
    """The softmax of the logits plus Gumbel noise, over the temperature."""

    _is_binary = False
    support = constraints.simplex

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return (
            (self.logits - (-self._noise(sample_shape).log()).log()) / self.temperature
        ).softmax(-1)

    def _log_prob(self, value: Tensor) -> Tensor:
        x, temperature = broadcast_all(value.log(), self.temperature)
        count = x.new_full((), self.event_shape[0])
        scale = lgamma(count) + (count - 1) * temperature[..., 0].log()
        return ((self.logits - x * temperature).log_softmax(-1) - x).sum(-1) + scale
