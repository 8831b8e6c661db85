"""Writes logs for TensorBoard. It needs the `tensorboard` package, which defines their format."""

from tensorboard.summary.writer.record_writer import RecordWriter

from oneflow.utils.tensorboard.writer import FileWriter, SummaryWriter

__all__ = ["FileWriter", "RecordWriter", "SummaryWriter"]
