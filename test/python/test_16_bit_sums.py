"""A 16-bit op adds in float32 and rounds once, however often an element is named."""

import numpy as np
import pytest

import oneflow as flow
import oneflow.nn.functional as F


@pytest.fixture(params=[flow.bfloat16, flow.float16], ids=["bfloat16", "float16"])
def dtype(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["any_order", "deterministic"])
def _either_order(request):
    flow.use_deterministic_algorithms(request.param)
    yield
    flow.use_deterministic_algorithms(False)


def whole_numbers(*shape, below, device, seed=0):
    """Their sums are exact in float32, in any order."""
    return flow.tensor(np.random.default_rng(seed).integers(0, below, shape), device=device)


def assert_rounded_once(function, dtype, *inputs):
    actual = function(*(x.to(dtype) for x in inputs))
    exact = function(*(x.to(dtype).double() for x in inputs))
    assert actual.dtype == dtype
    assert flow.equal(actual, exact.to(dtype))


def gradient_of(function):
    def gradient(x):
        result = function(x.requires_grad_())
        weights = whole_numbers(*result.shape, below=200, device=x.device, seed=1)
        return flow.autograd.grad(result, x, weights.to(x.dtype) / 64)[0]

    return gradient


WRITES = {
    "index_add": lambda x, at, rows: x.index_add(0, at, rows),
    "alpha": lambda x, at, rows: x.index_add_(0, at, rows, alpha=1.375),
    "columns": lambda x, at, rows: x.T.contiguous().index_add_(1, at, rows.T),
    "with_gaps": lambda x, at, rows: x[:, ::2].index_add_(0, at, rows[:, ::2]),
    "index_put": lambda x, at, rows: x.index_put((at,), rows, accumulate=True),
    "one_value": lambda x, at, rows: x.index_put((at,), rows[1, 1], accumulate=True),
    "two_indices": lambda x, at, rows: x.index_put((at, at % 3), rows[:, 0], accumulate=True),
    "expanded_index": lambda x, at, rows: x.scatter_add(0, at[:, None].expand_as(rows), rows),
    "elements": lambda x, at, rows: x.scatter_add(0, (at[:, None] + rows.long()) % len(x), rows),
    "one_each": lambda x, at, rows: x.scatter_add(0, rows[:1].long() % len(x), rows[:1]),
}


@pytest.mark.usefixtures("_either_order")
@pytest.mark.parametrize("rows", [5, 200_000])
@pytest.mark.parametrize("name", WRITES)
def test_adding_at_repeated_indices(name, rows, dtype, device):
    # Most go to three rows, and some to a row of their own.
    at = whole_numbers(2_000, below=3, device=device)
    at[::7] = whole_numbers(len(at[::7]), below=rows, device=device)
    assert_rounded_once(
        lambda x, values: WRITES[name](x, at, values),
        dtype,
        whole_numbers(rows, 6, below=9, device=device),
        whole_numbers(2_000, 6, below=9, device=device, seed=2),
    )


@pytest.mark.parametrize("count", [1_100, 4_200])
def test_adding_to_a_target_that_is_taken_in_pieces(count, device):
    at = whole_numbers(count, below=4, device=device) * 1_000
    assert_rounded_once(
        lambda x, values: x.index_add_(0, at, values),
        flow.bfloat16,
        flow.ones(4_100, 1_030, device=device),
        whole_numbers(count, 1_030, below=9, device=device),
    )


@pytest.mark.parametrize("rows", [4, 4_000])
def test_a_bad_index_leaves_the_target_as_it_was(rows, dtype, device):
    target = flow.ones(rows, 3, dtype=dtype, device=device)
    at = flow.tensor([0, 0, rows, 1], device=device)
    with pytest.raises(IndexError):
        target.index_add_(0, at, flow.ones(4, 3, dtype=dtype, device=device)).tolist()
    assert target.eq(1).all()


def zeros(x, *shape):
    return flow.zeros(shape, dtype=flow.int64, device=x.device)


READS = {
    "gather": lambda x: x.gather(3, zeros(x, 2, 3, 12, 900)),
    "index_select": lambda x: x.index_select(1, zeros(x, 700)),
    "subscripts": lambda x: x[:, zeros(x, 700), :, zeros(x, 700)],
    "take": lambda x: x.take(zeros(x, 3_000)),
    "embedding": lambda x: F.embedding(zeros(x, 3_000), x[0, 0]),
    "replicate": lambda x: F.pad(x, (30, 30, 30, 30), "replicate"),
    "reflect": lambda x: F.pad(x, (11, 11, 11, 11), "reflect"),
    "circular": lambda x: F.pad(x, (12, 12, 12, 12), "circular"),
    "repeat": lambda x: x.repeat(2, 7, 5, 3, 3),
    "repeat_interleave": lambda x: x.repeat_interleave(zeros(x, 3) + 300, 1),
    "expand": lambda x: x[:, :1].expand(40, 2, 30, 12, 12),
    "unfold": lambda x: x.flatten(1).unfold(1, 200, 1),
    "as_strided": lambda x: x.as_strided((90, 4, 90), (1, 0, 1), 5),
    "max_pool": lambda x: F.max_pool2d(x, 11, 1, 5),
    "avg_pool": lambda x: F.avg_pool2d(x, 8, 1, 4),
}


@pytest.mark.parametrize("name", READS)
def test_the_gradient_of_repeated_reads(name, dtype, device):
    x = whole_numbers(2, 3, 12, 12, below=200, device=device)
    assert_rounded_once(gradient_of(READS[name]), dtype, x)


def test_more_equal_extremes_than_float16_can_count_share_the_gradient(device):
    x = flow.zeros(2**17, dtype=flow.float16, device=device, requires_grad=True)
    x.amax().backward(flow.tensor(1024.0, device=device).half())
    assert x.grad.eq(2**-7).all()


@pytest.mark.parametrize(
    ("function", "values", "weight"),
    [
        (flow.reciprocal, [2**-10], 2**-8),
        (flow.rsqrt, [2**-12], 2**-8),
        (flow.atan, [512], 2**10),
        (lambda x: x**3, [256], 2**-8),
        (lambda x: x.atan2(x.detach()), [512], 1),
        (lambda x: 2 / x, [2**-10], 2**-8),
        (flow.prod, [512, 256], 1),
        (lambda x: x.cumprod(0)[-1], [512, 256], 1),
    ],
)
def test_a_gradient_does_not_overflow_between_its_steps(function, values, weight, device):
    def gradient(x):
        result = function(x.requires_grad_())
        return flow.autograd.grad(result, x, flow.full_like(result, weight))[0]

    assert_rounded_once(gradient, flow.float16, flow.tensor(values, device=device))


def test_a_convolution_on_the_cpu_adds_its_bias_before_rounding():
    x = flow.tensor([[[256.0, 1.0]]]).bfloat16()
    assert F.conv1d(x, flow.ones_like(x), -x[0, 0, :1]).item() == 1


def test_cross_entropy_with_probabilities_is_rounded_once(dtype, device):
    logits = whole_numbers(64, 500, below=60, device=device).to(dtype) / 8
    target = whole_numbers(64, 500, below=4, device=device, seed=1).to(dtype) / 512

    def gradient(x, wanted):
        loss = F.cross_entropy(x.requires_grad_(), wanted, reduction="sum")
        return flow.autograd.grad(loss, x)[0]

    exact = gradient(logits.double(), target.double())
    assert flow.allclose(gradient(logits, target).double(), exact, flow.finfo(dtype).eps, 1e-7)
