"""The transforms beside torchvision's: natively, through Pillow, and on tensors."""

import collections
import io
import pickle

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter
from torchvision import transforms as TV
from torchvision.transforms import autoaugment
from torchvision.transforms import functional as TF

import oneflow as flow
from oneflow.vision import transforms as T
from oneflow.vision._raster import Raster
from oneflow.vision.transforms import functional as F
from oneflow.vision.transforms.autoaugment import OPS
from pictures import difference, picture

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NEAREST, BILINEAR, BICUBIC = Image.NEAREST, Image.BILINEAR, Image.BICUBIC

CALLS = [
    ("crop", 3, 5, 20, 11),
    ("crop", -3, 40, 20, 30),
    ("center_crop", 20),
    ("center_crop", (21, 58)),
    ("pad", 3),
    ("pad", (1, 2, 3, 4), 1),
    ("pad", (2, -3)),
    ("pad", (1, 2, 3, 4), 0, "edge"),
    ("pad", (3, 2), 0, "reflect"),
    ("pad", 5, 0, "symmetric"),
    ("resize", 20),
    ("resize", 30, BICUBIC, 35),
    ("resize", (90, 17), BICUBIC),
    ("resize", (18, 70), NEAREST),
    ("resized_crop", 2, 3, 30, 25, (24, 24)),
    ("hflip",),
    ("vflip",),
    ("rotate", 17.0),
    ("rotate", -90, BILINEAR, True),
    ("rotate", 31.0, BILINEAR, False, (10, 20), [1]),
    ("rotate", 31.0, BILINEAR, True),
    ("affine", 10.0, (3, -2), 1.3, (7.0, -12.0)),
    ("affine", -20.0, (0, 0), 0.8, 5.0, BILINEAR, [1], [3, 4]),
    *[
        (f"adjust_{what}", factor)
        for what in ("brightness", "contrast", "saturation", "sharpness")
        for factor in (0.4, 1.7)
    ],
    ("adjust_hue", -0.3),
    ("adjust_hue", 0.1),
    ("rgb_to_grayscale", 1),
    ("rgb_to_grayscale", 3),
    ("posterize", 3),
    ("solarize", 0.5),
    ("autocontrast",),
    ("equalize",),
]
each_call = pytest.mark.parametrize("call", CALLS, ids=lambda call: "-".join(map(str, call)))


def natively(function, image, *arguments):
    return function(Raster(np.atleast_3d(np.asarray(image))), *arguments).to_pil()


@each_call
def test_pil_images_get_torchvisions_pixels(call):
    name, *arguments = call
    for seed, mode in enumerate(["RGB", "RGB", "L", "RGBA", "P"]):
        image = picture(53, 38, seed, mode)
        try:
            expected = getattr(TF, name)(image, *arguments)
        except (OSError, ValueError, NotImplementedError):
            assert mode in ("RGBA", "P")
            continue
        assert difference(getattr(F, name)(image, *arguments), expected).max() == 0
        if mode in ("RGB", "L"):
            native = natively(getattr(F, name), image, *arguments)
            assert difference(native, expected).max() <= ("resize" in name)


@each_call
def test_tensors_get_torchvisions_values(call, device):
    name, *arguments = call
    batch = torch.stack([TF.pil_to_tensor(picture(53, 38, seed)) for seed in range(2)])
    images = [batch] + [batch / 255] * (name not in ("posterize", "equalize"))
    if call != ("rgb_to_grayscale", 3):  # torchvision then returns one channel all the same
        images.append(batch[0, :1])
    for image in images:
        ours = getattr(F, name)(flow.tensor(image.numpy(), device=device), *arguments)
        off = difference(ours, getattr(TF, name)(image, *arguments))
        wrong = off > (1 if image.dtype is torch.uint8 else 2e-5)
        # A point halfway between two pixels may round to either.
        assert wrong.mean() <= (0.002 if name in ("rotate", "affine") else 0)


