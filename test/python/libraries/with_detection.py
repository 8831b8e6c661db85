"""torchvision's detection models on a small backbone: their losses, and what they find."""

import torch
import torchvision
from shared import DEVICE, report
from torchvision.models import detection

images = list(torch.rand(2, 3, 64, 64).to(DEVICE))
boxes = torch.tensor([[4.0, 6, 40, 44], [20, 24, 60, 58]], device=DEVICE)
masks = (torch.rand(2, 64, 64) > 0.5).byte().to(DEVICE)
targets = [{"boxes": boxes, "labels": torch.tensor([1, 2], device=DEVICE), "masks": masks}] * 2
sizes = {"num_classes": 3, "min_size": 64, "max_size": 64}


def backbone():
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 8, 8), torch.nn.GELU())
    layers.out_channels = 32
    return layers


def anchors():
    return detection.anchor_utils.AnchorGenerator(((32,),), ((1.0,),))


def pool(size):
    return torchvision.ops.MultiScaleRoIAlign(["0"], size, 2)


# With so few anchors all are sampled, so the losses do not depend on the device's generator.
regions = {"rpn_anchor_generator": anchors(), "box_roi_pool": pool(3), "mask_roi_pool": pool(4)}
for model in (
    detection.MaskRCNN(backbone(), **sizes, **regions),
    detection.RetinaNet(backbone(), **sizes, anchor_generator=anchors(), score_thresh=0.0),
    detection.FCOS(backbone(), **sizes, anchor_generator=anchors(), score_thresh=0.0),
):
    parts = model.to(DEVICE)(images, targets)
    sum(parts.values()).backward()
    report(losses={name: part.item() for name, part in parts.items()})
    report(gradient=model.backbone[0].bias.grad)
    with torch.no_grad():
        report(scores=model.eval()(images)[0]["scores"][:3])
