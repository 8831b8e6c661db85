import json
import os
import signal
import subprocess

import pytest

from oneflow.distributed._launcher.options import parse_options
from processes import Workspace, all_gone, finish, free_port, process_state, wait_for

PRINT_ENVIRONMENT = "import json; print(json.dumps({**os.environ, 'argv': sys.argv[1:]}))"

# Each rank has a child that is in another session and ignores SIGTERM.
RANKS_WITH_CHILDREN = """
    command = ["sh", "-c", "trap '' TERM; exec sleep 100"]
    record_pid(subprocess.Popen(command, start_new_session=True).pid)
    Path(f"parent-{rank}").write_text(str(os.getppid()))
    record_pid()
"""


@pytest.fixture
def work(tmp_path):
    with Workspace(tmp_path) as workspace:
        yield workspace


def environments(result):
    assert result.returncode == 0, result.stderr
    return sorted(map(json.loads, result.stdout.splitlines()), key=lambda each: each["RANK"])


def summary(result):
    """What the launcher itself said, from its first word on."""
    return result.stderr.partition("oneflow.distributed.launch: ")[2]


def two_machines(work, *arguments, tokens=("secret", "secret"), extra=((), ())):
    common = ["--nnodes=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    return [
        work.launch(
            *common, f"--node_rank={n}", *extra[n], *arguments, env={"ONEFLOW_JOB_TOKEN": tokens[n]}
        )
        for n in range(2)
    ]


def test_ranks_get_their_variables_and_their_arguments_as_typed(work):
    arguments = ["--nnodes", "7", "--", "$(touch oops); 'a b'", "-m"]
    ranks = environments(
        finish(work.launch("--nproc-per-node", 3, work.script(PRINT_ENVIRONMENT), *arguments))
    )
    assert [(each["RANK"], each["LOCAL_RANK"]) for each in ranks] == [(n, n) for n in "012"]
    for each in ranks:
        assert each["argv"] == arguments
        assert (each["WORLD_SIZE"], each["LOCAL_WORLD_SIZE"]) == ("3", "3")
        assert each["MASTER_ADDR"] == "127.0.0.1"
        assert each["MASTER_PORT"] == ranks[0]["MASTER_PORT"]
        assert each["ONEFLOW_JOB_TOKEN"] == ranks[0]["ONEFLOW_JOB_TOKEN"] != ""
        assert 1 <= int(each["OMP_NUM_THREADS"]) <= max(1, os.cpu_count() // 3)
        assert "ONEFLOW_SHARE_GPU" not in each


def test_sharing_a_gpu_makes_nccl_see_separate_machines(work):
    work.script(PRINT_ENVIRONMENT, "module.py")
    options = ["--nproc_per_node=2", "--share-gpu", "-m", "module"]
    first, second = environments(finish(work.launch(*options, env={"OMP_NUM_THREADS": 5})))
    assert first["NCCL_HOSTID"] != second["NCCL_HOSTID"]
    names = ["ONEFLOW_SHARE_GPU", "NCCL_SOCKET_IFNAME", "NCCL_IB_DISABLE", "OMP_NUM_THREADS"]
    assert [second[name] for name in names] == ["1", "lo", "1", "5"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "name the script"),
        ("--nproc_per_node 0 a.py", "at least 1"),
        ("--master_port 65536 a.py", "more than 65535"),
        ("--node_rank 1 a.py", "less than --nnodes"),
        ("-m --no-python a", "cannot go with"),
        ("--standalone --nnodes 2 a.py", "cannot go with"),
        ("--nnodes 2 a.py", "ONEFLOW_JOB_TOKEN"),
        ("--rdzv_backend=etcd a.py", "unrecognized"),
    ],
)
def test_bad_options_are_refused(arguments, message, capsys, monkeypatch):
    monkeypatch.delenv("ONEFLOW_JOB_TOKEN", raising=False)
    with pytest.raises(SystemExit, match="2"):
        parse_options(arguments.split())
    assert message in capsys.readouterr().err


def test_a_missing_program_is_named(work):
    result = finish(work.launch("--no_python", "./absent"))
    assert result.returncode == 1
    assert "cannot start rank 0" in result.stderr
    assert "./absent" in result.stderr


@pytest.mark.parametrize("redirect", [False, True])
def test_logs_hold_each_ranks_output(work, redirect):
    options = ["--logdir", "logs", *["--redirect_stdout_and_stderr"] * redirect, "--no_python"]
    shell = "echo out $RANK; echo err $RANK >&2; exit $((RANK * 5))"
    result = finish(work.launch("--nproc_per_node=2", *options, "sh", "-c", shell))
    assert (work.folder / "logs/rank_0/stdout").read_text() == "out 0\n"
    assert (work.folder / "logs/rank_1/stderr").read_text() == "err 1\n"
    assert sorted(result.stdout.splitlines()) == ([] if redirect else ["out 0", "out 1"])
    assert result.returncode == 5
    assert "err 1" in summary(result)


def test_ranks_see_a_terminal_if_the_launcher_has_one(work):
    outlet, inlet = os.openpty()
    script = work.script("print(sys.stdout.isatty(), sys.stderr.isatty(), input())")
    launcher = work.launch(script, stdout=inlet, stdin=subprocess.PIPE)
    launcher.communicate("typed\n", timeout=60)
    os.close(inlet)
    with open(outlet) as terminal:
        assert terminal.readline() == "True False typed\n"


