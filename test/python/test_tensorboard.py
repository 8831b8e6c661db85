"""What TensorBoard reads from our logs and from PyTorch's."""

import io

import numpy as np
import PIL.Image
import pytest
import torch

import oneflow as flow

pytest.importorskip("tensorboard")


def logged(library, writer_class, folder):
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    values = library.arange(-20, 124, dtype=library.float64).requires_grad_() / 128
    with writer_class(folder) as writer:
        writer.add_scalar("loss", values[3], 7)
        writer.add_scalars("a/b", {"x": 1, "y": values[0]}, 8)
        writer.add_text("note", "*text*", 9)
        writer.add_histogram("weights", values, 1)
        writer.add_image("one", values.view(3, 6, 8))
        writer.add_image("grey", values.view(12, 12), dataformats="HW")
        writer.add_images("many", values.view(12, 3, 2, 2))
        writer.add_hparams({"lr": 0.1}, {"score": 2}, run_name="trial")
    found = {}
    for path in folder.rglob("events.*"):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                picture = value.image.encoded_image_string
                found[str(path.parent.relative_to(folder)), value.tag, event.step] = (
                    value.simple_value,
                    list(value.tensor.string_val),
                    [list(value.histo.bucket), np.float32(value.histo.bucket_limit).tolist()],
                    picture and np.array(PIL.Image.open(io.BytesIO(picture))).tolist(),
                )
    return found


def test_the_logs_hold_what_pytorchs_do(tmp_path):
    from torch.utils.tensorboard import SummaryWriter as Theirs

    from oneflow.utils.tensorboard import SummaryWriter

    ours, theirs = (
        logged(flow, SummaryWriter, tmp_path / "a"),
        logged(torch, Theirs, tmp_path / "b"),
    )
    # PyTorch also describes the experiment and its end, which TensorBoard can infer.
    assert ours == {
        k: v for k, v in theirs.items() if not k[1].endswith(("experiment", "end_info"))
    }
