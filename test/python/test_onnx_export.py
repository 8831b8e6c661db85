"""Exported models give oneflow's outputs in ONNX Runtime, also at other sizes than were traced."""

import io
import math
import warnings
from pathlib import Path

import pytest

import oneflow as flow
from every_layer import every_layer
from oneflow import nn
from oneflow.jit import TracerWarning
from oneflow.nn import functional as F
from oneflow.onnx.errors import UnsupportedOperatorError
from oneflow.testing import assert_close
from processes import Workspace
from twins import to_flow

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings("error::oneflow.jit.TracerWarning")

BATCH_AND_LENGTH = {"dynamic_axes": {"x": {0: "batch", 1: "length"}}, "input_names": ["x"]}


def check(model, example, *others, **options):
    program = flow.onnx.export(model, example, **BATCH_AND_LENGTH | options)
    onnx.checker.check_model(program.model_proto, full_check=True)
    for x in (example, *others):
        expected = flow._pytree.tree_leaves(model(x.clone()))
        assert_close(program(x), expected, rtol=1e-3, atol=1e-4, check_device=False)
    return program.model_proto


def sequences(device="cpu"):
    flow.manual_seed(0)
    return [flow.randn(shape, device=device) for shape in ((2, 6, 8), (3, 11, 8), (1, 4, 8))]


def test_resnet50():
    flow.manual_seed(0)
    model = flow.vision.models.resnet50().eval()
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    graph = check(
        model, flow.randn(1, 3, 32, 32), flow.randn(3, 3, 48, 64), dynamic_axes=axes
    ).graph
    assert "layer1.0.conv1.weight" in {each.name for each in graph.initializer}
    dims = graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["batch", 1000]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 2, "bidirectional": True, "batch_first": True}]
)
def test_recurrent_layers(kind, options, device, monkeypatch):
    monkeypatch.setattr(flow.backends.cudnn, "allow_tf32", False)
    check(kind(8, 5, **options).to(device), *sequences(device))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_packed_sequences(kind):
    layer = kind(8, 5, bidirectional=True)

    def run(x):
        lengths = (x[..., 0] > 0).sum(1).clamp(min=1)
        output, last = layer(nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))
        return nn.utils.rnn.pad_packed_sequence(output, True), last

    check(run, *sequences())


@pytest.mark.parametrize("opset", [11, 13, 17, 18, 21])
def test_a_transformer_in_each_opset(opset):
    layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()

    def encode(x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.size(1))
        return layers(x, mask, is_causal=True).softmax(1)

    assert check(encode, *sequences(), opset_version=opset).opset_import[0].version == opset


def test_models_of_libraries(tmp_path):
    pytest.importorskip("transformers")
    with Workspace(tmp_path) as workspace:
        program = Path(__file__).with_name("libraries") / "exported.py"
        process = workspace.python("-m", "oneflow.mock_torch", program, env={"OMP_NUM_THREADS": 1})
        errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0, errors


def writes_through_views(x):
    y = x * 2
    early, row = y[:, 1:], y[0]
    y[:, 1:, ::2] += 1
    y.transpose(1, 2)[:, 3].mul_(x[..., 0])
    y[y > 2] = 0
    result = flow.zeros(len(x), 2, 8)
    result[:, 0] = y.sum(1)
    return early, row, result


def computes_with_sizes(x):
    batch, length, width = x.shape
    half = x[:, : length // 2].reshape(flow.Size([batch, -1])) / math.sqrt(length)
    places = flow.arange(max(length - 5, 1)) + flow.tensor([batch, length % 4]).sum()
    return (
        half,
        places,
        x.new_ones(x.shape[:-1] + x.shape[:1] + flow.Size([width - 1])) * x.numel(),
        x.roll(length // 3, 1),
    )


def takes_shapes_from_values(x):
    chosen = x[x[..., 0] > 0]
    return chosen.view(chosen.shape[0], 2, 4), flow.arange(len(chosen))


def resizes(x):
    image = x.unsqueeze(1)
    doubled = F.interpolate(image, scale_factor=2, mode="bilinear")
    return F.interpolate(doubled, image.shape[2:]), F.adaptive_avg_pool2d(image, 3)


def composes(x):
    normed = F.group_norm(x.mT.log().fmax(x.mT - 1) + x.mT.fmin(x.mT.sqrt()), 2)
    return flow.einsum("bcl,bld->bcd", normed, x), F.normalize(x, dim=1), x.chunk(2, 1)[1].var(1)


@pytest.mark.parametrize(
    "function",
    [writes_through_views, computes_with_sizes, takes_shapes_from_values, resizes, composes],
)
def test_programs(function, device):
    with flow.device(device):
        check(function, *sequences(device))


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: x + 1 if x.sum() > 0 else x, "Converting a tensor to a Python value"),
        (lambda x: x * x[0, 0].tolist()[0], "Converting a tensor to a Python value"),
        (lambda x: x[:, : int(x.shape[1] / 2)], "incorrect at other sizes"),
        (lambda x: flow.stack([x[:, i] for i in range(x.shape[1])]), "incorrect at other sizes"),
        (lambda x: x + 1 if x.shape[1] > 100 else x, "Comparing a dynamic size"),
        (lambda x: x + flow.ones(6, 8), "neither doubled nor halved"),
    ],
)
def test_a_trace_that_may_not_hold_warns_at_the_line(function, text):
    with pytest.warns(TracerWarning, match=text) as caught:
        flow.onnx.export(function, sequences()[0], **BATCH_AND_LENGTH)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("function", "options", "text"),
    [
        (lambda x: x.view(flow.int32), {}, r"view at .*test_onnx_export.py:\d+ cannot be exported"),
        (lambda x: x.multinomial(1), {}, "multinomial at"),
        (lambda x: flow.linalg.svdvals(x), {}, "decompositions cannot be exported"),
        (lambda x: flow.fft.rfft(x).real, {}, "cannot be exported"),
        (lambda x: x + x.data_ptr(), {}, "kernel of the program's own"),
        (lambda x: x.long() & 3, {"opset_version": 17}, "BitwiseAnd .* from opset 18 on"),
    ],
)
def test_what_onnx_lacks_is_named(function, options, text):
    with pytest.raises(UnsupportedOperatorError, match=text):
        flow.onnx.export(function, flow.ones(2, 2), **options)
    assert type(flow.ones(2).shape[0]) is int and not flow.onnx.is_in_onnx_export()


