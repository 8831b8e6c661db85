"""Host memory goes back to the system, and yet a steady loop takes no new pages."""

import textwrap

import pytest

MEASURES = """
import resource, time

def resident(field="VmRSS"):
    flow.ones(1 << 16).sum().item()
    line = next(line for line in open("/proc/self/status") if line.startswith(field))
    return int(line.split()[1]) >> 10

def mib(size):
    return flow.ones(int(size * (1 << 18)))

def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

def soon(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()

start = resident()
"""


@pytest.fixture
def measure(run_script):
    def run(source):
        result = run_script(MEASURES + textwrap.dedent(source))
        assert result.returncode == 0, result.stderr
        return [int(word) for word in result.stdout.split()]

    return run


@pytest.mark.parametrize("size", [0.25, 8, 512])
def test_dropped_tensors_go_back_at_once_though_small_ones_lie_between(measure, size):
    held, left = measure(f"""
        count = int(512 / {size})
        pairs = [(mib({size}), mib(0.04) if {size} > 1 else None) for _ in range(count)]
        print(resident() - start)
        pairs = [small for _, small in pairs]
        print(resident() - start)
    """)
    assert held >= 500 and left < 100


def test_kept_results_do_not_pin_growing_temporaries(measure):
    (peak,) = measure("""
        kept = [(mib(8 + step / 2)[: 5 << 16] * 2) for step in range(100)]
        print(resident("VmHWM") - start)
    """)
    assert peak < 125 + 3 * 58


def test_a_steady_loop_keeps_its_pages_until_it_ends(measure):
    new_faults, is_returned, is_returned_in_child = measure("""
        import os
        weight = mib(12).requires_grad_()

        def steps(count):
            for _ in range(count):
                x = weight
                for _ in range(16):
                    x = x.sin()
                x.sum().backward()
                weight.grad.sum().item()
                weight.grad = None

        steps(4)
        before = faults()
        steps(8)
        print(faults() - before, int(soon(lambda: resident() - start < 110)), flush=True)
        steps(3)
        if os.fork() == 0:
            print(int(soon(lambda: resident() - start < 110)), flush=True)
            os._exit(0)
        os.wait()
    """)
    # Faulting the activations in again would take over 500 huge pages.
    assert new_faults < 200 and is_returned and is_returned_in_child


def test_attention_does_not_store_its_scores(measure):
    peaks = measure("""
        attend = flow.nn.functional.scaled_dot_product_attention
        seen = flow.rand(3000) < 0.9
        for dtype, options in [
            (flow.float32, {"is_causal": True}),
            (flow.bfloat16, {"attn_mask": seen, "dropout_p": 0.1}),
        ]:
            x = flow.randn(4, 3000, 8, dtype=dtype, requires_grad=True)
            flow.set_num_threads(2)
            attend(x, x[:2], x[:2], enable_gqa=True, **options).sum().backward()
            print(resident("VmHWM") - start)
    """)
    # The scores would take 137 MiB.
    assert max(peaks) < 50


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((512, 512), (400, 512, 4)),
        ((400, 4, 512), (1, 512, 512)),
        ((20, 1, 512, 256), (20, 256, 4)),
    ],
)
def test_a_broadcast_product_does_not_repeat_its_factors(measure, a, b):
    (peak,) = measure(f"""
        a, b = flow.ones({a}, requires_grad=True), flow.ones({b}, requires_grad=True)
        (a @ b).sum().backward()
        print(resident("VmHWM") - start)
    """)
    assert peak < 70
