"""Trains a small convolutional network on Fashion-MNIST, on the GPU if there is one.

With `import torch as flow` and `from torch import nn`, this is a PyTorch script.
"""

import argparse
import gzip
import math
import struct
import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import oneflow as flow
from oneflow import nn

DEBIAN_DATA = Path("/usr/share/datasets/fashion-mnist")
PIXEL_MEAN, PIXEL_STD = 72.9, 90.0


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Reads a gzipped IDX file: three marker bytes, the rank, big-endian sizes, then the bytes."""
    data = gzip.decompress(path.read_bytes())
    if data[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of bytes")
    rank = data[3]
    shape = struct.unpack_from(f">{rank}I", data, 4)
    return np.frombuffer(data, np.uint8, offset=4 + 4 * rank).reshape(shape)


def load_split(folder: Path, split: str, device: str) -> tuple[flow.Tensor, flow.Tensor]:
    """Returns the normalised images and the labels. Both are small enough to stay on the device."""
    pixels = read_idx(folder / f"{split}-images-idx3-ubyte.gz").astype(np.float32)
    labels = read_idx(folder / f"{split}-labels-idx1-ubyte.gz").astype(np.int64)
    images = (flow.from_numpy(pixels).to(device).unsqueeze(1) - PIXEL_MEAN) / PIXEL_STD
    return images, flow.from_numpy(labels).to(device)


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, kernel_size=3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, kernel_size=3, padding=1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 128),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(128, 10),
    )


def accuracy(model: nn.Module, images: flow.Tensor, labels: flow.Tensor, batch_size: int) -> float:
    model.eval()
    correct = 0
    with flow.no_grad():
        for start in range(0, len(images), batch_size):
            batch = slice(start, start + batch_size)
            correct += int((model(images[batch]).argmax(dim=1) == labels[batch]).sum().item())
    return correct / len(images)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a small CNN on Fashion-MNIST.")
    parser.add_argument(
        "--data", type=Path, default=DEBIAN_DATA, help="folder of the four *-ubyte.gz files"
    )
    parser.add_argument("--device", default="cuda" if flow.cuda.is_available() else "cpu")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--lr", type=float, default=2e-3, help="initial learning rate")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.epochs < 1 or args.batch_size < 1:
        parser.error("--epochs and --batch-size must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    try:
        images, labels = load_split(args.data, "train", args.device)
        test_images, test_labels = load_split(args.data, "t10k", args.device)
    except FileNotFoundError as error:
        sys.exit(
            f"{error.filename} is missing. Install the package dataset-fashion-mnist, "
            "or name the data set's folder with --data."
        )

    flow.manual_seed(args.seed)
    model = make_model().to(args.device)
    optimizer = flow.optim.Adam(model.parameters(), lr=args.lr)
    steps = args.epochs * math.ceil(len(images) / args.batch_size)
    schedule = flow.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=steps)

    print(f"Training on {len(images)} images on {args.device}")
    began = time.perf_counter()
    for epoch in range(1, args.epochs + 1):
        model.train()
        order = flow.randperm(len(images)).to(args.device)
        progress = tqdm(range(0, len(images), args.batch_size), f"epoch {epoch}/{args.epochs}")
        for start in progress:
            batch = order[start : start + args.batch_size]
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            progress.set_postfix_str(f"loss {loss.item():.3f}", refresh=False)
        score = accuracy(model, test_images, test_labels, args.batch_size)
        print(f"test accuracy {score:.2%} after {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    main()
