"""Readers of files, each given a damaged one. It loads, or raises the error that the docs name."""

from __future__ import annotations

import contextlib
import functools
import gzip
import io
import pickle
import pickletools
import struct
import tempfile
import zipfile
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

import oneflow as flow
from oneflow.nn.graph import check_plans, load_plan
from oneflow.serialization._legacy import MAGIC
from oneflow.vision import datasets, transforms
from pictures import picture

from .damage import damage


@contextlib.contextmanager
def _folder_of(files: dict[str, bytes]):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        yield folder


@contextlib.contextmanager
def _refusing(*errors: type[Exception], naming: str):
    """Lets such errors pass if they say what could not be read."""
    try:
        yield
    except errors as error:
        if naming not in str(error) or "internal error" in str(error):
            raise


def _damage_pickle(good: bytes, rng: Random) -> bytes:
    """Half the time it moves whole instructions, so that the result still parses."""
    if rng.random() < 0.5:
        return damage(good, rng)
    starts = [position for _, _, position in pickletools.genops(good)]
    steps = [good[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
    odd = [pickle.dumps(v, 2)[2:-1] for v in (-1, 2**31, 2**62, 2**70, 1.5, None, "O", "O8", ())]
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = rng.randrange(len(steps))
        steps[at : at + rng.choice((0, 1, 1, 1))] = [rng.choice(rng.choice((steps, steps, odd)))]
    return b"".join(steps)


@functools.cache
def _checkpoint() -> bytes:
    base = flow.arange(6.0).view(2, 3)
    tagged = flow.nn.Parameter(flow.ones(2, dtype=flow.bfloat16))
    tagged.tag = {1, 2}
    others = [b"x", flow.Size([2]), flow.device("cpu"), flow.int8, (2.5, None), flow.ones(0)]
    state = [base, base[:, 1], tagged, flow.nn.BatchNorm1d(2).state_dict(), others]
    flow.save(state, file := io.BytesIO())
    return file.getvalue()


def _records() -> dict[str, bytes]:
    archive = zipfile.ZipFile(io.BytesIO(_checkpoint()))
    return {name: archive.read(name) for name in archive.namelist()}


def _zipped(records: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in records.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def _load(data: bytes) -> None:
    loaded = None
    with _refusing(RuntimeError, EOFError, pickle.UnpicklingError, naming="load: "):
        loaded = flow.load(io.BytesIO(data))
    for value in loaded if isinstance(loaded, list) else [loaded]:
        if flow.is_tensor(value) and value.numel() < 10**6:
            value.detach().clone().tolist()


def checkpoint_archive(rng: Random) -> None:
    _load(damage(rng.choice((_checkpoint(), _zipped(_records(), zipfile.ZIP_DEFLATED))), rng))


def checkpoint_pickle(rng: Random) -> None:
    records = _records()
    records["archive/data.pkl"] = _damage_pickle(records["archive/data.pkl"], rng)
    _load(_zipped(records))


def old_checkpoint(rng: Random) -> None:
    def push(value) -> bytes:
        return pickletools.optimize(pickle.dumps(value, 2))[2:-1]

    storage = b"(" + push("storage") + b"ctorch\nFloatStorage\n"
    storage += b"".join(map(push, ("0", "cpu", 4, None))) + b"tQ"
    layout = b"".join(map(push, (0, (2, 2), (2, 1), False, {})))
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + layout + b"tR"
    bodies = (MAGIC, push(1001), push({"little_endian": True}), tensor, push(["0"]))
    parts = [b"\x80\x02" + body + b"." for body in bodies] + [struct.pack("<q4f", 4, 1, 2, 3, 4)]
    assert flow.load(io.BytesIO(b"".join(parts))).tolist() == [[1, 2], [3, 4]]
    at = rng.choice((1, 2, 3, 3, 3, 4, 5))
    parts[at] = (damage if at == 5 else _damage_pickle)(parts[at], rng)
    _load(b"".join(parts))


@functools.cache
def _encoded(mode: str, format: str, **options) -> bytes:
    picture(37, 29, mode=mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def _read_image(data: bytes, rng: Random) -> None:
    # A crop decodes only its own region.
    crop = transforms.RandomResizedCrop(8, (0.001, 1.0))
    flow.manual_seed(rng.getrandbits(32))
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, 10**6
    try:
        with (
            _folder_of({"class/image.jpg": data}) as folder,
            _refusing(OSError, Image.DecompressionBombError, naming="image.jpg"),
        ):
            image, _ = datasets.ImageFolder(folder, rng.choice((crop, crop, None)))[0]
            assert image.mode == "RGB"
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def jpeg(rng: Random) -> None:
    options = {"progressive": rng.random() < 0.4, "subsampling": rng.randrange(3)}
    options["restart_marker_blocks"] = rng.choice((0, 0, 2))
    good = _encoded(rng.choice(("RGB", "RGB", "L", "CMYK")), "JPEG", **options)
    # With its last marker, a file goes to our own decoder and not to Pillow.
    _read_image(damage(good[:-2], rng) + good[-2:], rng)


def other_image(rng: Random) -> None:
    format = rng.choice(("PNG", "BMP", "PPM", "GIF", "WEBP"))
    _read_image(damage(_encoded(rng.choice(("RGB", "L")), format), rng), rng)


def _read_dataset(kind: type, files: dict[str, bytes]) -> None:
    dataset = ()
    with _folder_of(files) as folder, _refusing(RuntimeError, naming=folder):
        dataset = kind(folder, train=False)
    for i in range(min(len(dataset), 3)):
        image, label = dataset[i]
        assert isinstance(image, Image.Image) and isinstance(label, int)


def mnist(rng: Random) -> None:
    files = {
        "t10k-images-idx3-ubyte": struct.pack(">4I", 0x803, 2, 2, 3) + bytes(12),
        "t10k-labels-idx1-ubyte": struct.pack(">2I", 0x801, 2) + bytes(2),
    }
    name = rng.choice(list(files))
    good, pack = files[name], functools.partial(gzip.compress, mtime=0)
    files[name] = rng.choice((damage(good, rng), pack(damage(good, rng)), damage(pack(good), rng)))
    _read_dataset(datasets.MNIST, files)


def cifar(rng: Random) -> None:
    batch = {"labels": [3], "data": np.zeros((1, 3072), np.uint8)}
    contents = {"test_batch": batch, "batches.meta": {"label_names": ["cat", "dog"]}}
    files = {name: pickle.dumps(value, rng.choice((2, 4, 5))) for name, value in contents.items()}
    name = rng.choice(("test_batch", "test_batch", "batches.meta"))
    files[name] = _damage_pickle(files[name], rng)
    _read_dataset(datasets.CIFAR10, {f"cifar-10-batches-py/{k}": v for k, v in files.items()})


@functools.cache
def _plan() -> bytes:
    class Training(flow.nn.Graph):
        def __init__(self):
            super().__init__()
            self.model = flow.nn.Linear(2, 2)
            self.add_optimizer(flow.optim.SGD(self.model.parameters(), 0.1))

        def build(self, x):
            self.model(x).sum().backward()

    graph = Training()
    graph(flow.ones(1, 2))
    with _folder_of({}) as folder:
        graph.plans[0].save(Path(folder, "plan"))
        return Path(folder, "plan").read_bytes()


def graph_plan(rng: Random) -> None:
    plan = None
    with _folder_of({"plan": damage(_plan(), rng)}) as folder, _refusing(ValueError, naming=folder):
        plan = load_plan(Path(folder, "plan"))
    if plan is not None:
        assert str(plan) and plan.to_dot() and plan.micro_batches_in_flight >= 0
        with _refusing(RuntimeError, ValueError, naming="rank"):
            check_plans([plan])


READERS = (
    *(checkpoint_archive, checkpoint_pickle, old_checkpoint, graph_plan),
    *(jpeg, other_image, mnist, cifar),
)
