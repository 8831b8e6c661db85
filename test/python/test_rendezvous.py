import os
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from oneflow import _job, env
from oneflow.distributed._notices import Notice
from oneflow.distributed._rendezvous import connect
from processes import PATIENCE, Workspace, finish, free_port, job_variables, wait_for

TIMEOUT = timedelta(seconds=PATIENCE)


@pytest.fixture
def set_variables(monkeypatch):
    def set_all(text):
        for assignment in text.split():
            monkeypatch.setenv(*assignment.split("="))

    return set_all


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in job_variables():
        monkeypatch.delenv(name)


@pytest.fixture
def work(tmp_path):
    with Workspace(tmp_path) as workspace:
        yield workspace


def meet(url, size=3, rounds=1):
    """Runs the ranks as threads, each of which passes its number to the next in every round."""

    def run(rank):
        for _ in range(rounds):
            mesh = connect(rank, size, url, TIMEOUT)
            mesh.post((rank + 1) % size, "key", b"%d" % rank)
            received = wait_for(lambda mesh=mesh: mesh.take((rank - 1) % size, "key"))
            assert (mesh.rank, mesh.size, int(received)) == (rank, size, (rank - 1) % size)
            mesh.close()

    with ThreadPoolExecutor(size) as pool:
        list(pool.map(run, reversed(range(size))))


SLURM = "SLURM_JOB_ID=9 SLURM_PROCID=5 SLURM_NTASKS=8 SLURM_LOCALID=1 SLURM_NNODES=2"
OPEN_MPI = (
    "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_RANK=1 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=2"
)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", (0, 0, 1, 1)),
        ("RANK=2 WORLD_SIZE=4", (2, 2, 4, 1)),
        ("RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4", (5, 1, 8, 2)),
        ("RANK=2 WORLD_SIZE=3 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 GROUP_WORLD_SIZE=2", (2, 0, 3, 2)),
        (OPEN_MPI, (3, 1, 6, 3)),
        ("PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1", (3, 0, 4, 4)),
        (f"{SLURM} SLURM_STEP_ID=0", (5, 1, 8, 2)),
        (f"{SLURM} SLURM_STEP_ID=0 PMI_RANK=5 PMI_SIZE=8", (5, 1, 8, 2)),
        (f"{SLURM} SLURM_STEP_ID=0 {OPEN_MPI}", (3, 1, 6, 3)),
        (f"{SLURM} SLURM_STEP_ID=0 RANK=0 WORLD_SIZE=2 LOCAL_RANK=0", (0, 0, 2, 1)),
        (SLURM, (0, 0, 1, 1)),  # the batch script itself
    ],
)
def test_env_reads_the_innermost_launchers_variables(set_variables, variables, expected):
    set_variables(variables)
    found = env.get_rank(), env.get_local_rank(), env.get_world_size(), env.get_node_size()
    assert found == expected


@pytest.mark.parametrize(
    ("hosts", "first"), [("a,b", "a"), ("gpu[07-09,12],x1", "gpu07"), ("r[1,3]n[2-4]", "r1n2")]
)
def test_slurms_first_host_is_found(set_variables, hosts, first):
    set_variables(f"SLURM_STEP_NODELIST={hosts}")
    assert _job.first_slurm_host() == first


def test_without_a_launcher_the_job_has_one_rank():
    mesh = connect(None, None, None, TIMEOUT)
    assert (mesh.rank, mesh.size) == (0, 1)


@pytest.mark.parametrize(
    ("variables", "arguments", "message"),
    [
        ("RANK=one", (None, None, None), "RANK must be a whole number"),
        ("RANK=1", (None, None, None), "world_size is not known"),
        ("WORLD_SIZE=2", (None, None, None), "rank is not known"),
        ("", (2, 2, None), "no rank 2"),
        ("", (0, 2, None), "MASTER_ADDR is not set"),
        ("MASTER_ADDR=127.0.0.1 MASTER_PORT=0", (0, 2, None), "MASTER_PORT must be"),
        ("", (0, 2, "http://localhost:1"), "init_method must be"),
        ("", (0, 2, "tcp://localhost"), "init_method must be"),
        ("", (0, 2, "env://?colour=red"), "not colour=red"),
        ("", (0, 2, "env://?rank=1"), "rank is 0, but"),
    ],
)
def test_bad_settings_are_refused(set_variables, variables, arguments, message):
    set_variables(variables)
    with pytest.raises(ValueError, match=message):
        connect(*arguments, TIMEOUT)


