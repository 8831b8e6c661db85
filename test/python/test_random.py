"""Generators and distributions."""

import copy
import itertools
import math
import pickle
from collections import Counter

import numpy as np
import pytest

import oneflow as flow
import oneflow.nn.functional as F
from scenarios import as_in_pytorch, outcome

COUNT = 100000


def philox(counter, key):
    """Philox4x32-10, on the counter and the key as 128-bit and 64-bit numbers."""
    a, b, c, d = (counter >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96))
    for step in range(10):
        left, right = key + step * 0x9E3779B9, (key >> 32) + step * 0xBB67AE85
        high_a, low_a = divmod(a * 0xD2511F53, 1 << 32)
        high_c, low_c = divmod(c * 0xCD9E8D57, 1 << 32)
        a, b, c, d = (high_c ^ b ^ left) % (1 << 32), low_c, (high_a ^ d ^ right) % (1 << 32), low_a
    return [a, b, c, d]


def test_the_reference_philox_gives_the_published_answers():
    assert philox(0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox(2**128 - 1, 2**64 - 1) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


@pytest.mark.parametrize("seed", [0, 0xFEDCBA9876543210])
def test_rand_is_the_top_bits_of_philox(device, seed):
    generator = flow.Generator(device).manual_seed(seed)
    first_draw = 0 if device == "cpu" else 1 << 63
    if device == "cpu":
        generator.set_state(flow.from_numpy(np.array([seed, 0], np.uint64).view(np.uint8)))
    for draw in range(first_draw, first_draw + 2):
        values = flow.rand(COUNT, generator=generator, device=device).view(-1, 4) * 2**24
        for block in (0, 1, 777, COUNT // 4 - 1):
            expected = [word >> 8 for word in philox(draw << 64 | block, seed)]
            assert values[block].tolist() == expected


def normal_cdf(x):
    return (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


@pytest.mark.parametrize("dtype", [flow.float32, flow.float64])
@pytest.mark.parametrize(
    "draw, cdf",
    [
        (flow.rand_like, lambda x: x),
        (lambda x: x.uniform_(-3, 5), lambda x: (x + 3) / 8),
        (flow.randn_like, normal_cdf),
        (lambda x: x.normal_(2, 3), lambda x: normal_cdf((x - 2) / 3)),
        (lambda x: flow.normal(x + 2, x + 3), lambda x: normal_cdf((x - 2) / 3)),
        (lambda x: x.exponential_(4), lambda x: 1 - np.exp(-4 * x)),
    ],
    ids=["rand", "uniform_", "randn", "normal_", "normal", "exponential_"],
)
def test_draws_are_independent_and_follow_their_distribution(device, dtype, draw, cdf):
    flow.manual_seed(0)
    sample, other = (draw(flow.zeros(COUNT, dtype=dtype, device=device)).cpu() for _ in range(2))
    sample, other = sample.double().numpy(), other.numpy()
    # Kolmogorov and Smirnov's statistic passes 2.2 once in 8,000 samples.
    assert np.abs(cdf(np.sort(sample)) - np.arange(COUNT) / COUNT).max() < 2.2 / COUNT**0.5
    for neighbour in (other, np.roll(sample, 1), np.roll(sample, 4)):
        assert abs(np.corrcoef(sample, neighbour)[0, 1]) < 4 / COUNT**0.5


@pytest.mark.parametrize("dtype", [flow.float16, flow.bfloat16, flow.float32])
def test_uniform_values_never_round_up_to_the_bound(device, dtype):
    flow.manual_seed(0)
    for low, high in ((0, 1), (30, 32)):
        values = flow.empty(COUNT, dtype=dtype, device=device).uniform_(low, high).double()
        assert low <= values.min().item() and values.max().item() < high
        assert values.mean().item() == pytest.approx((low + high) / 2, rel=0.01)


def test_discrete_draws_have_the_right_frequencies(device):
    flow.manual_seed(0)
    ones = flow.ones(COUNT, device=device)
    for values, frequencies in [
        (flow.randint(-2, 3, (COUNT,), device=device), dict.fromkeys(range(-2, 3), 0.2)),
        (ones.bool().random_(), {False: 0.5, True: 0.5}),
        (ones.long().bernoulli_(0.3), {0: 0.7, 1: 0.3}),
        (flow.bernoulli(ones * 0.9), {0: 0.1, 1: 0.9}),
        (flow.bernoulli(ones), {1: 1}),
        (flow.bernoulli(ones, 0.0), {0: 1}),
        (F.dropout(ones, 0.75), {0: 0.75, 4: 0.25}),
    ]:
        found = {value: count / COUNT for value, count in Counter(values.tolist()).items()}
        assert found == pytest.approx(frequencies, abs=0.006)


def test_randperm_gives_every_order_equally_often(device):
    flow.manual_seed(0)
    assert sorted(flow.randperm(COUNT, device=device).tolist()) == list(range(COUNT))
    orders = flow.stack([flow.randperm(3, device=device) for _ in range(1200)]).tolist()
    expected = dict.fromkeys(itertools.permutations(range(3)), 200)
    assert dict(Counter(map(tuple, orders))) == pytest.approx(expected, abs=50)


def test_a_seed_replays_whatever_the_threads(device):
    def draw(seed, target):
        flow.manual_seed(seed)
        return target.normal_()

    plain, threads = flow.empty(400, 300, device=device), flow.get_num_threads()
    expected = draw(1, plain).clone()
    # The CPU follows PyTorch, whose values depend on the strides.
    assert device == "cpu" or flow.equal(draw(1, flow.empty(300, 400, device=device).t()), expected)
    assert not flow.equal(draw(2, plain), expected)
    flow.set_num_threads(1)
    try:
        assert flow.equal(draw(1, plain), expected)
    finally:
        flow.set_num_threads(threads)


def test_a_generators_state_round_trips_and_is_its_own(device):
    generator = flow.Generator(device).manual_seed(5)
    flow.rand(7, generator=generator, device=device)
    restored = flow.Generator(device).set_state(generator.get_state())
    twins = [generator, restored, copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    assert len({flow.rand(1, generator=twin, device=device).item() for twin in twins}) == 1
    assert {twin.initial_seed() for twin in twins} == {5}


def test_the_default_state_round_trips(device):
    module = flow if device == "cpu" else flow.cuda
    state = module.get_rng_state()
    expected = flow.randn(5, device=device)
    module.set_rng_state(state)
    assert flow.equal(flow.randn(5, device=device), expected)


def test_unseeded_processes_draw_different_numbers(run_script):
    assert len({run_script("print(flow.rand(4).tolist())").stdout for _ in range(2)}) == 2


@as_in_pytorch
def test_seeds_are_64_bit_numbers(lib):
    seeds = [0, -1, 2**64 - 1, np.int64(3), 2.0, 2**64]
    return [outcome(lambda seed=seed: lib.manual_seed(seed).initial_seed()) for seed in seeds]


@as_in_pytorch
def test_impossible_parameters_are_refused(lib):
    x = lib.zeros(3)
    return [
        outcome(x.uniform_, 2, 1),
        outcome(x.uniform_, 0, math.inf),
        outcome(x.uniform_, 1e300, 1e300),
        outcome(x.normal_, 0, -1),
        outcome(lib.normal, x, x - 1),
        outcome(x.bernoulli_, 1.5),
        outcome(lib.bernoulli, x + 2),
        outcome(x.exponential_, 0),
        outcome(x.byte().random_, 0, 300),
        outcome(lib.randint, 3, 3, (2,)),
        outcome(lib.randperm, -1),
        outcome(lib.randperm, 300, dtype=lib.uint8),
        outcome(lib.Generator().set_state, x),
        outcome(lib.Generator().set_state, x.byte()),
    ]
