"""The quick form of `tools/fuzz`. To repeat a finding, give it the `--replay` that is printed."""

import random
import re

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from fuzzing import signatures
from fuzzing.case import CHOICE_BYTES
from fuzzing.outcome import forget_late_errors
from fuzzing.sandbox import Sandbox
from fuzzing.subjects import PUBLIC_OPS, SUBJECTS


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def calls(request):
    with Sandbox("calls", request.param) as sandbox:
        yield sandbox


def assert_no_finding(sandbox, name, choices):
    finding = sandbox.check(name, choices)
    assert finding is None, f"{finding}\n    --replay {name}:{choices.hex()}"


def test_every_public_op_has_a_call_to_spoil():
    missing = sorted(PUBLIC_OPS.keys() - SUBJECTS.keys())
    assert not missing, "add rows to op_table/, or calls to fuzzing/samples.py"


@pytest.mark.parametrize("name", SUBJECTS)
def test_a_spoiled_call_gives_pytorchs_result_or_an_error(calls, name):
    @seed(name)
    @settings(
        max_examples=10,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    @given(st.binary(min_size=CHOICE_BYTES, max_size=CHOICE_BYTES))
    def check(choices):
        assert_no_finding(calls, name, choices)

    check()


@pytest.mark.parametrize(("target", "count"), [("signatures", 25), ("parsers", 150)])
def test_random_input_is_survived(target, count):
    with Sandbox(target) as sandbox:
        for name in sandbox.names():
            rng = random.Random(name)
            for _ in range(count):
                assert_no_finding(sandbox, name, rng.randbytes(CHOICE_BYTES))


def test_many_made_up_calls_get_past_the_argument_checks():
    # With no memory cap here, the calls with huge numbers stay out.
    rng = random.Random(0)
    sources = (signatures.source_of(name, rng) for name in signatures.names())
    passed = [signatures.attempt(each, "cpu") for each in sources if not re.search(r"\d{9}", each)]
    forget_late_errors("cpu")
    assert sum(passed) > len(passed) / 4


@pytest.mark.parametrize(
    ("name", "detail"), [("crash", "Segmentation fault"), ("spin", "computed for too long")]
)
def test_a_death_is_survived_and_named(name, detail):
    with Sandbox("mishaps") as sandbox:
        assert sandbox.check(name, b"ours") == ("killed the process", name, detail)
        assert sandbox.check(name, b"the oracle's") is None
        assert sandbox.check("hoard", b"") == ("refused", "hoard", "MemoryError")
