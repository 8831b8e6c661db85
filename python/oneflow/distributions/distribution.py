"""The base class of probability distributions."""

from __future__ import annotations

from collections.abc import Sequence

from oneflow import _C
from oneflow._C import Size, Tensor
from oneflow._creation import tensor
from oneflow.autograd import no_grad
from oneflow.distributions.constraints import Constraint


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """The values as tensors of one shape. Numbers take the dtype and device of the first tensor."""
    first = next((value for value in values if isinstance(value, Tensor)), None)
    first = tensor(0.0) if first is None else first
    return _C.broadcast_tensors(
        [v if isinstance(v, Tensor) else first.new_tensor(v) for v in values]
    )


class Distribution:
    """A batch of distributions. Checking the arguments reads them, and so waits for them."""

    has_rsample = False
    _validate_args = True

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape = Size(batch_shape)
        self.event_shape = Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = value

    def _require(self, name: str, value: Tensor, constraint: Constraint) -> None:
        if self._validate_args and not constraint.check(value).all():
            raise ValueError(f"{type(self).__name__}: {name} must lie in {constraint}: {value}")

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Samples through which gradients reach the parameters."""
        raise NotImplementedError(f"{type(self).__name__}.rsample is not supported")

    def log_prob(self, value: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__}.log_prob is not supported")

    def entropy(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__}.entropy is not supported")
