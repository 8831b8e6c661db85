"""A plan as a listing, and as a drawing."""

from __future__ import annotations

import itertools

from oneflow.nn.graph._contents import TRANSFERS, Contents, Operand, Step, Storage
from oneflow.nn.graph._text import printable


def _name(storage: Storage) -> str:
    return storage.name or f"%{storage.number}"


def _type(operand: Operand) -> str:
    return f"{operand.dtype}{list(operand.shape)}"


def _title(step: Step) -> str:
    if step.kind == "send":
        return f"send to rank {step.ranks[1]}"
    if step.kind == "receive":
        return f"receive from rank {step.ranks[0]}"
    if step.kind == "collective":
        return f"{step.text} on ranks {list(step.ranks)}"
    if step.kind == "update":
        return f"{step.text}.step"
    if step.kind == "launch" and step.op not in ("", step.text):
        return f"{step.op}/{step.text}"
    return step.text


def _section(step: Step) -> str:
    return f"{step.phase} {step.micro_batch}" if step.phase else "whole step"


def _line(step: Step) -> str:
    if step.kind == "note":
        return f"-- {step.text}"
    changed = [f"{_name(x.storage)}: {_type(x)}" for x in step.operands if x.access != "read"]
    used = ", ".join(_name(x.storage) for x in step.operands if x.access == "read")
    line = f"{_title(step)}({used})" if step.kind in ("launch", "update") else _title(step)
    if used and step.kind not in ("launch", "update"):
        line += f" <- {used}"
    if changed:
        line = f"{', '.join(changed)} = {line}"
    return f"{line}  # {step.module}" if step.module else line


def listing(plan: Contents) -> str:
    lines = [f"{plan.name} on rank {plan.rank}"]
    for section, steps in itertools.groupby((s for s in plan.steps if s.kind != "mark"), _section):
        lines += [f"  {section}:", *(f"    {_line(step)}" for step in steps)]
    return "\n".join(map(printable, lines))


def _quoted(*lines: str) -> str:
    """In a label, Graphviz acts on backslashes, quotes and HTML entities."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines if line) + '"'


def dot(plan: Contents) -> str:
    title = _quoted(f"{plan.name} on rank {plan.rank}")
    lines = ["digraph plan {", f"  label={title};", "  node [shape=box];"]
    edges = []
    sources: dict[int, str] = {}  # by storage: the node that wrote it last
    for storage in plan.storages:
        if storage.kind not in ("temporary", "kept"):
            node = sources[storage.number] = f"storage{storage.number}"
            lines.append(
                f"  {node} [shape=ellipse, label={_quoted(_name(storage), storage.kind)}];"
            )
    drawn = (step for step in plan.steps if step.kind not in ("mark", "note"))
    numbers = itertools.count()
    for section, steps in itertools.groupby(drawn, _section):
        lines += [f"  subgraph cluster{next(numbers)} {{", f"    label={_quoted(section)};"]
        for step in steps:
            node = f"step{next(numbers)}"
            style = ", style=filled" if step.kind in TRANSFERS else ""
            lines.append(f"    {node} [label={_quoted(_title(step), step.module)}{style}];")
            # A write follows the one before, which may have filled another part.
            for operand in step.operands:
                if source := sources.get(operand.storage.number):
                    edges.append(f"  {source} -> {node} [label={_quoted(_type(operand))}];")
            sources |= {x.storage.number: node for x in step.operands if x.access != "read"}
        lines.append("  }")
    return "\n".join([*lines, *dict.fromkeys(edges), "}", ""])
