"""On the CPU, a seed gives PyTorch's numbers, and the two exchange their generators' states."""

import itertools
import random

import numpy as np
import pytest
import torch

import oneflow as flow
import oneflow.nn.functional as F
import oneflow.utils.checkpoint
import oneflow.utils.data

FLOATS = ["float32", "float64", "float16", "bfloat16"]
# One value, pairs, whole and short groups of 16, and several states of a tape.
SIZES = [0, 1, 7, 16, 17, 1500, 150001]


def assert_follows(draw, tolerance=0):
    """Compares the values of `draw(library)`, and where it leaves the generator."""
    results = []
    for lib in (flow, torch):
        lib.manual_seed(2**40 + 5)
        drawn = draw(lib)
        drawn = drawn if isinstance(drawn, list) else [drawn]
        values = [np.array(x.detach().reshape(-1).tolist()) for x in drawn]
        results.append((values, lib.get_rng_state().tolist()))
    (ours, our_state), (theirs, their_state) = results
    for actual, expected in zip(ours, theirs, strict=True):
        if tolerance:
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(actual, expected)
    assert our_state == their_state


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("method", "arguments", "exact"),
    [
        ("uniform_", (), True),
        ("uniform_", (-0.0357, 0.0357), True),
        ("normal_", (), False),
        ("normal_", (0.3, 0.02), False),
        ("exponential_", (3,), False),
        ("bernoulli_", (0.3,), True),
        ("random_", (), True),
        ("random_", (-5, 100), True),
    ],
)
def test_floats_are_filled_as_in_pytorch(method, arguments, exact, dtype):
    def draw(lib):
        blanks = [lib.empty(size, dtype=getattr(lib, dtype)) for size in SIZES]
        return [getattr(x, method)(*arguments) for x in blanks]

    # The two have different logarithms and sines, whose last bit may tip a rounding to 16 bits.
    ulps = {"float32": 2e-6, "float64": 1e-14, "float16": 2e-3, "bfloat16": 1.6e-2}[dtype]
    assert_follows(draw, 0 if exact else ulps)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_nearly_all_16_bit_normal_values_are_pytorchs_to_the_bit(dtype):
    ours, theirs = (
        lib.empty(10000, dtype=getattr(lib, dtype))
        .normal_(0.1, 0.02, generator=lib.Generator().manual_seed(0))
        .tolist()
        for lib in (flow, torch)
    )
    assert np.not_equal(ours, theirs).sum() < 10


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int32", "int64"])
def test_integers_are_filled_as_in_pytorch(dtype):
    def draw(lib):
        blank = lib.empty(2000, dtype=getattr(lib, dtype))
        return [blank.clone().random_(), blank.clone().random_(2), blank.random_(0, None)]

    assert_follows(draw)


def test_randint_and_randperm_are_pytorchs():
    highs = [10, 2**28 - 4, 2**28 - 3, 2**32, 2**62]
    assert_follows(lambda lib: [lib.randint(-3, high, (1100,)) for high in highs])
    assert_follows(lambda lib: lib.empty(9, dtype=lib.int64).random_(-(2**63), None))
    assert_follows(lambda lib: lib.randint(1000, (5000,), dtype=lib.bfloat16))
    assert_follows(lambda lib: [lib.randperm(size) for size in SIZES])


@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x.permute(0, 2, 3, 1),
        lambda x: x[:, ::2, :, 1:].transpose(0, 3),
        lambda x: x.contiguous(memory_format=(flow if flow.is_tensor(x) else torch).channels_last),
    ],
)
def test_strided_tensors_are_filled_in_pytorchs_order(layout):
    def draw(lib):
        def ones():
            return layout(lib.ones(3, 5, 7, 31))

        return [
            ones().uniform_(),
            ones().normal_(),
            lib.randn_like(ones()),
            ones().random_(100),
            ones().bernoulli_(ones() / 3),
            lib.bernoulli(ones() / 3),
            lib.bernoulli(ones(), 0.4),
            lib.normal(ones(), 2.0),
            lib.nn.functional.dropout(ones()),
        ]

    assert_follows(draw, 2e-6)


