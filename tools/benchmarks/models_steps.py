"""The packaged models of models.py, each with the training step that its users write."""

from framework import flow  # isort: split

import importlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from resnet50_workload import DISTINCT_BATCHES, make_batches
from table_steps import Training

nn = flow.nn


def seeded(model: nn.Module, device: str) -> nn.Module:
    """Draws the weights with NumPy, so that both frameworks start from the same numbers."""
    rng = np.random.default_rng(0)
    for name, parameter in model.named_parameters():
        shape = tuple(parameter.shape)
        if len(shape) > 1:
            deviation = math.sqrt(1 / math.prod(shape[1:])) if len(shape) == 4 else 0.02
            drawn = rng.standard_normal(shape, np.float32) * np.float32(deviation)
            parameter.detach().copy_(flow.from_numpy(drawn))
        else:
            parameter.detach().fill_(0 if "bias" in name else 1)
    return model.to(device)


def sgd(model: nn.Module) -> Callable[..., flow.optim.Optimizer]:
    return partial(flow.optim.SGD, model.parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-4)


def adamw(model: nn.Module) -> Callable[..., flow.optim.Optimizer]:
    return partial(flow.optim.AdamW, model.parameters(), lr=2e-5)


def classifier(
    library: str, name: str, optimizer: Callable[..., Any], batch: int, device: str, tiny: bool
) -> Training:
    package = importlib.import_module(library)
    make = package.create_model if library == "timm" else package.models.get_model
    # A transformer is built for one size of image.
    side = 64 if tiny and optimizer is sgd else 224
    model = seeded(make(name), device)
    return Training(
        model,
        list(make_batches(batch, device, side)),
        lambda images, labels: nn.functional.cross_entropy(model(images), labels),
        optimizer(model),
    )


def on_device(batches: list[tuple[Any, ...]], device: str) -> list[tuple[flow.Tensor, ...]]:
    return [tuple(flow.tensor(part.copy()).to(device) for part in batch) for batch in batches]


def bert(batch: int, device: str, tiny: bool) -> Training:
    transformers = importlib.import_module("transformers")
    config = transformers.BertConfig(**({"num_hidden_layers": 1, "vocab_size": 99} if tiny else {}))
    model = seeded(transformers.BertForSequenceClassification(config), device)
    rng, length = np.random.default_rng(0), 16 if tiny else 128
    batches = []
    for _ in range(DISTINCT_BATCHES):
        real = np.arange(length) < rng.integers(length // 2, length, (batch, 1))
        tokens = rng.integers(1, config.vocab_size, (batch, length)) * real
        batches.append((tokens, real.astype(np.int64), rng.integers(0, 2, batch)))
    return Training(
        model,
        on_device(batches, device),
        lambda tokens, mask, labels: model(tokens, attention_mask=mask, labels=labels).loss,
        adamw(model),
        clip_norm=1.0,
    )


class LanguageModel(nn.Module):
    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, dropout=0.5)
        self.dropout = nn.Dropout(0.5)
        self.decoder = nn.Linear(width, words)

    def forward(self, tokens: flow.Tensor) -> Any:
        output, _ = self.lstm(self.dropout(self.embedding(tokens)))
        return self.decoder(self.dropout(output)).flatten(0, 1)


def lstm(batch: int, device: str, tiny: bool) -> Training:
    words, width, steps = (99, 16, 5) if tiny else (10000, 650, 35)
    model = seeded(LanguageModel(words, width), device)
    texts = np.random.default_rng(0).integers(0, words, (DISTINCT_BATCHES, steps + 1, batch))
    return Training(
        model,
        on_device([(text[:-1], text[1:].ravel()) for text in texts], device),
        lambda tokens, following: nn.functional.cross_entropy(model(tokens), following),
        partial(flow.optim.SGD, model.parameters(), lr=1.0),
        clip_norm=5.0,
    )


NETWORKS: dict[str, Callable[[int, str, bool], Training]] = {
    "mobilenet": partial(classifier, "torchvision", "mobilenet_v3_large", sgd),
    "efficientnet": partial(classifier, "timm", "efficientnet_b0", sgd),
    "vit": partial(classifier, "torchvision", "vit_b_16", adamw),
    "swin": partial(classifier, "timm", "swin_tiny_patch4_window7_224", adamw),
    "bert": bert,
    "lstm": lstm,
}
