"""Draws from the rarer distributions."""

from __future__ import annotations

import math
from typing import Any

from oneflow import _C
from oneflow._C import Generator, Tensor
from oneflow._ops._composing import in_blocks
from oneflow._ops._forms import (
    method_only,
)
from oneflow._ops.gamma import digamma
from oneflow._types import finfo, iinfo
from oneflow.autograd import Function


def finite(draws: Tensor, dtype: _C.dtype) -> Tensor:
    """Rounds draws to `dtype`. Those that it cannot hold become its greatest or least number."""
    if dtype.is_floating_point:
        return draws.clamp(-finfo(dtype).max, finfo(dtype).max).to(dtype)
    # The greatest int64 is no float64.
    most = 1 if dtype is _C.bool else min(iinfo(dtype).max, 2**63 - 2**10)
    return draws.double().clamp(max=most).to(dtype)


def positive(draws: Tensor, dtype: _C.dtype) -> Tensor:
    """As `finite`, but none is rounded to 0."""
    limits = finfo(dtype)
    # Much of the range of float16 is subnormal.
    least = limits.tiny * limits.eps if dtype is _C.float16 else limits.tiny
    return draws.clamp(least, limits.max).to(dtype)


def fraction(draws: Tensor, dtype: _C.dtype) -> Tensor:
    """Rounds draws to `dtype`, but none to 0 or 1."""
    return draws.clamp(finfo(dtype).tiny, 1 - finfo(dtype).eps / 2).to(dtype)


def _on_host(name: str, generator: Generator | None, *parameters: Tensor) -> Tensor:
    """NumPy's draws, in float64, seeded by one of ours. It waits for the parameters."""
    import numpy as np

    like = parameters[0]
    seed = _C.randint(1 << 62, (), generator=generator, device=like.device).item()
    arrays = (p.detach().to("cpu", copy=True).numpy() for p in parameters)
    try:
        draws = getattr(np.random.default_rng(int(seed)), name)(*arrays)
    except ValueError as error:
        raise RuntimeError(f"{name}: a parameter is out of range: {error}") from None
    return like.new_tensor(draws, dtype=_C.float64)


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """A count from the Poisson distribution of each rate."""
    return in_blocks(
        lambda rate: finite(_on_host("poisson", generator, rate.double()), input.dtype),
        input.detach(),
        cost=2,
    )


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """How many of `count` trials succeed, each with the probability `prob`."""
    if count.device != prob.device:
        raise RuntimeError(f"binomial: count is on {count.device}, but prob on {prob.device}")
    return in_blocks(
        lambda n, p: _on_host("binomial", generator, n.long(), p.double()).to(count.dtype),
        count.detach(),
        prob.detach(),
        cost=2,
        dtype=count.dtype,
    )


def _slopes(shape: Tensor, log_x: Tensor) -> Tensor:
    """Of the logarithms of gamma draws, each of which moves so that its quantile stays."""
    # The distribution function's power series, differentiated by the shape, over the density.
    shape, x = shape.double(), log_x.exp()
    term, slope = 1 / shape, digamma(shape + 1) - log_x
    total = term * slope
    needed = ((x - shape).clamp(min=0) + 9 * x.sqrt()).max() if x.numel() else 0
    for n in range(1, int(needed) + 20):
        term, slope = term * x / (shape + n), slope + 1 / (shape + n)
        total = total + term * slope
    return total


class _LogGammaDraws(Function):
    """Logarithms, in float64, keep the draws for small concentrations apart from 0."""

    @staticmethod
    def forward(ctx: Any, shape: Tensor, generator: Generator | None) -> Tensor:
        if not ((shape > 0) & shape.isfinite()).all():
            raise ValueError(f"a concentration must be positive and finite: {shape}")

        def formula(a: Tensor) -> Tensor:
            uniform = _C.empty_like(a := a.double()).uniform_(generator=generator)
            return _on_host("standard_gamma", generator, a + 1).log() + (-uniform).log1p() / a

        draws = in_blocks(formula, shape, cost=2, dtype=_C.float64)
        ctx.save_for_backward(shape, draws)
        return draws

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        shape, log_x = ctx.saved_tensors
        tensors = grads[0], shape, log_x
        return in_blocks(lambda g, a, x: g * _slopes(a, x), *tensors, dtype=shape.dtype), None


def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """A draw from the gamma distribution of each concentration, with a gradient."""
    limits, logs = finfo(input.dtype), _LogGammaDraws.apply(input, generator)
    return in_blocks(lambda x: x.exp().clamp(limits.tiny, limits.max), logs, dtype=input.dtype)


def _sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """A draw from the Dirichlet distribution of each row of concentrations, with a gradient."""
    logs = _LogGammaDraws.apply(input, generator)
    return in_blocks(lambda x: fraction(x.softmax(-1), input.dtype), logs, whole=[-1])


def _need_floats(op: str, input: Tensor) -> None:
    if not input.is_floating_point():
        raise RuntimeError(f"{op}: expected a floating-point tensor, but got {input.dtype}")


def _wide_like(input: Tensor) -> Tensor:
    return _C.empty_like(input, dtype=_C.float64 if input.dtype is _C.float64 else _C.float32)


@method_only
def log_normal_(
    input: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    """Fills it with the exponentials of normal draws."""
    if not std > 0:
        raise RuntimeError(f"log_normal_: std must be positive, but is {std}")
    _need_floats("log_normal_", input)
    draws = _wide_like(input).normal_(mean, std, generator=generator).exp_()
    return input.copy_(positive(draws, input.dtype))


@method_only
def cauchy_(
    input: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills it with draws from a Cauchy distribution."""
    if not sigma > 0:
        raise RuntimeError(f"cauchy_: sigma must be positive, but is {sigma}")
    _need_floats("cauchy_", input)
    # Rounded, a right angle would have a tangent of the other sign.
    uniform = _wide_like(input).uniform_(generator=generator)
    angles = (uniform - 0.5).clamp(min=finfo(uniform.dtype).eps / 2 - 0.5) * math.pi
    return input.copy_(finite(angles.tan() * sigma + median, input.dtype))


@method_only
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fills it with the numbers of trials up to a first success."""
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_: p must lie between 0 and 1, but is {p}")
    waits = _wide_like(input).exponential_(-math.log1p(-p), generator=generator)
    return input.copy_(finite(waits.floor_().add_(1), input.dtype))
