"""The assertions that traceable model code uses in place of `assert`."""

from collections.abc import Callable

from oneflow._C import Tensor

_Message = Callable[[], object] | None


def _assert(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check_with(error_type: type[Exception], cond: bool, message: _Message = None) -> None:
    if not cond:
        raise error_type(str(message()) if message else "Expected cond to be True, but got False")


def _check(cond: bool, message: _Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_tensor_all_with(
    error_type: type[Exception], cond: Tensor, message: _Message = None
) -> None:
    _check_with(error_type, bool(cond.all()), message)


def _check_tensor_all(cond: Tensor, message: _Message = None) -> None:
    _check_tensor_all_with(RuntimeError, cond, message)


def _assert_async(input: Tensor, assert_msg: str = "the assertion does not hold") -> None:
    _check(bool(input), lambda: assert_msg)
