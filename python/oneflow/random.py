"""Seeding, saving and restoring the random number generators."""

import contextlib
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from oneflow import _C
from oneflow._C import Generator, Tensor
from oneflow._creation import tensor


def checked_seed(seed: int) -> int:
    """The seed as an unsigned 64-bit number."""
    value = int(seed) if isinstance(seed, float) else operator.index(seed)
    if not -(1 << 63) <= value < 1 << 64:
        raise ValueError(f"the seed {value} does not fit in 64 bits")
    return value % (1 << 64)


class _GeneratorMethods:
    """Added to the native class, which holds the state."""

    def manual_seed(self: Generator, seed: int) -> Generator:  # type: ignore[misc]
        """Restarts the generator from `seed`."""
        self._reseed(checked_seed(seed))
        return self

    def seed(self: Generator) -> int:  # type: ignore[misc]
        """Restarts the generator from an unpredictable seed, and returns that."""
        return self.manual_seed(_C._unpredictable_seed()).initial_seed()

    def initial_seed(self: Generator) -> int:  # type: ignore[misc]
        """The seed that the generator last started from."""
        return self._seed

    def get_state(self: Generator) -> Tensor:  # type: ignore[misc]
        """The state, as bytes. On the CPU, PyTorch's `set_state` takes it too."""
        return tensor(memoryview(self._save()), device="cpu")

    def set_state(self: Generator, new_state: Tensor) -> Generator:  # type: ignore[misc]
        """Goes back to a state that `get_state` gave, here or in PyTorch on the CPU."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not _C.uint8:
            raise TypeError("a generator's state is a uint8 tensor")
        self._restore(new_state.cpu().contiguous())
        return self

    def __setstate__(self: Generator, state: tuple[int, int | None, Tensor]) -> None:  # type: ignore[misc]
        """PyTorch pickles the seed and the offset beside the state, which holds them too."""
        self.set_state(state[2])

    def __reduce__(self: Generator) -> tuple[object, ...]:  # type: ignore[misc]
        return _restore, (self.device, self.get_state())


def _restore(device: _C.device, state: Tensor) -> Generator:
    return Generator(device).set_state(state)


for _name, _member in vars(_GeneratorMethods).items():
    if callable(_member):
        setattr(Generator, _name, _member)

default_generator = _C._default_generator(_C.device("cpu"))


def manual_seed(seed: int) -> Generator:
    """Seeds the default generators of all devices, and returns the CPU's."""
    _C._seed_cuda_generators(checked_seed(seed))
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Seeds the default generators of all devices unpredictably, and returns the seed."""
    return manual_seed(_C._unpredictable_seed()).initial_seed()


initial_seed = default_generator.initial_seed
get_rng_state = default_generator.get_state


@contextlib.contextmanager
def fork_rng(devices: Iterable[Any] | None = None, enabled: bool = True) -> Iterator[None]:
    """Puts back, at the end, the state of the CPU's generator and of those GPUs'; or of all."""
    generators = []
    if enabled:
        gpus = range(_C._cuda_device_count()) if devices is None else devices
        generators = [default_generator, *(_C._default_generator(_C.device(gpu)) for gpu in gpus)]
    with contextlib.ExitStack() as stack:
        for generator in generators:
            stack.callback(generator.set_state, generator.get_state())
        yield


def set_rng_state(new_state: Tensor) -> None:
    """Puts the CPU's default generator back in a state that `get_rng_state` gave."""
    default_generator.set_state(new_state)
