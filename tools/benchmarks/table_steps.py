"""The plain training step of each network in table.py, written once for both frameworks."""

from framework import flow  # isort: split

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gpt2_model import GPT2, Size
from resnet50_model import resnet50
from resnet50_workload import CLASSES, DISTINCT_BATCHES, initial_weights, make_batches

Batch = tuple[flow.Tensor, ...]


@dataclass
class Training:
    model: flow.nn.Module
    batches: list[Batch]
    loss_of: Callable[..., flow.Tensor]
    # Takes further options of the optimizer. None if nothing is trained.
    make_optimizer: Callable[..., flow.optim.Optimizer] | None = None
    clip_norm: float | None = None

    def plain_step(self, bfloat16: bool, **options: Any) -> Callable[..., flow.Tensor]:
        """A function that trains on one batch and returns the loss."""
        if self.make_optimizer is None:
            return self.loss_of
        optimizer = self.make_optimizer(**options)
        device = self.batches[0][0].device.type

        def step(*batch: flow.Tensor) -> flow.Tensor:
            optimizer.zero_grad()
            with flow.autocast(device, flow.bfloat16, enabled=bfloat16):
                loss = self.loss_of(*batch)
            loss.backward()
            if self.clip_norm is not None:
                flow.nn.utils.clip_grad_norm_(self.model.parameters(), self.clip_norm)
            optimizer.step()
            return loss.detach()

        return step


def resnet(batch: int, device: str, tiny: bool) -> Training:
    model = resnet50(CLASSES)
    model.load_state_dict(initial_weights())
    model.to(device)
    return Training(
        model,
        list(make_batches(min(batch, 4), device, 64) if tiny else make_batches(batch, device)),
        lambda images, labels: flow.nn.functional.cross_entropy(model(images), labels),
        lambda **options: flow.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, **options),
    )


def gpt2(batch: int, device: str, tiny: bool) -> Training:
    size = Size(vocabulary=101, context=16, width=32, heads=2, layers=2) if tiny else Size()
    model = GPT2(size)
    # NumPy draws the weights, so that both frameworks start from the same numbers.
    rng = np.random.default_rng(0)
    for name, weight in model.state_dict().items():
        if weight.dim() == 2:
            weight.copy_(flow.from_numpy(rng.standard_normal(weight.shape, np.float32) * 0.02))
        elif name.endswith("bias"):
            weight.zero_()
    model.to(device)
    texts = rng.integers(0, size.vocabulary, (DISTINCT_BATCHES, batch, size.context + 1))

    def loss_of(tokens: flow.Tensor, following: flow.Tensor) -> flow.Tensor:
        logits = model(tokens).view(-1, size.vocabulary)
        return flow.nn.functional.cross_entropy(logits, following.view(-1))

    return Training(
        model,
        [
            tuple(flow.tensor(part.copy()).to(device) for part in (text[:, :-1], text[:, 1:]))
            for text in texts
        ],
        loss_of,
        lambda **options: flow.optim.AdamW(
            model.parameters(), lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1, **options
        ),
        clip_norm=1.0,
    )


def adds(batch: int, device: str, tiny: bool) -> Training:
    def chain(x: flow.Tensor, increment: flow.Tensor) -> flow.Tensor:
        for _ in range(20 if tiny else 1000):
            x = x + increment
        return x[-1]

    vectors = np.random.default_rng(0).standard_normal((2, 256 * batch), np.float32)
    return Training(flow.nn.Module(), [tuple(flow.tensor(v).to(device) for v in vectors)], chain)


NETWORKS = {"resnet": resnet, "gpt2": gpt2, "adds": adds}
