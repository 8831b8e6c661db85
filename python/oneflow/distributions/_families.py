"""The distributions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oneflow import _C
from oneflow._C import Tensor
from oneflow._types import finfo
from oneflow.distributions import constraints
from oneflow.distributions.distribution import Distribution, broadcast_all

_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2


class Normal(Distribution):
    """With the mean `loc` and the standard deviation `scale`."""

    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = self.mean, self.stddev = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)
        self._require("loc", self.loc, constraints.real)
        self._require("scale", self.scale, constraints.positive)

    @property
    def variance(self) -> Tensor:
        return self.scale * self.scale

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + self.scale * noise

    def _standardized(self, value: Tensor) -> Tensor:
        self._require("the value", value, constraints.real)
        return (value - self.loc) / self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return self._standardized(value).square() / -2 - self.scale.log() - _LOG_SQRT_TWO_PI

    def cdf(self, value: Tensor) -> Tensor:
        return (self._standardized(value) / -math.sqrt(2)).erfc() / 2

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + _LOG_SQRT_TWO_PI)


class Categorical(Distribution):
    """Over the positions in the last dimension of `probs` or `logits`, which it normalizes."""

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = logits if probs is None else probs if logits is None else None
        if given is None or given.ndim == 0:
            raise ValueError("Categorical: give either probs or logits, with a dimension or more")
        super().__init__(given.shape[:-1], (), validate_args)
        if probs is None:
            self.logits = given.log_softmax(-1)
            self.probs = given.softmax(-1)
            self._require("logits", self.logits, constraints.real)
        else:
            self.probs = given / given.sum(-1, True)
            eps = finfo(self.probs.dtype).eps
            self.logits = self.probs.clamp(eps, 1 - eps).log()
            self._require("probs", self.probs, constraints.unit_interval)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.detach().reshape(-1, self.probs.shape[-1])
        draws = rows.multinomial(math.prod(sample_shape), True)
        return draws.t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        last = self.logits.shape[-1] - 1
        self._require("the value", value, constraints.integer_interval(0, last))
        index, logits = _C.broadcast_tensors(value.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.clamp(min=finfo(self.logits.dtype).min)).sum(-1)


def _log_gamma_draws(concentration: Tensor) -> Tensor:
    """Marsaglia and Tsang's rejection method. Logarithms keep small concentrations from 0."""
    shape = concentration.detach().double()
    if not ((shape > 0) & shape.isfinite()).all():
        raise ValueError(f"a concentration must be positive and finite: {concentration}")
    d = shape + 2 / 3
    draws = _C.full_like(shape, math.nan)
    while (missing := draws.isnan()).any():
        x = _C.randn_like(d)
        log_v = 3 * (x / (9 * d).sqrt()).log1p()
        accepted = _C.rand_like(d).log() < x * x / 2 + d * (log_v - log_v.expm1())
        draws = _C.where(missing & accepted, d.log() + log_v, draws)
    # Those are for shape + 1.
    return draws + (-_C.rand_like(d)).log1p() / shape


def sample_dirichlet(input: Tensor) -> Tensor:
    """One draw from the Dirichlet distribution of each row of concentrations."""
    limits = finfo(input.dtype)
    draws = _log_gamma_draws(input).softmax(-1).to(input.dtype)
    return draws.clamp(limits.tiny, 1 - limits.eps / 2)


class Beta(Distribution):
    """On the interval from 0 to 1. It can be sampled, but has no `log_prob` or `rsample`."""

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        super().__init__(self.concentration1.shape, (), validate_args)
        self._require("concentration1", self.concentration1, constraints.positive)
        self._require("concentration0", self.concentration0, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        pairs = _C.stack([self.concentration1, self.concentration0], -1)
        return sample_dirichlet(pairs.expand((*self._extended_shape(sample_shape), 2)))[..., 0]
