"""The names of back ends. Whatever a group's is, CPU tensors use Gloo and CUDA tensors NCCL."""

from oneflow import _C

BOTH = "cpu:gloo,cuda:nccl"


class Backend(str):
    """`Backend(name)` checks a back end's name, and is that name in lower case."""

    GLOO = "gloo"
    NCCL = "nccl"

    def __new__(cls, name: str) -> "Backend":
        known = {"gloo", "nccl", "cpu:gloo", "cuda:gloo", "cuda:nccl"}
        if not isinstance(name, str) or not known.issuperset(name.lower().split(",")):
            raise ValueError(f"the backend must be 'gloo', 'nccl' or {BOTH!r}, but is {name!r}")
        return super().__new__(cls, name.lower())


def is_available() -> bool:
    """Whether this package can be used. It is part of every build."""
    return True


def is_gloo_available() -> bool:
    """Whether CPU tensors can be sent. Gloo is part of every build."""
    return True


def is_nccl_available() -> bool:
    """Whether this build has the CUDA back end, which loads NCCL when it is first needed."""
    return _C._cuda_is_built()


def is_mpi_available() -> bool:
    """False: mpirun can start a job, but MPI carries none of its data."""
    return False
