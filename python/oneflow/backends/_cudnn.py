"""The switches for convolutions on the GPU."""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType

from oneflow import _C
from oneflow.backends import _precision
from oneflow.backends._setting import Setting
from oneflow.cuda import is_available


class _Cudnn(ModuleType):
    allow_tf32 = _precision.AllowsTf32(_precision.conv, _precision.rnn)
    fp32_precision = _precision.Follows(_precision.gpu)
    conv, rnn = _precision.conv, _precision.rnn
    deterministic = Setting("conv_deterministic")
    # A speed hint, which changes nothing: plans are tuned whatever it says.
    benchmark = False
    is_available = staticmethod(is_available)

    benchmark_limit = 10

    def version(self) -> int | None:
        """Such as 91900 for cuDNN 9.19.0. None without a usable GPU."""
        found = _C._cuda_libraries(_C._cuda_version_in_use()) if is_available() else []
        for name, dotted, _ in found:
            if name == "cuDNN":
                major, minor, patch = map(int, dotted.split("."))
                return major * 10000 + minor * 100 + patch
        return None

    @contextlib.contextmanager
    def flags(
        self,
        enabled: bool = False,
        benchmark: bool = False,
        benchmark_limit: int = 10,
        deterministic: bool = False,
        allow_tf32: bool = True,
    ) -> Iterator[None]:
        """Sets the switches for a while. Here `enabled` is a speed hint: cuDNN stays on."""
        wanted = {
            "benchmark": benchmark,
            "benchmark_limit": benchmark_limit,
            "deterministic": deterministic,
            "allow_tf32": allow_tf32,
        }
        with contextlib.ExitStack() as undo:
            for name, value in wanted.items():
                undo.callback(setattr, self, name, getattr(self, name))
                setattr(self, name, value)
            yield

    @property
    def enabled(self) -> bool:
        return True

    @enabled.setter
    def enabled(self, value: bool) -> None:
        if not value:
            raise NotImplementedError("cuDNN cannot be switched off: GPU convolutions need it")


# A module, so that `import oneflow.backends.cudnn as cudnn` works, whose attributes have setters.
cudnn = sys.modules["oneflow.backends.cudnn"] = _Cudnn("oneflow.backends.cudnn", __doc__)
