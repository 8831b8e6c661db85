"""Measures the data loader beside PyTorch's with torchvision, and ResNet-50 trained from JPEGs.

The JPEGs have ImageNet's size. They are cut from the photographs that scikit-image and scikit-learn
ship, or from those in --photos. Wall-clock rates need a free core for each worker.
"""

import argparse
import importlib.util
import os
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import FRAMEWORKS, Results, make_parser, positive, report, run_workload
from PIL import Image, ImageOps

# What each pipeline's rate must be, as a multiple of PyTorch's.
TARGETS = {"basic": 2.0, "swin": 1.5, "numpy": 1.1}

SHIPPED_PHOTOS = {
    "skimage": [
        *("data/astronaut.png", "data/chelsea.png", "data/coffee.png", "data/rocket.jpg"),
        *("data/motorcycle_left.png", "data/motorcycle_right.png"),
    ],
    "sklearn": ["datasets/images/china.jpg", "datasets/images/flower.jpg"],
}
CLASSES = 10


def find_photos(folder: Path | None) -> list[Path]:
    if folder is not None:
        paths = [p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png")]
    else:
        paths = [
            Path(spec.origin).parent / name
            for package, names in SHIPPED_PHOTOS.items()
            if (spec := importlib.util.find_spec(package)) and spec.origin
            for name in names
        ]
    if not (found := sorted(filter(Path.is_file, paths))):
        sys.exit("found no photographs. Install scikit-image, or name a folder with --photos")
    return found


def write_jpegs(root: Path, photos: list[Path], count: int, quality: int) -> float:
    """Returns their mean size in bytes. As in ImageNet, about one in four is upright."""

    def write(number: int) -> int:
        draw = random.Random(number).random
        size = (375, 500) if draw() < 0.25 else (500, 375)
        photo = Image.open(photos[number % len(photos)]).convert("RGB")
        image = ImageOps.fit(photo, size, bleed=0.05 * draw(), centering=(draw(), draw()))
        path = root / f"class{number % CLASSES}" / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        image.save(path, quality=quality)
        return path.stat().st_size

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        return sum(threads.map(write, range(count))) / count


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--photos", type=Path, help="a folder of photographs to make the JPEGs from")
    add("--quality", type=positive, default=95, help="of the JPEGs")
    add("--pipelines", nargs="*", choices=list(TARGETS), default=list(TARGETS))
    add("--workers", nargs="+", type=positive, default=[1, 4, 8])
    add("--images", type=positive, default=2048, help="how many JPEGs to make")
    add("--batches", type=positive, default=40, help="timed batches of 32, per worker")
    add("--repeats", type=positive, default=3, help="the best is reported")
    add("--epochs", type=int, default=10, help="to watch memory over; 0 leaves that out")
    add("--train-workers", type=positive, default=max(len(os.sched_getaffinity(0)) - 2, 1))
    add("--train-batch-size", type=positive, default=256)
    add(
        "--train-steps",
        type=int,
        help="timed ones; 0 leaves training out, as on the CPU by default",
    )
    add("--quick", action="store_true", help="fewer images, batches, repeats and steps")
    if parser.parse_args().quick:
        parser.set_defaults(images=256, batches=12, repeats=1)
    args = parser.parse_args()
    if args.train_steps is None:
        # Workers finish in waves, so a whole number of waves is timed.
        waves = (2 if args.quick else 8) * -(-12 // args.train_workers)
        args.train_steps = waves * args.train_workers * (args.device == "cuda")
    return args


def rate_table(results: Results) -> list[list[str]]:
    header = ["pipeline", "workers", "torch img/s", "oneflow img/s", "ratio", "target"]
    table = [[*header, "torch CPU ms/img", "oneflow CPU ms/img", "ratio"]]
    rows = (results[framework]["measured"]["rates"] for framework in FRAMEWORKS)
    for theirs, ours in zip(*rows, strict=True):
        ratio, target = ours["rate"] / theirs["rate"], TARGETS.get(ours["name"])
        verdict = f"{target}x {'met' if ratio >= target else 'MISSED'}" if target else "-"
        rates = [f"{theirs['rate']:.0f}", f"{ours['rate']:.0f}", f"{ratio:.2f}x", verdict]
        costs = [f"{1000 * row['cpu_seconds']:.3f}" for row in (theirs, ours)]
        costs.append(f"{theirs['cpu_seconds'] / ours['cpu_seconds']:.2f}x")
        table.append([ours["name"], str(ours["workers"]), *rates, *costs])
    return table


def main() -> None:
    args = parse_arguments()
    photos = find_photos(args.photos)
    with tempfile.TemporaryDirectory() as folder:
        size = write_jpegs(Path(folder), photos, args.images, args.quality)
        print(
            f"{args.images} JPEGs of {size / 1000:.0f} kB from {len(photos)} photographs",
            flush=True,
        )
        print(f"{len(os.sched_getaffinity(0))} logical cores", flush=True)
        names = ["device", "pipelines", "workers", "batches", "repeats", "epochs"]
        names += ["train_workers", "train_batch_size", "train_steps"]
        settings = {name: getattr(args, name) for name in names}
        results = run_workload("dataloader_workload.py", folder=folder, **settings)
    report(results, rate_table(results), args.json)
    for framework in FRAMEWORKS:
        if memory := results[framework]["measured"]["memory"]:
            print(f"{framework} MiB after each epoch:", *(round(each / 2**20) for each in memory))


if __name__ == "__main__":
    main()
