"""Every case, by name."""

from rank_cases import (
    CASES,
    boxing,
    collectives,
    ddp,
    faults,
    global_tensors,
    global_training,
    graphs,
    messages,
    sbp_rules,
    sync_batchnorm,
    training,
)

__all__ = [
    "CASES",
    "boxing",
    "collectives",
    "ddp",
    "faults",
    "global_tensors",
    "global_training",
    "graphs",
    "messages",
    "sbp_rules",
    "sync_batchnorm",
    "training",
]
