"""Special functions."""

from __future__ import annotations

import math

from oneflow import _C
from oneflow._C import (
    Tensor,
    erf,
    erfc,
    exp2,
    expm1,
    log1p,
    log_softmax,
    logsumexp,
    round,
    softmax,
    xlogy,
)
from oneflow._C import igamma as gammainc
from oneflow._C import igammac as gammaincc
from oneflow._C import sigmoid as expit
from oneflow._ops._composing import in_blocks, pointwise, rounded_once
from oneflow._ops._forms import (
    as_floating,
    floating_result_type,
    with_out,
)
from oneflow._ops.elementwise import erfinv, logit, sinc
from oneflow._ops.gamma import bessel, digamma, i0, in_float64, polygamma
from oneflow._ops.gamma import digamma as psi
from oneflow._ops.gamma import lgamma as gammaln
from oneflow._ops.gamma import mvlgamma as multigammaln

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
]

_SQRT_HALF = math.sqrt(0.5)


@with_out
def i0e(input: Tensor) -> Tensor:
    """`i0`, divided by exp(|x|)."""
    return bessel(0, input, True)


@with_out
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
    return bessel(1, input, False)


@with_out
def i1e(input: Tensor) -> Tensor:
    """`i1`, divided by exp(|x|)."""
    return bessel(1, input, True)


@with_out
def entr(input: Tensor) -> Tensor:
    """-x log(x), which is 0 at 0 and -inf below."""
    return pointwise(
        lambda x: (-x.xlogy(x)).masked_fill(x < 0, -math.inf), lambda x: -1 - x.log(), input
    )


@with_out
def xlog1py(input: Tensor | float, other: Tensor | float) -> Tensor:
    """input * log1p(other), which is 0 where `input` is."""

    def formula(x: Tensor, y: Tensor) -> Tensor:
        product = x * y.masked_fill((x == 0) & (y <= -1), 0).log1p()
        return product.masked_fill((x == 0) & y.isinf(), 0)

    dtype = floating_result_type(input, other)
    like = input if isinstance(input, Tensor) else other
    if not isinstance(like, Tensor):
        raise TypeError("xlog1py: one of the arguments must be a tensor")
    wide = _C.promote_types(dtype, _C.float32)
    x, y = (
        value.to(dtype) if isinstance(value, Tensor) else like.new_full((), value, dtype=wide)
        for value in (input, other)
    )
    return in_blocks(formula, x, y, dtype=dtype)


def _erfcx(x: Tensor) -> Tensor:
    near, far = _C.where(x < 6, x, 0), _C.where(x < 6, 6, x)
    # Laplace's continued fraction.
    fraction = far
    for k in range(16, 0, -1):
        fraction = far + k / 2 / fraction
    return _C.where(x < 6, (near * near).exp() * near.erfc(), 1 / (fraction * math.sqrt(math.pi)))


@with_out
def erfcx(input: Tensor) -> Tensor:
    """exp(x ** 2) erfc(x), without overflow."""
    return in_float64(_erfcx, lambda x: 2 * x * erfcx(x) - 2 / math.sqrt(math.pi), input)


@with_out
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution function."""
    return rounded_once(lambda x: (x * -_SQRT_HALF).erfc() / 2, as_floating(input))


def _log_ndtr(x: Tensor) -> Tensor:
    left, right = _C.where(x < 0, x, 0) * _SQRT_HALF, _C.where(x < 0, 0, x) * _SQRT_HALF
    return _C.where(x < 0, (_erfcx(-left) / 2).log() - left * left, (right.erfc() / -2).log1p())


@with_out
def log_ndtr(input: Tensor) -> Tensor:
    """The logarithm of `ndtr`, without underflow."""
    return in_float64(_log_ndtr, lambda x: math.sqrt(2 / math.pi) / erfcx(x * -_SQRT_HALF), input)


def _ndtri(p: Tensor) -> Tensor:
    in_tail = (p > 0) & (p < 0.01)
    # There 2p - 1 has lost digits, so Newton's method solves log_ndtr(x) = log(p).
    target = _C.where(in_tail, p, 0.01).log()
    x = -(-2 * target).sqrt()
    for _ in range(7):
        scaled = _erfcx(x * -_SQRT_HALF) / 2
        x = x - (scaled.log() - x * x / 2 - target) * scaled * math.sqrt(2 * math.pi)
    return _C.where(in_tail, x, erfinv(2 * p - 1) / _SQRT_HALF)


@with_out
def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`."""
    return in_float64(
        _ndtri, lambda p: (ndtri(p).square() / 2).exp() * math.sqrt(2 * math.pi), input
    )
