"""Makes the messages of a log. Libraries give them to a `FileWriter` themselves."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.hparams import api_pb2, plugin_data_pb2
from tensorboard.plugins.hparams import metadata as hparams_metadata
from tensorboard.plugins.mesh import metadata as mesh_metadata
from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData
from tensorboard.plugins.pr_curve import metadata as pr_curve_metadata
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto

from oneflow._C import Tensor
from oneflow.utils.tensorboard import _media
from oneflow.utils.tensorboard._media import as_array

# TensorBoard's own limit.
_MAX_THRESHOLDS = 127


def _summary(tag: str, **value: Any) -> Any:
    return Summary(value=[Summary.Value(tag=tag, **value)])


def _for_plugin(plugin: str, tag: str, tensor: Any) -> Any:
    return _summary(tag, tensor=tensor, metadata={"plugin_data": {"plugin_name": plugin}})


def scalar(
    name: str,
    tensor: Any,
    collections: None = None,
    new_style: bool = False,
    double_precision: bool = False,
) -> Any:
    """One number. In the new style it is stored as a tensor, which can be a double."""
    if (array := as_array(tensor)).size != 1:
        raise AssertionError(f"the scalar {name!r} has the shape {array.shape}")
    if not new_style:
        return _summary(name, simple_value=float(array.item()))
    dtype = "float64" if double_precision else "float32"
    return _for_plugin("scalars", name, make_tensor_proto(float(array.item()), dtype))


def tensor_proto(tag: str, tensor: Any) -> Any:
    """All the values of a tensor."""
    return _for_plugin("tensor", tag, make_tensor_proto(as_array(tensor)))


def text(tag: str, text: str) -> Any:
    """Text in Markdown."""
    return text_pb(f"{tag}/text_summary", [text])


def histogram_raw(
    name: str,
    min: float,
    max: float,
    num: int,
    sum: float,
    sum_squares: float,
    bucket_limits: Sequence[float],
    bucket_counts: Sequence[float],
) -> Any:
    """A distribution that has been counted already. Each limit is a bucket's right edge."""
    if len(bucket_limits) != len(bucket_counts):
        raise ValueError(
            f"{name!r} has {len(bucket_limits)} limits for {len(bucket_counts)} counts"
        )
    totals = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
    return _summary(name, histo=totals | {"bucket_limit": bucket_limits, "bucket": bucket_counts})


def histogram(name: str, values: Any, bins: Any, max_bins: int | None = None) -> Any:
    """The distribution of the values. Neighbouring bins are joined to leave about `max_bins`."""
    numbers = as_array(values).astype(np.float64).ravel()
    counts, edges = np.histogram(numbers, bins)
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), edges[[*starts, -1]]
    if not len(used := counts.nonzero()[0]):
        raise ValueError(f"add_histogram: {name!r} has no values within the bins")
    totals = numbers.min(), numbers.max(), len(numbers), numbers.sum(), numbers.dot(numbers)
    # A bucket has only a right edge, so an empty one comes first.
    limits, kept = edges[used[0] : used[-1] + 2].tolist(), [0, *counts[used[0] : used[-1] + 1]]
    return histogram_raw(name, *totals, limits, kept)


def _image(tag: str, picture: Any, encoded: bytes) -> Any:
    sizes = {"height": picture.height, "width": picture.width, "colorspace": len(picture.mode)}
    return _summary(tag, image=sizes | {"encoded_image_string": encoded})


def image_boxes(
    tag: str,
    tensor_image: Any,
    tensor_boxes: Any,
    rescale: float = 1,
    dataformats: str = "CHW",
    labels: Sequence[str] | None = None,
) -> Any:
    """A picture with boxes, each (left, top, right, bottom), drawn on it."""
    picture = _media.picture(tensor_image, dataformats)
    _media.draw_boxes(picture, tensor_boxes, labels)
    picture = picture.resize((int(picture.width * rescale), int(picture.height * rescale)))
    return _image(tag, picture, _media.png(picture))


def image(tag: str, tensor: Any, rescale: float = 1, dataformats: str = "NCHW") -> Any:
    """A picture of bytes, or of floats from 0 to 1. `dataformats` names its dimensions."""
    return image_boxes(tag, tensor, [], rescale, dataformats)


def video(tag: str, tensor: Any, fps: float = 4) -> Any:
    """Films of the shape (batch, time, channels, height, width), side by side."""
    if (films := as_array(tensor)).ndim != 5:
        raise ValueError(f"add_video: {tag!r} needs 5 dimensions, but has the shape {films.shape}")
    columns = math.ceil(math.sqrt(len(films)))
    frames = [_media.picture(moment, "NCHW", columns) for moment in films.swapaxes(0, 1)]
    return _image(tag, frames[0], _media.gif(frames, fps))


def audio(tag: str, tensor: Any, sample_rate: int = 44100) -> Any:
    """One channel of samples from -1 to 1."""
    if (samples := as_array(tensor).squeeze()).ndim != 1:
        raise AssertionError(f"add_audio: {tag!r} needs one channel, but is {samples.shape}")
    form = {"sample_rate": sample_rate, "num_channels": 1, "length_frames": len(samples)}
    data = {"content_type": "audio/wav", "encoded_audio_string": _media.wav(samples, sample_rate)}
    return _summary(tag, audio=form | data)


