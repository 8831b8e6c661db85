"""The probability distributions that sampling, policies and data augmentation most often use."""

from oneflow.distributions import constraints
from oneflow.distributions._families import Beta, Categorical, Normal
from oneflow.distributions.distribution import Distribution

__all__ = ["Beta", "Categorical", "Distribution", "Normal", "constraints"]
