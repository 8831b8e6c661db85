"""Negative log-likelihoods of counts, measurements and unaligned sequences."""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from oneflow import _C
from oneflow._C import Tensor, _autocast_float
from oneflow._creation import as_tensor
from oneflow._ops._composing import float_on_gpu
from oneflow._ops._forms import widened
from oneflow.autograd import Function, enable_grad, grad
from oneflow.nn._losses import loss_of, reduce_loss, resolve_reduction
from oneflow.nn._sequences import pad_sequence

# The logarithm of zero. Minus infinity would make gradients NaN.
_NEVER = -1e30


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """rate - target * log(rate). `full` adds Stirling's estimate of log(target!) above 1."""

    def formula(x: Tensor, count: Tensor) -> Tensor:
        loss = x.exp() - count * x if log_input else x - count * (x + eps).log()
        if not full:
            return loss
        n = count.to(loss.dtype).clamp(min=1)
        return loss + _C.where(count > 1, n * n.log() - n + (2 * math.pi * n).log() / 2, 0)

    reduction = resolve_reduction(size_average, reduce, reduction)
    return loss_of("poisson_nll_loss", formula, reduction, *map(_autocast_float, (input, target)))


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """(log(var) + (input - target) ** 2 / var) / 2, with `var` at least `eps`.

    `var` may lack the last dimension, or have size 1 in one. The call waits for it, to check it.
    """
    op = "gaussian_nll_loss"
    if not isinstance(var, Tensor):
        var = _C.full_like(input, var)
    elif var.shape != input.shape and var.shape == input.shape[:-1]:
        var = var.unsqueeze(-1)
    differing = [
        size for size, wanted in zip(var.shape, input.shape, strict=False) if size != wanted
    ]
    if var.ndim != input.ndim or differing not in ([], [1]):
        raise ValueError(f"{op}: var {list(var.shape)} does not fit the input {list(input.shape)}")
    if (var < 0).any():
        raise ValueError(f"{op}: var must not be negative, but goes down to {var.min().item()}")

    def formula(x: Tensor, goal: Tensor, var: Tensor) -> Tensor:
        # The gradient passes through the floor.
        var = var.clone()
        var.detach().clamp_(min=eps)
        loss = (var.log() + (x - goal).square() / var) / 2
        return loss + math.log(2 * math.pi) / 2 if full else loss

    return loss_of(op, formula, reduction, float_on_gpu(input), target, var)


def _lengths(name: str, given: Tensor | Sequence[int], batch: int, limit: int) -> Tensor:
    lengths = as_tensor(given, device="cpu").flatten()
    if (
        lengths.is_floating_point()
        or len(lengths) != batch
        or ((lengths < 0) | (lengths > limit)).any()
    ):
        raise RuntimeError(
            f"ctc_loss: {name} must be {batch} integers from 0 to {limit}, not {lengths.tolist()}"
        )
    return lengths.long()


