"""Transforms of PIL images and tensors, with the names of torchvision.transforms."""

from oneflow.vision.transforms import functional
from oneflow.vision.transforms._arguments import InterpolationMode
from oneflow.vision.transforms.autoaugment import RandAugment
from oneflow.vision.transforms.colour import ColorJitter, Grayscale, RandomErasing, RandomGrayscale
from oneflow.vision.transforms.compose import Compose, Lambda, RandomApply, RandomChoice
from oneflow.vision.transforms.conversion import (
    ConvertImageDtype,
    Normalize,
    PILToTensor,
    ToPILImage,
    ToTensor,
)
from oneflow.vision.transforms.geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    Resize,
)

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "ConvertImageDtype",
    "Grayscale",
    "InterpolationMode",
    "Lambda",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandAugment",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToPILImage",
    "ToTensor",
    "functional",
]
