"""Runs examples/imagenet.py as a user does, on a few small images."""

import re
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import oneflow as flow
from processes import Workspace, finish

EXAMPLE = Path(__file__).parents[2] / "examples" / "imagenet.py"
SMALL = ("--arch", "resnet18", "--image-size", "16", "--batch-size", "8", "--workers", "1")
ONE_THREAD = {"OMP_NUM_THREADS": 1}


def write_images(folder, count):
    """Each class is noise with one strong colour."""
    rng = np.random.default_rng(count)
    for number in range(count):
        pixels = rng.integers(0, 100, (30, 40, 3), np.uint8)
        pixels[..., number % 3] += 150
        path = folder / ("red", "green", "blue")[number % 3] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


@pytest.fixture
def workspace(tmp_path):
    with Workspace(tmp_path) as workspace:
        yield workspace


def test_two_ranks_learn_and_one_process_scores_their_checkpoint_alike(workspace):
    write_images(workspace.folder / "data/train", 96)
    write_images(workspace.folder / "data/val", 11)
    arguments = (EXAMPLE, "data", *SMALL, "--device=cpu", "--lr=0.002")
    job = finish(workspace.launch("--standalone", "--nproc_per_node=2", *arguments, "--epochs=4"))
    assert job.returncode == 0, job.stderr
    scores = re.findall(r"top-1 .*", job.stdout)
    assert len(scores) == 4
    assert scores[-1] == "top-1 100.00%, top-5 100.00% of 11 images"
    assert finish(workspace.python(*arguments, "--evaluate")).stdout == scores[-1] + "\n"


def test_an_interrupted_run_resumes_to_the_same_weights(workspace):
    write_images(workspace.folder / "data", 20)

    def start(*more):
        arguments = (EXAMPLE, "data", *SMALL, "--device=cpu", "--epochs=2", "--rand-augment", *more)
        return workspace.python(*arguments, env=ONE_THREAD)

    interrupted = start()
    next(line for line in interrupted.stdout if line.startswith("epoch 1"))
    interrupted.send_signal(signal.SIGKILL)
    finish(interrupted)
    assert "--resume it" in finish(start()).stderr
    for process in (start("--resume"), start("--checkpoint=unbroken/last.pt")):
        result = finish(process)
        assert "of 2 images" in result.stdout or "2 of 2 epochs done" in result.stdout, (
            result.stderr
        )
    ours, unbroken = (flow.load(workspace.folder / f) for f in ("imagenet.pt", "unbroken/last.pt"))
    assert all(flow.equal(value, unbroken["model"][name]) for name, value in ours["model"].items())


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_learns_on_the_gpu(workspace, precision):
    write_images(workspace.folder / "data", 240)
    options = ("--epochs=3", "--lr=0.002", "--image-size=32", f"--precision={precision}")
    result = finish(workspace.python(EXAMPLE, "data", *SMALL, *options))
    assert result.stdout.endswith("top-1 100.00%, top-5 100.00% of 24 images\n"), result.stderr
