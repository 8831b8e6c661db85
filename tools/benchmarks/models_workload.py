"""One row of models.py under one framework. It warms up beside the others, and is timed alone."""

from framework import flow  # isort: split

import fcntl
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import cycle
from typing import Any

from models_steps import NETWORKS
from table_report import COMPARED_STEPS
from table_workload import Loop, take_part

# Enough for every kernel to be compiled and tuned.
EARLY_STEPS = 6


@contextmanager
def without_dropout(model: flow.nn.Module) -> Iterator[None]:
    """The frameworks draw different masks, so their losses can be compared only without any."""
    rates = {layer: layer.dropout for layer in model.modules() if isinstance(layer, flow.nn.LSTM)}
    model.eval()
    for layer in model.modules():
        if isinstance(layer, flow.nn.BatchNorm2d | flow.nn.LSTM):
            layer.train()
    for layer in rates:
        layer.dropout = 0.0
    yield
    model.train()
    for layer, rate in rates.items():
        layer.dropout = rate


@contextmanager
def holding_one_of(lock_paths: list[str]) -> Iterator[None]:
    for path in cycle(lock_paths):
        with open(path, "a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.02)
                continue
            yield
            return


def get_ready(settings: dict[str, Any]) -> Loop:
    device = settings["device"]
    if device == "cuda" and not flow.cuda.is_available():
        sys.exit(f"{flow.__name__} finds no GPU; use --device cpu")
    training = NETWORKS[settings["network"]](settings["batch"], device, settings["tiny"])
    loop = Loop(training, training.plain_step(settings["bfloat16"]), device)
    with holding_one_of(settings["locks"]) if settings["locks"] else nullcontext():
        with without_dropout(training.model):
            loop.run(COMPARED_STEPS)
        if device == "cuda":
            loop.run(EARLY_STEPS)
            training.model.zero_grad()
            flow.cuda.empty_cache()
    return loop


if __name__ == "__main__":
    take_part(get_ready)
