"""The switches for convolutions on the GPU."""

import sys
from types import ModuleType

from oneflow.backends._setting import Setting
from oneflow.cuda import is_available


class _Cudnn(ModuleType):
    allow_tf32 = Setting("conv_allow_tf32")
    deterministic = Setting("conv_deterministic")
    # A speed hint, which changes nothing: plans are tuned whatever it says.
    benchmark = False
    is_available = staticmethod(is_available)

    @property
    def enabled(self) -> bool:
        return True

    @enabled.setter
    def enabled(self, value: bool) -> None:
        if not value:
            raise NotImplementedError("cuDNN cannot be switched off: GPU convolutions need it")


# A module, so that `import oneflow.backends.cudnn as cudnn` works, whose attributes have setters.
cudnn = sys.modules["oneflow.backends.cudnn"] = _Cudnn("oneflow.backends.cudnn", __doc__)
