"""Sets of values that a distribution's parameters or samples must lie in."""

from __future__ import annotations

from collections.abc import Callable

from oneflow._C import Tensor
from oneflow._types import finfo
from oneflow.linalg import cholesky_ex


class Constraint:
    """`check` tells whether each value belongs. A value spans the last `event_dim` dimensions."""

    event_dim = 0

    def __init__(
        self,
        description: str = "",
        check: Callable[[Tensor], Tensor] | None = None,
        event_dim: int = 0,
    ) -> None:
        self._description = description or f"{type(self).__name__}()"
        # A subclass defines it as a method.
        if check is not None:
            self.check: Callable[[Tensor], Tensor] = check
            self.event_dim = event_dim

    def __repr__(self) -> str:
        return self._description


def _describe(name: str, *bounds: float | Tensor) -> str:
    # Printing a tensor would wait for it.
    return f"{name}({', '.join('...' if isinstance(b, Tensor) else str(b) for b in bounds)})"


def interval(lower_bound: float | Tensor, upper_bound: float | Tensor) -> Constraint:
    """From one bound to the other, both included."""
    return Constraint(
        _describe("Interval", lower_bound, upper_bound),
        lambda x: (x >= lower_bound) & (x <= upper_bound),
    )


def half_open_interval(lower_bound: float | Tensor, upper_bound: float | Tensor) -> Constraint:
    """An `interval` without its upper bound."""
    return Constraint(
        _describe("HalfOpenInterval", lower_bound, upper_bound),
        lambda x: (x >= lower_bound) & (x < upper_bound),
    )


def integer_interval(lower_bound: float | Tensor, upper_bound: float | Tensor) -> Constraint:
    """The whole numbers in an `interval`."""
    inside = interval(lower_bound, upper_bound).check
    return Constraint(
        _describe("IntegerInterval", lower_bound, upper_bound),
        lambda x: (x == x.long()) & inside(x),
    )


def greater_than(lower_bound: float | Tensor) -> Constraint:
    """Above the bound."""
    return Constraint(_describe("GreaterThan", lower_bound), lambda x: x > lower_bound)


def greater_than_eq(lower_bound: float | Tensor) -> Constraint:
    """From the bound on."""
    return Constraint(_describe("GreaterThanEq", lower_bound), lambda x: x >= lower_bound)


def less_than(upper_bound: float | Tensor) -> Constraint:
    """Below the bound."""
    return Constraint(_describe("LessThan", upper_bound), lambda x: x < upper_bound)


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """Takes that many more dimensions as one value."""
    count = reinterpreted_batch_ndims

    def check(x: Tensor) -> Tensor:
        return base_constraint.check(x).flatten(-count).all(-1)

    description = f"Independent({base_constraint}, {count})"
    return (
        Constraint(description, check, base_constraint.event_dim + count)
        if count
        else base_constraint
    )


def _is_in_simplex(value: Tensor) -> Tensor:
    narrow = value.is_floating_point() and value.itemsize == 2
    slack = 2 * finfo(value.dtype).eps if narrow else 1e-6
    return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < slack)


def _is_lower_cholesky(x: Tensor) -> Tensor:
    return (x == x.tril()).flatten(-2).all(-1) & (x.diagonal(0, -2, -1) > 0).all(-1)


def _is_positive_definite(x: Tensor) -> Tensor:
    result: Tensor = x.isclose(x.mT, atol=1e-6).flatten(-2).all(-1) & (cholesky_ex(x).info == 0)
    return result


real = Constraint("Real()", lambda x: ~x.isnan())
real_vector = independent(real, 1)
positive = Constraint("Positive()", lambda x: x > 0)
nonnegative = Constraint("Nonnegative()", lambda x: x >= 0)
nonnegative_integer = Constraint("NonnegativeInteger()", lambda x: (x == x.long()) & (x >= 0))
boolean = Constraint("Boolean()", lambda x: (x == 0) | (x == 1))
unit_interval = interval(0, 1)
simplex = Constraint("Simplex()", _is_in_simplex, 1)
one_hot = Constraint("OneHot()", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1)
lower_cholesky = Constraint("LowerCholesky()", _is_lower_cholesky, 2)
positive_definite = Constraint("PositiveDefinite()", _is_positive_definite, 2)
