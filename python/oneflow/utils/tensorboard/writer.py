"""The files of a log, and the methods that add to them."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins import projector
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from oneflow.nn import Module
from oneflow.utils.tensorboard import _media, _projector, summary

__all__ = ["FileWriter", "SummaryWriter"]

# Bucket edges that grow by a tenth, from 1e-12 to about 1e20, on either side of 0.
_EDGES = 1e-12 * 1.1 ** np.arange(774)


class FileWriter:
    """A new file of events in `log_dir`, which a thread writes."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        self.event_writer = EventFileWriter(str(log_dir), max_queue, flush_secs, filename_suffix)

    def get_logdir(self) -> str:
        return str(self.event_writer.get_logdir())

    def add_event(self, event: Any, step: int | None = None, walltime: float | None = None) -> None:
        event.wall_time = time.time() if walltime is None else walltime
        if step is not None:
            event.step = int(step)
        self.event_writer.add_event(event)

    def add_summary(
        self, summary: Any, global_step: int | None = None, walltime: float | None = None
    ) -> None:
        self.add_event(Event(summary=summary), global_step, walltime)

    def flush(self) -> None:
        self.event_writer.flush()

    def close(self) -> None:
        self.event_writer.close()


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
        self.max_queue, self.flush_secs = max_queue, flush_secs
        self.filename_suffix = filename_suffix
        self.all_writers: dict[str, FileWriter] = {}
        self._embeddings = projector.ProjectorConfig()
        file = self._get_file_writer()
        if purge_step is not None:
            file.add_event(Event(session_log=SessionLog(status=SessionLog.START)), purge_step)

    def _get_file_writer(self, run: str = "") -> FileWriter:
        folder = os.path.join(self.log_dir, run) if run else os.fspath(self.log_dir)
        if folder not in self.all_writers:
            options = self.max_queue, self.flush_secs, self.filename_suffix
            self.all_writers[folder] = FileWriter(folder, *options)
        return self.all_writers[folder]

    file_writer = property(_get_file_writer)

    def _add(self, message: Any, step: int | None = None, walltime: float | None = None) -> None:
        self._get_file_writer().add_summary(message, step, walltime)

    def get_logdir(self) -> str | os.PathLike[str]:
        """The folder of the log."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """A point of a curve."""
        point = summary.scalar(tag, scalar_value, None, new_style, double_precision)
        self._add(point, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """A point of each of several curves in one chart. Each curve is a run of its own."""
        for tag, value in tag_scalar_dict.items():
            file = self._get_file_writer(f"{main_tag.replace('/', '_')}_{tag}")
            file.add_summary(summary.scalar(main_tag, value), global_step, walltime)

    def add_tensor(
        self,
        tag: str,
        tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """All the values of a tensor."""
        self._add(summary.tensor_proto(tag, tensor), global_step, walltime)

    def add_text(
        self,
        tag: str,
        text_string: str,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Text in Markdown."""
        self._add(summary.text(tag, text_string), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """The distribution of the values. `bins` is NumPy's argument, or "tensorflow"."""
        if isinstance(bins, str) and bins == "tensorflow":
            bins = np.concatenate([-_EDGES[::-1], [0], _EDGES])
        self._add(summary.histogram(tag, values, bins, max_bins), global_step, walltime)

    def add_histogram_raw(
        self,
        tag: str,
        min: float,
        max: float,
        num: int,
        sum: float,
        sum_squares: float,
        bucket_limits: Sequence[float],
        bucket_counts: Sequence[float],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """A distribution that has been counted already. Each limit is a bucket's right edge."""
        counted = min, max, num, sum, sum_squares, bucket_limits, bucket_counts
        self._add(summary.histogram_raw(tag, *counted), global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """A picture of bytes, or of floats from 0 to 1. `dataformats` names its dimensions."""
        self._add(summary.image(tag, img_tensor, 1, dataformats), global_step, walltime)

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

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Sequence[str] | str | None = None,
    ) -> None:
        """A picture with boxes, each (left, top, right, bottom), drawn on it."""
        labels = [labels] if isinstance(labels, str) else labels
        picture = summary.image_boxes(tag, img_tensor, box_tensor, rescale, dataformats, labels)
        self._add(picture, global_step, walltime)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: int | None = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """A Matplotlib figure, or a list of them."""
        figures = figure if isinstance(figure, list) else [figure]
        pixels = [_media.figure_pixels(each, close) for each in figures]
        self.add_image(tag, pixels, global_step, walltime, "NHWC")

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: int | None = None,
        fps: float = 4,
        walltime: float | None = None,
    ) -> None:
        """Films of the shape (batch, time, channels, height, width), side by side."""
        self._add(summary.video(tag, vid_tensor, fps), global_step, walltime)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: int | None = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """One channel of samples from -1 to 1."""
        self._add(summary.audio(tag, snd_tensor, sample_rate), global_step, walltime)

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Mapping[str, Any] | None = None,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Points, or triangles between them. Each tensor has the shape (batch, count, 3)."""
        self._add(summary.mesh(tag, vertices, colors, faces, config_dict), global_step, walltime)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: int | None = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """A curve of precision against recall, from binary labels and probabilities."""
        curve = summary.pr_curve(tag, labels, predictions, num_thresholds, weights)
        self._add(curve, global_step, walltime)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: int | None = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """A curve of precision against recall, from its values at each threshold."""
        positives = true_positive_counts, false_positive_counts
        rows = *positives, true_negative_counts, false_negative_counts, precision, recall
        self._add(summary.pr_curve_raw(tag, *rows, num_thresholds, weights), global_step, walltime)

    def add_custom_scalars(
        self,
        layout: Mapping[str, Mapping[str, Any]],
    ) -> None:
        """Charts of several curves: {category: {title: ["Multiline" or "Margin", tags]}}."""
        self._add(summary.custom_scalars(layout))

    def add_custom_scalars_multilinechart(
        self,
        tags: Sequence[str],
        category: str = "default",
        title: str = "untitled",
    ) -> None:
        """One chart of these curves."""
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self,
        tags: Sequence[str],
        category: str = "default",
        title: str = "untitled",
    ) -> None:
        """One chart of a curve, with its lower and its upper bound."""
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """A trial's settings and its results, as a run of its own."""
        messages = summary.hparams(hparam_dict, metric_dict, hparam_domain_discrete)
        with SummaryWriter(os.path.join(self.log_dir, run_name or str(time.time()))) as trial:
            for message in messages:
                trial._add(message, global_step)
            for tag, value in metric_dict.items():
                trial.add_scalar(tag, value, global_step)

    def add_embedding(
        self,
        mat: Any,
        metadata: Sequence[Any] | None = None,
        label_img: Any = None,
        global_step: int | None = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """The rows of a matrix for the projector, each with a label or a small picture."""
        data = mat, metadata, metadata_header, label_img
        entry = _projector.write_embedding(Path(self.log_dir), tag, global_step or 0, *data)
        self._embeddings.embeddings.append(entry)
        projector.visualize_embeddings(os.fspath(self.log_dir), self._embeddings)

    def add_graph(
        self,
        model: Module,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        """The ops that one call of the model runs. Any container may hold its results."""
        # Only now, because from here on every op has to look for a subclass of Tensor.
        from oneflow.utils.tensorboard import _graph

        graph = _graph.of_model(model, input_to_model)
        if verbose:
            print(graph)
        self._get_file_writer().add_event(Event(graph_def=graph.SerializeToString()))

    def add_onnx_graph(
        self,
        prototxt: str,
    ) -> None:
        """The graph in an ONNX file. It needs the `onnx` package."""
        from oneflow.utils.tensorboard import _graph

        graph = _graph.of_onnx_file(prototxt)
        self._get_file_writer().add_event(Event(graph_def=graph.SerializeToString()))

    def flush(self) -> None:
        """Waits until all that has been added is written."""
        for file in self.all_writers.values():
            file.flush()

    def close(self) -> None:
        """Flushes and closes the files. A later value starts a new one."""
        while self.all_writers:
            self.all_writers.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
