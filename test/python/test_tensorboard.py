"""What TensorBoard reads from our logs and from PyTorch's."""

import io

import numpy as np
import PIL.Image
import pytest
import torch

import oneflow as flow

pytest.importorskip("tensorboard")


def events(folder):
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    for path in folder.rglob("events.*"):
        for event in LegacyEventFileLoader(str(path)).Load():
            yield str(path.parent.relative_to(folder)), event


def pixels(encoded):
    return np.array(PIL.Image.open(io.BytesIO(encoded))).tolist()


def contents(value):
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
    from tensorboard.util.tensor_util import make_ndarray

    plugin, picture = value.metadata.plugin_data, value.image.encoded_image_string
    return (
        value.simple_value,
        value.HasField("tensor") and make_ndarray(value.tensor).tolist(),
        [list(value.histo.bucket), np.float32(value.histo.bucket_limit).tolist()],
        picture and pixels(picture),
        value.audio,
        plugin.plugin_name,
        HParamsPluginData.FromString(plugin.content) if "hparams" in value.tag else plugin.content,
    )


def logged(library, writer_class, folder):
    values = library.arange(-20, 124, dtype=library.float64).requires_grad_() / 128
    with writer_class(folder) as writer:
        writer.add_scalar("loss", values[3], 7)
        writer.add_scalar("exact", 0.1, 7, new_style=True, double_precision=True)
        writer.add_scalars("a/b", {"x": 1, "y": values[0]}, 8)
        writer.add_text("note", "*text*", 9)
        writer.add_tensor("all", values.view(2, -1))
        writer.add_histogram("weights", values, 1)
        writer.add_histogram("coarse", values, 1, bins=23, max_bins=5)
        writer.add_histogram_raw("counted", 0, 2, 3, 4, 6, [1, 2], [1, 2])
        writer.add_image("one", values.view(3, 6, 8))
        writer.add_image("grey", values.view(12, 12), dataformats="HW")
        writer.add_images("many", values.view(12, 3, 2, 2))
        writer.add_audio("sound", values, sample_rate=8000)
        writer.add_pr_curve("curve", values.mul(50).sin() > 0, values.abs(), num_thresholds=9)
        writer.add_pr_curve_raw("given", *np.arange(18.0).reshape(6, 3), num_thresholds=3)
        writer.add_mesh("cloud", values.detach().view(1, -1, 3), library.ones(1, 48, 3))
        writer.add_custom_scalars({"c": {"m": ["Margin", [*"abc"]], "l": ["Multiline", ["a"]]}})
        writer.add_hparams({"lr": 0.1, "kind": "a"}, {"score": 2}, {"kind": [*"ab"]}, "trial")
        rows = [(i, "x") for i in range(3)]
        pictures = values.detach().clamp(0).view(3, 3, 4, 4)
        writer.add_embedding(values.view(3, -1), rows, pictures, 4, "a/b", ["n", "kind"])
    found = {
        (run, value.tag, event.step): contents(value)
        for run, event in events(folder)
        for value in event.summary.value
    }
    found |= {path.name: path.read_text() for path in folder.rglob("*.tsv")}
    found["sprite"] = pixels((folder / "00004/a%2fb/sprite.png").read_bytes())
    return found | {"projector": (folder / "projector_config.pbtxt").read_text()}


def test_the_logs_hold_what_pytorchs_do(tmp_path):
    from torch.utils.tensorboard import SummaryWriter as Theirs

    from oneflow.utils.tensorboard import SummaryWriter

    ours = logged(flow, SummaryWriter, tmp_path / "a")
    theirs = logged(torch, Theirs, tmp_path / "b")
    assert ours.keys() == theirs.keys()
    for key, expected in theirs.items():
        assert ours[key] == expected, key


def test_films_and_boxes_are_drawn(tmp_path):
    from oneflow.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        writer.add_video("film", flow.linspace(0, 1, 3).view(1, 3, 1, 1, 1).expand(2, 3, 3, 4, 5))
        boxes = flow.tensor([[2.0, 2, 28, 28]])
        writer.add_image_with_boxes("boxes", flow.zeros(3, 32, 32), boxes, labels=["a"])
    film, boxes = (
        PIL.Image.open(io.BytesIO(value.image.encoded_image_string))
        for _, event in events(tmp_path)
        for value in event.summary.value
    )
    film.seek(2)
    assert film.size == (10, 4) and film.convert("L").getextrema() == (255, 255)
    assert [boxes.getpixel(at) for at in ((15, 2), (20, 10))] == [(255, 0, 0), (0, 0, 0)]


def test_the_graph_joins_a_models_ops_and_leaves_it_as_it_was(tmp_path, run_script):
    from tensorboard.compat.proto.graph_pb2 import GraphDef

    process = run_script(f"""
        from oneflow.utils.tensorboard import SummaryWriter
        model = flow.nn.Sequential(flow.nn.Linear(3, 2), flow.nn.BatchNorm1d(2), flow.nn.Tanh())
        with SummaryWriter({str(tmp_path)!r}) as writer:
            writer.add_graph(model, flow.ones(4, 3))
        assert model[1].training and model[1].num_batches_tracked == 0
        assert not model[0]._forward_hooks
    """)
    assert process.returncode == 0, process.stderr
    (graph,) = (GraphDef.FromString(e.graph_def) for _, e in events(tmp_path) if e.graph_def)
    nodes, path = {node.name: node for node in graph.node}, [graph.node[-1]]
    while path[-1].input:
        path.append(nodes[path[-1].input[0]])
    assert [node.op for node in path] == ["output", "tanh", "batch_norm", "linear", "input"]
    assert path[3].name.startswith("Sequential/Linear[0]/")
    assert [nodes[name].op for name in path[3].input] == ["input", "weight", "bias"]
