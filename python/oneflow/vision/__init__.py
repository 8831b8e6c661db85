"""Computer vision."""

from oneflow.vision import models

__all__ = ["models"]
