"""The parts of oneflow.distributed.launch."""
