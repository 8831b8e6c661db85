"""`igamma` and `igammac` over all their methods, against more digits than PyTorch has."""

import math

import mpmath
import pytest

import oneflow as flow


def exact(a, x):
    """P and Q. Enough digits leave the smaller one whole when it is taken from 1."""
    with mpmath.workdps(60):
        a, x = mpmath.mpf(a), mpmath.mpf(x)
        lead = mpmath.exp(a * mpmath.log(x) - x - mpmath.loggamma(a + 1))
        lower = lead * mpmath.hyp1f1(1, a + 1, x, maxterms=10**6)
        return float(lower), float(1 - lower)


@pytest.mark.parametrize("a", [1e-12, 9e-4, 0.002, 0.5, 7, 19.9, 20, 800, 99_000, 101_000])
def test_both_tails_keep_their_digits(a, device):
    spread = math.sqrt(a) + 1
    places = [1e-9, 0.9, a + 1, *(a + k * spread for k in (-9, -1, 0, 0.3, 9) if a > -k * spread)]
    x = flow.tensor(places, dtype=flow.float64, device=device)
    shape = flow.full_like(x, a)
    lower, upper = zip(*(exact(a, place) for place in places), strict=True)
    assert flow.igamma(shape, x).tolist() == pytest.approx(lower, rel=1e-11, abs=0)
    assert flow.igammac(shape, x).tolist() == pytest.approx(upper, rel=1e-11, abs=0)


def test_a_huge_shape_gives_a_step(device):
    a = flow.tensor([[1e30], [1e300]], dtype=flow.float64, device=device)
    found = flow.igamma(a, a * a.new_tensor([1e-20, 0.5, 1, 2, 1e7]))
    assert found.tolist() == [pytest.approx([0, 0, 0.5, 1, 1])] * 2


def test_there_is_no_derivative_by_the_shape(device):
    a = flow.ones(2, device=device, requires_grad=True)
    with pytest.raises(NotImplementedError):
        flow.igamma(a, a.detach()).sum().backward()
