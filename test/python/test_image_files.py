"""Images as cameras, editors and the web save them, against Pillow and torchvision.io."""

import io

import numpy as np
import pytest
import torchvision
from PIL import Image

import oneflow as flow
from oneflow.vision._image_files import open_image
from pictures import difference, picture

ours, theirs = flow.vision.io, torchvision.io


def encoded(mode="RGB", kind="JPEG", **options):
    image = picture(53, 41, 1, mode)
    if "A" in mode:
        image.putalpha(picture(53, 41, 3, "L"))
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    return exif


def without_tables(file):
    """As a webcam's frames are: they rely on the standard's Huffman tables."""
    return file[: file.index(b"\xff\xc4")] + file[file.index(b"\xff\xda") :]


JPEG = encoded()
SCAN = JPEG.index(b"\xff\xda")
MORE = {"save_all": True, "append_images": [picture(53, 41, 2)]}
FILES = {
    "jpeg": JPEG,
    "full chroma": encoded(subsampling=0),
    "half chroma": encoded(subsampling=1),
    "progressive": encoded(progressive=True),
    "restart markers": encoded(restart_marker_blocks=2),
    "untransformed": encoded(keep_rgb=True),
    "grey": encoded("L"),
    "cmyk": encoded("CMYK"),
    "turned": encoded(exif=turned(6)),
    "mirrored": encoded(exif=turned(7), icc_profile=bytes(70000)),
    "two pictures": encoded(kind="MPO", **MORE),
    "motion photo": JPEG + b"\0\0\0\x18ftypmp42" + bytes(range(256)) * 40,
    "padded": JPEG + bytes(512),
    "stray bytes": JPEG[:SCAN] + b"\0\0\0" + JPEG[SCAN:],
    "webcam": without_tables(JPEG),
    "png": encoded(kind="PNG"),
    "turned png": encoded(kind="PNG", exif=turned(8)),
    "alpha": encoded("RGBA", "PNG"),
    "grey alpha": encoded("LA", "PNG"),
    "grey png": encoded("L", "PNG"),
    "bilevel": encoded("1", "PNG"),
    "palette": encoded("P", "PNG"),
    "gif": encoded(kind="GIF"),
    "animation": encoded(kind="GIF", **MORE),
    "webp": encoded(kind="WEBP"),
    "webp alpha": encoded("RGBA", "WEBP", lossless=True),
}


@pytest.fixture(params=FILES)
def path(request, tmp_path):
    (path := tmp_path / "image.jpg").write_bytes(FILES[request.param])
    return path


def test_a_folders_image_has_pillows_pixels_in_every_crop(path):
    whole, rng = Image.open(path).convert("RGB"), np.random.default_rng(0)
    for left, top in rng.integers(0, 32, (12, 2)).tolist():
        part = open_image(path).crop(left, top, 20, 9).to_pil()
        assert difference(part, whole.crop((left, top, left + 20, top + 9))).max() == 0


@pytest.mark.parametrize("mode", ["UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA"])
def test_decoding_matches_torchvision(path, mode):
    try:
        expected = theirs.decode_image(str(path), mode, apply_exif_orientation=True)
    except RuntimeError:
        with pytest.raises(RuntimeError):
            ours.decode_image(path, mode)
        return
    actual = ours.decode_image(path, mode, apply_exif_orientation=True)
    if "ALPHA" in mode and path.read_bytes() in (FILES["bilevel"], FILES["palette"]):
        # torchvision adds no proper alpha channel to these.
        assert (actual[-1] == 255).all()
        actual, expected = actual[:-1], theirs.decode_image(str(path), mode.partition("_")[0])
    # Grey is rounded in other ways.
    assert difference(actual, expected).max() <= ("GRAY" in mode)


def test_encoding_matches_torchvision(tmp_path):
    for name in ("png", "grey png"):
        (path := tmp_path / "image").write_bytes(FILES[name])
        image, expected = ours.read_image(path), theirs.read_image(str(path))
        ours.write_png(image, path)
        assert difference(ours.decode_png(ours.read_file(path)), expected).max() == 0
        expected = theirs.decode_jpeg(theirs.encode_jpeg(expected, 60))
        (actual,) = ours.decode_jpeg(ours.encode_jpeg([image], 60))
        assert difference(actual, expected).max() == 0


@pytest.mark.parametrize(
    ("file", "message"),
    [(b"<html>", "HTML"), (JPEG[:-200], "truncated"), (encoded("I;16", "PNG"), "16 bits")],
    ids=["page", "cut short", "deep"],
)
def test_a_file_that_cannot_be_decoded_says_why(file, message):
    with pytest.raises(RuntimeError, match=message):
        ours.decode_image(flow.tensor(list(file), dtype=flow.uint8))
