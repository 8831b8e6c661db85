"""The normal distribution of vectors."""

from __future__ import annotations

from collections.abc import Sequence

from oneflow import linalg
from oneflow._C import Tensor
from oneflow._ops import broadcast_shapes, cholesky_inverse
from oneflow.distributions import constraints
from oneflow.distributions._continuous import LOG_SQRT_TWO_PI
from oneflow.distributions.distribution import Distribution


class MultivariateNormal(Distribution):
    """Takes the covariance, its inverse, or its lower Cholesky factor `scale_tril`."""

    has_rsample = True
    arg_constraints = {"loc": constraints.real_vector}  # noqa: RUF012
    support = constraints.real_vector

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [m for m in (covariance_matrix, precision_matrix, scale_tril) if m is not None]
        if len(given) != 1 or loc.ndim < 1 or given[0].shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                "MultivariateNormal: give vectors, and one kind of matrix that fits them"
            )
        (matrix,) = given
        batch_shape = broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand((*batch_shape, -1))
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        kind = constraints.positive_definite if scale_tril is None else constraints.lower_cholesky
        self._require("the matrix", matrix, kind)
        if scale_tril is None:
            matrix = linalg.cholesky(matrix)
        if precision_matrix is not None:
            matrix = linalg.cholesky(cholesky_inverse(matrix))
        # Not repeated for the batch, so that a shared matrix is inverted once.
        self._factor = matrix[(None,) * (self.loc.ndim + 1 - matrix.ndim)]

    @property
    def scale_tril(self) -> Tensor:
        return self._factor.expand((*self.batch_shape, -1, -1))

    @property
    def covariance_matrix(self) -> Tensor:
        return self._factor.matmul(self._factor.mT).expand(self.scale_tril.shape)

    @property
    def precision_matrix(self) -> Tensor:
        return cholesky_inverse(self._factor).expand(self.scale_tril.shape)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self.loc.new_empty((*self._extended_shape(sample_shape), 1)).normal_()
        return self.loc + self._factor.matmul(noise).squeeze(-1)

    def _squared_size(self, columns: Tensor) -> Tensor:
        """Of vectors, measured in standard deviations, and summed over the columns."""
        return linalg.inv(self._factor.tril()).matmul(columns).square().sum((-2, -1))

    def _log_normalizer(self) -> Tensor:
        return (self.scale_tril.diagonal(0, -2, -1).log() + LOG_SQRT_TWO_PI).sum(-1)

    def _log_prob(self, value: Tensor) -> Tensor:
        return self._squared_size((value - self.loc).unsqueeze(-1)) / -2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() + self.event_shape[0] / 2
