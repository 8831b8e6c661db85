"""Finding and choosing GPUs."""

from oneflow import _C

DeviceLike = _C.device | str | int | None


def as_gpu(device: DeviceLike) -> _C.device:
    """The device as an object. None is the current GPU."""
    found = _C.device("cuda" if device is None else device)
    if found.type != "cuda":
        raise ValueError(f"expected a CUDA device, but got {found}")
    return found


def device_count() -> int:
    """How many GPUs this process can use."""
    return _C._cuda_device_count()


def is_available() -> bool:
    """Whether there is a GPU to use. If not, `current_device()` raises an error that says why."""
    return device_count() > 0


def is_initialized() -> bool:
    """Whether a GPU has been used."""
    return _C._cuda_is_initialized()


def current_device() -> int:
    """The index of the GPU that "cuda" means on this thread."""
    return _C._cuda_current_device()


def index_of(gpu: DeviceLike) -> int:
    index = as_gpu(gpu).index
    return current_device() if index is None else index


def set_device(device: _C.device | str | int) -> None:
    """Chooses the GPU that "cuda" means on this thread. A negative index changes nothing."""
    if not (isinstance(device, int) and device < 0):
        _C._cuda_set_device(as_gpu(device))


class device:
    """A context manager that calls `set_device`, and undoes that at the end."""

    def __init__(self, device: DeviceLike) -> None:
        self._device = -1 if device is None else device
        self._previous = -1

    def __enter__(self) -> None:
        if self._device != -1:
            self._previous = current_device()
        set_device(self._device)

    def __exit__(self, *error: object) -> None:
        set_device(self._previous)


class device_of(device):
    """As `device`, for the GPU that a tensor is on. A tensor on the CPU changes nothing."""

    def __init__(self, obj: _C.Tensor) -> None:
        super().__init__(obj.device if obj.is_cuda else None)


def init() -> None:
    """Starts the current GPU, which the first op on it would do anyway."""
    _C.empty(1, device="cuda")


def synchronize(device: DeviceLike = None) -> None:
    """Waits for everything submitted to a GPU, and raises the error of any op that failed."""
    _C._synchronize(as_gpu(device))


def get_device_properties(device: DeviceLike = None) -> _C.DeviceProperties:
    """A GPU's `name`, `major`, `minor`, `multi_processor_count` and `total_memory`."""
    return _C._cuda_properties(as_gpu(device))


def get_device_name(device: DeviceLike = None) -> str:
    """A GPU's product name."""
    return get_device_properties(device).name


def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    """A GPU's compute capability, as (major, minor)."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the current GPU computes in bfloat16. Those before Ampere only emulate it."""
    return is_available() and (including_emulation or get_device_capability()[0] >= 8)


def is_tf32_supported() -> bool:
    """Whether the current GPU has TF32, as those from Ampere on do."""
    return is_bf16_supported(including_emulation=False)
