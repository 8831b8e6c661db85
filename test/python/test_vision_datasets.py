"""Image files as they are found in real folders, and the datasets that read them."""

import gzip
import hashlib
import io
import os
import pickle
import re
import struct
import tarfile

import numpy as np
import pytest
import torchvision
from PIL import Image, ImageFile

import oneflow as flow
from oneflow.utils.data import DataLoader
from oneflow.vision import datasets
from oneflow.vision import transforms as T
from oneflow.vision._image_files import open_image
from pictures import difference, picture


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


JPEG = encoded(picture(90, 70))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"subsampling": "4:2:0"},
        {"subsampling": "4:2:2"},
        {"subsampling": "4:4:4"},
        {"restart_marker_blocks": 3},
        {"keep_rgb": True},
        {"mode": "L"},
    ],
    ids=str,
)
def test_a_region_of_a_jpeg_has_the_pixels_of_the_whole(options, progressive):
    rng = np.random.default_rng(0)
    for width, height in [(1, 1), (3, 40), (17, 17), (64, 48), (131, 99)]:
        image = picture(width, height, mode=options.get("mode", "RGB"))
        file = encoded(image, progressive=progressive, **options)
        whole = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
        for _ in range(60):
            left, right = sorted(rng.integers(0, width, 2).tolist())
            top, bottom = sorted(rng.integers(0, height, 2).tolist())
            region = flow._C._jpeg_decode(file, left, top, right + 1 - left, bottom + 1 - top)
            assert np.array_equal(region, whole[top : bottom + 1, left : right + 1])


def test_only_the_cropped_region_is_decoded(tmp_path, monkeypatch):
    write(tmp_path, {"a/1.jpg": JPEG})
    regions, decode = [], flow._C._jpeg_decode
    monkeypatch.setattr(
        flow._C, "_jpeg_decode", lambda f, *box: regions.append(box) or decode(f, *box)
    )
    transform = T.Compose([T.CenterCrop(40), T.RandomResizedCrop(8, (0.25, 0.25), (1, 1))])
    assert datasets.ImageFolder(tmp_path, transform)[0][0].size == (8, 8)
    ((left, top, width, height),) = regions
    assert (width, height) == (20, 20)
    assert 25 <= left <= 45
    assert 15 <= top <= 35


@pytest.mark.filterwarnings("ignore:Palette images")
def test_a_real_folder_loads_as_with_torchvision(tmp_path):
    image = picture(90, 70)
    sideways = Image.Exif()
    sideways[0x0112] = 6
    images = {
        "cats/UPPER.JPEG": JPEG,
        "cats/grey.jpg": encoded(image.convert("L")),
        "cats/cmyk.jpg": encoded(image.convert("CMYK")),
        "cats/progressive.jpg": encoded(image, progressive=True),
        "cats/exif.jpg": encoded(image, exif=sideways),
        "cats/trailer.jpg": JPEG + b"camera maker's notes",
        "cats/stray bytes.jpg": JPEG[:20] + b"\0\0\0" + JPEG[20:],
        "cats/really a png.jpg": encoded(image, "PNG"),
        "cats/really a jpeg.png": JPEG,
        "cats/deeper/still/tiny.jpg": encoded(picture(1, 1)),
        "cats/deeper-too/a.bmp": encoded(image, "BMP"),
        "狗 é/palette.png": encoded(image.quantize(16), "PNG", transparency=bytes(range(16))),
        "狗 é/ünï.png": encoded(image.convert("RGBA"), "PNG"),
        "狗 é/a.webp": encoded(image, "WEBP"),
        "狗 é/" + os.fsdecode(b"latin-\xe9.jpg"): JPEG,
    }
    write(tmp_path, images)

    def load(vision):
        t = vision.transforms
        steps = [t.Resize(48), t.CenterCrop(40), t.ToTensor(), t.Normalize([0.5] * 3, [0.25] * 3)]
        return vision.datasets.ImageFolder(tmp_path, t.Compose(steps), lambda label: label + 10)

    theirs = load(torchvision)
    litter = ["README", "cats/Thumbs.db", "cats/._UPPER.JPEG", "cats/.thumbs/a.jpg", ".git/HEAD"]
    write(tmp_path, dict.fromkeys([*litter, "__MACOSX/cats/a.jpg"], b"litter"))
    (tmp_path / "cats/deeper/loop").symlink_to(tmp_path / "cats")
    ours = load(flow.vision)

    assert (ours.classes, ours.samples) == (theirs.classes, theirs.samples)
    assert len(ours) == len(images)
    for index, (tensor, label) in enumerate(DataLoader(ours, None, num_workers=1)):
        assert label == theirs[index][1]
        assert difference(tensor, theirs[index][0]).max() < 1.01 / 255 / 0.25
    for (plain, _), (path, _) in zip(datasets.ImageFolder(tmp_path), ours.samples, strict=True):
        assert difference(plain, theirs.loader(path)).max() == 0


