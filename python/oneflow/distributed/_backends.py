"""The names of back ends. Whatever a group's is, CPU tensors use Gloo and CUDA tensors NCCL."""

import os
from typing import ClassVar

from oneflow import _C

BOTH = "cpu:gloo,cuda:nccl"


class Backend(str):
    """`Backend(name)` checks a back end's name, and is that name in lower case."""

    GLOO = "gloo"
    NCCL = "nccl"
    default_device_backend_map: ClassVar[dict[str, str]] = {"cpu": GLOO, "cuda": NCCL}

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


def is_torchelastic_launched() -> bool:
    """Whether PyTorch's own launcher started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def get_default_backend_for_device(device: _C.device | str) -> str:
    """The back end whose collectives take the device's tensors."""
    if (kind := _C.device(device).type) not in Backend.default_device_backend_map:
        raise ValueError(f"there is no back end for the device {device}")
    return Backend.default_device_backend_map[kind]
