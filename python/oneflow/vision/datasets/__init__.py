"""Image datasets, with the names and folder layouts of torchvision.datasets."""

from oneflow.vision.datasets.cifar import CIFAR10
from oneflow.vision.datasets.folder import DatasetFolder, ImageFolder
from oneflow.vision.datasets.mnist import MNIST, FashionMNIST
from oneflow.vision.datasets.vision import VisionDataset

__all__ = ["CIFAR10", "MNIST", "DatasetFolder", "FashionMNIST", "ImageFolder", "VisionDataset"]