def test_an_export_leaves_the_model_as_it_was():
    class Counting(nn.Sequential):
        def forward(self, x):
            assert flow.onnx.is_in_onnx_export()
            self.count.add_(x.sum())
            return super().forward(x.relu_()) + self.count

    model = Counting(nn.Linear(8, 8), nn.Dropout())
    model.register_buffer("count", flow.ones(()))
    x = sequences()[0]
    state = flow.get_rng_state()
    program = flow.onnx.export(model, x, **BATCH_AND_LENGTH)
    assert model[1].training and model.count == 1 and x.min() < 0
    assert flow.equal(state, flow.get_rng_state())
    assert_close(program(x)[0], model[0](x.relu()) + 1 + x.sum())


def test_arguments_by_keyword_and_dynamic_shapes(tmp_path):
    class Model(nn.Linear):
        def forward(self, pair, scale=1.0, mask=None):
            return {"sum": super().forward(pair[0] + pair[1]) * scale * mask, "none": None}

    model, batch = Model(3, 2), flow.export.Dim("batch")
    shapes = {"pair": ({0: batch}, None), "mask": [batch, None]}
    arguments = ((flow.ones(2, 3), flow.ones(3)), {"mask": flow.ones(2, 1), "scale": 2.0})
    program = flow.onnx.export(model, arguments, tmp_path / "m.onnx", dynamic_shapes=shapes)
    assert [each.name for each in onnx.load(tmp_path / "m.onnx").graph.input] == [
        "pair_0",
        "pair_1",
        "mask",
    ]
    pair, mask = (flow.randn(5, 3), flow.randn(3)), flow.randn(5, 1)
    assert_close(program(pair, mask=mask)[0], model(pair, 2.0, mask)["sum"])


def test_parameters_as_inputs():
    file, x, weight = io.BytesIO(), flow.ones(1, 2), flow.randn(3, 2)
    program = flow.onnx.export(nn.Linear(2, 3, bias=False), x, file, export_params=False)
    assert not onnx.load_from_string(file.getvalue()).graph.initializer
    assert_close(program(x, weight=weight)[0], x @ weight.T)


def test_weights_that_do_not_fit_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("oneflow.onnx._protobuf._MOST_BYTES", 1000)
    model, x = nn.Linear(32, 32), flow.ones(1, 32)
    for _ in range(2):
        program = flow.onnx.export(model, x, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").stat().st_size == 32 * 32 * 4
    for each in (program, flow.onnx.ONNXProgram(onnx.load(tmp_path / "m.onnx"))):
        assert_close(each(x)[0], model(x))


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"opset_version": 9}, ValueError, "opset_version must be from 11"),
        ({"dynamic_axes": {"input": [5]}}, ValueError, "no axis 5"),
        ({"input_names": ["a", "b"]}, RuntimeError, "has 1 inputs"),
        ({"dynamic_shapes": {"y": None}}, ValueError, "dynamic_shapes names"),
    ],
)
def test_bad_options(options, error, text):
    with pytest.raises(error, match=text):
        flow.onnx.export(nn.ReLU(), flow.ones(2), **options)


def test_every_layer():
    flow.manual_seed(0)
    for name, layer, inputs in every_layer(nn):
        inputs = [to_flow(each) for each in inputs]
        # Some losses check their inputs' values.
        with warnings.catch_warnings(action="ignore"):
            program = flow.onnx.export(layer, tuple(inputs))
        others = [flow.rand_like(x) if x.is_floating_point() else x for x in inputs]
        if "Fractional" not in name:
            expected = flow._pytree.tree_leaves(layer(*others))
            assert_close(program(*others), expected, rtol=1e-3, atol=1e-4, msg=name)
