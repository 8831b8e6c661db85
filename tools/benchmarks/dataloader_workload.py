"""What dataloader.py runs under each framework."""

from framework import flow, serve

# isort: split
import importlib
import multiprocessing
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from oneflow import vision
else:
    vision = importlib.import_module(
        "torchvision" if flow.__name__ == "torch" else "oneflow.vision"
    )

BATCH_SIZE = 32
PREFETCH = 2
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class NumpyDataset:
    """Random crops of images that are held in memory, as a user would write it."""

    def __init__(self, count: int) -> None:
        self.images = np.random.default_rng(0).integers(0, 256, (count, 3, 256, 256), np.uint8)
        self.mean = 255 * np.array(MEAN, np.float32).reshape(3, 1, 1)
        self.std = 255 * np.array(STD, np.float32).reshape(3, 1, 1)

    def __getitem__(self, index: int) -> tuple[NDArray[np.float32], int]:
        top, left = np.random.randint(0, 33, 2)
        image = self.images[index, :, top : top + 224, left : left + 224]
        if np.random.rand() < 0.5:
            image = image[:, :, ::-1]
        return (image.astype(np.float32) - self.mean) / self.std, index % 1000

    def __len__(self) -> int:
        return len(self.images)


def make_dataset(pipeline: str, folder: str) -> Any:
    if pipeline == "numpy":
        return NumpyDataset(256)
    t = vision.transforms
    finish: list[Any] = [t.ToTensor(), t.Normalize(MEAN, STD)]
    if pipeline == "basic":
        steps = [t.RandomResizedCrop(224), t.RandomHorizontalFlip(), *finish]
    else:
        crop = t.RandomResizedCrop(224, interpolation=t.InterpolationMode.BICUBIC)
        augment = t.RandAugment(num_ops=2, magnitude=9)
        steps = [crop, t.RandomHorizontalFlip(), augment, *finish, t.RandomErasing(0.25)]
    return vision.datasets.ImageFolder(folder, t.Compose(steps))


def make_loader(dataset: Any, batches: int, batch_size: int, workers: int, **options: Any) -> Any:
    """An epoch has so many batches, however small the dataset is."""
    data = flow.utils.data
    repeated = data.Subset(dataset, [i % len(dataset) for i in range(batches * batch_size)])
    return data.DataLoader(repeated, batch_size, shuffle=True, num_workers=workers, **options)


def cpu_seconds() -> float:
    """Of this process, and of the workers that have ended."""
    return sum(os.times()[:4])


def run_epoch(
    dataset: Any,
    batches: int,
    batch_size: int,
    workers: int,
    consume: Callable[[Any, Any], None] = lambda images, labels: None,
    settle: Callable[[], None] = lambda: None,
    **options: Any,
) -> tuple[float, float]:
    """Images per second once the first prefetched batches are gone, and CPU seconds per image.

    The CPU time is that of all processes, and includes starting and stopping the workers.
    """
    untimed = PREFETCH * workers
    loader = make_loader(dataset, untimed + batches, batch_size, workers, **options)
    cpu_before, marks = cpu_seconds(), []
    for count, (images, labels) in enumerate(loader, 1):
        consume(images, labels)
        if count in (untimed, untimed + batches):
            settle()
            marks.append(time.perf_counter())
    cost = (cpu_seconds() - cpu_before) / (len(loader) * batch_size)
    return batches * batch_size / (marks[1] - marks[0]), cost


def train_resnet50(dataset: Any, device: str, steps: int, batch_size: int, workers: int) -> Any:
    flow.backends.cudnn.benchmark = True
    model = vision.models.resnet50().to(device)
    optimizer = flow.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step(images: Any, labels: Any) -> None:
        images, labels = (each.to(device, non_blocking=True) for each in (images, labels))
        with flow.autocast(device, flow.bfloat16):
            loss = flow.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def settle() -> None:
        next(model.parameters()).sum().item()

    # Kernels are compiled and tuned first, or the workers would get ahead meanwhile.
    for _ in range(5):
        step(flow.randn(batch_size, 3, 224, 224), flow.zeros(batch_size, dtype=flow.int64))
    settle()
    return run_epoch(dataset, steps, batch_size, workers, step, settle, pin_memory=device == "cuda")


def resident_bytes() -> int:
    """Of this process and its workers. A page that several share is counted once."""
    pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/smaps").read_text().splitlines())
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def memory_by_epoch(dataset: Any, epochs: int, workers: int) -> list[int]:
    loader = make_loader(dataset, 4 * workers, BATCH_SIZE, workers, persistent_workers=True)
    sizes = []
    for _ in range(epochs):
        for _ in loader:
            pass
        sizes.append(resident_bytes())
    return sizes


def measure(
    device: str,
    folder: str,
    pipelines: list[str],
    workers: list[int],
    batches: int,
    repeats: int,
    epochs: int,
    train_workers: int,
    train_batch_size: int,
    train_steps: int,
) -> dict[str, Any]:
    flow.manual_seed(0)
    rates = []

    def record(name: str, count: int, runs: list[tuple[float, float]]) -> None:
        rate, cost = max(run[0] for run in runs), min(run[1] for run in runs)
        rates.append({"name": name, "workers": count, "rate": rate, "cpu_seconds": cost})

    for name in pipelines:
        dataset = make_dataset(name, folder)
        for count in workers:
            runs = [run_epoch(dataset, batches * count, BATCH_SIZE, count) for _ in range(repeats)]
            record(name, count, runs)
    dataset = make_dataset("basic", folder)
    memory = memory_by_epoch(dataset, epochs, max(workers))
    if train_steps:
        run = train_resnet50(dataset, device, train_steps, train_batch_size, train_workers)
        record(f"ResNet-50 bf16, batch {train_batch_size}", train_workers, [run])
    return {"rates": rates, "memory": memory}


if __name__ == "__main__":
    serve(measure)
