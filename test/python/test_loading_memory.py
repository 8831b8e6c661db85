"""Loading, sharing and checkpointing take no more memory than the job needs."""

import dataclasses
import types

import numpy as np
import pytest
import torch

import oneflow as flow
from oneflow.utils.checkpoint import checkpoint
from twins import assert_same

MIB = 1 << 20

GROWTH = """
def peak():
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) // 1024

import oneflow.serialization._loading
before = peak()
result = {}
print(peak() - before)
"""


def growth(run_script, expression):
    result = run_script(GROWTH.format(expression))
    assert result.returncode == 0, result.stderr
    return int(result.stdout)


def test_mmap_maps_and_the_old_format_is_read_once(run_script, tmp_path):
    state = [torch.ones(24 * MIB), torch.ones(8 * MIB)]
    torch.save(state, new := str(tmp_path / "new.pt"))
    torch.save(state, old := str(tmp_path / "old.pt"), _use_new_zipfile_serialization=False)
    assert growth(run_script, f"flow.load({new!r}, mmap=True)[0][:9].sum().item()") < 32
    assert growth(run_script, f"flow.load({new!r}, 'meta')") < 32
    assert growth(run_script, f"flow.load({old!r})") < 128 + 32


def test_mapped_tensors_are_ordinary_and_never_change_the_file(tmp_path, device):
    base = torch.arange(6.0).view(2, 3)
    state = {"base": base, "column": base[:, 1], "empty": torch.ones(0), "other": base > 2}
    torch.save(state, path := tmp_path / "model.pt")
    loaded = flow.load(path, device, mmap=True)
    assert loaded["other"].untyped_storage().nbytes() == 6
    loaded["base"].zero_()
    assert loaded["column"].tolist() == [0, 0]
    assert_same(flow.load(path, lambda storage, location: storage, mmap=True), state)
    flow.save(loaded, path)
    path.unlink()
    assert loaded["other"].sum().item() == 3


@dataclasses.dataclass(slots=True)
class Slots:
    value: object


def circular(value):
    holder = types.SimpleNamespace(inner=[{"key": value}])
    holder.itself = holder
    return holder


HOLDERS = {
    "dataclass": (Slots, lambda holder: holder.value),
    "object": (circular, lambda holder: holder.inner[0]["key"]),
    "set": (lambda value: {value}, lambda holder: next(iter(holder))),
    "closure": (lambda value: lambda: value, lambda holder: holder()),
    "distribution": (lambda value: flow.distributions.Normal(value, 1), lambda holder: holder.loc),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_checkpoint_drops_activations_whatever_holds_the_result(name):
    pack, unpack = HOLDERS[name]
    runs = []

    def function(x):
        runs.append(x)
        return pack(x.sin().exp().cos())

    x = flow.linspace(0, 1, 5).requires_grad_()
    (actual,) = flow.autograd.grad(unpack(checkpoint(function, x)).sum(), x)
    assert len(runs) == 2
    assert actual.tolist() == flow.autograd.grad(unpack(function(x)).sum(), x)[0].tolist()


@pytest.mark.parametrize(
    "share",
    [flow.from_numpy, flow.as_tensor, flow.asarray, lambda a: flow.frombuffer(a, dtype=flow.uint8)],
)
def test_a_read_only_memmap_is_shared_and_refuses_writes(share, tmp_path):
    writable = np.memmap(tmp_path / "data", np.uint8, "w+", shape=9)
    tensor = share(np.asarray(np.memmap(tmp_path / "data", np.uint8, "r"))[1:])
    writable[1] = 7
    assert (tensor + 1)[:2].tolist() == [8, 1]
    for write in (tensor.zero_, lambda: tensor[2:].add_(1), lambda: flow.neg(tensor, out=tensor)):
        with pytest.raises(RuntimeError, match="read-only"):
            write()
    for array in (tensor.numpy(), np.from_dlpack(tensor)):
        assert array[0] == 7 and not array.flags.writeable
    assert tensor.clone().add_(1)[0].item() == 8
    flow.save(tensor, tmp_path / "saved.pt")
    assert flow.load(tmp_path / "saved.pt").add_(1)[0].item() == 8


@pytest.mark.parametrize("share", [flow.from_numpy, flow.from_dlpack])
def test_a_large_read_only_array_is_shared(share):
    row = np.zeros(4, np.float32)
    tensor = share(np.broadcast_to(row, (1 << 26, 4)))
    row[2] = 5
    assert tensor[-1].tolist() == [0, 0, 5, 0]
    with pytest.raises(RuntimeError, match="read-only"):
        tensor[0].zero_()
