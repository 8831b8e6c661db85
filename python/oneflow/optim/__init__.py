"""Optimizers and learning-rate schedules."""

from oneflow.optim import lr_scheduler
from oneflow.optim.adadelta import Adadelta
from oneflow.optim.adagrad import Adagrad
from oneflow.optim.adam import Adam
from oneflow.optim.adamax import Adamax
from oneflow.optim.adamw import AdamW
from oneflow.optim.asgd import ASGD
from oneflow.optim.nadam import NAdam
from oneflow.optim.optimizer import Optimizer
from oneflow.optim.radam import RAdam
from oneflow.optim.rmsprop import RMSprop
from oneflow.optim.rprop import Rprop
from oneflow.optim.sgd import SGD

__all__ = [
    "ASGD",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "lr_scheduler",
]
