"""A row of the op table, and the forms in which its op can be called."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

import oneflow as flow

from .inputs import ALL, Call, Input


class Match(enum.Enum):
    VALUES = enum.auto()
    DISTRIBUTION = enum.auto()  # for random ops
    METADATA = enum.auto()  # for uninitialised results


@dataclass(frozen=True)
class Form:
    """One way to call an op: `invoke(library, *args, **kwargs)`."""

    name: str
    invoke: Callable
    accepts: Callable[[Call], bool] = lambda call: True
    in_place: bool = False


def starts_with_tensor(call: Call) -> bool:
    return bool(call.args) and isinstance(call.args[0], Input)


def function_form(path: str, **fixed) -> Form:
    def invoke(library, *args, **kwargs):
        return operator.attrgetter(path)(library)(*args, **kwargs, **fixed)

    return Form(path, invoke, in_place=bool(fixed) or path.endswith("_"))


def method_form(name: str) -> Form:
    def invoke(library, first, *args, **kwargs):
        member = getattr(first, name)
        return member(*args, **kwargs) if callable(member) else member

    return Form(f"Tensor.{name}", invoke, starts_with_tensor, name.endswith("_"))


def operator_forms(name: str) -> list[Form]:
    """For `name` in the operator module: the plain, reflected and augmented operators."""
    plain = getattr(operator, f"__{name}__")

    def is_positional(call: Call) -> bool:
        return starts_with_tensor(call) and not call.kwargs

    def has_number(call: Call) -> bool:
        return is_positional(call) and isinstance(call.args[-1], int | float)

    forms = [Form(f"Tensor.__{name}__", lambda library, *args: plain(*args), is_positional)]
    if hasattr(torch.Tensor, f"__r{name}__"):
        forms.append(Form(f"Tensor.__r{name}__", lambda library, a, b: plain(b, a), has_number))
    if hasattr(torch.Tensor, f"__i{name}__"):
        update = getattr(operator, f"__i{name}__")
        forms.append(
            Form(f"Tensor.__i{name}__", lambda library, a, b: update(a, b), is_positional, True)
        )
    return forms


@dataclass(frozen=True)
class Op:
    # "add" is the function, the method and the in-place method, as far as they exist. A name
    # with a dot, such as ".where", "Tensor.view" or "nn.functional.relu", is that one form.
    name: str
    calls: Sequence[Call]
    dtypes: tuple[str, ...] = ALL
    # The error allowed in a float result, in epsilons of its dtype: see `assert_close`. With 0,
    # results equal PyTorch's in the same dtype; otherwise they are compared with its float64 ones,
    # and a 16-bit result is also held to about twice the error of PyTorch's.
    ulps: float = 0
    gradient_ulps: float = 4
    # How many times the op can be differentiated.
    order: int = 2
    cpu_only_dtypes: tuple[str, ...] = ()
    bad_calls: Sequence[Call] = ()
    # Further names of the same op, read as `name` is.
    aliases: tuple[str, ...] = ()
    operator: str | None = None
    takes_out: bool = False
    takes_inplace: bool = False
    match: Match = Match.VALUES
    # False where PyTorch's strides are an accident of its implementation. A result that it makes
    # contiguous must be so all the same, or `view` would refuse it.
    same_strides: bool = True
    # Replaces the call by name, as `run(library, *args, **kwargs)`.
    run: Callable | None = None

    def forms(self) -> list[Form]:
        """The first is the main form."""
        if self.run is not None:
            return [Form(self.name, self.run)]
        forms = []
        for name in (self.name, *self.aliases):
            if name.startswith("Tensor."):
                forms.append(method_form(name.removeprefix("Tensor.")))
            elif "." in name:
                forms.append(function_form(name.removeprefix(".")))
            else:
                if callable(getattr(torch, name, None)):
                    forms.append(function_form(name))
                if hasattr(torch.Tensor, name):
                    forms.append(method_form(name))
                if hasattr(flow.Tensor, f"{name}_") and hasattr(torch.Tensor, f"{name}_"):
                    forms.append(method_form(f"{name}_"))
        if self.takes_inplace:
            forms.append(function_form(self.name, inplace=True))
        if self.operator is not None:
            forms += operator_forms(self.operator)
        return forms