def test_sampling_and_dropout_are_pytorchs():
    def draw(lib):
        weights, ones = lib.arange(60.0).view(3, 20), lib.ones(4, 6, 5, 5)
        return [
            *(lib.multinomial(weights, n, again) for n in (1, 7) for again in (False, True)),
            *(lib.nn.functional.dropout(ones, p) for p in (0, 0.1, 1)),
            lib.nn.functional.dropout2d(ones),
            lib.bernoulli(weights.double() / 60),
            lib.normal(weights, weights),
        ]

    assert_follows(draw, 1e-5)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("kaiming_uniform_", ()),
        ("kaiming_normal_", ()),
        ("xavier_uniform_", ()),
        ("xavier_normal_", ()),
        ("trunc_normal_", (0, 0.02)),
        ("trunc_normal_", (1, 2, 0, 5)),
        ("orthogonal_", ()),
        ("sparse_", (0.3,)),
    ],
)
def test_initialisers_give_pytorchs_weights(name, arguments):
    shapes = [(30, 50), (50, 30)]
    assert_follows(
        lambda lib: [getattr(lib.nn.init, name)(lib.empty(s), *arguments) for s in shapes], 1e-5
    )


def test_modules_start_from_pytorchs_weights():
    def draw(lib):
        nn = lib.nn
        layers = nn.ModuleList(
            [
                nn.Linear(5, 7),
                nn.Bilinear(3, 4, 5),
                nn.Conv2d(4, 6, 3, groups=2),
                nn.ConvTranspose1d(4, 6, 3),
                nn.Embedding(9, 5, padding_idx=2),
                nn.EmbeddingBag(9, 5),
                nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
                nn.GRUCell(3, 4),
                nn.MultiheadAttention(8, 2, add_bias_kv=True, kdim=3),
                nn.Transformer(8, 2, 1, 1, 16, batch_first=True),
            ]
        )
        return list(layers.parameters())

    assert_follows(draw, 2e-6)


def test_a_transformer_layer_drops_what_pytorchs_does():
    def draw(lib):
        layer = lib.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        result = layer(lib.randn(3, 5, 8))
        return [
            result,
            *lib.autograd.grad((result * result.detach().cos()).sum(), layer.parameters()),
        ]

    assert_follows(draw, 1e-4)


class Noisy:
    def __init__(self, lib):
        self.lib = lib

    def __len__(self):
        return 10

    def __getitem__(self, index):
        in_worker = self.lib.utils.data.get_worker_info() is not None
        others = [random.random(), np.random.rand()] if in_worker else []
        return self.lib.tensor([index, self.lib.rand(()).item(), *others])


@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        lambda data, g: {"shuffle": True},
        lambda data, g: {"shuffle": True, "num_workers": 2},
        lambda data, g: {"shuffle": True, "num_workers": 1, "persistent_workers": True},
        lambda data, g: {"sampler": data.RandomSampler(range(10), True, 70, g)},
        lambda data, g: {"sampler": data.RandomSampler(range(10), False, 25, g)},
        lambda data, g: {"sampler": data.SubsetRandomSampler(range(1, 9), g)},
        lambda data, g: {"sampler": data.WeightedRandomSampler(range(10), 20, True, g)},
        lambda data, g: {"sampler": data.WeightedRandomSampler(range(10), 6, False, g)},
        lambda data, g: {"sampler": data.DistributedSampler(range(10), 3, 1, seed=4)},
    ],
)
def test_a_loader_gives_pytorchs_batches(options, own_generator):
    def draw(lib):
        data, generator = lib.utils.data, lib.Generator().manual_seed(1) if own_generator else None
        loader = data.DataLoader(Noisy(lib), 4, generator=generator, **options(data, generator))
        return [*loader, *loader, lib.tensor(data.random_split(range(9), [4, 5])[0].indices)]

    assert_follows(draw)


