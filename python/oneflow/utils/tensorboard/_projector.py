"""The files from which TensorBoard's projector shows embeddings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.plugins.projector import EmbeddingInfo

from oneflow.utils.tensorboard import _media


def write_embedding(
    folder: Path,
    tag: str,
    step: int,
    vectors: Any,
    labels: Sequence[Any] | None,
    header: Sequence[str] | None,
    pictures: Any,
) -> Any:
    """Writes them below `folder`, and returns their entry for the projector's configuration."""
    if (vectors := _media.as_array(vectors)).ndim != 2:
        raise AssertionError(f"add_embedding: expected a matrix, but the shape is {vectors.shape}")
    for what, given in (("labels", labels), ("pictures", pictures)):
        if given is not None and len(given) != len(vectors):
            raise AssertionError(f"add_embedding: {len(vectors)} vectors have {len(given)} {what}")
    if header is not None and labels is not None and any(len(r) != len(header) for r in labels):
        raise AssertionError(f"add_embedding: each label needs the {len(header)} columns {header}")

    place = Path(f"{step:05}", "".join(f"%{ord(c):02x}" if c in "%/\\" else c for c in tag))
    (folder / place).mkdir(parents=True, exist_ok=True)
    entry = EmbeddingInfo(tensor_name=f"{tag}:{step:05}", tensor_path=str(place / "tensors.tsv"))
    np.savetxt(folder / entry.tensor_path, vectors.astype(np.float64), "%s", "\t")
    if labels is not None:
        rows = [[label] for label in labels] if header is None else [header, *labels]
        entry.metadata_path = str(place / "metadata.tsv")
        lines = ("\t".join(map(str, row)) + "\n" for row in rows)
        (folder / entry.metadata_path).write_text("".join(lines), "utf-8")
    if pictures is not None:
        sheet = _media.picture(pictures, "NCHW", math.ceil(math.sqrt(len(pictures))))
        height, width = pictures.shape[2:]
        entry.sprite.image_path = str(place / "sprite.png")
        entry.sprite.single_image_dim.extend([width, height])
        # The projector takes the sheet to have as many rows as columns.
        square = sheet.crop((0, 0, sheet.width, sheet.width // width * height))
        square.save(folder / entry.sprite.image_path)
    return entry
