"""Parameters and buffers that are computed from other tensors whenever they are read.

The module gets a class of its own, with a property for each such tensor. What the tensor is
computed from lives in `module.parametrizations[name]`.
"""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from oneflow import _C
from oneflow._C import Tensor
from oneflow.autograd import no_grad
from oneflow.nn.modules.container import ModuleDict, ModuleList
from oneflow.nn.modules.module import Module
from oneflow.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "transfer_parametrizations_and_params",
    "type_before_parametrizations",
]

_M = TypeVar("_M", bound=Module)


class _Cache(threading.local):
    # By module and name. None outside `cached`.
    values: dict[tuple[Module, str], Tensor] | None = None


_cache = _Cache()


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """A region in which each parametrized tensor is computed only once."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


def _check_alike(what: str, value: Any, expected: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise ValueError(f"{what} must return a tensor, not a {type(value).__name__}")
    if (value.dtype, value.shape) != (expected.dtype, expected.shape):
        raise ValueError(
            f"{what} turns {expected.dtype} {list(expected.shape)} into {value.dtype} "
            f"{list(value.shape)}. Pass unsafe=True if that is meant"
        )


def _inverted(step: Module, value: Any) -> Any:
    """A step without an inverse leaves the value as it is."""
    with contextlib.suppress(NotImplementedError):
        return step.right_inverse(value) if hasattr(step, "right_inverse") else value
    return value


class ParametrizationList(ModuleList):
    """The steps that compute one tensor, and their input: `original`, or `original0` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList: there must be at least one module")
        super().__init__(modules)
        self.unsafe = unsafe
        before = sources = original.detach()
        with no_grad():
            for step in reversed(modules):
                sources = _inverted(step, sources)
        self.is_tensor = isinstance(sources, Tensor)
        parts = self._as_parts(sources)
        self.ntensors = len(parts)
        if self.is_tensor:
            if sources.dtype != original.dtype:
                raise ValueError(f"right_inverse turns {original.dtype} into {sources.dtype}")
            # The object stays the same, for an optimizer that holds it.
            original.data = sources
            parts = [original]
        elif isinstance(original, Parameter):
            parts = [Parameter(part, original.requires_grad) for part in parts]
        register = (
            self.register_parameter if isinstance(original, Parameter) else self.register_buffer
        )
        for name, part in zip(self._source_names(), parts, strict=True):
            register(name, part)
        if not unsafe:
            _check_alike("the parametrization", self(), before)

    @staticmethod
    def _as_parts(sources: Any) -> list[Any]:
        parts = list(sources) if isinstance(sources, Sequence) else [sources]
        if not all(isinstance(part, Tensor) for part in parts):
            raise ValueError("right_inverse must return a tensor or a sequence of tensors")
        return parts

    def _source_names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def _sources(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._source_names()]

    def right_inverse(self, value: Tensor) -> None:
        """Sets the originals so that the steps give `value`."""
        with no_grad():
            for step in reversed(list(self)):
                if not hasattr(step, "right_inverse"):
                    raise RuntimeError(f"{type(step).__name__} does not define right_inverse")
                value = step.right_inverse(value)
        parts, sources = self._as_parts(value), self._sources()
        if (given := [p.dtype for p in parts]) != (wanted := [s.dtype for s in sources]):
            raise ValueError(f"right_inverse gave tensors of {given}, but must give {wanted}")
        for source, part in zip(sources, parts, strict=True):
            source.data = part

    def forward(self) -> Tensor:
        first, *rest = self
        value: Tensor = first(*self._sources())
        for step in rest:
            value = step(value)
        return value


def _property_for(name: str) -> property:
    def read(module: Module) -> Tensor:
        values = {} if _cache.values is None else _cache.values
        if (module, name) not in values:
            values[module, name] = module.parametrizations[name]()
        return values[module, name]

    def write(module: Module, value: Tensor) -> None:
        module.parametrizations[name].right_inverse(value)

    return property(read, write)


def _class_for(base: Any, names: Sequence[str] = ()) -> type[Any]:
    def refuse_pickling(module: Module) -> NoReturn:
        raise RuntimeError("a parametrized module cannot be pickled. Save its state_dict()")

    def deep_copy(module: Module, memo: dict[int, Any]) -> Module:
        twin: Module = object.__new__(_class_for(base, list(module.parametrizations)))
        memo[id(module)] = twin
        base.__setstate__(twin, copy.deepcopy(base.__getstate__(module), memo))
        return twin

    members: dict[str, Any] = {name: _property_for(name) for name in names}
    members["__getstate__"] = refuse_pickling
    if not hasattr(base, "__deepcopy__"):
        members["__deepcopy__"] = deep_copy
    return type(f"Parametrized{base.__name__}", (base,), members)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor of the module is parametrized; without a name, whether any is."""
    table = getattr(module, "parametrizations", None)
    if not isinstance(table, ModuleDict):
        return False
    return len(table) > 0 if tensor_name is None else tensor_name in table


def type_before_parametrizations(module: Module) -> type[Any]:
    """The class that the module had before any of its tensors was parametrized."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: _M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> _M:
    """Makes reading `module.<tensor_name>` give `parametrization` of its former value.

    If that has a `right_inverse`, the tensor starts from the inverse of its value, and can be
    assigned to. Unless `unsafe`, it is run once to check that it keeps the shape and the dtype.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            before = getattr(module, tensor_name)
            _check_alike("the parametrization", parametrization(before), before)
            with no_grad():
                _check_alike("right_inverse", _inverted(parametrization, before), before)
        steps = module.parametrizations[tensor_name].append(parametrization)
        steps.unsafe |= unsafe
        return module
    if (module._parameters | module._buffers).get(tensor_name) is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")
    steps = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.__class__ = _class_for(type(module))
        module.parametrizations = ModuleDict()
    setattr(type(module), tensor_name, _property_for(tensor_name))
    module.parametrizations[tensor_name] = steps
    return module


def remove_parametrizations(module: _M, tensor_name: str, leave_parametrized: bool = True) -> _M:
    """Makes it a plain tensor again, with its present value or else with that of `original`."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization on {tensor_name!r}")
    steps, base = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if not (steps.is_tensor or leave_parametrized):
        raise ValueError(f"{tensor_name!r} is computed from several tensors, so it must be left so")
    tensor = steps.original if steps.is_tensor else getattr(module, tensor_name)
    if not steps.is_tensor:
        tensor = Parameter(tensor, tensor.requires_grad) if steps._parameters else tensor
    elif leave_parametrized:
        with no_grad():
            tensor.data = getattr(module, tensor_name)
    delattr(type(module), tensor_name)
    del module.parametrizations[tensor_name]
    if isinstance(tensor, Parameter):
        module.register_parameter(tensor_name, tensor)
    else:
        module.register_buffer(tensor_name, tensor)
    if not is_parametrized(module):
        del module.parametrizations
        module.__class__ = base
    return module


def transfer_parametrizations_and_params(
    from_module: Module, to_module: _M, tensor_name: str | None = None
) -> _M:
    """Gives `to_module` the same steps and originals, for one tensor or for all."""
    if not is_parametrized(from_module):
        return to_module
    for name in list(from_module.parametrizations) if tensor_name is None else [tensor_name]:
        steps = from_module.parametrizations[name]
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(_C.clone(getattr(from_module, name))))
        for step in steps:
            register_parametrization(to_module, name, step, unsafe=steps.unsafe)
        for source in steps._source_names():
            setattr(to_module.parametrizations[name], source, getattr(steps, source))
    return to_module
