"""Programs for the fusion compiler, which must give the same with the pass on and off.

Run as a script, it checks them on the CPU, where ONEFLOW_DEBUG_INTERPRET_LOOPS=1 has the compiler's
plans interpreted: `python loop_programs.py FIRST_SEED COUNT`.
"""

import math
import random
import sys

import numpy as np

import oneflow as flow
import oneflow.nn.functional as F
from fusion_runs import bits_of, fusion, normal

SIZES = (1, 2, 3, 4, 4, 6, 8, 8, 12, 16, 20)
UNARY = (flow.neg, flow.abs, flow.relu, lambda x: x * 2, lambda x: x + 1, lambda x: x.clamp(-4, 4))
BINARY = (flow.add, flow.sub, flow.maximum, lambda a, b: flow.where(a > b, a, b - 1))


class RandomProgram:
    """Its numbers are small integers, so every order of summing gives the same."""

    def __init__(self, seed, device):
        self.random, self.device = random.Random(seed), device
        self.numbers = np.random.default_rng(seed)
        shape = [self.random.choice(SIZES) for _ in range(self.random.randint(1, 4))]
        if self.random.random() < 0.04:
            shape = [self.random.choice((1, 3)), self.random.choice((1100, 2048)), 252]
        dtypes = (flow.float32, flow.float32, flow.float64)
        self.values = [self.fresh(shape).to(self.random.choice(dtypes)) for _ in range(3)]
        # What is copied to the device in mid-program would end the region.
        self.spare = self.fresh([4096])
        self.places = self.fresh([32], 0, 1000).long()
        self.matrix = self.fresh([4, 4])

    def fresh(self, shape, low=-3, high=4):
        return flow.tensor(self.numbers.integers(low, high, shape), device=self.device).float()

    def pick(self):
        return self.values[
            -1 if self.random.random() < 0.5 else self.random.randrange(len(self.values))
        ]

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def partner(self, x):
        fitting = [other for other in self.values if other.shape == x.shape]
        if self.random.random() < 0.6 and fitting:
            return self.random.choice(fitting)
        shape = [size if self.random.random() < 0.5 else 1 for size in x.shape]
        return self.spare[: math.prod(shape)].view(shape) if math.prod(shape) <= 4096 else x

    def part(self, x):
        axis = self.axis(x)
        size = x.shape[axis]
        start = self.random.choice((0, size // 2, self.random.randrange(size)))
        stop = self.random.choice(
            (size, max(size // 2, start + 1), self.random.randint(start + 1, size))
        )
        return x[(slice(None),) * axis + (slice(start, stop, self.random.choice((1, 1, 1, 2))),)]

    def view(self, x):
        kind = self.random.randrange(5)
        if kind == 0:
            return x.transpose(self.axis(x), self.axis(x))
        if kind == 1:
            return x.flatten(self.axis(x))
        if kind == 2 and x.shape[-1] % 2 == 0 and x.ndim < 5:
            return x.unflatten(-1, self.random.choice(((2, -1), (-1, 2))))
        if kind == 3 and x.ndim < 5 and x.numel() < 5000:
            axis = self.axis(x)
            return x.unsqueeze(axis).expand(*x.shape[:axis], 3, *x.shape[axis:]) + 0
        return self.part(x)

    def reduce(self, x):
        axes = self.random.choice(([-1], [0], [self.axis(x)], list(range(x.ndim))[1:] or [0]))
        result = self.random.choice((flow.sum, flow.sum, flow.amax))(x.clamp(-4, 4), axes, True)
        return result if self.random.random() < 0.4 else x - result.clamp(-9, 9)

    def join(self, x):
        kind, axis = self.random.randrange(4), self.axis(x)
        if x.numel() > 5000:
            return x.roll(1, axis)
        if kind == 0:
            return flow.cat([-piece for piece in reversed(x.chunk(3, axis))], axis)
        if kind == 1 and x.ndim < 5:
            return flow.stack(
                [x, self.partner(x).expand_as(x).to(x.dtype)], self.random.choice((axis, -1))
            )
        if kind == 2:
            return F.pad(
                x, [self.random.choice((0, 1, 4)) for _ in range(2 * min(x.ndim, 2))], value=2
            )
        return flow.cat([x, x + 1], axis)

    def change(self, x):
        target = self.part(x) if self.random.random() < 0.6 else x
        kind = self.random.randrange(3)
        if kind == 0:
            target.fill_(self.random.randrange(3))
        elif kind == 1:
            target.add_(self.partner(target) * 1)
        else:
            target.copy_(target.narrow(0, 0, 1) - 1)
        return x

    def look_up(self, x):
        axis = self.axis(x)
        index = (self.places % x.shape[axis])[
            : self.random.choice((1, 3, 5)) if x.numel() > 5000 else 9
        ]
        rows = x.index_select(axis, index).clamp(-9, 9)
        return rows if self.random.random() < 0.5 else x.index_add(axis, index, rows)

    def run(self):
        steps = (
            lambda x: self.random.choice(UNARY)(x),
            lambda x: self.random.choice(BINARY)(x, self.partner(x)).clamp(-99, 99),
            lambda x: x.to(self.random.choice((flow.bfloat16, flow.float16, flow.int32))).float(),
            lambda x: (self.matrix @ self.matrix, x)[1],
            *(self.view, self.view, self.reduce, self.join, self.change, self.look_up),
        )
        for _ in range(self.random.randint(3, 16)):
            self.values.append(self.random.choice(steps)(self.pick()))
            if self.random.random() < 0.7:
                del self.values[self.random.randrange(len(self.values) - 1)]
        del self.values[: self.random.randrange(len(self.values))]
        return self.values


def rotate(x):
    first, second = x.chunk(2, -1)
    return flow.cat([-second, first], -1)


def rms_norm(x, weight, branch):
    x = x + branch
    return (weight * (x * flow.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))).bfloat16() + x


def rotary(q, cos, sin):
    q = q.unflatten(-1, (-1, 16)).transpose(1, 2)
    return (q * cos + rotate(q) * sin).bfloat16()


def interleaved_rotary(q, cos, sin):
    even, odd = q[..., ::2], q[..., 1::2]
    return flow.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


def softmax(x):
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def messages(x, weights):
    edges = (flow.arange(2 * len(weights), device=x.device) * 7919 % len(x)).view(2, -1)
    sent = x.index_select(0, edges[0]) * weights
    return flow.zeros_like(x).scatter_add_(0, edges[1][:, None].expand_as(sent), sent).relu()


def group_norm(x, weight, bias):
    images = x.contiguous(memory_format=flow.channels_last).float()
    return F.silu(flow._C._group_norm(images, 4, weight, bias, 1e-5)).bfloat16()


def language_loss(logits):
    labels = flow.arange(len(logits), device=logits.device) % logits.shape[1]
    return F.cross_entropy((logits * 2).float(), labels)


def models(rows, width):
    """Each is a function, and the shapes and dtypes of its arguments."""
    wide, narrow = flow.float32, flow.bfloat16
    return {
        "rms_norm": (
            rms_norm,
            [((2, rows, width), wide), ((width,), wide), ((2, rows, width), narrow)],
        ),
        "rotary": (rotary, [((2, rows, width), narrow), ((rows, 16), wide), ((rows, 16), wide)]),
        "interleaved_rotary": (
            interleaved_rotary,
            [((2, rows, width), wide), ((rows, width // 2), wide), ((rows, width // 2), wide)],
        ),
        "gated": (
            lambda x, gate, up: F.silu(x @ gate) * (x @ up),
            [((2 * rows, 16), narrow), ((16, width), narrow), ((16, width), narrow)],
        ),
        "biased_gelu": (
            lambda x, bias: F.gelu(x + bias),
            [((2 * rows, width), narrow), ((width,), narrow)],
        ),
        "softmax": (softmax, [((2 * rows, width - 1), wide)]),
        "shared_heads": (
            lambda x: (x * 2)[:, None].expand(2, 4, rows, width).reshape(8, rows, width).bfloat16(),
            [((2, rows, width), wide)],
        ),
        "messages": (messages, [((rows, width), wide), ((4 * rows, 1), wide)]),
        "group_norm": (
            group_norm,
            [((2, width, rows // 8, 8), narrow), ((width,), wide), ((width,), wide)],
        ),
        "language_loss": (language_loss, [((2 * rows, width + 3), narrow)]),
    }


def attention_weights(scores, bias, mask):
    capped = (scores / 30).tanh() * 30 + bias
    return capped.masked_fill(mask > 1, -1e9).softmax(-1, dtype=flow.float32).bfloat16()


def standardized(x, weight):
    variance, mean = flow.var_mean(x, -1, keepdim=True)
    return F.normalize((x - mean) / (variance + 1e-5).sqrt() * weight, dim=-1)


def large_models(rows, width):
    """As `models`, of ops that the compiler takes only from 2^18 elements."""
    wide, narrow = flow.float32, flow.bfloat16
    batch = (2, rows, width)
    return {
        "attention_weights": (
            attention_weights,
            [(batch, narrow), (batch[1:], wide), ((2, 1, width), wide)],
        ),
        "log_softmax": (lambda x: (x * 2).log_softmax(-1) + 1, [((2, rows, width + 1), wide)]),
        "standardized": (standardized, [(batch, wide), ((width,), wide)]),
        "squared_error": (F.mse_loss, [(batch, wide), (batch, wide)]),
        "long_rows": (lambda x: (x + 1).norm(dim=(1, 2)) + x.abs().amax((1, 2)), [(batch, wide)]),
        "counted": (lambda x: x * (x > 0).sum(-1, True) / (x < 0).sum(), [(batch, wide)]),
    }


def training_step(function, arguments, device):
    """Gives a program that returns the result and the gradients."""
    inputs = [
        normal(device, *shape, seed=seed, dtype=dtype).requires_grad_()
        for seed, (shape, dtype) in enumerate(arguments)
    ]
    with flow.no_grad():
        result = function(*inputs)
    seed = normal(device, *result.shape, seed=9, dtype=result.dtype)

    def step():
        result = function(*inputs)
        return [result.detach(), *flow.autograd.grad(result, inputs, seed, materialize_grads=True)]

    return step


def absorbed_by(program, compare):
    """Runs it without the pass, and then with it until the pass has taken it up."""
    with fusion(False):
        expected = [result.cpu() for result in program()]
    for number in range(8):
        with fusion(True) as counts:
            results = [result.cpu() for result in program()]
        for ours, plain in zip(results, expected, strict=True):
            compare(ours, plain)
        if not counts["not_yet_worthwhile"] and (counts["instructions_absorbed"] or number >= 2):
            break
    return counts["instructions_absorbed"]


def assert_equal(ours, plain):
    np.testing.assert_array_equal(ours.double().numpy(), plain.double().numpy())


def assert_same_bits(ours, plain):
    np.testing.assert_array_equal(bits_of(ours)[-1], bits_of(plain)[-1])


def assert_close(ours, plain):
    ours, expected = ours.double().numpy(), plain.double().numpy()
    share = 2e-2 if plain.dtype == flow.bfloat16 else 1e-4
    np.testing.assert_allclose(ours, expected, rtol=share, atol=share / 8 * np.abs(expected).max())


def check_random_programs(device, seeds):
    absorbed = 0
    for seed in seeds:
        try:
            absorbed += absorbed_by(
                lambda seed=seed: RandomProgram(seed, device).run(), assert_equal
            )
        except Exception as error:
            error.add_note(f"in the program of seed {seed}")
            raise
    assert absorbed > 3 * len(seeds)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for name, model in (models(16, 32) | large_models(512, 256)).items():
        assert absorbed_by(training_step(*model, "cpu"), assert_close) > 0, name
    check_random_programs("cpu", range(first, first + count))
