"""Runs examples/fashion_mnist.py as a user does, on data in Fashion-MNIST's format."""

import gzip
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

import oneflow as flow

EXAMPLE = Path(__file__).parents[2] / "examples" / "fashion_mnist.py"


def write_idx(path, array):
    header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


def write_split(folder, split, count, rng):
    """Noise, with a bright row whose height gives the class."""
    labels = rng.integers(0, 10, count)
    images = rng.integers(0, 128, (count, 28, 28))
    images[np.arange(count), 4 + 2 * labels] = 255
    write_idx(folder / f"{split}-images-idx3-ubyte.gz", images)
    write_idx(folder / f"{split}-labels-idx1-ubyte.gz", labels)


def run_example(*arguments):
    return subprocess.run(
        [sys.executable, EXAMPLE, *arguments],
        env={**os.environ, "PYTHONPATH": str(Path(flow.__file__).parents[1])},
        capture_output=True,
        text=True,
    )


def test_example_learns_to_classify_unseen_images(tmp_path):
    rng = np.random.default_rng(0)
    write_split(tmp_path, "train", 500, rng)
    write_split(tmp_path, "t10k", 100, rng)

    result = run_example("--data", tmp_path, "--epochs", "3", "--batch-size", "32")

    assert result.returncode == 0, result.stderr
    scores = re.findall(r"test accuracy ([\d.]+)%", result.stdout)
    assert len(scores) == 3
    assert float(scores[-1]) >= 95


def test_example_says_how_to_get_missing_data(tmp_path):
    result = run_example("--data", tmp_path)

    assert result.returncode == 1
    assert "train-images-idx3-ubyte.gz is missing" in result.stderr
    assert "dataset-fashion-mnist" in result.stderr
