"""RandAugment (Cubuk and others, 2019), with torchvision's ops and magnitudes."""

import math
from typing import Any

from oneflow.vision.transforms import functional as F
from oneflow.vision.transforms._arguments import Fill, InterpolationMode, filter_of
from oneflow.vision.transforms._base import Transform, draw, takes_rasters

_ENHANCEMENTS = {
    "Brightness": F.adjust_brightness,
    "Color": F.adjust_saturation,
    "Contrast": F.adjust_contrast,
    "Sharpness": F.adjust_sharpness,
}
_MOVES = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
OPS = ("Identity", *_MOVES, *_ENHANCEMENTS, "Posterize", "Solarize", "AutoContrast", "Equalize")


@takes_rasters
class RandAugment(Transform):
    """Applies `num_ops` of 14 ops. `magnitude` counts from 0 to `num_magnitude_bins - 1`."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: InterpolationMode = InterpolationMode.NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__()
        if num_magnitude_bins < 2 or not 0 <= magnitude < num_magnitude_bins:
            raise ValueError(
                f"magnitude={magnitude} must be below num_magnitude_bins={num_magnitude_bins}, "
                "which must be at least 2"
            )
        self.num_ops = num_ops
        self.magnitude = magnitude
        self.num_magnitude_bins = num_magnitude_bins
        self.interpolation = filter_of(interpolation)
        self.fill = fill

    def forward(self, img: Any) -> Any:
        for _ in range(self.num_ops):
            which, direction = draw(2)
            img = self._apply_op(img, OPS[int(which * len(OPS))], -1 if direction < 0.5 else 1)
        return img

    def _apply_op(self, img: Any, name: str, sign: int) -> Any:
        strength = self.magnitude / (self.num_magnitude_bins - 1)
        if name in _MOVES:
            return self._move(img, name, sign * strength)
        if name in _ENHANCEMENTS:
            return _ENHANCEMENTS[name](img, 1 + 0.9 * sign * strength)
        if name == "Posterize":
            return F.posterize(img, 8 - round(4 * strength))
        if name == "Solarize":
            # Rounded, because a threshold that is a whole number must not come out just above it.
            return F.solarize(img, round(255 * (1 - strength), 6))
        if name == "AutoContrast":
            return F.autocontrast(img)
        return F.equalize(img) if name == "Equalize" else img

    def _move(self, img: Any, name: str, amount: float) -> Any:
        if name == "Rotate":
            return F.rotate(img, 30 * amount, self.interpolation, fill=self.fill)
        axis = "XY".index(name[-1])
        shift, shear = [0, 0], [0.0, 0.0]
        if name.startswith("Shear"):
            shear[axis] = math.degrees(math.atan(0.3 * amount))
        else:
            shift[axis] = int(150 / 331 * F.get_image_size(img)[axis] * amount)
        return F.affine(img, 0, shift, 1, shear, self.interpolation, self.fill, center=(0, 0))
