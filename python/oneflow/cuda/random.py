"""The GPUs' default generators."""

from oneflow import _C
from oneflow.cuda._devices import DeviceLike, as_gpu, is_available
from oneflow.random import checked_seed


def _generator(device: DeviceLike = None) -> _C.Generator:
    return _C._default_generator(as_gpu(device))


def manual_seed(seed: int) -> None:
    """Seeds the current GPU's generator. Does nothing without a GPU."""
    if is_available():
        _generator().manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """Seeds every GPU's generator."""
    _C._seed_cuda_generators(checked_seed(seed))


def initial_seed() -> int:
    """The seed that the current GPU's generator last started from."""
    return _generator().initial_seed()


def get_rng_state(device: DeviceLike = None) -> _C.Tensor:
    """The state of a GPU's generator."""
    return _generator(device).get_state()


def set_rng_state(new_state: _C.Tensor, device: DeviceLike = None) -> None:
    """Puts a GPU's generator back in a state that `get_rng_state` gave."""
    _generator(device).set_state(new_state)
