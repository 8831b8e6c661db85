"""Trains a small convolutional network on several GPUs, or CPU processes, at once.

    python -m oneflow.distributed.launch --nproc_per_node 2 examples/ddp_train.py

The images are made up, so nothing is downloaded. Each step takes the same global batch however many
ranks share it, so the results differ only by rounding.
"""

import argparse
import os
from pathlib import Path

import numpy as np

import oneflow as flow
from oneflow import distributed as dist
from oneflow import nn

CLASSES = 10
SIDE = 12


def make_data(count: int, seed: int, device: str) -> tuple[flow.Tensor, flow.Tensor]:
    """Each image is its class's pattern under heavy noise."""
    patterns = np.random.default_rng(0).standard_normal((CLASSES, 1, SIDE, SIDE), np.float32)
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, CLASSES, count)
    images = patterns[labels] + 2 * rng.standard_normal((count, 1, SIDE, SIDE), np.float32)
    return flow.from_numpy(images).to(device), flow.from_numpy(labels).to(device)


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, kernel_size=3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(8 * SIDE * SIDE, CLASSES),
    )


def accuracy(model: nn.Module, images: flow.Tensor, labels: flow.Tensor) -> float:
    """Each rank scores a share of the images."""
    share = slice(dist.get_rank(), None, dist.get_world_size())
    model.eval()
    with flow.no_grad():
        correct = (model(images[share]).argmax(dim=1) == labels[share]).sum()
    dist.all_reduce(correct)
    return int(correct.item()) / len(images)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a small CNN with DistributedDataParallel.")
    default_device = "cuda" if flow.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default_device)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=96, help="over all ranks together")
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--save", type=Path, help="write the trained weights to this file")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    if args.device == "cuda":
        flow.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()
    if args.batch_size < 1 or args.batch_size % world_size:
        raise SystemExit(f"--batch-size must be a positive multiple of the {world_size} ranks")

    images, labels = make_data(40 * args.batch_size, 1, args.device)
    test_images, test_labels = make_data(1000, 2, args.device)
    flow.manual_seed(0)
    module = nn.SyncBatchNorm.convert_sync_batchnorm(make_model()).to(args.device)
    model = nn.parallel.DistributedDataParallel(module)
    optimizer = flow.optim.SGD(model.parameters(), lr=args.lr, momentum=0.9)

    for epoch in range(1, args.epochs + 1):
        model.train()
        # Every rank shuffles alike, and takes its own part of each batch.
        order = flow.from_numpy(np.random.default_rng(epoch).permutation(len(images)))
        for batch in order.to(args.device).split(args.batch_size):
            share = batch[rank::world_size]
            loss = nn.functional.cross_entropy(model(images[share]), labels[share])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        score = accuracy(model, test_images, test_labels)
        if rank == 0:
            print(f"epoch {epoch}: test accuracy {score:.2%}", flush=True)

    if args.save and rank == 0:
        flow.save(module.state_dict(), args.save)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
