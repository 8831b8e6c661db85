"""Says what a file is, when it is not the checkpoint or the image that was expected."""

import re

# Enough to reach a tar file's signature.
HEAD_BYTES = 512

_DOWNLOAD = "The download probably failed, or needs a login: fetch the file again"
_KINDS = (
    (
        rb"version https://(git-lfs|hawser)",
        "a Git LFS pointer, which stands in for the real file. Run `git lfs pull` beside it",
    ),
    (
        rb"(/annex/objects|(\.\./)*\.git/annex)/",
        "a git-annex pointer, which stands in for the real file. Run `git annex get` on it",
    ),
    (rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|head|body|!--|script)", f"an HTML page. {_DOWNLOAD}"),
    (rb"(\xef\xbb\xbf)?\s*<(\?xml|Error)", f"XML, such as a server's error. {_DOWNLOAD}"),
    (rb'.{4}\0{4}\{\s*["}]', "a safetensors file. Read it with safetensors.torch.load_file"),
    (rb"\x1f\x8b", "compressed with gzip. Unpack it, or pass gzip.open(path)"),
    (rb"BZh[1-9]", "compressed with bzip2. Unpack it, or pass bz2.open(path)"),
    (rb"\xfd7zXZ\0", "compressed with xz. Unpack it, or pass lzma.open(path)"),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard. Unpack it with unzstd"),
    (rb"7z\xbc\xaf|Rar!", "a 7-Zip or RAR archive. Unpack it"),
    (rb"\x93NUMPY", "a NumPy array. Read it with numpy.load"),
    (rb"\x89HDF", "an HDF5 file. Read it with h5py"),
    (rb".{4}ftyp(hei[cx]|mif1)", "a HEIF photo. Call pillow_heif.register_heif_opener() first"),
    (rb"\0\x05\x16\x07", "the attributes that macOS keeps beside a file. Use the one without `._`"),
    (rb"GGUF", "a GGUF file. Read it with the gguf package"),
    (rb"\x08.\x12.(pytorch|tf2onnx|onnx)", "an ONNX model. Read it with the onnx package"),
    (rb"\x80[\x02-\x05]", "a bare pickle. Read it with pickle.load, if you trust its source"),
    (rb"\0+\Z", "blank: it starts with zeros. Its download or copy probably did not finish"),
)
_PREVIEW = 80


class NotACheckpoint(RuntimeError):
    """The file has none of the formats."""


def describe(head: bytes) -> str | None:
    """What a file that starts so is, and what to do about it."""
    for pattern, kind in _KINDS:
        if re.match(pattern, head, re.DOTALL):
            return kind
    # The last character may be cut.
    if re.fullmatch(r"[^\0-\x08\ufffd]+.?", text := head.decode(errors="replace")):
        return f"text: {text[:_PREVIEW]!r}. If that is a server's reply, fetch the file again"
    return None


def not_a_checkpoint(head: bytes) -> RuntimeError:
    kind = describe(head)
    problem = f"it starts with {head[:8]!r}" if kind is None else f"it is {kind}"
    return NotACheckpoint(f"load: this is not a checkpoint: {problem}")


def not_a_checkpoint_archive(kind: str, names: list[str]) -> RuntimeError:
    """For a zip or tar file of other things."""
    if names and all(name.endswith(".npy") for name in names):
        advice = "It holds NumPy's arrays: read it with numpy.load"
    else:
        advice = f"It holds {[name[:_PREVIEW] for name in names[:5]]}: unpack it, and load one"
    return RuntimeError(f"load: this {kind} file is not a checkpoint. {advice}")
