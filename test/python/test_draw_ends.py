"""No composed draw reaches an open end of its range, or picks what has the probability 0."""

import math

import pytest

import oneflow as flow
import oneflow.distributions as D
import oneflow.nn.functional as F

COUNT = 20_000
floats = pytest.mark.parametrize("dtype", [flow.float16, flow.bfloat16, flow.float32], ids=str)

# Their parameters put many draws beyond what 16 bits hold, and some beyond what 32 do.
FAMILIES = {
    "Uniform": lambda t: D.Uniform(t(2000), t(2048)),
    "Exponential": lambda t: D.Exponential(t(60000)),
    "slow Exponential": lambda t: D.Exponential(t(1e-4)),
    "Cauchy": lambda t: D.Cauchy(t(0), t(100)),
    "Gumbel": lambda t: D.Gumbel(t(0), t(1)),
    "LogNormal": lambda t: D.LogNormal(t(0), t(50)),
    "Gamma": lambda t: D.Gamma(t(0.01), t(1)),
    "wide Gamma": lambda t: D.Gamma(t(3), t(1e-4)),
    "Beta": lambda t: D.Beta(t(0.01), t(0.01)),
    "Dirichlet": lambda t: D.Dirichlet(t([0.01, 0.5, 3])),
    "StudentT": lambda t: D.StudentT(t(0.05), t(0), t(1)),
    "Geometric": lambda t: D.Geometric(t(1e-4)),
    "RelaxedBernoulli": lambda t: D.RelaxedBernoulli(0.01, t(0.5)),
    "RelaxedOneHot": lambda t: D.RelaxedOneHotCategorical(0.01, t([0.25, 0.75])),
    "Tanh": lambda t: D.TransformedDistribution(D.Normal(t(0), t(9)), D.TanhTransform()),
}


@pytest.fixture(autouse=True)
def _seeded():
    flow.manual_seed(0)


@floats
@pytest.mark.parametrize("name", FAMILIES)
def test_a_draw_has_a_finite_density(name, dtype, device):
    family = FAMILIES[name](lambda value: flow.tensor(value, dtype=dtype, device=device))
    exact = FAMILIES[name](lambda value: flow.tensor(value, dtype=dtype, device=device).double())
    exact._validate_args = False
    draws = family.sample([COUNT])
    assert draws.dtype == dtype
    assert family.support.check(draws).all()
    assert exact.log_prob(draws.double()).isfinite().all()
    assert "Exponential" not in name or draws.min() > 0


def test_sixteen_bits_keep_the_tails(device):
    zero = flow.zeros((), dtype=flow.bfloat16, device=device)
    beyond = (D.Laplace(zero, zero + 1).sample([COUNT]).abs() > 5).sum().item()
    assert beyond == pytest.approx(COUNT * math.exp(-5), rel=0.4)


@floats
def test_fills_are_finite_and_positive_where_they_must_be(dtype, device):
    blank = flow.empty(COUNT, dtype=dtype, device=device)
    assert blank.cauchy_(0, 100).isfinite().all()
    assert blank.log_normal_(0, 50).log().isfinite().all()
    assert blank.geometric_(1e-5).log().isfinite().all()


@pytest.mark.parametrize("dtype", [flow.uint8, flow.int8, flow.int32, flow.int64], ids=str)
def test_a_count_of_trials_does_not_wrap(dtype, device):
    for p in (0.01, 1e-19):
        assert flow.empty(COUNT, dtype=dtype, device=device).geometric_(p).min() >= 1


@floats
def test_what_cannot_happen_is_never_picked(dtype, device):
    probs = flow.tensor([0, 0.5, 0.5], dtype=dtype, device=device)
    assert D.RelaxedOneHotCategorical(1.0, probs).sample([COUNT]).argmax(1).min() == 1
    assert D.RelaxedBernoulli(1.0, probs[0]).sample([COUNT]).max() < 1e-4
    assert D.Categorical(probs).sample([COUNT]).min() == 1
    picks = F.gumbel_softmax(probs.log().expand(COUNT, 3), hard=True).float().sum(0)
    assert (picks[0], picks.sum()) == (0, COUNT)


def test_gumbel_softmax_breaks_no_ties_by_position(device):
    logits = flow.full((COUNT, 2), 256, dtype=flow.bfloat16, device=device)
    assert F.gumbel_softmax(logits, hard=True)[:, 0].float().mean().item() == pytest.approx(
        0.5, 0.05
    )
