"""Training one model in several processes."""

from oneflow.nn.parallel.data_parallel import DataParallel
from oneflow.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel"]