def _padded_targets(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    if targets.ndim == 1 and len(targets) == lengths.sum():
        return pad_sequence(targets.split(lengths.tolist()), True, blank)
    if targets.ndim != 2 or len(targets) != len(lengths):
        raise RuntimeError(
            f"ctc_loss: targets of shape {list(targets.shape)} are neither padded nor concatenated "
            f"sequences of the lengths {lengths.tolist()}"
        )
    places = _C.arange(int(lengths.max()), device=targets.device)
    return targets[:, : len(places)].masked_fill(
        places >= lengths.to(targets.device)[:, None], blank
    )


class _Lattice:
    """The states are the labels, with a blank before, between and after them. A path stays, moves
    on by one, or skips the blank between two labels that differ. Scores are (batch, states).
    """

    def __init__(self, labels: Tensor, lengths: Tensor, durations: Tensor, blank: int) -> None:
        self.states = labels.new_full((len(labels), 2 * labels.shape[1] + 1), blank)
        self.states[:, 1::2] = labels
        self.lengths, self.durations, self.blank = lengths, durations.unsqueeze(1), blank

    @functools.cached_property
    def no_skip(self) -> Tensor:
        return self.states == _C.pad(self.states, (2, 0), value=self.blank)[:, :-2]

    def ways(self, scores: Tensor) -> list[Tensor]:
        """The scores of the three states from which each is reached."""
        before = _C.pad(scores, (2, 0), value=_NEVER)
        return [scores, before[:, 1:-1], before[:, :-2].masked_fill(self.no_skip, _NEVER)]

    def scores(self, log_probs: Tensor) -> Iterator[Tensor]:
        """The log-probability of being in each state after 0, 1, ... steps, or after the last."""
        scores = widened(log_probs.new_full(self.states.shape, -math.inf)).clamp(min=_NEVER)
        scores[:, 0] = 0
        for step, row in enumerate(log_probs.unbind()):
            yield scores
            over = self.durations <= step
            emitted = widened(row.gather(1, self.states)).clamp(min=_NEVER).masked_fill(over, 0)
            stay, move, skip = self.ways(scores)
            scores = _C.where(over, scores, stay.logaddexp(move).logaddexp(skip) + emitted)
        yield scores

    def loss(self, last: Tensor) -> Tensor:
        ends = _C.stack([2 * self.lengths, 2 * self.lengths + 1], 1)
        return -_C.pad(last, (1, 0), value=_NEVER).gather(1, ends).logsumexp(1)


class CtcLoss(Function):
    """Finds each state's share of the paths: on a GPU by kernels, and otherwise by sending the
    shares back through the scores.

    As in PyTorch, the gradient also has the term exp(log_probs), which `log_softmax` cancels.
    """

    @staticmethod
    def forward(ctx: Any, log_probs: Tensor, lattice: _Lattice) -> Tensor:
        ctx.lattice = lattice
        ctx.has_kernels = (
            log_probs.is_cuda and not log_probs.is_global and _C._top_transform() is None
        )
        if ctx.has_kernels:
            counts = lattice.lengths, lattice.durations[:, 0]
            losses, *shares = _C._ctc(log_probs, lattice.states, *counts, ctx.needs_input_grad[0])
            ctx.save_for_backward(log_probs, *shares)
            return losses
        scores = deque(lattice.scores(log_probs), None if ctx.needs_input_grad[0] else 1)
        ctx.save_for_backward(log_probs, *scores)
        return lattice.loss(scores[-1])

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        lattice, (log_probs, *scores) = ctx.lattice, ctx.saved_tensors
        higher = _C.is_grad_enabled()
        if ctx.has_kernels and not higher:
            states = lattice.states.expand(scores[0].shape)
            masses = widened(log_probs).exp().scatter_add_(2, states, -scores[0])
            steps = _C.arange(len(masses), device=masses.device).view(-1, 1, 1)
            return _C.where(steps < lattice.durations, masses * grads[0].unsqueeze(1), 0), None
        if higher:
            scores = list(lattice.scores(log_probs))
        with enable_grad():
            last = scores[-1] if higher else scores[-1].detach().requires_grad_()
            (shares,) = grad(lattice.loss(last), last, grads[0], create_graph=higher)
        result, weights = _C.empty_like(log_probs), grads[0].unsqueeze(1)
        for step in reversed(range(len(log_probs))):
            over = lattice.durations <= step
            masses = widened(log_probs[step]).exp() * weights
            result[step] = masses.scatter_add(1, lattice.states, shares).masked_fill(over, 0)
            stay, move, skip = _C.stack(lattice.ways(scores[step])).softmax(0) * shares
            earlier = stay + _C.pad(move, (0, 1))[:, 1:] + _C.pad(skip, (0, 2))[:, 2:]
            shares = _C.where(over, shares, earlier)
        return result, None


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification, of (steps, batch, classes) or (steps, classes).

    `targets` are padded to (batch, length) or concatenated. "mean" first divides each loss by its
    target's length. A target that no path spells has the loss infinity, or 0 with
    `zero_infinity`, and no gradient.
    """
    batched, log_probs = log_probs.ndim != 2, _autocast_float(log_probs)
    if (
        log_probs.ndim not in (2, 3)
        or not log_probs.numel()
        or not 0 <= blank < log_probs.shape[-1]
    ):
        raise RuntimeError(
            f"ctc_loss: log_probs of shape {list(log_probs.shape)} must be non-empty "
            f"(steps, [batch,] classes), and have the class {blank=}"
        )
    if not log_probs.is_floating_point():
        raise NotImplementedError(f"ctc_loss: expected floating point, but got {log_probs.dtype}")
    x = log_probs if batched else log_probs.unsqueeze(1)
    steps, batch, _ = x.shape
    durations = _lengths("input_lengths", input_lengths, batch, steps).to(x.device)
    lengths = _lengths("target_lengths", target_lengths, batch, targets.size(-1))
    labels = _padded_targets(targets.to(x.device, _C.int64), lengths, blank)
    lengths = lengths.to(x.device)

    loss: Tensor = CtcLoss.apply(x, _Lattice(labels, lengths, durations, blank))
    loss = loss.masked_fill(loss > -_NEVER / 2, 0 if zero_infinity else math.inf)
    if reduction == "mean":
        loss = loss / lengths.clamp(min=1)
    return reduce_loss("ctc_loss", loss if batched else loss[0], reduction).to(log_probs.dtype)
