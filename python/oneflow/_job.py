"""Reads this process's place in its job from the variables that launchers set."""

import os
import re
from dataclasses import dataclass

# Slurm numbers its own steps (the batch script, an interactive shell) from here up.
_SLURM_SPECIAL_STEPS = 0xFFFFFFF0


@dataclass(frozen=True)
class Place:
    """What the launcher has said; None where it has said nothing."""

    rank: int | None = None
    world_size: int | None = None
    local_rank: int | None = None
    local_world_size: int | None = None
    node_count: int | None = None
    from_slurm: bool = False


def integer(*names: str) -> int | None:
    """The value of the first of these variables that is set."""
    for name in names:
        if text := os.environ.get(name, "").strip():
            if not text.isdecimal():
                raise ValueError(f"the variable {name} must be a whole number, but is {text!r}")
            return int(text)
    return None


def _torchrun() -> Place:
    return Place(
        integer("RANK"),
        integer("WORLD_SIZE"),
        integer("LOCAL_RANK"),
        integer("LOCAL_WORLD_SIZE"),
        integer("GROUP_WORLD_SIZE"),
    )


def _open_mpi() -> Place:
    return Place(
        integer("OMPI_COMM_WORLD_RANK"),
        integer("OMPI_COMM_WORLD_SIZE"),
        integer("OMPI_COMM_WORLD_LOCAL_RANK"),
        integer("OMPI_COMM_WORLD_LOCAL_SIZE"),
        integer("OMPI_MCA_orte_num_nodes"),
    )


def _mpich() -> Place:
    # srun can set the PMI variables too, and its own say more.
    if "MPI_LOCALRANKID" not in os.environ and _slurm().rank is not None:
        return Place()
    return Place(
        integer("PMI_RANK"),
        integer("PMI_SIZE"),
        integer("MPI_LOCALRANKID"),
        integer("MPI_LOCALNRANKS"),
    )


def _slurm() -> Place:
    # A batch script has the task variables too, but is one process until it calls srun.
    step = integer("SLURM_STEP_ID", "SLURM_STEPID")
    outside_step = "SLURM_JOB_ID" in os.environ if step is None else step >= _SLURM_SPECIAL_STEPS
    if outside_step:
        return Place()
    return Place(
        integer("SLURM_PROCID"),
        integer("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
        integer("SLURM_LOCALID"),
        node_count=integer("SLURM_STEP_NUM_NODES", "SLURM_NNODES"),
        from_slurm=True,
    )


def place() -> Place:
    """Launchers nest (srun starts mpirun or ours), so the innermost that gave a rank is heard."""
    for read in (_torchrun, _open_mpi, _mpich, _slurm):
        if (found := read()).rank is not None:
            return found
    return _torchrun()


def identity(world_size: int, has_token: bool) -> str:
    """What the ranks of this job have in common, and those of another job on its port do not."""

    def values(*names: str) -> str:
        return "".join(f" {name}={os.environ[name]}" for name in names if os.environ.get(name))

    # One command started every rank, even if the script has since copied its rank to RANK.
    if _open_mpi().world_size == world_size:
        return values("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID")
    if _mpich().world_size == world_size:
        return values("PMI_KVSNAME", "PMI_JOBID", "SLURM_JOB_ID")
    if _slurm().world_size == world_size and "GROUP_WORLD_SIZE" not in os.environ:
        return values("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_STEPID")
    # Ranks that were started apart may belong together, and a token says that they do.
    return "" if has_token else values("SLURM_JOB_ID", "TORCHELASTIC_RUN_ID")


def first_slurm_host() -> str | None:
    """For example gpu07, if the step runs on `gpu[07-09,12],login1`."""
    hosts = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_JOB_NODELIST", "")
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).partition(",")[0] or None
