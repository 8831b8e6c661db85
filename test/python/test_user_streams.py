"""`cuda.Stream`: the choice of the current one, and asking or waiting for its work."""

import threading

import pytest

import oneflow as flow
from oneflow import cuda
from test_cuda_streams import keep_busy

pytestmark = pytest.mark.cuda


def test_the_choice_nests_and_belongs_to_a_thread():
    outer, inner, seen = cuda.Stream(), cuda.Stream(priority=-1), []
    with cuda.stream(outer), inner, cuda.stream(None):
        thread = threading.Thread(target=lambda: seen.append(cuda.current_stream()))
        thread.start()
        thread.join()
        seen.append(cuda.current_stream())
        with pytest.raises(KeyError), outer:
            raise KeyError
        seen.append(flow.accelerator.current_stream())
    assert seen == [cuda.default_stream(), inner, inner]
    assert cuda.current_stream() == cuda.default_stream() != outer


def test_query_does_not_wait_and_polling_ends():
    side, idle = cuda.Stream(), cuda.Stream()
    with side:
        result = keep_busy(200)
        assert not side.query()
    assert not side.query() and idle.query()
    while not side.query():
        pass
    assert result[0, 0].item() == pytest.approx(1)


@pytest.mark.parametrize("how", ["wait_stream", "wait_event", "Event.wait"])
def test_a_stream_that_waits_for_another_finishes_after_it(how):
    first, second = cuda.Stream(), cuda.Stream()
    with first:
        keep_busy(200)
    event = first.record_event()
    if how == "Event.wait":
        event.wait(second)
    else:
        getattr(second, how)(first if how == "wait_stream" else event)
    assert not second.query()
    second.synchronize()
    assert event.query() and first.query() and second.query()


def test_synchronize_covers_copies():
    side, host = cuda.Stream(), flow.zeros(4096, 4096).pin_memory()
    with side:
        host.copy_(keep_busy(20), non_blocking=True)
    side.synchronize()
    assert side.query() and host[-1, -1].item() == pytest.approx(1)


def test_synchronize_raises_a_late_error():
    with (side := cuda.Stream()):
        flow.ones(2, device="cuda")[flow.tensor([5], device="cuda")]
    with pytest.raises(IndexError):
        side.synchronize()


def test_the_driver_reports_the_free_memory():
    free, total = cuda.mem_get_info()
    assert 0 < free <= total == cuda.get_device_properties().total_memory
