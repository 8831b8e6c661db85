"""The layer that mixes groups of channels."""

from __future__ import annotations

from oneflow._C import Tensor
from oneflow._ops.shapes import channel_shuffle
from oneflow.nn.modules._settings import settings
from oneflow.nn.modules.module import Module


class ChannelShuffle(Module):
    """Interleaves `groups` runs of channels."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return channel_shuffle(input, self.groups)

    def extra_repr(self) -> str:
        return settings(self, "groups")
