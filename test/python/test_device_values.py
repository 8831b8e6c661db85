"""Every device type that PyTorch knows is a value. Only a tensor needs the device to be there."""

import pickle

import pytest
import torch

import oneflow as flow

ABSENT = "ipu xpu opengl opencl ideep hip ve fpga maia xla lazy vulkan mps hpu mtia privateuseone"


@pytest.mark.parametrize("kind", [*ABSENT.split(), "meta", "cuda"])
def test_it_is_the_value_that_pytorch_makes(kind):
    made = []
    for arguments in [(kind,), (kind, 0), (f"{kind}:3",)]:
        ours, theirs = flow.device(*arguments), torch.device(*arguments)
        assert (ours.type, ours.index) == (theirs.type, theirs.index)
        assert (str(ours), repr(ours)) == (str(theirs), repr(theirs))
        assert {pickle.loads(pickle.dumps(ours)), flow.device(ours)} == {ours}
        made.append(ours)
    assert len({*made, flow.device("cpu"), flow.device("mkldnn")}) == 5


@pytest.mark.parametrize("place", ["mps", flow.device("xla", 1)], ids=str)
def test_using_an_absent_device_is_refused(place):
    for use in (
        lambda: flow.ones(1, device=place),
        lambda: flow.tensor([1], device=place),
        lambda: flow.ones(1).to(place),
        lambda: flow.nn.Linear(1, 1).to(place),
        lambda: flow.Generator(place),
        lambda: flow.set_default_device(place),
        flow.device(place).__enter__,
    ):
        with pytest.raises(RuntimeError, match=f"'{place}' is not available"):
            use()
    assert not flow.is_autocast_enabled(flow.device(place).type)
    assert flow.ones(1).device == flow.device("cpu")


def test_a_meta_device_with_an_index_makes_meta_tensors():
    with flow.device("meta", 0):
        inside = flow.ones(2)
    total = inside + flow.ones(2, device="meta:1") + flow.ones(2).to(flow.device("meta", 2))
    assert total.device == flow.device("meta")


def test_an_unknown_type_is_refused():
    with pytest.raises(RuntimeError, match="'gpu' is not a device"):
        flow.device("gpu")