def pr_curve_raw(
    tag: str,
    tp: Any,
    fp: Any,
    tn: Any,
    fn: Any,
    precision: Any,
    recall: Any,
    num_thresholds: int = _MAX_THRESHOLDS,
    weights: Any = None,
) -> Any:
    """A curve of precision against recall, from its values at each threshold."""
    rows = np.stack([as_array(row) for row in (tp, fp, tn, fn, precision, recall)])
    count = min(num_thresholds, _MAX_THRESHOLDS)
    about = pr_curve_metadata.create_summary_metadata("", "", count)
    return _summary(tag, tensor=make_tensor_proto(rows.astype(np.float32)), metadata=about)


def pr_curve(
    tag: str,
    labels: Any,
    predictions: Any,
    num_thresholds: int = _MAX_THRESHOLDS,
    weights: Any = None,
) -> Any:
    """A curve of precision against recall, from binary labels and probabilities."""
    count = min(num_thresholds, _MAX_THRESHOLDS)
    truth, scores = as_array(labels).astype(np.float64), as_array(predictions)
    if not ((scores >= 0) & (scores <= 1)).all():
        raise ValueError(f"add_pr_curve: the predictions of {tag!r} must be from 0 to 1")
    last_passed = (scores * (count - 1)).astype(np.int64).ravel()
    shares = np.stack([truth, 1 - truth]) * (1 if weights is None else as_array(weights))
    at = np.stack([np.bincount(last_passed, share.ravel(), count) for share in shares])
    missed = at.cumsum(1) - at
    (fn, tn), (tp, fp) = missed, at.sum(1, keepdims=True) - missed
    precision, recall = (tp / (tp + other).clip(1e-7) for other in (fp, fn))
    return pr_curve_raw(tag, tp, fp, tn, fn, precision, recall, count)


def _chart(title: str, kind: str, tags: Sequence[str]) -> dict[str, Any]:
    if kind != "Margin":
        return {"title": title, "multiline": {"tag": tags}}
    if len(tags) != 3:
        raise AssertionError(f"the chart {title!r} needs a value and its two bounds, not {tags}")
    series = dict(zip(("value", "lower", "upper"), tags, strict=True))
    return {"title": title, "margin": {"series": [series]}}


def custom_scalars(layout: Mapping[str, Mapping[str, Any]]) -> Any:
    """Charts of several curves: {category: {title: ["Multiline" or "Margin", tags]}}."""
    categories = [
        {"title": category, "chart": [_chart(title, *chart) for title, chart in charts.items()]}
        for category, charts in layout.items()
    ]
    encoded = make_tensor_proto(layout_pb2.Layout(category=categories).SerializeToString())
    return _for_plugin("custom_scalars", "custom_scalars__config__", encoded)


def mesh(tag: str, vertices: Any, colors: Any, faces: Any, config_dict: Any) -> Any:
    """Points, or triangles between them. Each tensor has the shape (batch, count, 3)."""
    given = {
        MeshPluginData.VERTEX: vertices,
        MeshPluginData.FACE: faces,
        MeshPluginData.COLOR: colors,
    }
    parts = {kind: as_array(x).astype(np.float32) for kind, x in given.items() if x is not None}
    present = mesh_metadata.get_components_bitmask(list(parts))
    scene, message = json.dumps(config_dict or {}, sort_keys=True), Summary()
    for kind, array in parts.items():
        about = mesh_metadata.create_summary_metadata(
            tag, None, kind, present, array.shape, None, scene
        )
        name = mesh_metadata.get_instance_name(tag, kind)
        message.value.add(tag=name, tensor=make_tensor_proto(array), metadata=about)
    return message


def _setting(name: str, value: Any) -> tuple[str, dict[str, Any]]:
    """Its type, and itself as a protobuf Value."""
    if isinstance(value, Tensor | np.generic):
        value = value.item()
    if isinstance(value, bool):
        return "DATA_TYPE_BOOL", {"bool_value": value}
    if isinstance(value, int | float):
        return "DATA_TYPE_FLOAT64", {"number_value": value}
    if isinstance(value, str):
        return "DATA_TYPE_STRING", {"string_value": value}
    raise ValueError(f"the setting {name!r} must be a number, bool, str or tensor, not {value!r}")


def hparams(
    hparam_dict: Mapping[str, Any],
    metric_dict: Mapping[str, Any],
    hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
) -> tuple[Any, ...]:
    """Three messages: what the experiment varies and measures, a trial's start, and its end."""
    if not (isinstance(hparam_dict, Mapping) and isinstance(metric_dict, Mapping)):
        raise TypeError("add_hparams: the settings and the metrics must be dictionaries")
    described, values = [], {}
    for name, value in hparam_dict.items():
        if value is not None:
            kind, values[name] = _setting(name, value)
            described.append(about := api_pb2.HParamInfo(name=name, type=kind))
            for choice in (hparam_domain_discrete or {}).get(name, ()):
                about.domain_discrete.values.add(**_setting(name, choice)[1])
    metrics = [{"name": {"tag": tag}} for tag in metric_dict]
    parts = {
        "experiment": {"hparam_infos": described, "metric_infos": metrics},
        "session_start_info": {},
        "session_end_info": {"status": "STATUS_SUCCESS"},
    }
    contents = [plugin_data_pb2.HParamsPluginData(**{part: about}) for part, about in parts.items()]
    for name, value in values.items():
        for field, content in value.items():
            setattr(contents[1].session_start_info.hparams[name], field, content)
    return tuple(
        _summary(f"_hparams_/{part}", metadata=hparams_metadata.create_summary_metadata(content))
        for part, content in zip(parts, contents, strict=True)
    )