def claiming_size(side):
    start = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:start] + struct.pack(">HH", side, side) + JPEG[start + 4 :]


def with_many_scans():
    file = encoded(picture(90, 70), progressive=True)
    start = file.index(b"\xff\xda")
    return file[:start] + file[start : file.index(b"\xff\xc4", start)] * 600 + file[start:]


DAMAGED = {
    "empty": (b"", OSError, "empty"),
    "text": (b"<html>404</html>", OSError, "no known format"),
    "header only": (JPEG[:100] + b"\xff\xd9", OSError, ""),
    "cut short": (JPEG[:-200], OSError, "truncated"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", OSError, "git lfs pull"),
    "short png": (encoded(picture(90, 70), "PNG")[:900], OSError, "truncated"),
    "many scans": (with_many_scans(), OSError, "500 scans"),
    "huge": (claiming_size(60000), Image.DecompressionBombError, "178956970"),
    "huge and short": (claiming_size(60000)[:-2], Image.DecompressionBombError, "178956970"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_bad_image_is_named(tmp_path, name):
    content, kind, message = DAMAGED[name]
    write(tmp_path, {"é/bad.jpg": content})
    dataset = datasets.ImageFolder(tmp_path, T.Compose([T.CenterCrop(30), T.ToTensor()]))
    with pytest.raises(kind, match=f"{re.escape(str(tmp_path))}/é/bad.jpg: .*{message}"):
        dataset[0]


HOLED = JPEG[:700] + JPEG[-200:]
PROGRESSIVE = encoded(picture(90, 70), progressive=True)


@pytest.mark.parametrize(
    "file",
    [JPEG[:-12] + JPEG[-2:], PROGRESSIVE[:-12] + PROGRESSIVE[-2:], HOLED],
    ids=["last block short", "last scan short", "hole"],
)
def test_a_jpeg_that_pillow_reads_is_read_for_every_crop(tmp_path, file):
    write(tmp_path, {"worn.jpg": file})
    whole = Image.open(io.BytesIO(file))
    with pytest.warns(UserWarning, match="worn.jpg"):
        for top in range(0, 61, 6):
            ours = open_image(tmp_path / "worn.jpg").crop(top, top, 30, 10).to_pil()
            assert difference(ours, whole.crop((top, top, top + 30, top + 10))).max() == 0


def test_pillows_switches_apply(tmp_path, monkeypatch):
    write(tmp_path, {"hole": HOLED, "cut short": DAMAGED["cut short"][0], "whole": JPEG})
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    for path in tmp_path.iterdir():
        expected = Image.open(io.BytesIO(path.read_bytes())).crop((5, 6, 85, 66))
        assert difference(open_image(path).crop(5, 6, 80, 60).to_pil(), expected).max() == 0
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 3000)
    with pytest.raises(Image.DecompressionBombError, match="90x70"):
        open_image(tmp_path / "whole")


@pytest.mark.filterwarnings("ignore")
def test_a_jpeg_with_wrong_bytes_loads_or_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100000)
    rng = np.random.default_rng(0)
    outcomes = set()
    for file in [JPEG, encoded(picture(90, 70), progressive=True)] * 150:
        changed = np.frombuffer(file, np.uint8).copy()
        changed[rng.integers(2, 800, 2)] = rng.integers(0, 256, 2)
        write(tmp_path, {"a/1.jpg": changed.tobytes()})
        try:
            outcomes.add(datasets.ImageFolder(tmp_path, T.RandomResizedCrop(8))[0][0].size)
        except (OSError, Image.DecompressionBombError) as error:
            outcomes.add("1.jpg" in str(error))
    assert outcomes == {(8, 8), True}


def test_folders_without_images_are_explained(tmp_path):
    write(tmp_path, {"a.jpg": JPEG})
    with pytest.raises(FileNotFoundError, match="no class folder"):
        datasets.ImageFolder(tmp_path)
    write(tmp_path, {"cats/a.jpg": JPEG, "dogs/notes.txt": b"none yet"})
    with pytest.raises(FileNotFoundError, match=r"\['dogs'\].*allow_empty"):
        datasets.ImageFolder(tmp_path)
    assert datasets.ImageFolder(tmp_path, allow_empty=True).targets == [0]
    sizes = datasets.ImageFolder(tmp_path, loader=os.path.getsize, is_valid_file=lambda _: True)
    assert list(sizes) == [(len(JPEG), 0), (8, 1)]


def idx_files():
    rng = np.random.default_rng(0)
    files = {}
    for split, count in (("train", 5), ("t10k", 3)):
        for name, shape in (("images-idx3", (count, 28, 28)), ("labels-idx1", (count,))):
            header = struct.pack(f">3sB{len(shape)}I", b"\0\0\x08", len(shape), *shape)
            files[f"{split}-{name}-ubyte"] = header + rng.integers(0, 10, shape, np.uint8).tobytes()
    return files


def assert_same_samples(ours, theirs):
    assert (len(ours), ours.class_to_idx) == (len(theirs), theirs.class_to_idx)
    for (image, label), (expected, their_label) in zip(ours, theirs, strict=True):
        assert (type(label), label) == (int, their_label)
        assert difference(image, expected).max() == 0


@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST"])
@pytest.mark.parametrize("train", [True, False])
def test_mnist_is_read_as_torchvision_reads_it(tmp_path, name, train):
    write(tmp_path / name / "raw", idx_files())
    ours, theirs = (getattr(d, name)(tmp_path, train) for d in (datasets, torchvision.datasets))
    assert_same_samples(ours, theirs)
    assert difference(ours.targets, theirs.targets).max() == 0
    assert ours.resources == theirs.resources


def test_mnist_downloads_what_is_missing_and_checks_it(tmp_path, monkeypatch):
    files = {f"{name}.gz": gzip.compress(content) for name, content in idx_files().items()}
    write(tmp_path / "good", files)
    write(tmp_path / "bad", dict.fromkeys(files, b"<html>"))
    good, bad = (f"{(tmp_path / name).as_uri()}/" for name in ("good", "bad"))
    sums = [(name, hashlib.md5(content).hexdigest()) for name, content in files.items()]
    monkeypatch.setattr(datasets.MNIST, "resources", sums)
    root = tmp_path / "root"

    monkeypatch.setattr(datasets.MNIST, "mirrors", [bad])
    with pytest.raises(RuntimeError, match="its MD5 is"):
        datasets.MNIST(root, download=True)
    with pytest.raises(RuntimeError, match="Dataset not found"):
        datasets.MNIST(root)
    monkeypatch.setattr(datasets.MNIST, "mirrors", [bad, good])
    assert len(datasets.MNIST(root, download=True)) == 5
    monkeypatch.setattr(datasets.MNIST, "mirrors", [])
    assert len(datasets.MNIST(tmp_path / "good", train=False, download=True)) == 3

    name = "train-images-idx3-ubyte.gz"
    write(root / "MNIST/raw", {name: files[name][:-30]})
    with pytest.raises(RuntimeError, match=f"{name} is damaged"):
        datasets.MNIST(root)


def test_cifar_is_unpacked_and_read_as_torchvision_reads_it(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    files = {"batches.meta": pickle.dumps({"label_names": ["plane", "car"]})}
    for number, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        batch = {"data": rng.integers(0, 256, (2, 3072), np.uint8), "labels": [number % 2, 1]}
        files[name] = pickle.dumps(batch, protocol=2 + number % 4)
    write(tmp_path / "source", files)
    archive, root = tmp_path / "archive.tar.gz", tmp_path / "root"
    with tarfile.open(archive, "w:gz") as packed:
        packed.add(tmp_path / "source", "cifar-10-batches-py")
    monkeypatch.setattr(datasets.CIFAR10, "url", archive.as_uri())
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", hashlib.md5(archive.read_bytes()).hexdigest())
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)

    for train in (True, False):
        ours = datasets.CIFAR10(root, train, download=True)
        assert_same_samples(ours, torchvision.datasets.CIFAR10(root, train))

    write(root / "cifar-10-batches-py", {"test_batch": pickle.dumps(os.getcwd)})
    with pytest.raises(RuntimeError, match=r"test_batch is damaged.*getcwd"):
        datasets.CIFAR10(root, train=False)


def test_mnist_does_not_unpack_more_than_its_header_states(tmp_path):
    files = idx_files()
    name = "train-images-idx3-ubyte"
    # A reader that went on to the end would report the last bytes instead.
    files[name] = gzip.compress(files[name]) + gzip.compress(bytes(1 << 24)) * 3 + b"not gzip"
    write(tmp_path, files)
    with pytest.raises(RuntimeError, match="not a 3-d IDX file"):
        datasets.MNIST(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps({"data": np.zeros((1, 3072), object), "labels": [0]}),
        pickle.dumps({"data": np.zeros((1, 3071), np.uint8), "labels": [0]}),
        pickle.dumps({"data": np.zeros((2, 3072), np.uint8), "labels": [0]}),
        pickle.dumps({"data": np.zeros((1, 3072), np.uint8), "labels": [None]}),
        b"}r\xff\xff\xff\x7f.",
        b"})" + b"\x85" * 10**6 + b"Ns.",
    ],
    ids=["pointers", "width", "count", "label", "memo index", "deep key"],
)
def test_a_damaged_cifar_batch_is_named(tmp_path, content):
    meta = pickle.dumps({"label_names": ["plane"]})
    write(tmp_path / "cifar-10-batches-py", {"test_batch": content, "batches.meta": meta})
    with pytest.raises(RuntimeError, match="test_batch is damaged"):
        datasets.CIFAR10(tmp_path, train=False)


def test_cifar_is_read_as_python_2_wrote_it(tmp_path):
    pixels = bytes(range(256)) * 12
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN" + b"J\xff\xff\xff\xff" * 2
    state = b"(K\x01K\x01M\x00\x0c\x86" + dtype + b"K\x00tb\x89T\x00\x0c\x00\x00" + pixels + b"tb"
    batch = b"\x80\x02}(U\x04data" + array + state + b"U\x06labels]K\x00au."
    meta = pickle.dumps({"label_names": ["plane"]}, 0)
    write(tmp_path / "cifar-10-batches-py", {"test_batch": batch, "batches.meta": meta})
    expected = pickle.loads(batch, encoding="latin1")["data"].reshape(3, 32, 32)
    assert (datasets.CIFAR10(tmp_path, train=False).data[0] == expected.transpose(1, 2, 0)).all()
