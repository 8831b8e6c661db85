"""The chain of adds that small_ops.py measures."""

from framework import flow, serve  # isort: split

import time
from typing import Any

import numpy as np


def measure(device: str, adds: int, elements: int, warmup: int, rounds: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    start = flow.from_numpy(rng.standard_normal(elements, np.float32)).to(device)
    increment = flow.from_numpy(rng.standard_normal(elements, np.float32)).to(device)
    seconds = []
    for _ in range(warmup + rounds):
        began = time.perf_counter()
        x = start
        for _ in range(adds):
            x = x + increment
        result = x.cpu().numpy()
        seconds.append(time.perf_counter() - began)
    return {"chain_seconds": seconds[warmup:], "result": result.tolist()}


if __name__ == "__main__":
    serve(measure)
