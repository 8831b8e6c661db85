"""flow.save and flow.load: round trips with PyTorch, files, devices and atomicity."""

import argparse
import errno
import io
import os
import pickle
import resource
import signal
import subprocess
import sys
import zipfile
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch

import oneflow as flow
from oneflow.serialization import _atomic, _zip_writer
from twins import assert_same, to_flow, twin_modules

DTYPES = [
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64"),
]
# flow.save(contents(flow), FIXTURE) wrote it. It pins the format, so it is not regenerated.
FIXTURE = Path(__file__).parent / "data" / "checkpoint_v3.pt"


def contents(lib):
    base = lib.arange(24, dtype=lib.float32)
    weight = lib.nn.Parameter(lib.ones(2))
    weight.note = "decay"
    return {
        "dtypes": {name: lib.arange(5).to(getattr(lib, name)) for name in DTYPES},
        "views": [base, base.view(4, 6).t()[1:, ::2], base[5], base[:3].expand(2, 3), base[24:]],
        "empty": lib.zeros(0, 3),
        "tied": (weight, weight, lib.nn.Parameter(lib.ones(1), requires_grad=False)),
        "leaf": lib.ones(1, requires_grad=True),
        "types": [lib.Size([2, 3]), lib.bfloat16, lib.device("cuda:1"), lib.device("cpu")],
        "plain": [None, 2**80, -1.5, "é", b"\xff", bytearray(b"a"), {1}, 2j, {(1, "a"): True}],
        "collections": [OrderedDict(b=1, a=2), Counter([3, 3])],
    }


def check_contents(lib, loaded):
    expected = contents(lib)
    for name in ("types", "plain", "collections"):
        assert loaded[name] == expected[name]
        assert list(map(type, loaded[name])) == list(map(type, expected[name]))

    def describe(state):
        tensors = [*state["dtypes"].values(), *state["views"], *state["tied"]]
        return [
            (type(t), t.dtype, t.shape, t.stride(), t.storage_offset(), t.requires_grad, t.tolist())
            for t in [*tensors, state["empty"], state["leaf"]]
        ]

    assert describe(loaded) == describe(expected)
    assert loaded["tied"][0] is loaded["tied"][1]
    assert loaded["tied"][0].note == "decay"
    loaded["views"][0].fill_(-1)
    assert [view.max().item() for view in loaded["views"][:4]] == [-1] * 4


def saved(obj, writer=flow, **options):
    file = io.BytesIO()
    writer.save(obj, file, **options)
    file.seek(0)
    return file


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize(
    ("writer", "reader"), [(flow, flow), (flow, torch), (torch, flow)], ids=["own", "out", "in"]
)
def test_round_trip(writer, reader, weights_only, tmp_path):
    writer.save(contents(writer), tmp_path / "model.pt")
    check_contents(reader, reader.load(tmp_path / "model.pt", weights_only=weights_only))


@pytest.mark.parametrize("reader", [flow, torch], ids=["oneflow", "torch"])
def test_the_fixture_loads(reader):
    check_contents(reader, reader.load(str(FIXTURE)))


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize("writer", [flow, torch], ids=["oneflow", "torch"])
def test_newer_pickle_protocols(writer, protocol):
    check_contents(flow, flow.load(saved(contents(writer), writer, pickle_protocol=protocol)))


@pytest.mark.parametrize("reader", [flow, torch], ids=["oneflow", "torch"])
def test_one_storage_seen_as_two_dtypes(reader):
    raw = flow.zeros(10, dtype=flow.uint8)
    words, raw, nothing = reader.load(saved([raw[:8].view(flow.int32), raw, b""]))
    words.fill_(1)
    assert (raw.tolist(), nothing) == ([1, 0, 0, 0, 1, 0, 0, 0, 0, 0], b"")


def test_state_dicts_keep_their_metadata():
    ours, theirs = twin_modules(lambda nn: nn.Sequential(nn.BatchNorm1d(2)))
    assert torch.load(saved(ours.state_dict()))._metadata == theirs.state_dict()._metadata
    assert flow.load(saved(theirs.state_dict(), torch))._metadata == ours.state_dict()._metadata


@pytest.mark.parametrize("writer", [flow, torch], ids=["oneflow", "torch"])
def test_whole_modules_and_other_objects_need_weights_only_false(writer):
    def build(nn):
        return nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.ReLU())

    ours, theirs = twin_modules(build)
    state = [argparse.Namespace(lr=0.1), ours if writer is flow else theirs]
    with pytest.raises(pickle.UnpicklingError, match=r"argparse\.Namespace.*weights_only=False"):
        flow.load(saved(state, writer))
    arguments, module = flow.load(saved(state, writer), weights_only=False)
    x = torch.randn(3, 2, 4, dtype=torch.float64)
    assert arguments.lr == 0.1
    assert_same(module(to_flow(x)), theirs(x), 1e-9)


def test_records_are_valid_aligned_and_reproducible():
    data = saved(contents(flow)).getvalue()
    assert data == saved(contents(flow)).getvalue()
    assert zipfile.ZipFile(io.BytesIO(data)).testzip() is None
    assert data.index(np.arange(24, dtype=np.float32).tobytes()) % 64 == 0


def test_a_file_repacked_with_compression_loads():
    repacked = io.BytesIO()
    with (
        zipfile.ZipFile(saved(contents(flow))) as source,
        zipfile.ZipFile(repacked, "w", zipfile.ZIP_DEFLATED) as target,
    ):
        target.comment = b"repacked"
        for name in reversed(source.namelist()):
            target.writestr(name, source.read(name))
    check_contents(flow, flow.load(io.BytesIO(repacked.getvalue())))


