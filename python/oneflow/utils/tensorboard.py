"""Writes logs for TensorBoard. It needs the `tensorboard` package, which defines their format."""

from __future__ import annotations

import io
import os
import socket
import time
from collections.abc import Mapping
from typing import Any, NoReturn, Self

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from oneflow._C import Tensor
from oneflow._creation import tensor
from oneflow.vision.utils import make_grid

__all__ = ["SummaryWriter"]

# Bucket edges that grow by a tenth, from 1e-12 to about 1e20, on either side of 0.
_EDGES = 1e-12 * 1.1 ** np.arange(774)


def _as_array(value: Any) -> NDArray[Any]:
    if isinstance(value, Tensor):
        value = (value.double() if value.is_floating_point() else value).numpy(force=True)
    return np.array(value)


def _pixels(images: NDArray[Any], axes: str) -> NDArray[np.uint8]:
    """Height, width and three or four channels. A batch is laid out as a grid."""
    if len(axes) != images.ndim or len({*axes}) < len(axes) or not {*"HW"} <= {*axes} <= {*"NCHW"}:
        raise AssertionError(f"the format {axes!r} does not describe the shape {images.shape}")
    whole = "".join(axis for axis in "NC" if axis not in axes) + axes
    batch = images[(None,) * (4 - images.ndim)].transpose([whole.index(axis) for axis in "NCHW"])
    if batch.dtype != np.uint8:
        batch = (batch.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    grid: NDArray[np.uint8] = make_grid(tensor(batch), padding=0).permute(1, 2, 0).numpy()
    return grid


class SummaryWriter:
    """Appends values to a file in `log_dir`, by default a new folder under "runs".

    Each `add_` method takes a name, the value, the step and the time. Tensors are waited for.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        run = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = log_dir or os.path.join("runs", run)
        self._options = max_queue, flush_secs, filename_suffix
        self._files: dict[str, Any] = {}
        file = self._file()
        if purge_step is not None:
            restart = SessionLog(status=SessionLog.START)
            file.add_event(Event(wall_time=time.time(), step=purge_step, session_log=restart))

    def _file(self, run: str = "") -> Any:
        if run not in self._files:
            self._files[run] = EventFileWriter(os.path.join(self.log_dir, run), *self._options)
        return self._files[run]

    def _add(self, summary: Any, step: Any, walltime: float | None, run: str = "") -> None:
        moment = time.time() if walltime is None else walltime
        self._file(run).add_event(Event(wall_time=moment, step=int(step or 0), summary=summary))

    def _add_value(
        self, tag: str, step: Any, walltime: float | None, run: str = "", **value: Any
    ) -> None:
        self._add(Summary(value=[Summary.Value(tag=tag, **value)]), step, walltime, run)

    def get_logdir(self) -> str | os.PathLike[str]:
        """The folder of the log."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """A point of a curve."""
        self._add_value(tag, global_step, walltime, simple_value=_as_array(scalar_value).item())

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """A point of each of several curves in one chart. Each curve is a run of its own."""
        for tag, value in tag_scalar_dict.items():
            run = f"{main_tag.replace('/', '_')}_{tag}"
            self._add_value(
                main_tag, global_step, walltime, run, simple_value=_as_array(value).item()
            )

    def add_text(
        self,
        tag: str,
        text_string: str,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Text in Markdown."""
        self._add(text_pb(f"{tag}/text_summary", [text_string]), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
    ) -> None:
        """The distribution of the values. `bins` is NumPy's argument, or "tensorflow"."""
        numbers = _as_array(values).astype(np.float64).ravel()
        if isinstance(bins, str) and bins == "tensorflow":
            bins = np.concatenate([-_EDGES[::-1], [0], _EDGES])
        counts, edges = np.histogram(numbers, bins)
        if not len(used := counts.nonzero()[0]):
            raise ValueError(f"add_histogram: {tag!r} has no values within the bins")
        histogram = {
            "min": numbers.min(),
            "max": numbers.max(),
            "num": len(numbers),
            "sum": numbers.sum(),
            "sum_squares": numbers.dot(numbers),
            # A bucket has only a right edge, so an empty one comes first.
            "bucket_limit": edges[used[0] : used[-1] + 2],
            "bucket": [0, *counts[used[0] : used[-1] + 1]],
        }
        self._add_value(tag, global_step, walltime, histo=histogram)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """A picture of bytes, or of floats from 0 to 1. `dataformats` names its dimensions."""
        pixels = _pixels(_as_array(img_tensor), dataformats.upper())
        PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        sizes = dict(zip(("height", "width", "colorspace"), pixels.shape, strict=True))
        self._add_value(
            tag, global_step, walltime, image=sizes | {"encoded_image_string": file.getvalue()}
        )

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """`add_image` for a batch, eight to a row."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        *,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """A trial's settings and its results, as a run of its own."""
        run = run_name or str(time.time())
        settings = {
            k: v.item() if isinstance(v, Tensor) else v
            for k, v in hparam_dict.items()
            if v is not None
        }
        self._add(hparams.hparams_pb(settings), global_step, None, run)
        for tag, value in metric_dict.items():
            self._add_value(tag, global_step, None, run, simple_value=_as_array(value).item())

    def add_graph(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported."""
        raise NotImplementedError("SummaryWriter.add_graph needs TorchScript's tracer")

    def flush(self) -> None:
        """Waits until all that has been added is written."""
        for file in self._files.values():
            file.flush()

    def close(self) -> None:
        """Flushes and closes the files. A later value starts a new one."""
        while self._files:
            self._files.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