@pytest.mark.parametrize("method", ["env", "tcp", "tcp6", "file"])
def test_ranks_meet_again_and_again(set_variables, tmp_path, method):
    port = free_port()
    set_variables(f"MASTER_ADDR=localhost MASTER_PORT={port}")
    if method == "tcp6":
        try:
            socket.create_server(("::1", port), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("needs an IPv6 loopback address")
    urls = {
        "env": None,
        "tcp": f"tcp://127.0.0.1:{port}",
        "tcp6": f"tcp://[::1]:{port}",
        "file": (tmp_path / "a file").as_uri(),
    }
    meet(urls[method], rounds=5)


def test_a_file_left_by_a_crashed_job_is_replaced(set_variables, tmp_path):
    set_variables("MASTER_ADDR=127.0.0.1")
    (tmp_path / "file").write_bytes(Notice("127.0.0.1", free_port(), "old").encode())
    meet((tmp_path / "file").as_uri())
    assert (tmp_path / "file").read_bytes() == b""


def test_a_file_with_other_contents_is_not_overwritten(set_variables, tmp_path):
    set_variables("MASTER_ADDR=127.0.0.1")
    (tmp_path / "notes").write_text("precious")
    with pytest.raises(ValueError, match="would overwrite"):
        connect(0, 2, (tmp_path / "notes").as_uri(), TIMEOUT)
    assert (tmp_path / "notes").read_text() == "precious"


@pytest.mark.parametrize(("rank", "message"), [(0, "rank 1 of 2 did not join"), (1, "rank 0 was")])
def test_a_timeout_names_the_missing_rank_and_frees_the_port(rank, message):
    url = f"tcp://127.0.0.1:{free_port()}"
    with pytest.raises(RuntimeError, match=message):
        connect(rank, 2, url, timedelta(seconds=0.05))
    meet(url)


def test_ctrl_c_ends_the_wait_and_frees_the_port():
    url = f"tcp://127.0.0.1:{free_port()}"
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            connect(0, 2, url, TIMEOUT)
    finally:
        signal.signal(signal.SIGINT, previous)
    meet(url)


@pytest.mark.parametrize(
    "variables",
    [
        "OMPI_COMM_WORLD_RANK={} OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2",
        "SLURM_PROCID={} SLURM_NTASKS=2 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=127.0.0.[1-2]",
    ],
    ids=["mpirun", "srun"],
)
def test_other_launchers_need_no_master_address(work, variables):
    script, port = work.script("print(gather_ranks(connect()))"), free_port()
    ranks = []
    for rank in range(2):
        own = dict(assignment.split("=") for assignment in variables.format(rank).split())
        ranks.append(work.python(script, env=own | {"MASTER_PORT": port}))
    assert [finish(rank).stdout for rank in ranks] == ["[0, 1]\n"] * 2


SRUN = "SLURM_PROCID={rank} SLURM_NTASKS=2 "
MPIRUN = "OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE=2 "
BY_HAND = "RANK={rank} WORLD_SIZE=2 "


@pytest.mark.parametrize(
    "variables",
    [
        SRUN + "SLURM_JOB_ID={job} SLURM_STEP_ID=0",
        SRUN + BY_HAND + "SLURM_JOB_ID=1 SLURM_STEP_ID={job} ONEFLOW_JOB_TOKEN=same",
        MPIRUN + "PMIX_NAMESPACE={job}",
        BY_HAND + "SLURM_JOB_ID={job}",
        BY_HAND + "TORCHELASTIC_RUN_ID={job}",
    ],
    ids=["srun", "steps", "mpirun", "sbatch", "torchrun"],
)
def test_a_rank_of_another_job_on_the_port_is_refused(work, variables):
    script = work.script("print(gather_ranks(connect()))")
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}

    def start(rank, job):
        own = dict(each.split("=") for each in variables.format(rank=rank, job=job).split())
        return work.python(script, env=own | meeting)

    first = start(0, job=7)
    assert "another job" in finish(start(1, job=8)).stderr
    assert [finish(rank).stdout for rank in (start(1, job=7), first)] == ["[0, 1]\n"] * 2