@pytest.mark.parametrize("mode", ["BILINEAR", "BICUBIC", "NEAREST_EXACT"])
def test_tensors_resize_without_antialiasing(mode):
    image = TF.to_tensor(picture(53, 38))
    ours = F.resize(flow.tensor(image.numpy()), (15, 80), T.InterpolationMode[mode], None, False)
    theirs = TF.resize(image, (15, 80), TV.InterpolationMode[mode], None, False)
    assert difference(ours, theirs).max() < 2e-5


sides = st.integers(1, 70) | st.integers(1, 600)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(sides, sides, sides, sides, st.booleans(), st.sampled_from(["RGB", "L"]))
def test_resizing_is_within_rounding_of_pillow_at_any_size(w, h, width, height, bicubic, mode):
    image = picture(w, h, mode=mode)
    pixels = np.atleast_3d(np.asarray(image))
    fast, plain = (flow._C._image_resize(pixels, width, height, bicubic, v) for v in (True, False))
    np.testing.assert_array_equal(fast, plain)
    # In two calls, because Pillow does a very tall image's columns first.
    kind = BICUBIC if bicubic else BILINEAR
    expected = image.resize((width, h), kind).resize((width, height), kind)
    off = difference(Raster(fast).to_pil(), expected)
    assert off.max() <= 1 + bicubic  # each of the two passes rounds
    assert (off > 0).sum() <= 3 + 0.05 * off.size


@pytest.mark.parametrize("magnitude", [0, 9, 30])
def test_randaugments_ops_are_torchvisions(magnitude):
    image = picture(61, 47, seed=1)
    space = TV.RandAugment()._augmentation_space(31, (47, 61))
    assert set(space) == set(OPS)
    ours = T.RandAugment(magnitude=magnitude, fill=(9, 99, 199))
    for name, (amounts, signed) in space.items():
        for sign in (1, -1):
            amount = float(amounts[magnitude]) if amounts.ndim else 0.0
            amount *= sign if signed else 1
            mode = TV.InterpolationMode.NEAREST
            expected = autoaugment._apply_op(image, name, amount, mode, [9, 99, 199])
            off = difference(natively(ours._apply_op, image, name, sign), expected)
            # torchvision's magnitudes are float32, which tips a few roundings.
            assert (off > 1).mean() < 0.002, name


def test_randaugment_draws_every_op_and_both_directions(monkeypatch):
    drawn = collections.Counter()
    monkeypatch.setattr(T.RandAugment, "_apply_op", lambda _, image, *op: drawn.update([op]))
    flow.manual_seed(0)
    T.RandAugment(num_ops=2800)(None)
    assert drawn.keys() == {(name, sign) for name in OPS for sign in (1, -1)}
    assert min(drawn.values()) > 60


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "P", "1", "I", "I;16", "F", "CMYK"])
def test_every_mode_becomes_torchvisions_tensor(mode):
    image = picture(9, 7, mode="L").convert(mode) if mode == "I;16" else picture(9, 7, mode=mode)
    tensor = T.ToTensor()(image)
    assert tensor.is_contiguous()
    assert difference(tensor, TF.to_tensor(image)).max() == 0
    if mode != "I;16":
        assert difference(T.PILToTensor()(image), TF.pil_to_tensor(image)).max() == 0
    assert difference(T.ToPILImage()(tensor), TF.to_pil_image(TF.to_tensor(image))).max() == 0


def test_arrays_become_tensors():
    pixels = np.asarray(picture(9, 7))
    for array in (pixels, pixels[::-1, ::-1, ::-1], pixels[..., 0], pixels / 255):
        assert difference(F.to_tensor(array), TF.to_tensor(array.copy())).max() == 0


