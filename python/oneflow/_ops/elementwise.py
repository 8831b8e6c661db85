"""Rarer pointwise functions. The fusion pass joins their steps."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from oneflow import _C
from oneflow._C import Tensor
from oneflow._ops._composing import Formula, float_on_gpu, in_blocks, pointwise
from oneflow._ops._forms import (
    add_alias,
    as_floating,
    floating_result_type,
    method,
    method_and_in_place,
    method_only,
    with_out,
)

# From here on, x * x + 1 is x * x in every precision.
_LARGE = 2.0**28
# By size in bytes.
_INTEGERS = {2: _C.int16, 4: _C.int32, 8: _C.int64}


@method_and_in_place
def deg2rad(input: Tensor) -> Tensor:
    """Degrees in radians."""
    return input * (math.pi / 180)


@method_and_in_place
def rad2deg(input: Tensor) -> Tensor:
    """Radians in degrees."""
    return input * (180 / math.pi)


@method_and_in_place
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """log(x / (1 - x)), with x first clamped to [eps, 1 - eps]."""
    bound = 0 if eps is None or not eps >= 0 else eps

    def formula(x: Tensor) -> Tensor:
        if eps is not None and eps >= 0:
            x = _C.where(x < eps, eps, x.clamp(max=1 - eps))
        return (x / (1 - x)).log()

    def slope(x: Tensor) -> Tensor:
        outside = (x < bound) | (x > 1 - bound)
        inverse = (x * (1 - x)).masked_fill(outside, 1).reciprocal()
        return inverse.masked_fill(outside, 0 if bound == eps else math.nan)

    return pointwise(formula, slope, input)


def _inverse_erf(x: Tensor) -> Tensor:
    # Winitzki's approximation is within 0.2%, and each of Halley's steps triples the digits.
    size = x.abs()
    depth = -(-size * size).log1p()
    bend = 2 / (math.pi * 0.147) - depth / 2
    y = (depth / 0.147 / ((bend * bend + depth / 0.147).sqrt() + bend)).sqrt()
    for _ in range(3 if x.dtype == _C.float64 else 2):
        miss = _C.where(size < 0.5, y.erf() - size, (1 - size) - y.erfc())
        y = y - miss / ((-y * y).exp() * (2 / math.sqrt(math.pi)) + y * miss)
    return _C.where(size == 1, math.inf, y) * x.sign()


@method_and_in_place
def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`."""
    return pointwise(
        _inverse_erf,
        lambda x: erfinv(x).square().exp() * math.sqrt(math.pi / 4),
        float_on_gpu(input),
    )


def _of_two(formula: Formula, input: Tensor, other: Tensor, **options: Any) -> Tensor:
    dtype = floating_result_type(input, other)
    wide = _C.promote_types(dtype, _C.float32)
    pair = (x if x.dtype is dtype else x.to(wide) for x in (input, other))
    return in_blocks(formula, *pair, dtype=dtype, **options)


def _log_of_sum(a: Tensor, b: Tensor, log_base: float = 1) -> Tensor:
    # Equal infinities have no difference.
    gap = (a - b).masked_fill(a.isinf() & (a == b), 0)
    first = gap >= 0
    return _C.where(first, a, b) + (_C.where(first, -gap, gap) * log_base).exp().log1p() / log_base


@method
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """log(exp(input) + exp(other)), without overflow."""
    return _of_two(_log_of_sum, input, other, recompute=False)


@method_and_in_place
def asinh(input: Tensor) -> Tensor:
    """The inverse of `sinh`."""

    def formula(x: Tensor) -> Tensor:
        size = x.abs()
        near = (size + size * size / (1 + (1 + size * size).sqrt())).log1p()
        return _C.where(size < _LARGE, near, size.log() + math.log(2)) * x.sign()

    return pointwise(formula, lambda x: (x * x + 1).rsqrt(), input)


