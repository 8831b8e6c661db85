"""Programs that repeat their ops on many small tensors: see oneflow/passes/fusion_lists.h.

Run as a script, it checks them on the CPU under ONEFLOW_DEBUG_INTERPRET_LOOPS=1.
"""

import random

import oneflow as flow
from fusion_runs import assert_fusion_is_invisible, normal

SHAPES = [(3,), (1,), (64, 33), (1025,), (5, 4, 3, 3), (300, 256)] * 4


def lion(device):
    tensors = [[normal(device, *shape, seed=seed) for shape in SHAPES] for seed in range(3)]

    def program():
        weights, grads, averages = ([x.clone() for x in group] for group in tensors)
        clip = grads[0][0].abs().clamp(max=1)
        clip.item()
        for weight, grad, average in zip(weights, grads, averages, strict=True):
            grad = grad * clip
            weight.mul_(0.99)
            weight.add_((average * 0.9 + grad * 0.1).sign(), alpha=-0.01)
            average.lerp_(grad, 0.01)
        return weights + averages

    return program


def casts(device):
    weights = [normal(device, 32, 32, seed=seed) for seed in range(100)]

    def program():
        x, kept = weights[0].bfloat16(), []
        for weight in weights:
            kept.append(weight.bfloat16())
            x = (x @ kept[-1]).tanh()
        return [x, *kept]

    return program


def hazards(seed, device):
    """The same few ops, on tensors that may alias, feed each other or lie in other orders."""
    start = [normal(device, 8, 8, seed=seed) for seed in range(12)]

    def program():
        choose, pool = random.Random(seed), [x.clone() for x in start]
        pool[-1].sum().item()

        def pick():
            x = choose.choice(pool)
            return choose.choice([x, x, x, x, x.t(), x.flip(0), x[:1].expand(8, 8)])

        for _ in range(40):
            kind = choose.random()
            if kind < 0.5:
                choose.choice(pool).mul_(0.5).add_(pick() * 2)
            elif kind < 0.8:
                pool[choose.randrange(len(pool))] = pick().sin().contiguous()
            elif kind < 0.9:
                choose.choice(pool).view(-1)[1:].mul_(0.5)
            else:
                pool.append(pick() @ pick() / 8)
        return pool

    return program


def check(device):
    counts = assert_fusion_is_invisible(lion(device), list=1, instructions_absorbed=7 * len(SHAPES))
    assert counts["list"] < len(SHAPES) / 2
    assert_fusion_is_invisible(casts(device), list=2, instructions_absorbed=60)
    listed = sum(assert_fusion_is_invisible(hazards(seed, device))["list"] for seed in range(40))
    assert listed > 20


if __name__ == "__main__":
    flow.set_grad_enabled(False)
    check("cpu")