@pytest.mark.parametrize("source", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("target", ["uint8", "int16", "float64"])
def test_dtypes_convert_as_in_torchvision(source, target):
    image = TF.convert_image_dtype(TF.pil_to_tensor(picture(9, 7)), getattr(torch, source))
    ours = T.ConvertImageDtype(getattr(flow, target))(flow.tensor(image.numpy()))
    assert difference(ours, TF.convert_image_dtype(image, getattr(torch, target))).max() < 1e-15


@pytest.mark.parametrize(("mean", "std"), [(MEAN, STD), ([0.5], [0.25]), (0.5, np.array(STD))])
def test_one_pass_conversion_and_normalisation_has_torchvisions_bits(mean, std):
    image = picture(37, 21)
    expected = TV.Compose([TV.ToTensor(), TV.Normalize(mean, std)])(image)
    assert difference(T.Compose([T.ToTensor(), T.Normalize(mean, std)])(image), expected).max() == 0
    assert difference(F.normalize(F.to_tensor(image), mean, std), expected).max() == 0


def test_a_users_own_steps_get_pil_images_in_the_middle_of_a_compose():
    def pipeline(t):
        class Blurred(t.CenterCrop):
            def forward(self, img):
                return super().forward(img.filter(ImageFilter.BLUR))

        hooked = t.RandomHorizontalFlip(1)
        hooked.register_forward_hook(lambda module, inputs, output: output.rotate(90))
        inner = t.Compose([t.Pad(2), t.Lambda(lambda image: image.convert("L")), t.Grayscale(3)])
        sometimes = t.RandomApply([t.RandomChoice([lambda image: image.quantize(8)])], p=1)
        return t.Compose([t.Pad(1), Blurred(30), hooked, inner, sometimes, t.CenterCrop(9)])

    image = picture(53, 38)
    assert difference(pipeline(T)(image), pipeline(TV)(image)).max() == 0


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomResizedCrop", ((0.08, 1.0), (0.75, 1.33))),
        ("RandomResizedCrop", ((2.0, 3.0), (0.5, 0.6))),
        ("RandomErasing", ((0.02, 0.33), (0.3, 2.0), [0])),
        ("RandomCrop", ((36, 50),)),
    ],
)
def test_random_boxes_are_distributed_as_torchvisions(name, arguments):
    def quantiles(framework, transforms):
        framework.manual_seed(0)
        image = framework.zeros(3, 38, 53)
        boxes = [getattr(transforms, name).get_params(image, *arguments)[:4] for _ in range(1500)]
        assert all(0 <= i <= 38 - h and 0 <= j <= 53 - w for i, j, h, w in boxes)
        return np.quantile(boxes, [0.1, 0.4, 0.6, 0.9], axis=0), np.mean(boxes, axis=0)

    (ours, our_mean), (theirs, their_mean) = quantiles(flow, T), quantiles(torch, TV)
    np.testing.assert_allclose(ours, theirs, atol=2)
    np.testing.assert_allclose(our_mean, their_mean, atol=0.1, rtol=0.07)


def test_colour_jitter_draws_factors_in_range_and_every_order():
    jitter, expected = (t.ColorJitter(1.4, (0.5, 0.6), 0, 0.1) for t in (T, TV))
    ranges = [getattr(jitter, name) for name in ("brightness", "contrast", "saturation", "hue")]
    assert ranges == [expected.brightness, expected.contrast, None, expected.hue]
    flow.manual_seed(0)
    orders, *factors = zip(*(jitter.get_params(*ranges) for _ in range(400)), strict=True)
    assert len({tuple(order.tolist()) for order in orders}) == 24
    for span, drawn in zip(ranges, factors, strict=True):
        assert (min(drawn), max(drawn)) == pytest.approx(span, abs=0.05) if span else not any(drawn)
    image = picture(9, 7)
    fixed = T.ColorJitter(saturation=(1.5, 1.5))(image)
    assert difference(fixed, TF.adjust_saturation(image, 1.5)).max() == 0