@pytest.mark.parametrize(("first", "second"), itertools.permutations([flow, torch]))
@pytest.mark.parametrize("words", [0, 5, 624])
def test_each_goes_on_from_the_others_state(first, second, words):
    first.manual_seed(3)
    first.rand(words)
    first.randn(words % 2)
    second.set_rng_state(second.tensor(first.get_rng_state().tolist(), dtype=second.uint8))
    assert second.initial_seed() == 3
    assert second.randn(3).tolist() == pytest.approx(first.randn(3).tolist())
    assert second.rand(700).tolist() == first.rand(700).tolist()


def test_a_generator_that_pytorch_saved_goes_on(tmp_path):
    theirs = torch.Generator().manual_seed(4)
    torch.rand(3, generator=theirs)
    torch.save(theirs, tmp_path / "generator")
    ours = flow.load(tmp_path / "generator", weights_only=False)
    assert flow.rand(3, generator=ours).tolist() == torch.rand(3, generator=theirs).tolist()


def test_a_damaged_state_is_refused_and_changes_nothing():
    state = flow.get_rng_state()
    for bad in (flow.zeros_like(state), flow.full_like(state, 255), state[:-1]):
        with pytest.raises(RuntimeError, match="state"):
            flow.set_rng_state(bad)
    assert flow.equal(flow.get_rng_state(), state)


def philox_state(offset):
    return flow.tensor([210, 4, *[0] * 6, offset, *[0] * 7], dtype=flow.uint8)


def test_a_philox_state_continues_its_own_stream():
    # What version 93506fc saved after manual_seed(1234) and one draw, and what it drew next.
    flow.set_rng_state(philox_state(1))
    x = flow.arange(8.0).view(1, 1, 4, 2) / 8
    for drawn, recorded in [
        (flow.rand(2), [0.81673628, 0.32416511]),
        (flow.randn(3), [1.11118853, -0.57946676, -0.05602114]),
        (flow.randint(1000, (3,)), [341, 506, 813]),
        (flow.randperm(6), [4, 2, 5, 3, 0, 1]),
        (F.dropout(flow.ones(2, 4).t()).flatten(), [0, 0, 0, 0, 2, 2, 2, 2]),
        (flow.empty(2).exponential_(), [0.49484491, 1.63730097]),
        (flow.multinomial(flow.ones(9), 3), [7, 2, 0]),
        (flow.multinomial(flow.ones(9), 1, True), [4]),
        (
            F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)[0, 0, :, 0],
            [0.64021993, 0.11738449, 0.60349208, 0.27426860],
        ),
    ]:
        assert drawn.tolist() == pytest.approx(recorded, abs=1e-6)
    assert flow.equal(flow.get_rng_state(), philox_state(10))
    assert_follows(lambda lib: lib.rand(3))


def test_a_graph_draws_what_eager_code_does_from_either_kind_of_state():
    def step(x):
        with flow.random.fork_rng():
            forked = flow.rand(70000)
        own = flow.Generator().manual_seed(3)
        attended = F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        drawn = [flow.randn(3), flow.rand(2), flow.randn(1), flow.randn(5), flow.randperm(5)]
        return forked, attended, *drawn, *(flow.randn(3, generator=own) for _ in range(2))

    class Step(flow.nn.Graph):
        def build(self, x):
            return step(x)

    def results(function):
        drawn = []
        for start in (lambda: flow.manual_seed(0), lambda: flow.set_rng_state(philox_state(1))) * 2:
            start()
            drawn += [y.tolist() for _ in range(3) for y in function(flow.eye(4))]
            drawn.append(flow.get_rng_state().tolist())
        return drawn

    assert results(Step()) == results(step)
