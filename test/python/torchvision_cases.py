"""Saves what torchvision's transforms give, under whichever library `import torch` finds.

The two libraries draw different numbers, so random transforms are only checked for their shape.
"""

import sys

import numpy as np
import PIL.Image
import torch
from torchvision import transforms as v1
from torchvision import tv_tensors, utils
from torchvision.transforms import v2

MODES = v1.InterpolationMode
CORNERS = [[0, 0], [22, 0], [22, 16], [0, 16]], [[2, 1], [20, 3], [21, 15], [1, 13]]
FUNCTIONS = [
    *(("resize", [9, 31], mode) for mode in (MODES.NEAREST, MODES.BILINEAR, MODES.BICUBIC)),
    ("resized_crop", 1, 2, 10, 12, [7, 7]),
    ("center_crop", [20, 8]),
    ("five_crop", [5, 6]),
    ("hflip",),
    ("vflip",),
    *(("pad", [1, 2, 3, 0], 0, mode) for mode in ("constant", "edge", "reflect", "symmetric")),
    ("rotate", 25.0, MODES.BILINEAR, True),
    ("rotate", 90.0),
    ("affine", 10.0, [1, 2], 1.2, [5.0, 0.0], MODES.BILINEAR, [0.5, 0.5, 0.5]),
    ("perspective", *CORNERS),
    ("gaussian_blur", [3, 5]),
    ("rgb_to_grayscale",),
    *((f"adjust_{name}", 1.4) for name in ("brightness", "contrast", "saturation", "sharpness")),
    ("adjust_gamma", 0.7),
    ("adjust_hue", 0.2),
    ("autocontrast",),
    ("invert",),
    ("solarize", 0.5),
]
FOR_BYTES = [("equalize",), ("posterize", 3)]
RANDOM = [
    ("RandomResizedCrop", 8),
    ("RandomCrop", 8, 2),
    ("RandomHorizontalFlip", 1.0),
    ("ColorJitter", 0.4, 0.4, 0.4, 0.1),
    ("RandomAffine", 10, (0.1, 0.1)),
    ("RandomPerspective", 0.5, 1.0),
    ("RandomErasing", 1.0, (0.1, 0.3), (0.5, 2), "random"),
    ("ElasticTransform", 5.0, 1.0),
    ("RandAugment", 6),
    ("TrivialAugmentWide",),
    ("AutoAugment",),
    ("AugMix",),
]


def results(device):
    picture = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (17, 23, 3), "uint8"))
    pixels = v1.PILToTensor()(picture).to(device)
    floats = v1.ToTensor()(picture).to(device)
    for version in (v1, v2):
        prefix = version.__name__
        for image, extra in ((floats, []), (pixels, FOR_BYTES)):
            for name, *arguments in FUNCTIONS + extra:
                result = getattr(version.functional, name)(image, *arguments)
                yield f"{prefix} {name} {arguments} {image.is_floating_point()}", result
        for name, *arguments in RANDOM:
            yield f"{prefix} {name}", tuple(getattr(version, name)(*arguments)(pixels).shape)
        yield f"{prefix} normalize", version.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4])(floats)
        yield f"{prefix} to PIL", torch.tensor(np.array(version.ToPILImage()(floats)))

    boxes = tv_tensors.BoundingBoxes([[1, 2, 9, 8.0]], format="XYXY", canvas_size=(17, 23))
    sample = picture, boxes.to(device), tv_tensors.Mask(pixels[0] // 64)
    steps = [v2.ToImage(), v2.RandomHorizontalFlip(1), v2.Resize((8, 9)), v2.RandomRotation((9, 9))]
    for output in v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True)])(sample):
        yield type(output.clone()).__name__, output.as_subclass(torch.Tensor)
    for mix in (v2.MixUp, v2.CutMix):
        labels = torch.arange(2, device=device)
        yield mix.__name__, mix(num_classes=3)(floats.expand(2, -1, -1, -1), labels)[1].sum(1)
    yield "grid", utils.make_grid([floats, floats * 2], normalize=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    torch.save(dict(results(sys.argv[2])), sys.argv[1])
