"""Draws from the rarer distributions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from oneflow import _C
from oneflow._C import Generator, Tensor
from oneflow._ops._composing import Formula, in_blocks
from oneflow._ops._forms import may_need_derivative, method_only, required
from oneflow._types import finfo, iinfo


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


def _seeds(like: Tensor, generator: Generator | None) -> Tensor:
    """One for each draw: see kernels/draw_math.h."""
    return _C.empty_like(like, dtype=_C.float64).uniform_(generator=generator)


def _counts(
    op: str, draw: Formula, generator: Generator | None, complaint: str, *parameters: Tensor
) -> Tensor:
    """Whole numbers in the dtype of the first parameter."""

    def formula(*parts: Tensor) -> Tensor:
        draws = draw(*parts, _seeds(_C.broadcast_tensors(*parts)[0], generator))
        return finite(draws * required(op, ~draws.isnan().any(), complaint), dtype)

    dtype = parameters[0].dtype
    return in_blocks(formula, *(p.detach() for p in parameters), cost=4, dtype=dtype)


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """A count from the Poisson distribution of each rate."""
    complaint = "a rate must be finite and not negative"
    return _counts("poisson", _C._poisson_draw, generator, complaint, input)


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """How many of `count` trials succeed, each with the probability `prob`."""
    if count.device != prob.device:
        raise RuntimeError(f"binomial: count is on {count.device}, but prob on {prob.device}")
    complaint = "a count must be finite and not negative, and a probability from 0 to 1"
    return _counts("binomial", _C._binomial_draw, generator, complaint, count, prob)


def _from_gamma_draws(
    op: str, finish: Formula, shape: Tensor, generator: Generator | None, whole: Sequence[int] = ()
) -> Tensor:
    """`finish` gets logarithms, in float64, which keep the draws for small shapes apart from 0."""
    valid = ((shape > 0) & shape.isfinite()).all()
    checked = required(op, valid, "a concentration must be positive and finite")

    def formula(part: Tensor, seeds: Tensor | None) -> Tensor:
        seeds = _seeds(part, generator) if seeds is None else seeds
        draws: Tensor = finish(_C._log_gamma_draw(part * checked, seeds))
        return draws

    # A gradient needs the seeds again, and the draws must not depend on whether there is one. The
    # CPU's stream gives blocks the seeds that it gives the whole, if they are in its order.
    seeds, cost = None, 4 * math.prod(shape.shape[dim] for dim in whole)
    if shape.is_cuda and may_need_derivative(shape):
        draw = functools.partial(_seeds, generator=generator)
        seeds = in_blocks(draw, shape.detach(), whole=whole, cost=cost, dtype=_C.float64)
    elif not shape.is_cuda and (may_need_derivative(shape) or not shape.is_contiguous()):
        seeds = _seeds(shape, generator)
    return in_blocks(formula, shape, seeds, whole=whole, cost=cost, dtype=shape.dtype)


def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """A draw from the gamma distribution of each concentration, with a gradient."""
    least, most = finfo(input.dtype).tiny, finfo(input.dtype).max
    return _from_gamma_draws(
        "_standard_gamma", lambda x: x.exp().clamp(least, most), input, generator
    )


def _sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """A draw from the Dirichlet distribution of each row of concentrations, with a gradient."""
    return _from_gamma_draws(
        "_sample_dirichlet", lambda x: fraction(x.softmax(-1), input.dtype), input, generator, [-1]
    )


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