def test_a_failure_is_shown_and_leaves_no_process(work):
    source = """
    if rank == 1:
        wait_for(lambda: len(list(Path().glob("pid-*"))) == 4)
        raise KeyError("the cause")
    time.sleep(100)
    """
    result = finish(work.launch("--nproc_per_node=2", work.script(RANKS_WITH_CHILDREN + source)))
    assert result.returncode == 1
    assert summary(result).startswith("rank 1 ")
    assert "KeyError: 'the cause'" in summary(result)
    assert all_gone(work.pids(4))


@pytest.mark.parametrize("at_exit", [False, True])
def test_the_cause_is_shown_though_its_victim_exits_first(work, at_exit):
    source = f"""
    import atexit
    at_exit = {at_exit}

    def linger():
        mesh.post(0, "closing", b"closing")
        wait_for(lambda: not Path("/proc", victim.decode()).exists())

    if rank == 0:
        mesh = connect()
        mesh.post(1, "pid", b"%d" % os.getpid())
        wait_for(lambda: not mesh.is_alive(1) or mesh.take(1, "closing"))
        sys.exit("the victim")
    atexit.register(lambda: at_exit and linger())
    mesh = connect()
    victim = wait_for(lambda: mesh.take(0, "pid"))
    if not at_exit:
        mesh.close()
        linger()
    print("the cause", file=sys.stderr)
    sys.exit(7)
    """
    result = finish(work.launch("--nproc_per_node=2", work.script(source)))
    assert result.returncode == 7
    assert "the cause" in summary(result)
    assert "the victim" not in summary(result)


def test_a_killed_rank_is_reported_with_its_signal_after_the_last_restart(work):
    result = finish(work.launch("--max_restarts=2", "--no_python", "sh", "-c", "kill -9 $$"))
    assert result.returncode == 128 + signal.SIGKILL
    assert result.stderr.count("was killed by SIGKILL") == 3


def test_signals_reach_the_ranks(work):
    source = """
    signal.signal(signal.SIGUSR1, lambda *_: Path(f"usr1-{rank}").touch())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved", rank)))
    record_pid()
    time.sleep(100)
    """
    launcher = work.launch("--nproc_per_node=2", "--max_restarts=1", work.script(source))
    pids = work.pids(2)
    launcher.send_signal(signal.SIGTSTP)
    wait_for(lambda: all(process_state(pid) == "T" for pid in [*pids, launcher.pid]))
    launcher.send_signal(signal.SIGCONT)
    launcher.send_signal(signal.SIGUSR1)
    wait_for(lambda: len(list(work.folder.glob("usr1-*"))) == 2)
    launcher.terminate()
    result = finish(launcher)
    assert result.returncode == 128 + signal.SIGTERM
    assert sorted(result.stdout.splitlines()) == ["saved 0", "saved 1"]


def test_a_second_interrupt_kills_ranks_that_ignore_the_first(work):
    source = """
    signal.signal(signal.SIGINT, lambda *_: Path("interrupted").touch())
    record_pid()
    time.sleep(8)  # less than the launcher would wait by itself
    print("still here")
    """
    launcher = work.launch(work.script(source))
    pids = work.pids(1)
    launcher.send_signal(signal.SIGINT)
    wait_for((work.folder / "interrupted").exists)
    launcher.send_signal(signal.SIGINT)
    result = finish(launcher)
    assert (result.returncode, result.stdout) == (128 + signal.SIGINT, "")
    assert all_gone(pids)


@pytest.mark.parametrize("victim", ["launcher", "supervisor"])
def test_sigkill_leaves_no_orphan(work, victim):
    script = work.script(RANKS_WITH_CHILDREN + "    time.sleep(100)")
    launcher = work.launch("--nproc_per_node=2", script, env={"TMPDIR": work.folder})
    pids = work.pids(4)
    supervisor = int((work.folder / "parent-0").read_text())
    os.kill(launcher.pid if victim == "launcher" else supervisor, signal.SIGKILL)
    assert finish(launcher).returncode != 0
    wait_for(lambda: all_gone([*pids, supervisor]))


def test_machines_of_different_sizes_restart_together(work):
    source = """
    import oneflow.env as env
    mesh = connect()
    if os.environ["ONEFLOW_RESTART_COUNT"] == "0":
        # The machine whose rank succeeds must restart too.
        sys.exit("first attempt" if rank == 2 else 0)
    print(gather_ranks(mesh), env.get_rank(), env.get_local_rank(), env.get_node_size())
    """
    extra = ([], ["--nproc_per_node=2"])
    launchers = two_machines(work, "--max_restarts=1", work.script(source), extra=extra)
    first, second = map(finish, launchers)
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert first.stdout == "[0, 1, 2] 0 0 2\n"
    assert sorted(second.stdout.splitlines()) == ["[0, 1, 2] 1 0 2", "[0, 1, 2] 2 1 2"]
    assert summary(first).startswith("rank 2 ")
    assert "first attempt" in summary(first)


def test_a_lost_launcher_stops_the_other_machines(work):
    first, second = two_machines(work, work.script("record_pid(); time.sleep(100)"))
    pids = work.pids(2)
    second.kill()
    result = finish(first)
    assert result.returncode == 1
    assert "the launcher of machine 1" in result.stderr
    wait_for(lambda: all_gone(pids))


def test_a_machine_with_another_token_is_turned_away(work):
    first, second = two_machines(work, work.script("print('ran')"), tokens=("one", "another"))
    result = finish(second)
    assert (result.returncode, result.stdout) == (1, "")
    assert "different token" in result.stderr
    first.send_signal(signal.SIGINT)
    assert finish(first).returncode == 128 + signal.SIGINT


def test_machines_must_agree_on_restarts(work):
    for launcher in two_machines(work, work.script(""), extra=([], ["--max_restarts=1"])):
        result = finish(launcher)
        assert result.returncode == 1
        assert "disagree on --max_restarts" in result.stderr
