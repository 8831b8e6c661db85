"""Rewrites python/oneflow/_C.pyi from the op table of the built package.

Run it after changing an op's signature: PYTHONPATH=python python tools/generate_stubs.py
"""

import inspect
import re
import string
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from oneflow import _C
from oneflow._ops._forms import ALIASES, METHODS

TOOLS = Path(__file__).resolve().parent
STUB = TOOLS.parent / "python" / "oneflow" / "_C.pyi"

# The flags of ops::Forms.
FUNCTION = 1
FACTORY = 16


class Parameter(NamedTuple):
    name: str
    type: str
    default: str
    keyword_only: bool
    variadic: bool


def unshadowed(annotation: str) -> str:
    """The module and Tensor have members called `int`, `dtype` and so on."""
    return re.sub(r"\b(bool|int|float|dtype|device)\b", r"_\1", annotation)


def parameter_list(parameters: list[Parameter], spread: bool) -> str:
    parts: list[str] = []
    for parameter in parameters:
        if parameter.variadic and spread:
            item = "Tensor" if "Tensor" in parameter.type else "_int"
            parts.append(f"*{parameter.name}: {item}")
            continue
        if parameter.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        annotation = f": {unshadowed(parameter.type)}" if parameter.type else ""
        default = f" = {parameter.default}" if parameter.default else ""
        parts.append(parameter.name + annotation + default)
    return ", ".join(parts)


def declarations(of_methods: bool) -> list[str]:
    found: list[tuple[str, str]] = []
    for name, is_method, forms, result, fields in _C._describe_ops():
        if is_method != of_methods:
            continue
        parameters = [Parameter(*entry) for entry in fields]
        if is_method:
            parameters[0] = Parameter("self", "", "", False, False)
        extra = [("out", "Tensor | None", "None")] * bool(
            forms & FUNCTION and not is_method and result == "Tensor"
        )
        if forms & FACTORY:
            extra += [("requires_grad", "bool", "False"), ("pin_memory", "bool", "False")]
            extra += [("placement", "_placement | None", "None"), ("sbp", "_Sbps | None", "None")]
        parameters += [Parameter(*entry, True, False) for entry in extra]
        for spread in (False, True)[: 1 + any(parameter.variadic for parameter in parameters)]:
            listed = parameter_list(parameters, spread)
            found.append((name, f"def {name}({listed}) -> {unshadowed(result)}: ..."))
    counts = Counter(name for name, _ in found)
    return [line for name, text in found for line in ["@overload"] * (counts[name] > 1) + [text]]


def python_methods() -> list[str]:
    lines = []
    for name, function in sorted(METHODS.items()):
        if not inspect.isfunction(inspect.unwrap(function)):
            lines.append(f"{name} = {name.removesuffix('_')}")
            continue
        signature = inspect.signature(function)
        fields = list(signature.parameters.values())[1:]
        parameters = [Parameter("self", "", "", False, False)] + [
            Parameter(
                field.name,
                field.annotation.replace("_C.", ""),
                "" if field.default is field.empty else repr(field.default),
                field.kind is field.KEYWORD_ONLY,
                False,
            )
            for field in fields
        ]
        result = unshadowed(signature.return_annotation)
        lines.append(f"def {name}({parameter_list(parameters, False)}) -> {result}: ...")
    return lines + [f"{name} = {original}" for name, original in sorted(ALIASES.items())]


def render() -> str:
    return string.Template((TOOLS / "stub_template.pyi.in").read_text()).substitute(
        exported=_C.__all__,
        methods="\n".join(
            f"    {line}" for line in declarations(of_methods=True) + python_methods()
        ),
        functions="\n".join(declarations(of_methods=False)),
    )


if __name__ == "__main__":
    STUB.write_text(render())