@method_and_in_place
def acosh(input: Tensor) -> Tensor:
    """The inverse of `cosh`."""

    def formula(x: Tensor) -> Tensor:
        near = (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p()
        return _C.where(x < _LARGE, near, x.log() + math.log(2))

    return pointwise(formula, lambda x: ((x - 1) * (x + 1)).rsqrt(), input)


@method_and_in_place
def atanh(input: Tensor) -> Tensor:
    """The inverse of `tanh`."""
    return pointwise(
        lambda x: (x.log1p() - (-x).log1p()) / 2, lambda x: 1 / ((1 - x) * (1 + x)), input
    )


@method_and_in_place
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """sqrt(input ** 2 + other ** 2), without overflow."""

    def formula(a: Tensor, b: Tensor) -> Tensor:
        scale = _C.maximum(a.abs(), b.abs()).detach()
        scale = _C.where((scale > 0) & scale.isfinite(), scale, 1)
        a, b = a / scale, b / scale
        return _C.where(a.isinf() | b.isinf(), math.inf, (a * a + b * b).sqrt() * scale)

    return _of_two(formula, input, other, cost=2)


@method
def signbit(input: Tensor) -> Tensor:
    """Whether each element is negative, or -0.0."""
    if not input.is_floating_point():
        return input < 0
    return input.detach().view(_INTEGERS[input.itemsize]) < 0


@method_and_in_place
def copysign(input: Tensor, other: Tensor | float) -> Tensor:
    """The size of `input` with the sign of `other`."""
    input = as_floating(input.to(_C.result_type(input, other)))
    if not isinstance(other, Tensor):
        return input.abs() * math.copysign(1, other)
    # Widening would lose the sign of a NaN.
    result = in_blocks(lambda x, minus: _C.where(minus, -x.abs(), x.abs()), input, signbit(other))
    if other.requires_grad:
        # Its gradient is zero, and not absent.
        return _C.where(result.new_ones((), dtype=_C.bool), result, other.to(result.dtype))
    return result


@method_and_in_place
def sgn(input: Tensor) -> Tensor:
    """Another name for `sign`."""
    return input.sign()


@method
def isposinf(input: Tensor) -> Tensor:
    """Whether each element is positive infinity."""
    return input.isinf() & (input > 0)


@method
def isneginf(input: Tensor) -> Tensor:
    """Whether each element is negative infinity."""
    return input.isinf() & (input < 0)


@method
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The greater of two elements; if one is NaN, the other."""
    return _C.where((input >= other) | other.isnan(), input, other)


@method
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The lesser of two elements; if one is NaN, the other."""
    return _C.where((input <= other) | other.isnan(), input, other)


@with_out
def rsub(input: Tensor, other: Tensor | float, *, alpha: float = 1) -> Tensor:
    """other - alpha * input."""
    return _C.sub(other, input, alpha=alpha)


@method_and_in_place
def sinc(input: Tensor) -> Tensor:
    """sin(πx) / (πx), which is 1 at 0."""

    def formula(x: Tensor) -> Tensor:
        # Near 0 the terms of the quotient's derivative would cancel, so a series stands in.
        is_near = x.abs() < 0.03
        angle, square = _C.where(is_near, 1, x * math.pi), (_C.where(is_near, x, 0) * math.pi) ** 2
        series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
        return _C.where(is_near, series, angle.sin() / angle)

    return in_blocks(formula, as_floating(input))


@method
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """log2(2 ** input + 2 ** other), without overflow."""
    return _of_two(lambda a, b: _log_of_sum(a, b, math.log(2)), input, other, recompute=False)


@method_and_in_place
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, 1 above it, and `values` at it."""
    if input.dtype != values.dtype:
        raise RuntimeError(f"heaviside: the input is {input.dtype}, but the values {values.dtype}")
    return _C.where(input == 0, values.detach(), (input > 0).to(input.dtype))


@method
def float_power(input: Tensor, exponent: Tensor | float) -> Tensor:
    """`pow` in float64."""
    base, power = (x.double() if isinstance(x, Tensor) else x for x in (input, exponent))
    return _C.pow(base, power)


def _scaled(x: Tensor, power: Tensor) -> Tensor:
    # In two factors, each of which float64 holds.
    half = (power.detach().double() / 2).floor().nan_to_num(0, 0, 0)
    return x.double() * half.exp2() * (power.double() - half).exp2()


@method_and_in_place
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """input * 2 ** other."""
    return in_blocks(_scaled, input, other, cost=2, dtype=floating_result_type(input, other))


class MantissaAndExponent(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


@method
def frexp(input: Tensor) -> tuple[Tensor, Tensor]:
    """A mantissa whose size is in [0.5, 1), and the int32 power of two that it is scaled by."""
    if not input.is_floating_point():
        raise RuntimeError(f"frexp: expected floating point, but got {input.dtype}")

    def formula(x: Tensor) -> tuple[Tensor, Tensor]:
        size = x.detach().double().abs()
        guess = (size.log2().floor() + 1).nan_to_num(0, 0, 0)
        # The logarithm of a number just below a power of two rounds up to a whole one.
        exponent = (guess - ((_scaled(size, -guess) < 0.5) & (size > 0)).double()).int()
        return _scaled(x, -exponent), exponent

    return MantissaAndExponent(*in_blocks(formula, input, cost=2, dtype=input.dtype))


@method_and_in_place
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The neighbouring float in the direction of `other`."""
    dtype = _C.result_type(input, other)
    if not dtype.is_floating_point:
        raise NotImplementedError(f"nextafter: expected floating point, but got {dtype}")

    def formula(x: Tensor, goal: Tensor) -> Tensor:
        x, goal = x.to(dtype), goal.to(dtype)
        x = _C.where(x == 0, copysign(x, goal), x)
        bits = x.view(_INTEGERS[dtype.itemsize])
        moved = _C.where((goal > x) ^ signbit(x), bits + 1, bits - 1).view(dtype)
        return _C.where(x.isnan() | goal.isnan(), math.nan, _C.where(x == goal, goal, moved))

    return in_blocks(formula, input.detach(), other.detach(), dtype=dtype)


@method_and_in_place
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor. It waits for its arguments."""
    if (dtype := _C.result_type(input, other)).is_floating_point or dtype is _C.bool:
        raise NotImplementedError(f"gcd: expected integers, but got {dtype}")

    def formula(a: Tensor, b: Tensor) -> Tensor:
        a, b = _C.broadcast_tensors(a.to(dtype).abs(), b.to(dtype).abs())
        while not (done := b == 0).all():
            a, b = _C.where(done, a, b), a % b.masked_fill(done, 1)
        return a.abs()

    return in_blocks(formula, input, other)


@method_and_in_place
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple. It waits for its arguments."""

    def formula(a: Tensor, b: Tensor) -> Tensor:
        divisor = gcd(a, b)
        # The sign is dropped before a short integer wraps.
        a = a.to(divisor.dtype).to(_C.promote_types(divisor.dtype, _C.int32))
        return (a // divisor.masked_fill(divisor == 0, 1) * b).abs().to(divisor.dtype)

    return in_blocks(formula, input, other)


@method
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    if input.dtype is _C.bool:
        raise RuntimeError("positive: a bool tensor has no sign")
    return input


@method_only
def conj(input: Tensor) -> Tensor:
    """The tensor itself, since every dtype is real."""
    return input


@method_only
def isreal(input: Tensor) -> Tensor:
    """True throughout, since every dtype is real."""
    return _C.ones_like(input, dtype=_C.bool)


@method
def angle(input: Tensor) -> Tensor:
    """π for a negative number, and otherwise 0."""

    def formula(x: Tensor) -> Tensor:
        return _C.where(x < 0, math.pi, x.sign().abs() * 0).masked_fill(x.isnan(), math.nan)

    return in_blocks(formula, as_floating(input))


arccosh = add_alias("arccosh", acosh)
arcsinh = add_alias("arcsinh", asinh)
arctanh = add_alias("arctanh", atanh)
arctan2 = add_alias("arctan2", _C.atan2)
fix = add_alias("fix", _C.trunc)
resolve_conj = add_alias("resolve_conj", conj)
resolve_neg = add_alias("resolve_neg", conj)
real = conj
