"""Loading, sharing and checkpointing take no more memory than the job needs."""

import dataclasses
import types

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
