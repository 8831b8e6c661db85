"""The programs in libraries/, unchanged and from one seed, on PyTorch and under mock_torch.

tools/test-newest-libraries runs them with the libraries' newest releases.
"""

import importlib.util
import json
import os
from pathlib import Path

import pytest
import torch

import oneflow as flow
from jobs import has_too_few_gpus
from processes import Workspace

PROGRAMS = Path(__file__).with_name("libraries")
MOCK = ("-m", "oneflow.mock_torch")
TWO_RANKS = ("-m", "torch.distributed.run", "--nproc_per_node=2")
# Each program, and the package that it is about.
PACKAGES = {
    "trainer": "transformers",
    "two_gpus": "transformers",
    "pipelines": "transformers",
    "peft": "peft",
    "trl": "trl",
    "accelerate": "accelerate",
    "diffusers": "diffusers",
    "lightning": "lightning",
    "sentence_transformers": "sentence_transformers",
    "geometric": "torch_geometric",
    "detection": "torchvision",
    "spectra": "torchmetrics",
    "sharded_trainer": "transformers",
    "model_parallel": "lightning",
}
WITH_OWN_TESTS = ("trainer", "two_gpus", "sharded_trainer", "model_parallel")


def start(workspace, name, side, device, launcher=(), arguments=()):
    if importlib.util.find_spec(PACKAGES[name]) is None:
        pytest.skip(f"needs {PACKAGES[name]}")
    (workspace.folder / side).mkdir(exist_ok=True)
    path = [str(Path(flow.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    env = {"PYTHONPATH": os.pathsep.join(filter(None, path)), "HF_HUB_OFFLINE": 1}
    env |= {"OMP_NUM_THREADS": 1, "CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    # Trainer's batch grows with the number of GPUs.
    env |= {"ONEFLOW_LOGICAL_GPUS": 2 if name == "two_gpus" else 1} if not launcher else {}
    # PyTorch cannot load onto the "cpu:0" that accelerate gives each of several ranks.
    env |= {"ACCELERATE_TORCH_DEVICE": "cpu"} if side == "theirs" else {}
    if launcher and has_too_few_gpus(2, device):
        launcher = (*launcher, "--share-gpu")
    program = PROGRAMS / f"with_{name}.py", workspace.folder / side, device, *arguments
    return workspace.python(*(MOCK if side == "ours" else ()), *launcher, *program, env=env)


def report(process, folder):
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0, errors
    return [json.loads(line) for line in (folder / "report.jsonl").read_text().splitlines()]


def leaves(value, path=""):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}/{key}")
    else:
        yield path, value


def assert_same(ours, theirs):
    assert theirs
    assert dict(leaves(ours)) == {
        path: pytest.approx(value, rel=2e-3, abs=2e-4) if isinstance(value, float) else value
        for path, value in leaves(theirs)
    }


def compare(folder, name, device, **how):
    """Returns our report. PyTorch computes on the CPU."""
    with Workspace(folder) as workspace:
        theirs = start(workspace, name, "theirs", "cpu", **how)
        ours = report(start(workspace, name, "ours", device, **how), folder / "ours")
        assert_same(ours, report(theirs, folder / "theirs"))
    return ours


@pytest.mark.parametrize("name", [name for name in PACKAGES if name not in WITH_OWN_TESTS])
def test_it_gives_pytorchs_numbers(name, device, tmp_path):
    compare(tmp_path, name, device)


def test_trainer_evaluates_and_resumes(device, tmp_path):
    whole, resumed, _ = compare(tmp_path, "trainer", device)
    assert_same(resumed["weights"], whole["weights"])
    state = torch.load(tmp_path / "ours/output/checkpoint-3/optimizer.pt", map_location="cpu")
    assert state["state"][0]["step"] == 3


@pytest.mark.cuda
def test_transformers_uses_two_gpus_in_one_process(tmp_path):
    compare(tmp_path, "two_gpus", "cuda")


def test_trainer_on_two_ranks(tmp_path):
    whole, resumed, _ = compare(tmp_path, "trainer", "cpu", launcher=(*TWO_RANKS, "--standalone"))
    assert_same(resumed["weights"], whole["weights"])


@pytest.mark.cuda
def test_trainer_with_fsdp2_gives_the_numbers_of_pytorchs_ddp(tmp_path):
    compare(tmp_path, "sharded_trainer", "cuda", launcher=(*TWO_RANKS, "--standalone"))


def test_lightning_shards_a_model_and_resumes_it_tensor_parallel(tmp_path):
    compare(tmp_path, "model_parallel", "cpu")


def test_lightning_starts_ddp_itself(tmp_path):
    ours = compare(tmp_path, "lightning", "cpu", arguments=[2])
    assert ours[2] == {"logger": "TensorBoardLogger", "strategy": "DDPStrategy"}
