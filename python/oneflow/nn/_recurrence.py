"""The steps of recurrent layers, and the loop that runs one over a packed sequence.

A step takes the input's share of the gates, which one product computes for the whole sequence.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from oneflow import _C
from oneflow._C import Tensor

# (h,), or (h, c) for an LSTM. Each is (batch, features).
State = Sequence[Tensor]


class Weights(NamedTuple):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None
    weight_hr: Tensor | None = None

    def autocast(self) -> Weights:
        lower = _C._autocast_lower
        return Weights(lower(self.weight_ih), lower(self.weight_hh), *map(lower, self[2:]))


Step = Callable[[Tensor, State, Weights], State]


def _from_state(state: State, weights: Weights) -> Tensor:
    return _C.linear(state[0], weights.weight_hh, weights.bias_hh)


def tanh_step(from_input: Tensor, state: State, weights: Weights) -> State:
    return ((from_input + _from_state(state, weights)).tanh(),)


def relu_step(from_input: Tensor, state: State, weights: Weights) -> State:
    return ((from_input + _from_state(state, weights)).relu(),)


def gru_step(from_input: Tensor, state: State, weights: Weights) -> State:
    x_reset, x_update, x_new = from_input.chunk(3, -1)
    h_reset, h_update, h_new = _from_state(state, weights).chunk(3, -1)
    new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return (new + (x_update + h_update).sigmoid() * (state[0] - new),)


def lstm_step(from_input: Tensor, state: State, weights: Weights) -> State:
    admit, keep, new, emit = (from_input + _from_state(state, weights)).chunk(4, -1)
    c = keep.sigmoid() * state[1] + admit.sigmoid() * new.tanh()
    h = emit.sigmoid() * c.tanh()
    return h if weights.weight_hr is None else _C.linear(h, weights.weight_hr), c


def scan(
    step: Step, data: Tensor, batch_sizes: list[int], first: State, weights: Weights, reverse: bool
) -> tuple[Tensor, State]:
    """One direction of one layer. Returns the packed outputs, and each sequence's last state."""
    inputs = _C.linear(data, weights.weight_ih, weights.bias_ih).split(batch_sizes)
    order = slice(None, None, -1 if reverse else 1)
    running = batch_sizes[order][0]
    state: State = [part[:running] for part in first]
    outputs: list[Tensor] = []
    ended: list[State] = []
    for from_input, size in zip(inputs[order], batch_sizes[order], strict=True):
        if size < running:
            ended.append([part[size:] for part in state])
            state = [part[:size] for part in state]
        elif size > running:
            pairs = zip(state, first, strict=True)
            state = [_C.cat([part, start[running:size]]) for part, start in pairs]
        running = size
        state = step(from_input, state, weights)
        outputs.append(state[0])
    if ended:
        state = [_C.cat(parts) for parts in zip(state, *ended[::-1], strict=True)]
    return _C.cat(outputs[order]), state
