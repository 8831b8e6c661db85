"""The meta device and the default device."""

import copy
import threading

import pytest
import torch

import oneflow as flow
from op_table import FAMILIES
from op_table.compare import Run
from twins import assert_same, copy_state


def network(nn):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(36, 2))


def test_a_meta_model_infers_shapes_and_gradients():
    with flow.device("meta"):
        model, x = network(flow.nn), flow.randn(2, 3, 5, 5)
    y = copy.deepcopy(model)(x)
    assert (y.shape, y.device.type, y.is_meta, y.is_cpu) == ((2, 2), "meta", True, False)
    (model(x).half().sum() * flow.tensor(2.0)).backward()
    assert model[0].weight.grad.is_meta


def test_a_meta_tensor_takes_no_memory():
    huge = flow.ones(1 << 20, 1 << 20, device="meta")
    assert (huge @ huge).relu_().shape == huge.shape
    assert huge.data_ptr() == 0


def test_meta_tensors_print_as_in_pytorch(device):
    assert repr(flow.ones(2, 3, device=device).to("meta")) == repr(torch.ones(2, 3, device="meta"))
    assert repr(flow.device("meta")) == repr(torch.device("meta"))


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.item(),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x.numpy(),
        lambda x: x.nonzero(),
        lambda x: x.__dlpack__(),
        lambda x: flow.ones(1).copy_(x),
        lambda x: flow.ones(1).add_(x[0]),
        lambda x: flow.ones(3)[x.long()],
        lambda x: flow.ones(1) + x,
    ],
)
def test_reading_a_meta_tensor_is_an_error(read):
    with pytest.raises(RuntimeError, match="meta"):
        read(flow.ones(1, device="meta"))


@pytest.mark.parametrize("assign", [False, True])
def test_a_meta_model_can_be_given_weights(assign):
    theirs, x = network(torch.nn), torch.randn(2, 3, 5, 5)
    real = network(flow.nn)
    copy_state(real, theirs)
    ours = network(flow.nn).to("meta")
    if not assign:
        ours.to_empty(device="cpu")
    ours.load_state_dict(real.state_dict(), assign=assign)
    assert_same(ours(flow.tensor(x.numpy())), theirs(x), 1e-5)


def test_the_default_device_nests_and_belongs_to_a_thread(device):
    seen = []
    with flow.device("meta"):
        with flow.device(device):
            made = flow.tensor([1]), flow.arange(2), flow.rand(1), flow.as_tensor(1.0)
            assert {tensor.device for tensor in made} == {flow.get_default_device()}
            assert flow.get_default_device().type == device and flow.get_rng_state().is_cpu
        thread = threading.Thread(target=lambda: seen.append(flow.ones(1).device.type))
        thread.start()
        thread.join()
        assert flow.ones(1).is_meta and flow.ones(1, device="cpu").is_cpu
    assert seen == ["cpu"] and flow.ones(1).is_cpu


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_every_op_infers_its_shapes_or_asks_for_values(family):
    def described(results):
        return [(r.shape, r.dtype) for r in results if isinstance(r, flow.Tensor)]

    for op in family.ROWS:
        form, dtype = op.forms()[0], op.dtypes[0]
        for call in [call for call in op.calls if dtype in call.dtypes][:2]:
            try:
                results = Run(flow, form, call, dtype, "meta").results
            except RuntimeError as error:
                assert "meta" in str(error), f"{op.name}{call}"
                continue
            assert described(results) == described(Run(flow, form, call, dtype).results), op.name
