"""Has `multiprocessing` share the tensors that it sends, whether or not ours is imported."""

import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

from oneflow._C import Tensor


def _reduce(tensor: Tensor) -> Any:
    from oneflow.multiprocessing._sharing import reduce_for_sending

    return reduce_for_sending(tensor) or tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


def share_when_sent(cls: type[Tensor]) -> None:
    """The pickler looks for a value's exact class, so each subclass has to be named to it."""
    subclasses = cls.__mro__[: cls.__mro__.index(Tensor)]
    # One that pickles itself keeps doing so.
    if not any({"__reduce__", "__reduce_ex__"} & vars(each).keys() for each in subclasses):
        ForkingPickler.register(cls, _reduce)


share_when_sent(Tensor)
