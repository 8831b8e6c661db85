"""Running out of memory in the middle of a step, on either device.

`only_room_for(bytes)` is a context manager in which the system refuses more than that.
"""

import gc
import re

import pytest

import oneflow as flow

MIB = 1 << 20


def state_that_finds_no_memory_is_made_again(device, only_room_for):
    def step(weight, optimizer):
        weight.grad = gradient
        optimizer.step()
        return weight[0].item()

    gradient = flow.ones(32 * MIB, device=device)
    for name, options in [("Adam", {}), ("SGD", {"momentum": 0.5}), ("RMSprop", {})]:
        weights = [flow.ones_like(gradient, requires_grad=True) for _ in range(2)]
        undisturbed, disturbed = (
            (weight, getattr(flow.optim, name)([weight], 0.1, **options)) for weight in weights
        )
        expected = [step(*undisturbed) for _ in range(2)]
        gc.collect()
        with only_room_for(64 * MIB), pytest.raises(flow.OutOfMemoryError):
            step(*disturbed)
        assert [step(*disturbed) for _ in range(2)] == expected, name


def the_message_lists_the_holders_of_that_moment(device, only_room_for):
    def step(rows):
        optimizer.zero_grad()
        hidden = flow.ones(rows, 1024, device=device) * weight
        for _ in range(12):
            hidden = hidden.softmax(1)
        (hidden.sum() + weight.sum()).backward()
        optimizer.step()
        return weight[0].item()

    weight = flow.ones(1024, device=device, requires_grad=True)
    optimizer = flow.optim.Adam([weight], 0.1)
    before = step(32)
    kept = flow.zeros(10 * MIB, device=device)
    with only_room_for(300 * MIB), pytest.raises(flow.OutOfMemoryError) as error:
        step(8192)
    holders = str(error.value).partition("The largest holders:\n")[2].splitlines()
    place = rf" at {re.escape(__file__)}:\d+"
    assert re.fullmatch(rf" +[\d.]+ MiB in \d+ tensors from softmax{place}", holders[0]), (
        error.value
    )
    assert re.search(f" 40.00 MiB in 1 tensor from zeros{place}", "".join(holders))
    assert (weight[0].item(), optimizer.state[weight]["step"].item()) == (before, 1)
    assert step(32) == pytest.approx(0.8, abs=0.01)
    del kept


CASES = [state_that_finds_no_memory_is_made_again, the_message_lists_the_holders_of_that_moment]
