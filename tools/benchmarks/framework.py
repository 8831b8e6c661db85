"""The measured process's side of harness.py. `flow` is the framework that the harness chose."""

import importlib
import json
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

__all__ = ["flow", "joined_job", "peak_memory", "reset_peak_memory", "serve"]

# Workloads import this module before NumPy, so the time includes what the framework imports.
_began = time.perf_counter()
if TYPE_CHECKING:
    import oneflow as flow
else:
    flow = importlib.import_module(os.environ["BENCHMARK_FRAMEWORK"])
_import_seconds = time.perf_counter() - _began


def reset_peak_memory(device: str) -> None:
    if device == "cuda":
        flow.cuda.synchronize()
        flow.cuda.empty_cache()
        flow.cuda.reset_peak_memory_stats()


def peak_memory(device: str) -> int:
    """Bytes: the allocator's peak on the GPU; the whole process's, since it began, on the CPU."""
    if device == "cuda":
        return flow.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


@contextmanager
def joined_job(device: str) -> Iterator[str]:
    """Connects the launcher's ranks, which are all on this machine. Yields where they compute."""
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if device == "cpu":
        place = f"on the CPU, through Gloo, with {flow.get_num_threads()} thread(s) each"
    elif flow.cuda.device_count() >= ranks:
        place = "with a GPU each, through NCCL"
        flow.cuda.set_device(rank)
    else:
        # NCCL allows two ranks on one GPU only if it takes them for different machines.
        place = "sharing one GPU, through NCCL over loopback (not a multi-GPU figure)"
        os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    flow.distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    yield f"{ranks} rank(s) {place}"
    flow.distributed.destroy_process_group()


def serve(measure: Callable[..., object]) -> None:
    """Calls `measure` with the harness's settings and hands back what it returns."""
    settings = json.loads(sys.argv[1])
    if settings["device"] == "cuda" and not flow.cuda.is_available():
        sys.exit(f"{flow.__name__} finds no GPU; use --device cpu")
    result = {
        "version": flow.__version__,
        "import_seconds": _import_seconds,
        "settings": settings,
        "measured": measure(**settings),
    }
    if os.environ.get("RANK", "0") == "0":
        Path(sys.argv[2]).write_text(json.dumps(result))
