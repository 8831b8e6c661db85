"""The elementary functions, with the branch cuts of C's. The sign of a zero picks a cut's side.

The inverse functions follow Kahan's "Branch Cuts for Complex Elementary Functions".
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow._complex.parts import as_complex_tensors, common_dtype, parts
from oneflow._complex.table import RULES, rule
from oneflow._ops._forms import may_need_derivative
from oneflow.autograd import Function

_Parts = tuple[Tensor, Tensor]
_Formula = Callable[[Tensor, Tensor], _Parts]


def _scaled(size: Tensor, factor: Tensor) -> Tensor:
    """Their product, which is zero for a zero factor even if the size has overflowed."""
    return _C.where(factor == 0, factor, size * factor)


def _exp(x: Tensor, y: Tensor) -> _Parts:
    size = x.exp()
    return size * y.cos(), _scaled(size, y.sin())


def _expm1(x: Tensor, y: Tensor) -> _Parts:
    return x.expm1() * y.cos() - 2 * (y / 2).sin().square(), _scaled(x.exp(), y.sin())


def _log(x: Tensor, y: Tensor) -> _Parts:
    return x.hypot(y).log(), y.atan2(x)


def _log1p(x: Tensor, y: Tensor) -> _Parts:
    far, angle = _log(x + 1, y)
    return _C.where(x.hypot(y) < 0.5, (x * (x + 2) + y * y).log1p() / 2, far), angle


def _sqrt(x: Tensor, y: Tensor) -> _Parts:
    larger = (x.hypot(y) / 2 + x.abs() / 2).sqrt().masked_fill(y.isinf(), math.inf)
    smaller = _C.where(y.isinf(), larger, _scaled(0.5 / larger, y.abs()))
    return _C.where(x < 0, smaller, larger), _C.where(x < 0, larger, smaller).copysign(y)


def _sinh(x: Tensor, y: Tensor) -> _Parts:
    return x.sinh() * y.cos(), _scaled(x.cosh(), y.sin())


def _cosh(x: Tensor, y: Tensor) -> _Parts:
    return x.cosh() * y.cos(), _scaled(x.sinh(), y.sin())


def _tanh(x: Tensor, y: Tensor) -> _Parts:
    # Divided through by cosh(x) squared, so that nothing overflows.
    t, sin, cos, shrink = x.tanh(), y.sin(), y.cos(), x.cosh().reciprocal().square()
    size = _C.where(shrink < 0.5, 1 - sin * sin * shrink, cos * cos + (t * sin).square())
    return t / size, sin * cos * shrink / size


def _asin(x: Tensor, y: Tensor) -> _Parts:
    (a, b), (c, d) = _sqrt(1 - x, -y), _sqrt(1 + x, y)
    return x.atan2(a * c - b * d), (a * d - b * c).asinh()


def _acos(x: Tensor, y: Tensor) -> _Parts:
    (a, b), (c, d) = _sqrt(1 - x, -y), _sqrt(1 + x, y)
    return 2 * a.atan2(c), (b * c - a * d).asinh()


def _acosh(x: Tensor, y: Tensor) -> _Parts:
    (a, b), (c, d) = _sqrt(x - 1, y), _sqrt(x + 1, y)
    return (a * c + b * d).asinh(), 2 * b.atan2(c)


def _atanh(x: Tensor, y: Tensor) -> _Parts:
    gap = (1 - x.abs()).hypot(y)
    real = (4 * (x.abs() / gap) / gap).log1p().copysign(x) / 4
    return real, (y.atan2(1 + x) + y.atan2(1 - x)) / 2


def _turned(formula: _Formula) -> _Formula:
    """f(iz) / i."""

    def turned(x: Tensor, y: Tensor) -> _Parts:
        real, imag = formula(-y, x)
        return imag, -real

    return turned


def _sigmoid(x: Tensor, y: Tensor) -> _Parts:
    small = _C.complex(*_exp(-x.abs(), _C.where(x < 0, y, -y)))
    return parts(_C.where(x < 0, small, 1) / (1 + small))


# Each with its derivative, from the argument z and the result w.
_FUNCTIONS: dict[str, tuple[_Formula, Callable[[Any, Any], Any]]] = {
    "exp": (_exp, lambda z, w: w),
    "expm1": (_expm1, lambda z, w: z.exp()),
    "log": (_log, lambda z, w: 1 / z),
    "log1p": (_log1p, lambda z, w: 1 / (1 + z)),
    "sqrt": (_sqrt, lambda z, w: 0.5 / w),
    "sigmoid": (_sigmoid, lambda z, w: w * (1 - w)),
    "sinh": (_sinh, lambda z, w: z.cosh()),
    "cosh": (_cosh, lambda z, w: z.sinh()),
    "tanh": (_tanh, lambda z, w: 1 - w * w),
    "sin": (_turned(_sinh), lambda z, w: z.cos()),
    "cos": (lambda x, y: _cosh(-y, x), lambda z, w: -z.sin()),
    "tan": (_turned(_tanh), lambda z, w: 1 + w * w),
    "asin": (_asin, lambda z, w: 1 / z.asin().cos()),
    "acos": (_acos, lambda z, w: -1 / z.acos().sin()),
    "atan": (_turned(_atanh), lambda z, w: 1 / (1 + z * z)),
    "asinh": (_turned(_asin), lambda z, w: 1 / z.asinh().cosh()),
    "acosh": (_acosh, lambda z, w: 1 / z.acosh().sinh()),
    "atanh": (_atanh, lambda z, w: 1 / (1 - z * z)),
}
# The derivatives of the others read only the argument, so a program may change the result.
_OF_RESULT = frozenset(["exp", "sqrt", "sigmoid", "tanh", "tan"])


def _value(name: str, z: Tensor) -> Tensor:
    # Dense parts are much quicker to compute with, and 16-bit ones are rounded only at the end.
    wide = _C.promote_types(z.dtype.to_real(), _C.float32)
    x, y = (part.to(wide, copy=True) for part in parts(z))
    return _C.complex(*_FUNCTIONS[name][0](x, y)).to(z.dtype)


class Analytic(Function):
    @staticmethod
    def forward(ctx: Any, name: str, z: Tensor) -> Tensor:
        ctx.name, result = name, _value(name, z)
        ctx.save_for_backward(result if name in _OF_RESULT else z)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (saved,) = ctx.saved_tensors
        return None, grads[0] * _FUNCTIONS[ctx.name][1](saved, saved).conj()


def _apply(name: str, input: Tensor) -> Any:
    return Analytic.apply(name, input) if may_need_derivative(input) else _value(name, input)


RULES.update({name: functools.partial(_apply, name) for name in _FUNCTIONS})
RULES.update(
    exp2=lambda input: (input * math.log(2)).exp(),
    log2=lambda input: input.log() / math.log(2),
    log10=lambda input: input.log() / math.log(10),
    rsqrt=lambda input: input.sqrt().reciprocal(),
    ldexp=lambda input, other: input * 2.0**other,
    silu=lambda input: input * input.sigmoid(),
)


@rule("sinc")
def sinc(input: Tensor) -> Tensor:
    at_zero = input == 0
    angle = math.pi * input.masked_fill(at_zero, 1)
    return (angle.sin() / angle).masked_fill(at_zero, 1)


@rule("logaddexp")
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """Its imaginary part is within pi / 2 of that of the term with the larger real part."""
    input, other = as_complex_tensors(input, other)
    leads = input.real >= other.real
    larger, smaller = input.where(leads, other), other.where(leads, input)
    gap = smaller - larger.masked_fill(larger.real == -math.inf, 0)
    return larger + gap.exp().log1p()


class Power(Function):
    @staticmethod
    def forward(ctx: Any, base: Tensor, exponent: Tensor) -> Tensor:
        ctx.save_for_backward(base, exponent)
        result = (exponent * base.log()).exp()
        result = result.masked_fill((base == 0) & (exponent.real > 0), 0)
        return result.masked_fill((exponent == 0).to(result.device), 1)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        base, exponent = ctx.saved_tensors
        slopes = [None, None]
        if ctx.needs_input_grad[0]:
            slopes[0] = exponent * base ** (exponent - 1).masked_fill(exponent == 0, 1)
        if ctx.needs_input_grad[1]:
            slopes[1] = base**exponent * base.masked_fill(base == 0, 1).log()
        return tuple(slope if slope is None else grads[0] * slope.conj() for slope in slopes)


_SHORTCUTS: dict[float, Callable[[Tensor], Tensor]] = {
    1: _C.clone,
    2: lambda z: z * z,
    3: lambda z: z * z * z,
    -1: _C.reciprocal,
    -2: lambda z: (z * z).reciprocal(),
    0.5: _C.sqrt,
    -0.5: _C.rsqrt,
}


@rule("pow")
def power(input: Any, exponent: Any = None, other: Any = None) -> Any:
    """The operators call the exponent `other`."""
    exponent = other if exponent is None else exponent
    if isinstance(input, Tensor) and not isinstance(exponent, Tensor) and exponent in _SHORTCUTS:
        return _SHORTCUTS[exponent](input.to(common_dtype(input, exponent)))
    pair = as_complex_tensors(input, exponent)
    # Under vmap a number on the CPU would get a dimension.
    device = max((x.device for x in pair), key=lambda device: device.type != "cpu")
    return Power.apply(*(x if x.ndim else x.to(device) for x in pair))


@rule("rpow")
def rpow(input: Any, other: Any) -> Any:
    return power(other, input)


@rule("float_power")
def float_power(input: Any, exponent: Any) -> Any:
    return power(*(x.cdouble() if isinstance(x, Tensor) else x for x in (input, exponent)))
