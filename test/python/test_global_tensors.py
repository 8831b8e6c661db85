"""Global tensors: what needs no job, and what needs one of its own. rank_cases has the rest."""

import copy
import pickle
import textwrap
import time

import numpy as np
import pytest

import oneflow as flow
from fuzzing.samples import MORE_ROWS
from jobs import launcher, run
from oneflow.sbp import broadcast, partial_sum, split
from op_table import ROWS


def test_a_placement_is_a_value():
    square = flow.placement("cuda", [[0, 1], [3, 2]])

    assert (square.type, square.ranks.tolist()) == ("cuda", [[0, 1], [3, 2]])
    assert repr(square) == 'oneflow.placement(type="cuda", ranks=[[0, 1], [3, 2]])'
    same = [flow.placement(type="cuda", ranks=square.ranks), pickle.loads(pickle.dumps(square))]
    assert {square, *same, copy.deepcopy(square)} == {square}
    assert flow.placement("cpu", range(2)) == flow.placement("cpu", (np.int64(0), 1))
    assert flow.placement("cpu", [0, 1]) != flow.placement("cpu", [[0, 1]])


def test_an_sbp_is_a_value():
    each = [split(0), split(dim=1), broadcast, partial_sum]

    assert len({*each, split(1), broadcast(), *pickle.loads(pickle.dumps(each))}) == 4
    assert all(isinstance(one, flow.sbp.sbp) for one in each)
    assert repr(each[1:3]) == "[oneflow.sbp.split(dim=1), oneflow.sbp.broadcast]"
    with pytest.raises(ValueError, match="from 0 to 11"):
        split(-1)


@pytest.mark.parametrize(
    ("kind", "ranks", "error", "message"),
    [
        ("tpu", [0], ValueError, "'cpu' or 'cuda'"),
        ("cpu", [], ValueError, "at least one rank"),
        ("cpu", [0, 0], ValueError, "appears twice"),
        ("cpu", [-1], ValueError, "negative"),
        ("cpu", [[0, 1], [2]], ValueError, "of one length"),
        ("cpu", [0, [1]], ValueError, "of one length"),
        ("cpu", [[0], 1], ValueError, "of one length"),
        ("cpu", [[[[[0]]]]], ValueError, "at most 4 axes"),
        ("cpu", range(10**12), ValueError, "at most 1048576 ranks"),
        ("cpu", [0.5], TypeError, "list of integers"),
        ("cpu", 0, TypeError, "list of integers"),
    ],
)
def test_a_bad_placement_is_refused(kind, ranks, error, message):
    with pytest.raises(error, match=message):
        flow.placement(kind, ranks)


def test_a_script_needs_no_launcher_for_one_rank(run_script):
    finished = run_script(
        """
        x = flow.ones(3, placement=flow.placement.all("cpu"), sbp=flow.sbp.split(0))
        print((x * 2).to_global(sbp=flow.sbp.partial_sum).sum().item())
        """
    )

    assert finished.stdout == "6.0\n", finished.stderr


@pytest.mark.parametrize(
    "the_others", ["pass", "flow.comm.barrier()", "print(x)", "flow.load(path, global_src_rank=0)"]
)
def test_saving_on_rank_0_alone_is_an_error_and_no_hang(the_others, tmp_path):
    script = tmp_path / "script.py"
    source = f"""
        import oneflow as flow
        path = {str(tmp_path / "saved.pt")!r}
        x = flow.ones(4, placement=flow.placement("cpu", [1, 0]), sbp=flow.sbp.split(0))
        x.sum().item()
        if flow.env.get_rank() == 0:
            flow.save(x, path, global_dst_rank=0)
        else:
            {the_others}
        """
    script.write_text(textwrap.dedent(source))
    start = time.monotonic()

    succeeded, output = run([*launcher(2, "cpu"), str(script)])

    assert not succeeded and time.monotonic() - start < 60
    assert "All ranks must call" in output
    assert not (tmp_path / "saved.pt").exists()


DISAGREEMENTS = """
    import contextlib
    import oneflow as flow
    from oneflow import distributed as dist
    from oneflow.sbp import broadcast, partial_sum, split
    from rank_cases.expect import raises

    rank = flow.env.get_rank()
    both, first, second = (flow.placement("cpu", ranks) for ranks in ([0, 1], [0], [1]))

    def reads_a_sum_alone():
        loss, count = (flow.ones((), placement=both, sbp=partial_sum) for _ in range(2))
        return loss.item() if rank == 0 else count.exp().item()

    def reads_a_stage_alone():
        loss, hidden = (flow.ones(1, placement=first, sbp=broadcast) for _ in range(2))
        return hidden.to_global(second).tolist() if rank == 0 else loss.item()

    def reads_another_stage_while_that_waits():
        loss = flow.ones(1, placement=second, sbp=broadcast)
        return loss.item() if rank == 0 else dist.barrier()

    def splits_another_dimension():
        return flow.ones(2, 2, placement=both, sbp=split(rank)).to_global(sbp=broadcast).tolist()

    def has_another_shape():
        return flow.tensor([1] * (3 - rank), placement=both, sbp=split(0)).sum().item()

    def draws_alone():
        for size in [5] * (rank == 0) + [3]:
            noise = flow.rand(size, placement=both, sbp=split(0))
        return noise.tolist()

    for mistake, *patterns in [
        (reads_a_sum_alone, "all ranks must read"),
        (reads_a_stage_alone, "all ranks must read"),
        (reads_another_stage_while_that_waits, "all ranks must read"),
        (splits_another_dimension, "dim=0", "dim=1"),
        (has_another_shape, "of .3.", "of .2."),
        (draws_alone, "rand for a global tensor of shape .5."),
    ]:
        dist.init_process_group()
        with raises(RuntimeError, *patterns):
            mistake()
        # Another call that was in flight may have failed since.
        with contextlib.suppress(RuntimeError):
            dist.destroy_process_group()
"""


def test_ranks_that_are_out_of_step_get_an_error_though_the_sizes_fit(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(textwrap.dedent(DISAGREEMENTS))

    succeeded, output = run([*launcher(2, "cpu"), str(script)])

    assert succeeded, output


def parts_of_the_table(count):
    """The whole table takes longer than a job may."""
    names = list(dict.fromkeys(op.name for op in (*ROWS, *MORE_ROWS)))
    return pytest.mark.parametrize("names", [names[i::count] for i in range(count)])


@parts_of_the_table(2)
def test_every_op_of_the_table_works_on_global_tensors(names):
    succeeded, output = run(
        [*launcher(3, "cpu"), "-m", "global_table", "cpu", "[2, 0]", "1", *names]
    )

    assert succeeded, output


@pytest.mark.cuda
@parts_of_the_table(8)
def test_every_op_of_the_table_works_on_global_tensors_on_gpus(names):
    succeeded, output = run(
        [*launcher(2, "cuda"), "-m", "global_table", "cuda", "[0, 1]", "1", *names]
    )

    assert succeeded, output
