"""Which tensors inference_mode marks, and what they cannot do afterwards."""

import copy
import threading

import pytest

import oneflow as flow
from scenarios import as_in_pytorch, leaf, outcome


def inference_tensor(lib, device="cpu"):
    with lib.inference_mode():
        return lib.ones(3, dtype=lib.float64, device=device)


@as_in_pytorch
def test_new_memory_is_marked_and_views_follow_their_base(lib):
    plain, marked = lib.ones(3), inference_tensor(lib)
    with lib.inference_mode():
        inside = [
            plain + 1,
            plain[1:],
            plain.detach(),
            plain.add_(1),
            lib.tensor([1]),
            plain.clone(),
        ]
    outside = [marked + 1, marked[1:], marked.detach(), marked.clone(), copy.deepcopy(marked)]
    return [lib.is_inference(tensor) for tensor in inside + outside]


@as_in_pytorch
def test_outside_the_mode_they_can_only_be_read(lib):
    x, marked = leaf(lib), inference_tensor(lib)
    uses = [
        lambda: marked + x,
        lambda: marked * x,
        lambda: marked.clone() * x,
        lambda: marked[:1].zero_(),
        lambda: marked.__setitem__(0, 1),
        lambda: lib.add(marked, 1, out=marked),
        marked.requires_grad_,
        lambda: marked._version,
    ]
    return [outcome(use) for use in uses]


@as_in_pytorch
def test_inside_the_mode_they_can_be_changed_and_nothing_is_recorded(lib):
    x, marked = leaf(lib), inference_tensor(lib)
    with lib.inference_mode():
        with lib.enable_grad():
            unrecorded = x * 2
        with lib.inference_mode(False):
            recorded = x * 2
        return marked.mul_(2), unrecorded, recorded, recorded.is_inference()


@as_in_pytorch
def test_the_mode_belongs_to_a_thread_and_ends_with_its_block(lib):
    seen = []

    @lib.inference_mode()
    def steps():
        thread = threading.Thread(target=lambda: seen.append(lib.is_inference_mode_enabled()))
        thread.start()
        thread.join()
        yield lib.is_inference_mode_enabled()
        raise ValueError

    running = steps()
    seen += [next(running), lib.is_inference_mode_enabled(), outcome(next, running)]
    return seen, lib.is_inference_mode_enabled(), lib.is_grad_enabled()


def test_a_refused_write_changes_nothing(device):
    marked = inference_tensor(flow, device)
    with pytest.raises(RuntimeError, match="inference tensor"):
        marked.zero_()
    assert marked.tolist() == [1, 1, 1]


def test_a_model_still_trains_after_it_has_been_evaluated_in_the_mode(device):
    nn = flow.nn
    upsample = nn.Upsample(scale_factor=3, mode="bilinear")
    layers = nn.Conv2d(2, 8, 1), nn.BatchNorm2d(8), upsample, nn.Flatten(2), nn.Linear(81, 8)
    model = nn.Sequential(*layers, nn.TransformerEncoderLayer(8, 1, 8), nn.LSTM(8, 8)).to(device)
    x = flow.randn(2, 2, 3, 3, device=device)
    with flow.autocast(device, flow.bfloat16):
        with flow.inference_mode():
            model(x)
        model(x)[0].sum().backward()
    assert not any(parameter.grad.is_inference() for parameter in model.parameters())
