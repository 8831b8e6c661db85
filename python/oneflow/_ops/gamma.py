"""The gamma function's relatives and the Bessel functions, as series in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oneflow import _C
from oneflow._C import Tensor
from oneflow._ops._composing import Formula, in_blocks, pointwise
from oneflow._ops._forms import (
    as_floating,
    method_and_in_place,
    whole,
    with_out,
)

# B(2), B(4) and so on. From _SHIFT on, these few make the asymptotic series exact in float64.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_SHIFT = 12


def in_float64(formula: Formula, slope: Formula, input: Tensor) -> Tensor:
    """`pointwise`, with both formulas in float64."""
    return pointwise(lambda x: formula(x.double()), lambda x: slope(x.double()), input, cost=4)


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The constant comes first."""
    result = _C.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _positive_derivative(order: int, x: Tensor) -> Tensor:
    """That derivative of log Γ: Stirling's series further right, and the recurrence back."""
    far = x + _SHIFT
    terms = [
        b * math.factorial(2 * k + order - 2) / math.factorial(2 * k)
        for k, b in enumerate(_BERNOULLI, 1)
    ]
    tail = _polynomial(terms, 1 / (far * far)) / far ** (order + 1)
    if order == 0:
        steps = sum(((x + k) / far).log() for k in range(_SHIFT))
        return (x - 0.5) * far.log() - far + math.log(2 * math.pi) / 2 + tail - steps
    steps = sum((x + k) ** -order for k in range(_SHIFT)) + far**-order / 2
    lead = -far.log() if order == 1 else math.factorial(order - 2) * far ** (1 - order)
    size: Tensor = lead + math.factorial(order - 1) * steps + tail
    return -size if order % 2 else size


def _sine_derivative(order: int, x: Tensor) -> Tensor:
    """That derivative of log |sin(πx) / π|. All but the 0th are polynomials in the cotangent."""
    angle = (x - x.round()) * math.pi
    if order == 0:
        return (angle.sin().abs() / math.pi).log()
    terms = [0.0, math.pi]
    for _ in range(order - 1):
        slopes = [-math.pi * power * term for power, term in enumerate(terms)][1:]
        terms = [a + b for a, b in zip([*slopes, 0, 0], [0, 0, *slopes], strict=True)]
    # Rounded, a right angle would have a cotangent, which high orders magnify.
    return _polynomial(terms, (1 / angle.tan()).masked_fill(angle.abs() == math.pi / 2, 0))


def _derivative(order: int, x: Tensor) -> Tensor:
    right = _positive_derivative(order, _C.where(x < 0, 1 - x, x))
    mirrored = (right if order % 2 else -right) - _sine_derivative(order, x)
    result = _C.where(x < 0, mirrored, right)
    if order == 0:
        return result.masked_fill(x.isinf(), math.inf).masked_fill((x == 1) | (x == 2), 0)
    if order == 1:
        result = _C.where(x == 0, -1 / x, result)
        return result.masked_fill((x < 0) & (x == x.round()), math.nan)
    return result


def _log_gamma_derivative(order: int, input: Tensor) -> Tensor:
    return in_float64(
        lambda x: _derivative(order, x), lambda x: _log_gamma_derivative(order + 1, x), input
    )


@method_and_in_place
def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the size of the gamma function."""
    return _log_gamma_derivative(0, input)


@with_out
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    # Beyond it, the series' factorials overflow.
    if not 0 <= whole("polygamma", "n", n) <= 150:
        raise RuntimeError(f"polygamma: n is {n}, but must not be negative, and the limit is 150")
    return _log_gamma_derivative(n + 1, input)


@method_and_in_place
def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return polygamma(0, input)


@method_and_in_place
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if whole("mvlgamma", "p", p) < 1:
        raise RuntimeError(f"mvlgamma: p must be at least 1, but is {p}")

    def formula(x: Tensor) -> Tensor:
        terms = lgamma(x.unsqueeze(-1) - _C.arange(p, dtype=x.dtype, device=x.device) / 2)
        return terms.sum(-1) + p * (p - 1) / 4 * math.log(math.pi)

    return in_blocks(formula, as_floating(input), cost=2 * p)


# Where the asymptotic series takes over from the power series.
_BESSEL_SPLIT = 20


def _bessel(order: int, x: Tensor, scaled: bool) -> Tensor:
    is_near = x.abs() <= _BESSEL_SPLIT
    near, far = _C.where(is_near, x, 0), _C.where(is_near, _BESSEL_SPLIT, x.abs())
    powers = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)]
    small = _polynomial(powers, near * near / 4)
    terms = [1.0]
    for k in range(1, 24):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    large = _polynomial(terms, 1 / far) / (2 * math.pi * far).sqrt()
    if order:
        small, large = small * near / 2, large * x.sign()
    small, large = (small / near.abs().exp(), large) if scaled else (small, large * far.exp())
    return _C.where(is_near, small, large)


def bessel(order: int, input: Tensor, scaled: bool) -> Tensor:
    """The modified Bessel function of order 0 or 1; if `scaled`, divided by exp(|x|)."""

    def slope(x: Tensor) -> Tensor:
        result = bessel(1 - order, x, scaled)
        if order == 0 and not scaled:
            return result
        own = bessel(order, x, scaled)
        if order:
            result = _C.where(x == 0, 0.5, result - own / x.masked_fill(x == 0, 1))
        return result - own * x.sign() if scaled else result

    return in_float64(lambda x: _bessel(order, x, scaled), slope, input)


@method_and_in_place
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return bessel(0, input, False)
