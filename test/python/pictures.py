"""Images for the vision tests."""

import numpy as np
from PIL import Image


def picture(width, height, seed=0, mode="RGB"):
    """Smooth colours under noise, with black and white blocks at which a bicubic filter clips."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(30, 200, (4, 5, 3), dtype=np.uint8))
    pixels = np.asarray(coarse.resize((width, height))) + rng.integers(0, 30, (height, width, 3))
    if seed % 2 == 0:
        pixels[height // 4 : height // 2, width // 4 : width // 2] = 255
        pixels[height // 3 : height // 2, width // 3 : width // 2] = 0
    return Image.fromarray(pixels.astype(np.uint8)).convert(mode)


def difference(ours, theirs):
    """Of two PIL images, or two tensors of either framework, after checking that they are alike."""
    if isinstance(theirs, Image.Image):
        assert isinstance(ours, Image.Image)
        assert (ours.mode, ours.getpalette()) == (theirs.mode, theirs.getpalette())
        a, b = np.asarray(ours), np.asarray(theirs)
    else:
        a, b = ours.cpu().numpy(), theirs.numpy()
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    return np.abs(a.astype(np.float64) - b)
