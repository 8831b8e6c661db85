"""Trains an image classifier on a folder of images, on one device or several.

    python examples/imagenet.py DATA --arch resnet50
    python -m oneflow.distributed.launch --nproc_per_node 8 examples/imagenet.py DATA

The images lie in DATA/train/CLASS/ and DATA/val/CLASS/. If they lie in DATA/CLASS/, every tenth is
held out for validation. A checkpoint is written after each epoch, and --resume goes on from it.
"""

import argparse
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

from tqdm import tqdm

import oneflow as flow
from oneflow import distributed as dist
from oneflow import nn
from oneflow.utils.data import DataLoader, DistributedSampler, Subset
from oneflow.vision import datasets, models, transforms

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PRECISIONS = {"fp32": flow.float32, "bf16": flow.bfloat16, "fp16": flow.float16}
STEPS_PER_REPORT = 20

RANK = int(os.environ.get("RANK", 0))
RANKS = int(os.environ.get("WORLD_SIZE", 1))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    add("data", type=Path)
    add("--arch", choices=[name for name in models.__all__ if name.islower()], default="resnet50")
    add("--device", choices=["cpu", "cuda"], default="cuda" if flow.cuda.is_available() else "cpu")
    add("--precision", choices=PRECISIONS, help="default: bf16 on a GPU, fp32 on the CPU")
    add("--epochs", type=int, default=90)
    add("--batch-size", type=int, default=256, help="on each device")
    add("--lr", type=float, help="the highest learning rate; default: 0.1 per 256 images of a step")
    add("--weight-decay", type=float, default=1e-4)
    add("--image-size", type=int, default=224)
    add("--rand-augment", action="store_true", help="add RandAugment and random erasing")
    add("--workers", type=int, default=min(max(cores - 1, 1), 16), help="for each device")
    add("--seed", type=int, default=0)
    add("--checkpoint", type=Path, default=Path("imagenet.pt"))
    add("--resume", action="store_true", help="go on from the checkpoint")
    add("--evaluate", action="store_true", help="only validate the checkpoint")
    args = parser.parse_args()
    if min(args.epochs, args.batch_size, args.image_size) < 1 or args.workers < 0:
        parser.error("--epochs, --batch-size and --image-size must be positive, and --workers >= 0")
    if (args.resume or args.evaluate) != args.checkpoint.exists():
        problem = (
            "exists: --resume it, or name another" if args.checkpoint.exists() else "is missing"
        )
        parser.error(f"the checkpoint {args.checkpoint} {problem}")
    args.precision = args.precision or ("bf16" if args.device == "cuda" else "fp32")
    args.lr = 0.1 * args.batch_size * RANKS / 256 if args.lr is None else args.lr
    return args


