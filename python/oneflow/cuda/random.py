"""The GPUs' default generators."""

from collections.abc import Iterable

from oneflow import _C
from oneflow.cuda._devices import DeviceLike, as_gpu, device_count, is_available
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


def get_rng_state_all() -> list[_C.Tensor]:
    """The state of each GPU's generator."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[_C.Tensor]) -> None:
    """Puts each GPU's generator back in a state that `get_rng_state_all` gave."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def seed() -> None:
    """Seeds the current GPU's generator unpredictably. Does nothing without a GPU."""
    manual_seed(_C._unpredictable_seed())


def seed_all() -> None:
    """Gives every GPU's generator one unpredictable seed."""
    manual_seed_all(_C._unpredictable_seed())
