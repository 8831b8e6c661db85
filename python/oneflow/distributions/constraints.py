"""Sets of values that a distribution's parameters or samples must lie in."""

from collections.abc import Callable

from oneflow._C import Tensor


class Constraint:
    def __init__(self, description: str, check: Callable[[Tensor], Tensor]) -> None:
        self._description = description
        self.check = check

    def __repr__(self) -> str:
        return self._description


def interval(lower_bound: float | Tensor, upper_bound: float | Tensor) -> Constraint:
    """From one bound to the other, both included."""
    description = f"Interval({lower_bound}, {upper_bound})"
    return Constraint(description, lambda x: (x >= lower_bound) & (x <= upper_bound))


def integer_interval(lower_bound: int, upper_bound: int) -> Constraint:
    """The whole numbers in an `interval`."""
    description = f"IntegerInterval({lower_bound}, {upper_bound})"
    return Constraint(description, lambda x: (x % 1 == 0) & (x >= lower_bound) & (x <= upper_bound))


real = Constraint("Real()", lambda x: ~x.isnan())
positive = Constraint("Positive()", lambda x: x > 0)
boolean = integer_interval(0, 1)
unit_interval = interval(0, 1)
simplex = Constraint("Simplex()", lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < 1e-6))
