"""Probability distributions, for sampling, policies and variational models."""

import re
import sys
from types import ModuleType

from oneflow.distributions import constraints, kl, transforms, utils
from oneflow.distributions._continuous import Cauchy, Exponential, Gumbel, Laplace, Normal, Uniform
from oneflow.distributions._derived import (
    Independent,
    LogNormal,
    MixtureSameFamily,
    TransformedDistribution,
)
from oneflow.distributions._discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Geometric,
    Multinomial,
    NegativeBinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    Poisson,
)
from oneflow.distributions._gamma import Beta, Chi2, Dirichlet, Gamma, StudentT
from oneflow.distributions._multivariate import MultivariateNormal
from oneflow.distributions._relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from oneflow.distributions.distribution import Distribution
from oneflow.distributions.kl import kl_divergence, register_kl
from oneflow.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
)

__all__ = [
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ComposeTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "Gamma",
    "Geometric",
    "Gumbel",
    "Independent",
    "Laplace",
    "LogNormal",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Poisson",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "SigmoidTransform",
    "SoftplusTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "constraints",
    "kl",
    "kl_divergence",
    "register_kl",
    "transforms",
    "utils",
]

_IRREGULAR = {"student_t": "studentT", "relaxed_one_hot_categorical": "relaxed_categorical"}


def _add_module(name: str) -> None:
    """PyTorch keeps each distribution in a module of its name, from which programs import it."""
    short = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
    short = _IRREGULAR.get(short, short)
    module = ModuleType(f"{__name__}.{short}")
    setattr(module, name, globals()[name])
    globals()[short] = sys.modules.setdefault(module.__name__, module)


for _name in __all__:
    if _name[0].isupper() and issubclass(globals()[_name], Distribution):
        _add_module(_name)
