"""The ResNet family against torchvision."""

import pytest
import torch
import torchvision

import oneflow as flow
from oneflow.vision import models
from twins import assert_same, copy_state, to_flow


@pytest.mark.parametrize("name", [name for name in models.__all__ if name != "ResNet"])
def test_architecture_matches_torchvision(name, monkeypatch):
    # Drawing half a billion weights would be most of this file's time.
    monkeypatch.setattr(flow.nn.init, "uniform_", lambda *args, **kwargs: None)
    monkeypatch.setattr(flow.nn.init, "normal_", lambda *args, **kwargs: None)
    with torch.device("meta"):
        theirs = getattr(torchvision.models, name)()
    ours = getattr(models, name)()
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())


def test_initial_weights_follow_torchvision():
    model = models.resnet18(num_classes=3, zero_init_residual=True)
    assert model.layer3[0].conv1.weight.std().item() == pytest.approx((2 / 9 / 256) ** 0.5, 0.02)
    assert set(model.layer1[1].bn1.weight.tolist()) == {1}
    assert set(model.layer1[1].bn2.weight.tolist()) == {0}


@pytest.mark.parametrize(
    ("block", "layers", "options"),
    [
        ("BasicBlock", [2, 1, 1, 1], {}),
        (
            "Bottleneck",
            [1, 1, 1, 2],
            {"groups": 2, "width_per_group": 4, "replace_stride_with_dilation": [0, 0, 1]},
        ),
    ],
)
def test_training_steps_match_torchvision(block, layers, options, device):
    torch.manual_seed(0)
    ours, theirs = (
        family.ResNet(getattr(family, block), layers, 5, **options).double()
        for family in (models.resnet, torchvision.models.resnet)
    )
    copy_state(ours, theirs)
    # float64, because batch norm over a few values amplifies rounding from step to step.
    images, labels = torch.randn(3, 3, 40, 40, dtype=torch.float64), torch.tensor([0, 4, 2])

    def train(lib, model, images, labels):
        optimizer = lib.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
        losses = []
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(lib.nn.functional.cross_entropy(model(images), labels))
            losses[-1].backward()
            optimizer.step()
        return losses, model.state_dict(), model.eval()(images)

    result = train(flow, ours.to(device), to_flow(images, device), to_flow(labels, device))
    assert_same(result, train(torch, theirs, images, labels), 1e-6)


@pytest.mark.parametrize("options", [{"weights": "DEFAULT"}, {"pretrained": True}])
def test_pretrained_weights_are_refused(options):
    with pytest.raises(NotImplementedError, match="load_state_dict"):
        models.resnet50(**options)
