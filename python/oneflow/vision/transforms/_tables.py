"""Colour adjustments of bytes, as tables: a row per channel, and an entry per level."""

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.uint8]

LEVELS = np.arange(256, dtype=np.uint8)


def blending(start: int, factor: float) -> Table:
    """From the level `start`, at a factor of 0, to the image at 1. One row."""
    blended = start + np.float32(factor) * (LEVELS.astype(np.float32) - start)
    return blended.clip(0, 255).astype(np.uint8)


def stretching(histograms: NDArray[np.int64]) -> Table:
    rows = []
    for histogram in histograms:
        low, high = np.flatnonzero(histogram)[[0, -1]].tolist()
        scale = 255 / max(high - low, 1)
        rows.append((LEVELS * scale - low * scale).clip(0, 255) if high > low else LEVELS)
    return np.array(rows).astype(np.uint8)


def equalising(histograms: NDArray[np.int64]) -> Table:
    """Each level's new value is in proportion to the count of darker pixels."""
    rows = []
    for histogram in histograms:
        darker = histogram.cumsum() - histogram
        per_level = darker[np.flatnonzero(histogram)[-1]] // 255
        rows.append(
            np.minimum((darker + per_level // 2) // per_level, 255) if per_level else LEVELS
        )
    return np.array(rows).astype(np.uint8)
