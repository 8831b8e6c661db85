"""A softmax over very many classes, of which the rare ones share smaller projections."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from oneflow import _C
from oneflow._C import Tensor
from oneflow.nn.modules.container import ModuleList, Sequential
from oneflow.nn.modules.linear import Linear
from oneflow.nn.modules.module import Module


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Classes below `cutoffs[0]` get a logit each, and each later range one, with its own softmax.

    The classes must be numbered from the most frequent. A call waits for `target_`.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: _C.dtype | None = None,
    ) -> None:
        super().__init__()
        bounds = [0, *cutoffs, n_classes]
        if not cutoffs or any(a >= b or b != int(b) for a, b in itertools.pairwise(bounds)):
            raise ValueError(f"cutoffs must be integers that rise from 1 to {n_classes - 1}")
        self.in_features = in_features
        self.n_classes = n_classes
        self.cutoffs = bounds[1:]
        self.div_value = div_value
        self.head_bias = head_bias
        self.shortlist_size = bounds[1]
        self.n_clusters = len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (first, end) in enumerate(itertools.pairwise(self.cutoffs), 1):
            sizes = in_features, int(in_features // div_value**depth), end - first
            steps = (Linear(*pair, False, device, dtype) for pair in itertools.pairwise(sizes))
            self.tail.append(Sequential(*steps))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """The log-probability of each target, and the negated mean of those."""
        if target_.ndim > 1 or input_.ndim == 0 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(f"{list(target_.shape)} are no targets for {list(input_.shape)}")
        input, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        if ((target < 0) | (target >= self.n_classes)).any():
            raise RuntimeError(f"the targets must lie from 0 to {self.n_classes - 1}")
        in_head, within = target.clone(), input.new_zeros(len(target))
        for cluster, (first, end) in enumerate(itertools.pairwise(self.cutoffs)):
            if len(rows := ((target >= first) & (target < end)).nonzero().flatten()):
                in_head[rows] = self.shortlist_size + cluster
                scores = self.tail[cluster](input[rows]).log_softmax(1)
                picked = scores.gather(1, target[rows, None] - first).flatten()
                within = within.index_copy(0, rows, picked.to(within.dtype))
        output = within + self.head(input).log_softmax(1).gather(1, in_head[:, None]).flatten()
        return _ASMoutput(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class."""
        head = self.head(input).log_softmax(1)
        tails = [
            tail(input).log_softmax(1) + head[:, column, None]
            for column, tail in enumerate(self.tail, self.shortlist_size)
        ]
        return _C.cat([head[:, : self.shortlist_size], *tails], 1)

    def predict(self, input: Tensor) -> Tensor:
        """The most probable class of each row."""
        return self.log_prob(input).argmax(1)