def test_a_file_saved_without_checksums_loads():
    torch.serialization.set_crc32_options(False)
    try:
        file = saved(contents(torch), torch)
    finally:
        torch.serialization.set_crc32_options(True)
    check_contents(flow, flow.load(file))


def test_unseekable_files_that_move_a_few_bytes_at_a_time():
    class Trickle(io.RawIOBase):
        def __init__(self):
            self.data = bytearray()

        def write(self, data):
            self.data += data[:7]
            return len(data[:7])

        def readinto(self, target):
            piece, self.data = self.data[:7], self.data[7:]
            target[: len(piece)] = piece
            return len(piece)

    pipe = Trickle()
    flow.save(contents(flow), pipe)
    check_contents(flow, flow.load(pipe))


def test_a_checkpoint_starts_at_the_files_position():
    file = io.BytesIO()
    file.write(b"header")
    flow.save(flow.ones(2), file)
    file.seek(6)
    assert flow.load(file).tolist() == [1, 1]


def test_map_location(device):
    base = flow.arange(6.0, device=device)
    location = str(base.device)
    file = saved([base, base[2:]]).getvalue()

    def load(map_location):
        whole, part = flow.load(io.BytesIO(file), map_location)
        whole.add_(1)
        assert part.tolist() == [3, 4, 5, 6]
        return str(part.device)

    seen = []
    assert load(None) == load({"cuda:7": "cpu"}) == location
    assert load(lambda storage, where: seen.append(where)) == location
    assert seen == [location]
    for to_cpu in ("cpu", flow.device("cpu"), {location: "cpu"}, lambda storage, where: storage):
        assert load(to_cpu) == "cpu"
    assert flow.load(saved(flow.ones(1)), device).device.type == device
    assert torch.load(io.BytesIO(file), "cpu")[1].tolist() == [2, 3, 4, 5]


def test_a_missing_gpu_suggests_map_location():
    with pytest.raises(RuntimeError, match=r"cuda:63.*map_location='cpu'"):
        flow.load(saved(flow.ones(1)), {"cpu": "cuda:63"})


def test_zip64_fields_are_read_by_everyone(monkeypatch):
    monkeypatch.setattr(_zip_writer, "_ZIP64_FROM", 16)
    assert zipfile.ZipFile(saved(contents(flow))).testzip() is None
    for reader in (flow, torch):
        check_contents(reader, reader.load(saved(contents(flow))))


def test_a_tensor_over_four_gigabytes(tmp_path):
    available = Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]
    if int(available) < 6 << 20:
        pytest.skip("needs 6 GB of free memory")

    class SparseFile(io.FileIO):
        """Leaves holes for runs of zeros, so the test writes only a few megabytes."""

        def write(self, data):
            if np.frombuffer(data, np.uint8).any():
                return super().write(data)
            self.seek(len(data), io.SEEK_CUR)
            return len(data)

    # Pages of zeros that are never written take no memory.
    values = np.zeros(2**32 + 64, np.uint8)
    marks = [0, 2**31, 2**32 + 63]
    values[marks] = [1, 2, 3]
    path = tmp_path / "large.pt"
    with SparseFile(path, "w") as file:
        flow.save([flow.from_numpy(values), flow.tensor([4.0])], file)
    for reader in (torch, flow):
        large, after = reader.load(path, mmap=True)
        assert large.shape == values.shape
        assert [large[mark].item() for mark in marks] + after.tolist() == [1, 2, 3, 4]
    path.unlink()


@pytest.fixture
def old_file(tmp_path):
    path = tmp_path / "model.pt"
    flow.save("old", path)
    return path


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_full_disk_leaves_the_old_file_whole(old_file, unnamed_files, monkeypatch):
    if not unnamed_files:
        monkeypatch.setattr(_atomic, "_open_unnamed", lambda directory: None)
    large = flow.ones(2 << 20)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            flow.save(large, old_file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert flow.load(old_file) == "old"
    flow.save("new", old_file)
    assert flow.load(old_file) == "new"
    assert list(old_file.parent.iterdir()) == [old_file]


def test_a_kill_leaves_the_old_file_whole(old_file):
    script = """
import os, signal, sys
import oneflow as flow
from oneflow.serialization._zip_writer import ZipWriter
ZipWriter.finish = lambda self: os.kill(os.getpid(), signal.SIGKILL)
flow.save(flow.ones(1 << 20), sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, old_file]).returncode == -signal.SIGKILL
    assert flow.load(old_file) == "old"


def test_saving_keeps_links_and_permissions(old_file):
    link = old_file.with_name("latest.pt")
    link.symlink_to(old_file)
    old_file.chmod(0o640)
    flow.save("new", link)
    assert link.is_symlink()
    assert (flow.load(old_file), old_file.stat().st_mode & 0o777) == ("new", 0o640)


def test_a_named_pipe_is_written_to_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        flow.save("sent", tmp_path / "pipe")
        assert flow.load(reader) == "sent"


def test_bad_destinations(tmp_path):
    with pytest.raises(RuntimeError, match="does not exist"):
        flow.save(1, tmp_path / "missing" / "model.pt")
    with pytest.raises(TypeError, match="binary"):
        flow.save(1, io.StringIO())
    with pytest.raises(AttributeError, match="path or a file"):
        flow.save("model.pt", flow.ones(1))