def make_datasets(args: argparse.Namespace) -> tuple[Subset[Any], Subset[Any], list[str]]:
    """The training images, this rank's share of the validation images, and the classes."""
    t, size = transforms, args.image_size
    finish: list[Any] = [t.ToTensor(), t.Normalize(MEAN, STD)]
    rest = [t.RandAugment(), *finish, t.RandomErasing(0.25)] if args.rand_augment else finish
    training = t.Compose([t.RandomResizedCrop(size), t.RandomHorizontalFlip(), *rest])
    validation = t.Compose([t.Resize(size * 8 // 7), t.CenterCrop(size), *finish])

    is_split = (args.data / "train").is_dir()
    train = datasets.ImageFolder(args.data / "train" if is_split else args.data, training)
    val = datasets.ImageFolder(args.data / "val" if is_split else args.data, validation)
    if train.classes != val.classes:
        sys.exit(f"only one of train and val has {sorted({*train.classes} ^ {*val.classes})}")
    held_out = range(0, len(val), 1 if is_split else 10)
    kept = [index for index in range(len(train)) if is_split or index not in held_out]
    return Subset(train, kept), Subset(val, held_out[RANK::RANKS]), train.classes


def learning_rate(args: argparse.Namespace, progress: float) -> float:
    """It rises over the first twentieth of the run, and falls along a cosine."""
    return float(args.lr * min(20 * progress, 1) * (1 + math.cos(math.pi * progress)) / 2)


def autocast(args: argparse.Namespace) -> flow.autocast:
    mixed = args.precision != "fp32"
    return flow.autocast(args.device, PRECISIONS[args.precision] if mixed else None, enabled=mixed)


def train_epoch(
    args: argparse.Namespace,
    epoch: int,
    model: nn.Module,
    loader: DataLoader[Any],
    optimizer: flow.optim.Optimizer,
    scaler: flow.amp.GradScaler,
) -> float:
    """Returns this rank's mean loss."""
    model.train()
    total = flow.zeros((), device=args.device)
    progress = tqdm(loader, f"epoch {epoch + 1}/{args.epochs}", disable=RANK != 0)
    for step, batch in enumerate(progress):
        images, labels = (each.to(args.device, non_blocking=True) for each in batch)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(args, (epoch + (step + 0.5) / len(loader)) / args.epochs)
        with autocast(args):
            loss = nn.functional.cross_entropy(model(images), labels)
        total += loss.detach()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if step % STEPS_PER_REPORT == 0:
            progress.set_postfix_str(f"loss {total.item() / (step + 1):.3f}", refresh=False)
    return float(total) / len(loader)


def validate(args: argparse.Namespace, module: nn.Module, loader: DataLoader[Any]) -> str:
    """Counts each image once, and scores rank 0's model, which is the one that is saved."""
    module.eval()
    counts = flow.zeros(3, dtype=flow.int64, device=args.device)
    if RANKS > 1:
        for buffer in module.buffers():
            dist.broadcast(buffer, 0)
    for batch in tqdm(loader, "validation", leave=False, disable=RANK != 0):
        images, labels = (each.to(args.device, non_blocking=True) for each in batch)
        with flow.no_grad(), autocast(args):
            scores = module(images)
        hits = scores.topk(min(5, scores.shape[1])).indices == labels[:, None]
        counts[0] += len(labels)
        counts[1] += hits[:, 0].sum()
        counts[2] += hits.sum()
    if RANKS > 1:
        dist.all_reduce(counts)
    seen, top1, top5 = counts.tolist()
    return f"top-1 {top1 / seen:.2%}, top-5 {top5 / seen:.2%} of {seen} images"


def say(text: str) -> None:
    if RANK == 0:
        print(text, flush=True)


def run(args: argparse.Namespace) -> None:
    try:
        train_set, val_set, classes = make_datasets(args)
    except (FileNotFoundError, NotADirectoryError) as error:
        sys.exit(str(error))
    sampler = DistributedSampler(train_set, RANKS, RANK, seed=args.seed)
    options: dict[str, Any] = {"num_workers": args.workers, "pin_memory": args.device == "cuda"}
    train_loader = DataLoader(
        train_set, args.batch_size, sampler=sampler, drop_last=True, **options
    )
    val_loader = DataLoader(val_set, args.batch_size, **options)

    flow.manual_seed(args.seed)
    module = getattr(models, args.arch)(num_classes=len(classes)).to(args.device)
    optimizer = flow.optim.SGD(module.parameters(), args.lr, 0.9, weight_decay=args.weight_decay)
    scaler = flow.amp.GradScaler(args.device, enabled=args.precision == "fp16")
    parts: dict[str, Any] = {"model": module, "optimizer": optimizer, "scaler": scaler}
    about = {"arch": args.arch, "classes": classes}
    done = 0
    if args.resume or args.evaluate:
        saved = flow.load(args.checkpoint, map_location="cpu")
        if differing := [name for name in about if saved.get(name) != about[name]]:
            sys.exit(f"{args.checkpoint} is of a run with other {' and '.join(differing)}")
        for name, part in parts.items():
            if saved[name]:  # a scaler that is switched off has no state
                part.load_state_dict(saved[name])
        done = saved["epochs"]
    if args.evaluate:
        return say(validate(args, module, val_loader))
    if len(train_loader) == 0:
        sys.exit(f"--batch-size is more than the {len(sampler)} training images of each device")

    args.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    model = nn.parallel.DistributedDataParallel(module) if RANKS > 1 else module
    say(f"{len(train_set)} images of {len(classes)} classes; {done} of {args.epochs} epochs done")
    for epoch in range(done, args.epochs):
        # Each epoch has seeds of its own, so a resumed run draws what an unbroken one would.
        sampler.set_epoch(epoch)
        flow.manual_seed(hash((args.seed, epoch, RANK)))
        began = time.perf_counter()
        loss = train_epoch(args, epoch, model, train_loader, optimizer, scaler)
        rate = len(train_loader) * args.batch_size * RANKS / (time.perf_counter() - began)
        if RANK == 0:
            states = {name: part.state_dict() for name, part in parts.items()}
            flow.save({**about, **states, "epochs": epoch + 1}, args.checkpoint)
        scores = validate(args, module, val_loader)
        say(f"epoch {epoch + 1}: loss {loss:.3f}, {rate:.0f} images/s, {scores}")


def main() -> None:
    args = parse_arguments()
    if args.device == "cuda":
        flow.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if RANKS > 1:
        dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
    run(args)
    if RANKS > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