def test_a_token_joins_ranks_that_several_slurm_jobs_started(work):
    script = work.script("print(gather_ranks(connect()))")
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "ONEFLOW_JOB_TOKEN": "ours"}
    ranks = [
        work.python(script, env=shared | {"RANK": rank, "WORLD_SIZE": 2, "SLURM_JOB_ID": rank})
        for rank in range(2)
    ]
    assert [finish(rank).stdout for rank in ranks] == ["[0, 1]\n"] * 2


def test_torchrun_on_two_machines(work):
    source = """
    for _ in range(3):
        mesh = connect()
        print(gather_ranks(mesh))
        mesh.close()
    """
    options = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    script = work.script(source)
    agents = [
        work.python("-m", "torch.distributed.run", *options, f"--node-rank={node}", script)
        for node in range(2)
    ]
    for result in map(finish, agents):
        assert (result.returncode, result.stdout) == (0, "[0, 1]\n" * 3), result.stderr


def test_a_forked_child_does_not_hide_its_parents_death(work):
    source = """
    mesh = connect(1, 2, sys.argv[1])
    if os.fork() == 0:
        mesh.post(0, "key", b"from the child")
        mesh.close()
        print("child ready", flush=True)
    sys.stdin.read()
    """
    url = f"tcp://127.0.0.1:{free_port()}"
    peer = work.python(work.script(source), url, stdin=subprocess.PIPE)
    mesh = connect(0, 2, url, TIMEOUT)
    assert peer.stdout.readline() == "child ready\n"
    assert mesh.is_alive(1)
    peer.kill()
    wait_for(lambda: mesh.has_died(1))
    assert mesh.take(1, "key") is None
    assert "Error" not in finish(peer).stderr


def test_a_vanished_machine_has_died_but_a_stopped_process_has_not(work):
    """Both take the kernel's timeout to show, so they share one wait."""
    if not shutil.which("ip") or subprocess.run(["unshare", "-rn", "true"]).returncode != 0:
        pytest.skip("needs iproute2 and a network namespace")
    url = f"tcp://127.0.0.1:{free_port()}"
    source = """
    mesh = connect(1, 2, sys.argv[1])
    os.kill(os.getpid(), signal.SIGSTOP)
    print(len(wait_for(lambda: mesh.take(0, "large"))), mesh.is_alive(0))
    """
    stopped = work.python(work.script(source), url)
    mesh = connect(0, 2, url, TIMEOUT)
    os.waitid(os.P_PID, stopped.pid, os.WSTOPPED)
    mesh.post(1, "large", bytes(32 << 20))  # more than the kernel will hold for it

    source = """
    from concurrent.futures import ThreadPoolExecutor
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    meshes = list(ThreadPoolExecutor(2).map(lambda rank: connect(rank, 2, sys.argv[1]), [0, 1]))
    subprocess.run(["ip", "link", "set", "lo", "down"], check=True)
    time.sleep(8)
    print(meshes[0].has_died(1), meshes[1].has_died(0))
    """
    cut_off = finish(work.python(work.script(source, "cut.py"), url, prefix=["unshare", "-rn"]))
    assert cut_off.stdout == "True True\n", cut_off.stderr

    assert mesh.is_alive(1)
    stopped.send_signal(signal.SIGCONT)
    assert finish(stopped).stdout == f"{32 << 20} True\n"
