"""The CPU's queue is bounded in time: see the note in oneflow/vm/backlog.h."""

import time

import oneflow as flow


def test_a_loop_that_reads_nothing_stays_less_than_a_second_ahead():
    matrix = flow.full((1024, 1024), 1 / 1024)
    start = time.perf_counter()
    for _ in range(10):
        (matrix @ matrix)[0, 0].item()
    products_in_a_second = 10 / (time.perf_counter() - start)

    longest = 0
    for _ in range(int(2 * products_in_a_second)):
        product = matrix @ matrix
        longest = max(longest, flow._C._queued_instructions(flow.device("cpu")))
    assert product[0, 0].item() == 1 / 1024
    # Each product is followed by its release.
    assert 2 < longest < 2 * products_in_a_second + 4
