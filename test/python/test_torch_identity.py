"""Under mock_torch the product calls itself torch, and what it writes loads under PyTorch."""

import pickle

import pytest
import torch

from processes import Workspace, finish

PROGRAM = """
import copy, pickle, sys, torch, torch.nn.functional as F
from torch import nn

x = torch.arange(24.0).view(2, 3, 4)
named = [
    torch.Size, torch.device, torch.Tensor, torch.dtype, torch.Generator, torch.FloatTensor,
    nn.Module, nn.Parameter, nn.Tanh, nn.MultiheadAttention, nn.SyncBatchNorm, nn.LazyLinear,
    torch.optim.AdamW, torch.optim.lr_scheduler.OneCycleLR, torch.utils.data.DataLoader,
    torch.distributions.Normal, nn.parallel.DistributedDataParallel, torch.amp.GradScaler,
    F.gelu, F.relu, F.cross_entropy, torch.tanh, torch.einsum, nn.init.normal_,
]
values = [torch.bfloat16, torch.long, torch.channels_last, torch.strided, x.shape, x.device]
texts = [f"{each.__module__}.{each.__name__}" for each in named] + list(map(repr, values))
texts += [x.type(), repr(x.half()), repr(torch.Tensor), str(torch.uint16), torch.typename(x)]
texts += [torch.finfo(torch.half).dtype, repr(torch.ones(1, layout=torch.strided))]

model = nn.Sequential(
    nn.Conv1d(3, 2, 3, padding=1, padding_mode="reflect"), nn.BatchNorm1d(2),
    nn.TransformerEncoderLayer(4, 2, 4, activation="gelu"), nn.LSTM(4, 2),
).eval()
assert copy.copy(model)._modules is model._modules
x.note = "kept"
things = {
    "texts": texts, "named": named, "values": values, "x": x, "y": copy.deepcopy(model)(x)[0],
    "turned": x.mT.bfloat16()[1], "model": model, "state": model.state_dict(), "top": x.max(0),
    "optimizer": torch.optim.Adam(model.parameters(), 0.5),
    "data": torch.utils.data.TensorDataset(x), "function": torch.linalg.inv,
}
for protocol in (5, 2):
    with open(f"{sys.argv[1]}{protocol}.pkl", "wb") as file:
        pickle.dump(things, file, protocol)
    # PyTorch cannot write a memory format in the older protocol.
    if sys.argv[1] != "ours":
        sys.exit()
torch.save(things | {"top": None}, path := sys.argv[1] + ".pt")
for back in (pickle.loads(pickle.dumps(things)), torch.load(path, weights_only=False)):
    assert back["named"][2:] == named[2:] and back["values"] == values
    assert back["model"](back["x"])[0].allclose(things["y"])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("identity")) as workspace:
        for arguments in (
            ["-m", "oneflow.mock_torch", "-c", PROGRAM, "ours"],
            ["-c", PROGRAM, "t"],
        ):
            process = finish(workspace.python(*arguments))
            assert process.returncode == 0, process.stderr
        return workspace.folder


@pytest.mark.parametrize("file", ["ours2.pkl", "ours5.pkl", "ours.pt"])
def test_pytorch_loads_it_and_finds_its_own_names(folder, file):
    theirs = pickle.loads((folder / "t5.pkl").read_bytes())
    if file.endswith(".pt"):
        ours = torch.load(folder / file, weights_only=False)
    else:
        ours = pickle.loads((folder / file).read_bytes())
    for key in ("texts", "named", "values", "function"):
        assert ours[key] == theirs[key]
    for key in ("x", "turned"):
        torch.testing.assert_close(ours[key], theirs[key])
    assert ours["x"].note == "kept"
    assert file.endswith(".pt") or ours["top"].indices.equal(theirs["top"].indices)
    assert ours["data"][1][0].equal(theirs["x"][1]) and ours["y"].requires_grad
    assert list(ours["state"]) == list(theirs["state"])

    y = ours["model"](ours["x"])[0]
    torch.testing.assert_close(y, ours["y"], rtol=1e-3, atol=1e-4)
    y.sum().backward()
    ours["optimizer"].step()
    assert not ours["model"](ours["x"])[0].allclose(y)