def test_erasing_fills_one_box_and_leaves_its_input_alone():
    flow.manual_seed(0)
    image = flow.zeros(3, 20, 20)
    erased = T.RandomErasing(1, (0.25, 0.25), (1, 1), (1, 2, 3))(image)
    assert erased.sum(dim=(1, 2)).tolist() == [100, 200, 300]
    noise = T.RandomErasing(1, (0.25, 0.25), (1, 1), "random")(image)
    assert noise[noise != 0].std().item() == pytest.approx(1, abs=0.2)
    assert not image.any()
    changed = sum(bool(T.RandomErasing(0.25, value=1)(image).any()) for _ in range(400))
    assert changed == pytest.approx(100, abs=30)


def test_a_seed_replays_a_pickled_pipeline():
    pipeline = T.Compose(
        [
            *(T.RandomCrop(60, 2, pad_if_needed=True), T.RandomResizedCrop(24)),
            *(T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.RandomRotation(20)),
            *(T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.RandomGrayscale(), T.RandAugment()),
            *(T.ToTensor(), T.Normalize(MEAN, STD), T.RandomErasing()),
        ]
    )

    def run(transform):
        flow.manual_seed(5)
        return flow.stack([transform(picture(53, 38)) for _ in range(20)])

    first = run(pipeline)
    assert first.shape == (20, 3, 24, 24)
    assert len(set(first.sum(dim=(1, 2, 3)).tolist())) == 20
    assert flow.equal(first, run(pickle.loads(pickle.dumps(pipeline))))
    assert "RandomVerticalFlip(p=0.5)" in repr(pipeline)


@pytest.mark.parametrize(
    ("steps", "kind", "message"),
    [
        (lambda: [T.Resize(0)], ValueError, "positive"),
        (lambda: [T.Resize("big")], TypeError, "integer"),
        (lambda: [T.Resize((1, 1 << 40))], ValueError, "sides"),
        (lambda: [T.Resize(8, "cubic")], TypeError, "InterpolationMode"),
        (lambda: [T.RandomCrop(99)], ValueError, "pad_if_needed"),
        (lambda: [T.Pad(1, (1, 2))], ValueError, "3 channel"),
        (lambda: [T.RandomRotation(9, center=(1e300, 0))], ValueError, "out of range"),
        (lambda: [T.Normalize(MEAN, STD)], TypeError, "ToTensor"),
        (lambda: [T.ToTensor(), T.Normalize(MEAN, (1, 0, 1))], ValueError, "zero"),
        (lambda: [T.Grayscale(), T.ToTensor(), T.Normalize(MEAN, STD)], RuntimeError, "1 channel"),
        (lambda: [T.ToTensor(), T.ToTensor()], TypeError, "PIL image"),
        (lambda: [T.RandomErasing()], TypeError, "after ToTensor"),
        (lambda: [np.asarray, T.Resize(4)], TypeError, "ndarray"),
        (lambda: [T.ColorJitter(hue=0.6)], ValueError, "hue"),
        (lambda: [T.RandAugment(magnitude=31)], ValueError, "magnitude"),
    ],
)
def test_mistakes_are_explained(steps, kind, message):
    with pytest.raises(kind, match=message):
        T.Compose(steps())(picture(9, 7))


@pytest.mark.parametrize("shape", [(5, 3, 6, 4), (3, 1, 6, 4), (3, 6, 4), (6, 4)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nrow": 2, "padding": 1, "pad_value": 0.5, "normalize": True},
        {"normalize": True, "scale_each": True, "padding": 0},
        {"normalize": True, "value_range": (-1, 1)},
    ],
)
def test_saved_grids_are_torchvisions(shape, options):
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    ours, theirs = io.BytesIO(), io.BytesIO()
    flow.vision.utils.save_image(flow.tensor(values, requires_grad=True), ours, "png", **options)
    torchvision.utils.save_image(torch.tensor(values), theirs, "png", **options)
    assert difference(Image.open(ours), Image.open(theirs)).max() == 0


def test_the_core_the_loader_and_the_models_do_without_pillow(run_script):
    result = run_script("""
        import sys
        flow.vision.models.resnet18, flow.utils.data.DataLoader
        print("PIL" in sys.modules)
    """)
    assert result.stdout == "False\n", result.stderr
