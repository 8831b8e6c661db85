"""Lists the public ops, and finds for each some good calls to start from."""

from __future__ import annotations

import inspect
import math
from collections import defaultdict
from typing import NamedTuple

import torch

import oneflow as flow
from op_table import ROWS
from op_table.inputs import Call
from op_table.row import Form, Op, function_form, method_form

from .case import Choices
from .samples import MORE_ROWS, NOT_OPS
from .spoiling import spoil, tensors_of

SMALL = 3000
_PLAUSIBLE = {"int": 1, "float": 0.5, "Number": 0.5, "bool": True}


class Sample(NamedTuple):
    op: Op
    form: Form
    call: Call


def _namespaces(library) -> dict[str, object]:
    modules = {name: getattr(library, name, None) for name in ("linalg", "special", "fft")}
    spaces = {"": library, "Tensor.": library.Tensor, "nn.functional.": library.nn.functional}
    return spaces | {f"{name}.": module for name, module in modules.items() if module}


def _is_op(prefix: str, member) -> bool:
    if not callable(member) or inspect.isclass(member):
        return False
    if prefix not in ("", "Tensor.") or type(member) in (type(flow.add), type(flow.Tensor.add)):
        return True
    returns = str(getattr(member, "__annotations__", {}).get("return"))
    return "Tensor" in returns or "._ops" in (getattr(member, "__module__", None) or "")


def public_ops() -> dict[str, object]:
    """The functions and methods that compute with tensors, where PyTorch has them too."""
    theirs = _namespaces(torch)
    return {
        prefix + name: getattr(space, name)
        for prefix, space in _namespaces(flow).items()
        for name in dir(space)
        if not name.startswith("_") and name not in NOT_OPS and hasattr(theirs[prefix], name)
        if _is_op(prefix, getattr(space, name))
    }


def _stem(path: str) -> str:
    return path.rpartition(".")[2].removesuffix("_")


def _small_calls(op: Op, form: Form) -> list[Sample]:
    def size(described):
        return sum(math.prod(tensor.shape) for tensor in tensors_of(described))

    calls = [c for c in op.calls if form.accepts(c) and {*c.dtypes} & {*op.dtypes}]
    limit = max(SMALL, min(map(size, calls), default=0))
    return [Sample(op, form, described) for described in calls if size(described) <= limit]


def _collect() -> dict[str, list[Sample]]:
    subjects, rows = defaultdict(list), defaultdict(dict)
    for op in (*ROWS, *MORE_ROWS):
        for form in op.forms():
            subjects[form.name] += _small_calls(op, form)
            rows[_stem(form.name)][id(op)] = op
    # A form that has no row borrows the calls of another form or name of the op: `relu_` those of
    # `relu`, and `special.expit` those of `sigmoid`.
    for path in sorted(PUBLIC_OPS.keys() - subjects.keys()):
        is_method = path.startswith("Tensor.")
        form = method_form(path.removeprefix("Tensor.")) if is_method else function_form(path)
        aliases = [other for other, member in PUBLIC_OPS.items() if member is PUBLIC_OPS[path]]
        for op in next(filter(None, (rows[_stem(name)] for name in (path, *aliases))), {}).values():
            subjects[path] += _small_calls(op, form)
    return {name: samples for name, samples in sorted(subjects.items()) if samples}


def _parameters(path: str) -> list[tuple[str, str, bool]]:
    """Each one's name, annotation and whether it has a default. Nothing for an overloaded op."""
    member = PUBLIC_OPS.get(path)
    if inspect.isfunction(member) and inspect.isfunction(inspect.unwrap(member)):
        found = inspect.signature(member).parameters.values()
        return [(p.name, str(p.annotation), p.default is not p.empty) for p in found]
    overloads = _NATIVE[path.rpartition(".")[2], path.startswith("Tensor.")]
    return [(p[0], p[1], bool(p[2])) for p in overloads[0]] if len(overloads) == 1 else []


def _omitted_arguments(sample: Sample) -> dict[str, object]:
    """A plausible value for each optional number or flag that the call leaves out."""
    return {
        name: _PLAUSIBLE[kind]
        for name, annotation, optional in _parameters(sample.form.name)[len(sample.call.args) :]
        if optional and name not in (*sample.call.kwargs, "inplace", "requires_grad")
        if (kind := annotation.split(" | ")[0]) in _PLAUSIBLE
    }


def spoiled_call(name: str, data: bytes) -> tuple[Op, Form, Call, str]:
    choices = Choices(data)
    op, form, good = sample = choices.pick(SUBJECTS[name])
    dtypes = [dtype for dtype in op.dtypes if dtype in good.dtypes]
    dtype = dtypes[0] if choices.below(3) else choices.pick(dtypes)
    return op, form, *spoil(good, dtype, _omitted_arguments(sample), choices)


_NATIVE = defaultdict(list)
for _name, _is_method, _, _, _described in flow._C._describe_ops():
    _NATIVE[_name, _is_method].append(_described)
PUBLIC_OPS = public_ops()
SUBJECTS = _collect()
