"""Every case, by name."""

from rank_cases import CASES, collectives, ddp, faults, messages, sync_batchnorm, training

__all__ = ["CASES", "collectives", "ddp", "faults", "messages", "sync_batchnorm", "training"]
