"""This process's place in its job, as its launcher describes it. Nothing here connects."""

from oneflow import _C, _job

__all__ = ["all_device_placement", "get_local_rank", "get_node_size", "get_rank", "get_world_size"]


def all_device_placement(device_type: str) -> _C.placement:
    """Another name for `placement.all`."""
    return _C.placement.all(device_type)


def get_rank() -> int:
    """The number of this process in the job; 0 without a launcher."""
    return _job.place().rank or 0


def get_world_size() -> int:
    """How many processes the job has; 1 without a launcher."""
    return _job.place().world_size or 1


def get_local_rank() -> int:
    """The number of this process on its machine.

    If the launcher does not say, ranks are taken to fill the machines in order.
    """
    place = _job.place()
    if place.local_rank is not None:
        return place.local_rank
    return get_rank() % (place.local_world_size or -(-get_world_size() // get_node_size()))


def get_node_size() -> int:
    """How many machines the job runs on.

    If the launcher does not say, all are taken to run as many ranks as this one.
    """
    place = _job.place()
    world_size = get_world_size()
    return place.node_count or -(-world_size // (place.local_world_size or world_size))
